"""The fleet's open faults, as a work list."""

from collections.abc import Iterator, Sequence

from seatrial_aggregator.fleet.node_faults import PORT_MISSING, is_port_count
from seatrial_aggregator.fleet.questions.view import FleetView
from seatrial_aggregator.model.listings import FabricFaultSummary
from seatrial_aggregator.model.open_faults import OpenNodeFault
from seatrial_aggregator.model.part_places import PartPlace
from seatrial_aggregator.model.worklist import WorkItem, Worklist, in_walking_order
from seatrial_aggregator.report import next_steps
from seatrial_aggregator.report.text.places import part_name
from seatrial_catalog.results.faults import Symptom


def worklist_of(view: FleetView) -> Worklist:
    chosen = {node.name for node in view.nodes}
    of_nodes = [fault for node in view.nodes for fault in _with_missing_port(node.faults or ())]
    of_fabric = [one for one in view.fabric_faults if not chosen.isdisjoint(one.nodes)]

    def items() -> Iterator[WorkItem]:
        yield from (_of_node(one) for one in of_nodes if not one.silence)
        yield from (_of_fabric(one) for one in of_fabric if not one.silence)

    return Worklist(
        devices=view.devices,
        items=in_walking_order(items()),
        silenced=sum(bool(one.silence) for some in (of_nodes, of_fabric) for one in some),
        unproven=tuple(node.name for node in view.nodes if node.readiness == "unknown"),
    )


def _with_missing_port(faults: Sequence[OpenNodeFault]) -> Sequence[OpenNodeFault]:
    """Too few ports, because one went missing, is the same repair as that port's."""
    gone = [one for one in faults if one.code == PORT_MISSING and one.rail is not None]
    if gone:
        place = {field: getattr(gone[0], field) for field in PartPlace.model_fields}
        return [one.model_copy(update=place) if is_port_count(one) else one for one in faults]
    return faults


def _of_node(fault: OpenNodeFault) -> WorkItem:
    evidence = fault.evidence
    is_finding = fault.symptom is Symptom.FINDING and "/" not in fault.code
    if is_finding and not evidence.replace(" ", "").startswith(fault.code):
        evidence = f"{fault.code}: {evidence}"
    return WorkItem(
        **{field: getattr(fault, field) for field in PartPlace.model_fields},
        kind="node",
        title=f"{fault.node} {part_name(fault)}".rstrip(),
        domains=fault.domains,
        node=fault.node,
        node_serial=fault.node_serial,
        evidence=(evidence,),
        remedies=(fault.remedy,) if fault.remedy else (),
        commands=(*[next_steps.clear([fault.node]).command] * fault.needs_clear, fault.retest),
        maintenance=fault.maintenance,
    )


def _of_fabric(fault: FabricFaultSummary) -> WorkItem:
    return WorkItem(
        kind=fault.kind,
        title=fault.title,
        domains=fault.domains or (),
        rail=fault.rail,
        switch_ports=fault.switch_ports,
        evidence=(fault.evidence,),
        remedies=(fault.remedy,) if fault.remedy else (),
        commands=(fault.retest,),
    )
