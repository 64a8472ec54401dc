"""Joins the answers of several pools' aggregators into one. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from seatrial_aggregator.kube.cluster.pools import Pool
from seatrial_aggregator.model.gate import Gate, GateCode, HeldBack
from seatrial_aggregator.model.listings import (
    Changes,
    FleetStatus,
    NodesByReason,
    NodeSummary,
    NoticeList,
    SuiteProgress,
)
from seatrial_aggregator.model.requests import GateRequest
from seatrial_aggregator.model.worklist import Worklist, in_walking_order
from seatrial_aggregator.report.cluster_info import ClusterFinding, ClusterInfo
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.verdict import Result
from seatrial_common.errors import listed

T = TypeVar("T")
K = TypeVar("K")


class PoolSummary(Pool):
    total_nodes: int
    ready: int = 0
    not_ready: int = 0
    unknown: int
    unavailable: str | None = None
    """Why its aggregator gave no answer. Its nodes then count as unknown."""


class PooledStatus(FleetStatus):
    pools: tuple[PoolSummary, ...] = ()


def status(
    parts: Sequence[FleetStatus], pools: Iterable[PoolSummary], unseen: Sequence[NodeSummary]
) -> PooledStatus:
    """`unseen` are the nodes for which no aggregator answered."""
    total = sum(one.total_nodes for one in parts) + len(unseen)
    open_nodes = [
        group[0].model_copy(update={"nodes": _all(one.nodes for one in group)})
        for group in _grouped(
            _all(one.open_nodes for one in parts), lambda one: (one.readiness, one.reason_code)
        )
    ]
    unanswered = [
        NodesByReason(
            readiness="unknown",
            reason_code=group[0].reason_code,
            nodes=tuple(node.name for node in group),
            example=group[0].reason,
        )
        for group in _grouped(unseen, lambda node: node.reason)
    ]
    warnings = _grouped(_all(one.warnings for one in parts), lambda one: (one.code, one.silenced))
    progress = _grouped(_all(one.progress for one in parts), lambda one: one.name)
    faults = _all(one.node_faults for one in parts)
    return PooledStatus(
        pools=tuple(pools),
        devices=_distinct(one.devices for one in parts),
        total_nodes=total,
        ready=sum(one.ready for one in parts),
        not_ready=sum(one.not_ready for one in parts),
        unknown=sum(one.unknown for one in parts) + len(unseen),
        required=_common([one.required for one in parts]),
        open_nodes=tuple(sorted([*unanswered, *open_nodes], key=lambda one: one.readiness)),
        fabric_faults=_all(one.fabric_faults for one in parts),
        node_faults=tuple(sorted(faults, key=lambda one: bool(one.silence))),
        total_node_faults=sum(one.total_node_faults for one in parts),
        warnings=tuple(
            group[0].model_copy(update={"nodes": _all(one.nodes for one in group)})
            for group in warnings
        ),
        runs=_all(one.runs for one in parts),
        progress=tuple(_progress(group, total) for group in progress),
        changes=_changes([one.changes for one in parts if one.changes]),
        references=_all(one.references for one in parts),
        maintenance=_all(one.maintenance for one in parts),
        silences=_all(one.silences for one in parts),
    )


def gate(asked: GateRequest, parts: Sequence[Gate], unseen: Sequence[NodeSummary]) -> Gate:
    held_back = _all(one.held_back for one in parts) + tuple(
        HeldBack(name=node.name, is_faulty=False, reason_code=node.reason_code, reason=node.reason)
        for node in unseen
    )
    faults = _all(one.fabric_faults for one in parts)
    results = {one.result for one in parts}
    result = Result.PASSED if results == {Result.PASSED} and not held_back else Result.INCOMPLETE
    return Gate(
        result=Result.FAILED if faults or Result.FAILED in results else result,
        at=min((one.at for one in parts), default=datetime.now(UTC)),
        devices=_distinct(one.devices for one in parts),
        total_nodes=sum(one.total_nodes for one in parts) + len(unseen),
        required=_distinct([_common([one.required for one in parts]), asked.require]),
        max_age_seconds=asked.max_age_seconds,
        held_back=held_back,
        fabric_faults=faults,
        is_from_published_view=any(one.is_from_published_view for one in parts) or None,
    )


def towards_other_pools(part: Gate, pool: FleetStatus, nodes: Sequence[str]) -> Gate:
    """One pool's gate for these nodes, with what may also lie on their way to another pool.

    No aggregator knows that way, so any faulty uplink or spine of the pool may be on it.
    """
    crossed = (
        fault
        for fault in pool.fabric_faults
        if not set(fault.nodes).isdisjoint(nodes)
        or not (fault.blocks_nodes or fault.kind == "path")
    )
    held_back = {node.name: node for node in part.held_back}
    for run in (run for run in pool.runs if run.fabric_faults):
        why = f"{run.name}, which is under way, has found: {listed(run.fabric_faults, most=3)}"
        for name in nodes:
            held_back.setdefault(
                name,
                HeldBack(
                    name=name, is_faulty=False, reason_code=GateCode.FAILING_IN_RUN, reason=why
                ),
            )
    faults = {fault.id: fault for fault in (*crossed, *part.fabric_faults)}
    return part.model_copy(
        update={"held_back": tuple(held_back.values()), "fabric_faults": tuple(faults.values())}
    )


def worklist(parts: Sequence[Worklist], unseen: Sequence[NodeSummary]) -> Worklist:
    return Worklist(
        devices=_distinct(one.devices for one in parts),
        items=in_walking_order(_all(one.items for one in parts)),
        silenced=sum(one.silenced for one in parts),
        unproven=(*_all(one.unproven for one in parts), *(node.name for node in unseen)),
    )


def cluster(info: ClusterInfo, unseen: Sequence[NodeSummary], down: Iterable[str]) -> ClusterInfo:
    """`down` says why each pool gave no answer. One with no nodes is a finding too."""
    codes = {node.reason: node.reason_code for node in unseen} | dict.fromkeys(down, "NoAggregator")
    findings = [
        ClusterFinding(
            status=Status.FAIL,
            code=code,
            message=why[0].upper() + why[1:],
            nodes=tuple(node.name for node in unseen if node.reason == why),
        )
        for why, code in codes.items()
    ]
    own = [one for one in info.findings if not (unseen and one.code == "NoGpuNodes")]
    return info.model_copy(
        update={
            "status": Status.FAIL if findings else info.status,
            "gpu_nodes": info.gpu_nodes + len(unseen),
            "findings": (*findings, *own),
        }
    )


def notices(parts: Sequence[NoticeList]) -> NoticeList:
    return NoticeList(
        maintenance=_all(one.maintenance for one in parts),
        silences=_all(one.silences for one in parts),
    )


def _progress(parts: Sequence[SuiteProgress], total: int) -> SuiteProgress:
    """Out of every node, so that a suite is not done while a pool has yet to begin it."""
    needs = _grouped(_all(one.needs for one in parts), lambda one: (one.category, one.scale))
    return SuiteProgress(
        name=parts[0].name,
        total_nodes=total,
        done=sum(one.done for one in parts),
        needs=tuple(
            group[0].model_copy(update={"nodes": _all(one.nodes for one in group)})
            for group in needs
        ),
        faulty=_all(one.faulty for one in parts),
    )


def _changes(parts: Sequence[Changes]) -> Changes | None:
    if not parts:
        return None
    return Changes(
        since=parts[0].since,
        runs=tuple(sorted(_all(one.runs for one in parts), key=lambda run: run.started_at)),
        changes=tuple(sorted(_all(one.changes for one in parts), key=lambda change: change.at)),
        unavailable=next((one.unavailable for one in parts if one.unavailable), None),
    )


def _all(parts: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(item for part in parts for item in part)


def _distinct(parts: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(_all(parts)))


def _common(required: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Pools may require different checks, and a node has not passed those of another pool."""
    return tuple(name for name in _distinct(required) if all(name in own for own in required))


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
