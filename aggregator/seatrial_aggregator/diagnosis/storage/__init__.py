"""Plans and judges `storage/throughput`.

Similar nodes with the same folders are a pool. Pools take turns, since they may share a server.

1. All of a pool's nodes write and read at once, as for a checkpoint. That also shows how many of
   them the storage can serve at full speed.
2. Each node runs alone, at most half that many at a time. Peers and thresholds judge it.
3. A node that did badly runs again, beside or between trials of a control: a node that did well.
   A bad trial is evidence against its node only while the control shows that the storage was
   well. The engine weighs what is left, as for any category.
4. If some did not pass, those that did run together again.

`alone.py` has steps 2 and 3, and `strategy.py` the rest.
"""
