"""Simulated storage: a scratch disk in each node, and one file server for them all."""

from collections.abc import Callable, Sequence
from math import prod

from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading
from seatrial_catalog.results.part_findings import PartFindings
from seatrial_catalog.spec.storage import ALONE, FOLDER, STORAGE_HUNG, Medium, metric_of
from seatrial_simulator.faults import FaultKind, PlantedFault
from seatrial_simulator.node import SimulatedNode

_DISK_GBPS, _CLIENT_GBPS = (6.0, 11.0), (4.0, 5.0)
"""Each has the speed of writing, then of reading."""
_CLIENTS_SERVED = 10
"""This many nodes at full speed saturate the server."""


class Storage:
    """The disks and the file server during one round."""

    def __init__(self, faults: Sequence[PlantedFault], *, clients: int) -> None:
        slowed = prod(one.speed for one in faults if one.kind is FaultKind.SLOW_FILE_SERVER)
        self._server_share = slowed * min(1, _CLIENTS_SERVED / max(clients, 1))

    def result(self, node: SimulatedNode, noisy: Callable[[float], float]) -> NodeResult:
        disk, mount = (
            prod(fault.speed for fault in node.having(kind))
            for kind in (FaultKind.SLOW_DISK, FaultKind.SLOW_MOUNT)
        )
        folders = [("scratch", Medium.LOCAL, _DISK_GBPS, disk)]
        clues = []
        if node.having(FaultKind.HUNG_MOUNT):
            part = PartFindings.of(FOLDER, "shared")
            clues.append(part.fail(STORAGE_HUNG, "/shared did not answer within 57s."))
        else:
            folders.append(("shared", Medium.SHARED, _CLIENT_GBPS, min(mount, self._server_share)))
        readings = tuple(
            Reading(metric_of(base, folder), noisy(rate * speed), medium)
            for folder, medium, rates, speed in folders
            for base, rate in zip(ALONE, rates, strict=True)
        )
        return NodeResult(ending=Ending.COMPLETED, readings=readings, clues=tuple(clues))
