"""What `seatrial demo --serve`, `plant` and `repair` print as JSON."""

from pathlib import Path
from typing import Self

from seatrial_common.model import Document, Model
from seatrial_simulator.faults import FaultKind, PlantedFault


class FaultSummary(Model):
    kind: FaultKind
    text: str
    """As `repair` takes it, with its place."""
    message: str
    node: str | None = None
    domain: str | None = None

    @classmethod
    def of(cls, fault: PlantedFault) -> Self:
        return cls(
            kind=fault.kind,
            text=fault.text,
            message=fault.description,
            node=fault.node or None,
            domain=fault.domain or None,
        )


class FaultChange(Document):
    planted: tuple[FaultSummary, ...] = ()
    repaired: tuple[FaultSummary, ...] = ()
    faults: tuple[FaultSummary, ...]
    """All that are planted now."""


class ServedFleet(Document):
    aggregator: str
    """As a client on this host dials it."""
    insecure: bool
    """Whether that client needs `--insecure`."""
    ca_file: Path | None
    token_file: Path | None
    state_dir: Path
    console: str | None = None
    """The address of its console."""
    seed: int
    nodes: int
    faults: tuple[FaultSummary, ...]
