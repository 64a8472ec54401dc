"""Tells agents their verdicts, and keeps them from publishing too much of the fleet as failed.

Each agent reports all of its open faults. The `coordinator` answers with the node's verdicts, and
with those of the faults that are the node's own and that the `quarantine_budget` has room for.
"""
