"""Tells receivers outside when a fault opens or closes, and when a run ends.

The `announcer` compares what is open now with what it has announced, and puts the difference in
the `outbox`, both in one transaction. So a crash loses nothing: the next comparison finds the same
difference. Each receiver's `sender` empties its own queue, and the rest never waits for it.
"""
