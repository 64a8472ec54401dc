"""What `seatrial nodes` and `seatrial status` say."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.node_faults import open_faults
from seatrial_aggregator.fleet.questions.progress import progress_of
from seatrial_aggregator.fleet.questions.view import FleetView
from seatrial_aggregator.fleet.readiness import ReadinessCode, ReadinessSnapshot
from seatrial_aggregator.model.listings import (
    FabricFaultSummary,
    FleetStatus,
    NodesByReason,
    NodeSummary,
)
from seatrial_aggregator.model.notices import silence_of
from seatrial_aggregator.model.open_faults import WarningSummary
from seatrial_catalog.results.findings import Finding, Status
from seatrial_common.names import natural_key

MOST_NODE_FAULTS = 500
"""In a status. One bad driver can fail every GPU of the fleet."""


async def summarise_nodes(fleet: Fleet, names: Iterable[str]) -> list[NodeSummary]:
    ordered = sorted(names, key=natural_key)
    findings, snapshot = await fleet.findings(ordered), fleet.snapshot()
    faults = defaultdict(list)
    for fault in fleet.state.fabric_faults:
        for name in (*fault.site.nodes, *fault.others):
            faults[name].append(fault.id)
    return [
        _summarise(
            fleet, snapshot, name, findings.get(name, fleet.faults_of(name)), faults.get(name)
        )
        for name in ordered
    ]


def summarise_fabric(fleet: Fleet) -> tuple[FabricFaultSummary, ...]:
    notices = fleet.state.notices
    return tuple(
        FabricFaultSummary.of(one, notices.silence_of(None, one.id))
        for one in fleet.state.fabric_faults
    )


def status_of_fleet(fleet: Fleet, view: FleetView, suite: str | None = None) -> FleetStatus:
    nodes = view.nodes
    counts = Counter(node.readiness for node in nodes)
    alike = defaultdict(list)
    for node in (node for node in nodes if node.readiness != "ready"):
        alike[node.readiness, node.reason_code].append(node)
    faulty = sorted(
        (node for node in nodes if node.faults),
        key=lambda node: (not node.domains, list(map(natural_key, node.domains))),
    )
    faults = [fault for node in faulty for fault in node.faults or ()]
    return FleetStatus(
        devices=view.devices,
        total_nodes=len(nodes),
        ready=counts["ready"],
        not_ready=counts["not-ready"],
        unknown=counts["unknown"],
        required=view.required,
        open_nodes=tuple(
            NodesByReason(
                readiness=readiness,
                reason_code=code,
                nodes=tuple(node.name for node in group),
                example=group[0].reason,
            )
            for (readiness, code), group in sorted(alike.items(), key=lambda item: item[0][0])
        ),
        fabric_faults=tuple(view.fabric_faults),
        node_faults=tuple(sorted(faults, key=lambda one: bool(one.silence))[:MOST_NODE_FAULTS]),
        total_node_faults=len(faults),
        warnings=_warnings(nodes),
        runs=tuple(view.runs),
        progress=progress_of(view, suite),
        maintenance=fleet.state.notices.maintenance,
        silences=fleet.state.notices.silences,
        references=fleet.state.references,
    )


def _warnings(nodes: Iterable[NodeSummary]) -> tuple[WarningSummary, ...]:
    alike: dict[tuple[bool, str], dict[str, str]] = defaultdict(dict)
    for node in nodes:
        for one in (one for one in node.findings if one.status is Status.WARN):
            is_silenced = bool(silence_of(node.silences or (), one.code, one.entity))
            alike[is_silenced, one.code].setdefault(node.name, one.message)
    return tuple(
        WarningSummary(
            code=code, nodes=tuple(found), example=next(iter(found.values())), silenced=is_silenced
        )
        for (is_silenced, code), found in sorted(alike.items(), key=lambda item: -len(item[1]))
    )


def _summarise(
    fleet: Fleet,
    snapshot: ReadinessSnapshot,
    name: str,
    findings: Sequence[Finding] | None,
    fabric_faults: Sequence[str] | None,
) -> NodeSummary:
    agent, labels = fleet.registry.agents.get(name), fleet.labels_of(name)
    connected = bool(agent and agent.is_connected)
    about, inventory = agent and agent.about, agent and agent.health and agent.health.inventory
    # Most of a node's findings are passes, which bear on nothing below.
    remarks = [one for one in findings or () if one.status is not Status.PASS]
    readiness = snapshot.of(
        name,
        about.device if about else "gpu",
        None if findings is None else remarks,
        connected=connected,
    )
    is_absent = readiness.code is ReadinessCode.DISCONNECTED
    return NodeSummary(
        name=name,
        readiness=readiness.state,
        reason=fleet.why_absent(name) if is_absent else readiness.reason,
        reason_code=readiness.code,
        needs=readiness.needs,
        is_without_partner=name in snapshot.without_partner or None,
        fabric_faults=tuple(fabric_faults) if fabric_faults else None,
        connected=connected,
        device=about and about.device,
        hardware=inventory and inventory.hardware,
        gpus=inventory and len(inventory.gpus),
        driver=inventory and inventory.driver,
        fabric=inventory and inventory.fabric,
        imex=inventory and inventory.imex,
        features=tuple(snapshot.features.get(name, ())) or None,
        busy=fleet.why_busy(name),
        held_by=fleet.reservations.holder(name),
        address=about and about.address,
        agent_version=about and about.version,
        software=about and about.software,
        labels=labels,
        domains=fleet.topology.domains(name, labels),
        findings=tuple(remarks),
        certifications=snapshot.results.get(name, ()),
        events=fleet.events.get(name) or None,
        faults=tuple(open_faults(fleet, name, remarks)) or None,
        maintenance=fleet.state.notices.maintenance_of(name),
        silences=fleet.state.notices.silences_of(name) or None,
    )
