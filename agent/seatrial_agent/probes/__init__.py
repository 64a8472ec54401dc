"""Passive checks of a node.

Each probe is a reader of raw facts and a pure judge of them, and `readers` is the seam at which
tests and the simulator replace hardware. The `monitor` runs them, and `assessment` joins their
findings. `host_checks` and `site` add the host's own probes and the site's.
"""
