"""The hold, for Prometheus."""

from seatrial_aggregator.events.hold import Hold
from seatrial_aggregator.metrics.exposition import gauge


def of_hold(hold: Hold) -> str:
    gauges = (
        ("failing_nodes", "Nodes with a fault, published or not.", len(hold.failing)),
        ("held_nodes", "Nodes whose faults are held back.", len(hold.waiting)),
        ("limit_nodes", "The most failing nodes at which faults are published.", hold.limit),
    )
    return "".join(gauge(f"events_{name}", meaning, "", [((), n)]) for name, meaning, n in gauges)
