"""Hardware faults in the kernel log.

A line appears only once, so the `latch` holds its fault until the remedy or an operator clears it.
"""
