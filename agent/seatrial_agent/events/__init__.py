"""The node's faults as events: a ledger of them, and their delivery to NVSentinel."""
