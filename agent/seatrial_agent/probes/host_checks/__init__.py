"""Checks of the host around the GPUs, one in each file.

Each is a `HostProbe`, which `chosen` makes from the settings and `sweep` runs. Hardware that a
machine lacks gives no finding, and what is only unusual warns.
"""
