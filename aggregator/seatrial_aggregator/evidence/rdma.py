"""From perftest's figures to a trial's record, and what its latency is held to."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import median_low
from typing import Any

from seatrial_aggregator.model.records import (
    Expectation,
    FloorRecord,
    Member,
    RailRecord,
    TrialRecord,
)
from seatrial_aggregator.topology.domains import levels_crossed
from seatrial_catalog.hardware.profiles.library import Profiles
from seatrial_catalog.protocol.paths import NcclPath
from seatrial_catalog.protocol.trials import NodeResult, Reading
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.results.health import SOFT_ROCE, Inventory
from seatrial_catalog.spec.workloads import RDMA_BANDWIDTH, RDMA_LATENCY, RdmaTest

_TIMES_PEERS, _MORE_MICROSECONDS = 2, 2
"""Healthy pairs differ by their switches, at up to half a microsecond each, and by their CPUs."""
_LONGEST_MICROSECONDS = {"ib": 10, "roce": 20, "efa": 100}
"""Several times what each takes across three tiers of switches."""


def measured(
    record: TrialRecord,
    results: Mapping[str, NodeResult],
    test: RdmaTest,
    members: Mapping[str, Member],
    profiles: Profiles,
) -> TrialRecord | None:
    """By its worst direction and rail. None if a figure is missing, or is not a number."""
    server, client = (results[name].rdma for name in record.nodes)
    inventories = [members[name].inventory.with_rdma_rails() for name in record.nodes]
    wanted = {record.rail} if record.rail is not None else _common_rails(inventories)
    if not wanted or not all(wanted <= {one.rail for one in own} for own in (server, client)):
        return None
    rails = [one for one in client if one.rail in wanted]
    if test.test == "latency":
        if not _are_measured(seconds := [one.latency_seconds for one in rails]):
            return None
        return replace(record, readings=(Reading(RDMA_LATENCY, max(seconds) * 1e6),))
    # Training sends from GPU memory. The host's is shared by all the rails, and may set their pace.
    on_gpus = all(one.used_gpu_memory for one in (*server, *client) if one.rail in wanted)
    judged = [one.gpu_gbps if on_gpus else one.host_gbps for one in rails]
    passes = [*judged, *(one.host_gbps for one in rails)]
    if not all(len(both_ways) == 2 and _are_measured(both_ways) for both_ways in passes):
        return None
    floor = profiles.rdma_floor(inventories[0], gpu_memory=on_gpus)
    update: dict[str, Any] = {
        "readings": (Reading(RDMA_BANDWIDTH, min(map(min, judged))),),
        "floor": floor and FloorRecord(floor.value, floor.source),
    }
    if inventories[0].gpus:
        update["path"] = NcclPath(gpu_direct=on_gpus)
    if record.rail is not None:
        from_host = min(rails[0].host_gbps) if on_gpus else None
        update["rail_record"] = RailRecord((), judged[0], 0, from_host)
    return replace(record, **update)


def without_gpu_memory(results: Mapping[str, NodeResult]) -> list[str]:
    """The nodes that could not use it on a rail where their partner did.

    Such a trial says nothing of the partner's path to its GPU, and is no peer of the others.
    """
    used = {one.rail for result in results.values() for one in result.rdma if one.used_gpu_memory}
    return [
        name
        for name, result in results.items()
        if any(one.rail in used and not one.used_gpu_memory for one in result.rdma)
    ]


class LatencyLimits:
    """Latency grows by design with every switch, so it gets only a wide limit."""

    def __init__(self, healthy: Iterable[TrialRecord], members: Mapping[str, Member]) -> None:
        self._members = members
        alike = defaultdict(list)
        for record in healthy:
            if value := record.reading(RDMA_LATENCY):
                alike[self._kind(record)].append(value)
        self._usual = {kind: median_low(found) for kind, found in alike.items() if len(found) > 1}

    def of(self, record: TrialRecord) -> Expectation | None:
        limits = []
        if usual := self._usual.get(self._kind(record)):
            most = _TIMES_PEERS * usual + _MORE_MICROSECONDS
            limits.append(
                Expectation(metric=RDMA_LATENCY, judge=Judge.PEERS, value=usual, least=most)
            )
        inventory = self._members[record.nodes[0]].inventory
        if inventory.fabric and all(port.card != SOFT_ROCE for port in inventory.ports or ()):
            most = _LONGEST_MICROSECONDS[inventory.fabric]
            limits.append(
                Expectation(metric=RDMA_LATENCY, judge=Judge.FLOOR, value=most, least=most)
            )
        return min(limits, key=lambda one: one.least or math.inf, default=None)

    def _kind(self, record: TrialRecord) -> object:
        members = [self._members[name] for name in record.nodes]
        reach = levels_crossed({member.domains for member in members})
        return members[0].inventory.hardware, reach, record.rail is None


def _common_rails(inventories: Iterable[Inventory]) -> set[int]:
    each = ({n for n, nic in enumerate(one.rail_nics) if nic} for one in inventories)
    return set.intersection(*each)


def _are_measured(values: Iterable[float]) -> bool:
    return all(math.isfinite(value) and value > 0 for value in values)
