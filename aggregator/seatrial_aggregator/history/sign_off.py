"""A sign-off, from the chosen nodes' state, inventories and histories. Pure.

It is built field by field, and not cut down from something larger, so nothing of another node
gets in by default. The little free text that it holds has their names taken out.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import TypeVar

from seatrial_aggregator.fleet.questions import gate
from seatrial_aggregator.fleet.questions.view import FleetView
from seatrial_aggregator.fleet.readiness import ReadinessCode
from seatrial_aggregator.history.entries import HistoryEntry
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.gate import HeldBack
from seatrial_aggregator.model.listings import FabricFaultSummary, NodeSummary
from seatrial_aggregator.model.notices import Notice, silence_of
from seatrial_aggregator.model.requests import SignOffRequest
from seatrial_aggregator.model.sign_off import (
    Figure,
    NotTested,
    SignedCheck,
    SignedFabricFault,
    SignedFinding,
    SignedNode,
    SignOff,
)
from seatrial_aggregator.report.other_nodes import OtherNodes
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.health import Inventory

N = TypeVar("N", bound=Notice)


def sign_off(
    view: FleetView,
    asked: SignOffRequest,
    inventories: Mapping[str, Inventory],
    verdicts: Mapping[str, Sequence[HistoryEntry]],
    others: OtherNodes,
) -> SignOff:
    answer = gate.judge(view, asked.require, asked.max_age_seconds)
    held_back = {one.name: one for one in answer.held_back}
    fabric = {one.id: _fabric_finding(one, others) for one in view.fabric_faults}
    return SignOff(
        result=answer.result,
        at=view.at,
        version=version("seatrial"),
        devices=view.devices,
        required=answer.required,
        max_age_seconds=asked.max_age_seconds,
        nodes=tuple(
            _node(
                node,
                held_back.get(name),
                inventories.get(name),
                verdicts.get(name, ()),
                others,
                fabric,
            )
            for node in view.nodes
            for name in [node.name]
        ),
        fabric_faults=tuple(
            SignedFabricFault(
                kind=one.kind,
                title=others.removed_from(one.title),
                found_at=one.found_at,
                shortfall=one.shortfall,
                silence=_notice(one.silence, others),
            )
            for one in answer.fabric_faults
        ),
        not_tested=_not_tested(view, held_back),
    )


def standing_results(node: NodeSummary) -> Iterator[CheckResult]:
    for one in node.certifications:
        yield from (one.harder, one) if one.harder and not one.lapsed else (one,)


def _node(
    node: NodeSummary,
    held_back: HeldBack | None,
    inventory: Inventory | None,
    verdicts: Sequence[HistoryEntry],
    others: OtherNodes,
    fabric: Mapping[str, SignedFinding],
) -> SignedNode:
    entries = {(one.certification, one.category, one.scale): one for one in verdicts}
    return SignedNode(
        name=node.name,
        status="accepted" if not held_back else "faulty" if held_back.is_faulty else "unproven",
        reason=held_back and others.removed_from(held_back.reason),
        device=node.device,
        domains=node.domains,
        hardware=node.hardware,
        machine=inventory and inventory.machine,
        serial=inventory and inventory.serial,
        driver=node.driver,
        gpus=inventory and inventory.gpus,
        ports=inventory and inventory.ports,
        software=node.software,
        agent_version=node.agent_version,
        checks=tuple(
            _check(one, entries.get((one.certification, *one.check)), others)
            for one in standing_results(node)
        ),
        findings=(
            *_findings(node, others),
            *filter(None, map(fabric.get, node.fabric_faults or ())),
        ),
        maintenance=_notice(node.maintenance, others),
    )


def _check(result: CheckResult, entry: HistoryEntry | None, others: OtherNodes) -> SignedCheck:
    return SignedCheck(
        category=result.category,
        scale=result.scale,
        status=result.status,
        at=result.at,
        certification=others.removed_from(result.certification),
        expired=result.lapsed and others.removed_from(result.lapsed.message),
        gap=result.gap,
        load_seconds=entry and entry.load_seconds,
        thresholds=result.thresholds,
        figures=entry and tuple(_figures(entry)),
    )


def _figures(entry: HistoryEntry) -> Iterator[Figure]:
    if speeds := entry.speeds:
        for metric, value in speeds.values.items():
            yield Figure(
                metric=metric,
                value=value,
                nodes_per_trial=speeds.setting.nodes_per_trial,
                size_bytes=speeds.setting.size_bytes,
                **dict(speeds.held_to.get(metric) or {}),
            )


def _findings(node: NodeSummary, others: OtherNodes) -> Iterator[SignedFinding]:
    probed = {one.message for one in node.findings}
    for fault in node.faults or ():
        yield SignedFinding(
            part=fault.part,
            pci_address=fault.pci_address,
            rail=fault.rail,
            beside=fault.beside,
            serial=fault.serial,
            code=fault.code,
            is_fault=True,
            message=others.removed_from(fault.evidence) if fault.evidence in probed else None,
            symptom=fault.symptom,
            shortfall=fault.shortfall,
            silence=_notice(fault.silence, others),
        )
    for one in (one for one in node.findings if one.status is not Status.FAIL):
        yield SignedFinding(
            part=one.entity,
            code=one.code,
            is_fault=False,
            message=others.removed_from(one.message),
            silence=_notice(silence_of(node.silences or (), one.code, one.entity), others),
        )


def _fabric_finding(fault: FabricFaultSummary, others: OtherNodes) -> SignedFinding:
    """Even one that is not between the chosen nodes, as when they are all behind one uplink."""
    return SignedFinding(
        code=ReadinessCode.FABRIC_FAULT,
        is_fault=False,
        message=f"{others.removed_from(fault.title)}, open since {fault.found_at:%Y-%m-%d}.",
        silence=_notice(fault.silence, others),
    )


def _notice(notice: N | None, others: OtherNodes) -> N | None:
    if not notice:
        return None
    words = {field: others.removed_from(getattr(notice, field)) for field in ("reason", "author")}
    return notice.model_copy(update=words)


def _not_tested(view: FleetView, held_back: Mapping[str, HeldBack]) -> tuple[NotTested, ...]:
    lacking: dict[tuple[bool, str], list[str]] = defaultdict(list)
    categories = [name for name in view.known if "/" in name]
    for node in view.nodes:
        needs = held_back[node.name].needs if node.name in held_back else ()
        ran = {one.category for one in node.certifications}
        failed = {one.category for one in node.certifications if one.status == "failed"}
        for category in dict.fromkeys([*needs, *categories]):
            if (category in needs and category not in failed) or category not in ran:
                lacking[category in needs, category].append(node.name)
    return tuple(
        NotTested(category=category, nodes=tuple(names), is_required=is_required)
        for (is_required, category), names in sorted(lacking.items(), key=lambda i: not i[0][0])
    )
