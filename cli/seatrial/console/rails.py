"""Racks by rail: where the open faults of NICs and of the fabric are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from seatrial_aggregator.model.listings import FabricFaultSummary, NodeSummary
from seatrial_aggregator.model.open_faults import OpenNodeFault
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.finding_codes import PORT_LINK

_MOST_RACKS = 32
"""Above this, only the racks with a fault get a row."""
_MOST_ROWS = 200
_SIGNS = {"rail": "L", "uplink": "U", "spine": "S"}


@dataclass(frozen=True)
class RailCell:
    shade: str
    sign: str
    story: str
    is_faulty: bool = False


@dataclass(frozen=True)
class RackRails:
    width: int
    rows: list[tuple[str, list[RailCell]]]
    quiet: int
    """Racks with no open fault that have no row."""
    left_out: int


def rack_rails(
    nodes: Sequence[NodeSummary], faults: Sequence[FabricFaultSummary]
) -> RackRails | None:
    racks = defaultdict(list)
    for node in (one for one in nodes if one.fabric and one.gpus):
        racks[node.domains].append(node)
    if not racks:
        return None
    located = [one for one in faults if one.kind in _SIGNS]
    rows = [
        (place[-1] if place else "No known rack", _cells(place, own, located))
        for place, own in racks.items()
    ]
    width = max(len(cells) for _, cells in rows)
    if len(rows) > _MOST_RACKS:
        rows = [row for row in rows if any(cell.is_faulty for cell in row[1])]
    return RackRails(width, rows[:_MOST_ROWS], len(racks) - len(rows), len(rows[_MOST_ROWS:]))


def _cells(
    place: tuple[str, ...], nodes: Sequence[NodeSummary], faults: Sequence[FabricFaultSummary]
) -> list[RailCell]:
    above = [one for one in faults if place[: len(one.domains or ())] == (one.domains or ())]
    nics = defaultdict(list)
    for node in nodes:
        for fault in node.faults or ():
            nics[fault.rail].append(node.name)
    ready = sum(node.readiness == "ready" for node in nodes)
    # A port that is gone may have taken its rail's number with it.
    unplaced = {node.name for node in nodes if _has_unplaced_port(node.faults or ())}
    is_proven = any(
        one.proves == "network" and one.is_current_pass
        for node in nodes
        for one in node.certifications
    )
    cells = []
    for rail in range(max(node.gpus or 0 for node in nodes)):
        fabric, bad = [one for one in above if one.rail in (None, rail)], set(nics[rail])
        signs = [*dict.fromkeys(_SIGNS[one.kind] for one in fabric), *[f"{len(bad)}N"] * bool(bad)]
        stories = [one.title for one in fabric] + [f"Bad NIC on {brief_ranges(bad)}"] * bool(bad)
        if signs:
            shade = "slow" if fabric else "slowish"
            cells.append(RailCell(shade, " ".join(signs), "; ".join(stories), is_faulty=True))
        elif unplaced:
            story = f"A port of {brief_ranges(unplaced)} is faulty, and its rail is not known"
            cells.append(RailCell("unmeasured", "?", story, is_faulty=True))
        elif is_proven and ready:
            cells.append(RailCell("fast", "\u2713", "No open fault"))
        else:
            cells.append(
                RailCell("unmeasured", "-", "No ready node here has passed a network check")
            )
    return cells


def _has_unplaced_port(faults: Sequence[OpenNodeFault]) -> bool:
    of_ports = [one for one in faults if one.code in PORT_LINK or (one.part and one.part.is_nic)]
    return bool(of_ports) and all(one.rail is None for one in of_ports)
