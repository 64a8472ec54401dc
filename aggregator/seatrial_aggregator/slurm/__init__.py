"""Slurm, as an adapter at the edge. It is driven through its own commands, and needs no plugin.

A standing aggregator follows the `nodes`, and its `scheduler` keeps jobs off those under test with
a reservation. Inside one job, the `allocation` is all that there is to test. `drains` is shared by
the aggregator and by the health check, and neither touches a drain that it did not make.
"""
