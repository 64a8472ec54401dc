"""Tells agents their verdicts, and keeps them from publishing too much of the fleet as failed."""
