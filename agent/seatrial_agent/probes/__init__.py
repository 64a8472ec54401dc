"""Passive checks of a node.

Each probe is a reader of raw facts and a pure judge of them, and tests and the simulator replace
the `readers`. The `monitor` runs the probes, and `assessment` joins their findings. `host_checks`
and `site` add the host's own probes and the site's.
"""
