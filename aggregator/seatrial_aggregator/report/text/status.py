"""`seatrial status` and `seatrial references`, from their JSON to text."""

from collections.abc import Iterator

from seatrial_aggregator.model.listings import FabricFaultSummary, FleetStatus, ReferenceList
from seatrial_aggregator.report.text.headline import DEVICES
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_common.errors import counted, listed
from seatrial_common.layout import Tone, command, labelled, paragraph, shortened, table, toned
from seatrial_common.units import format_number

_INDENT = 12
_MOST_FAULTS = 20


def status_lines(document: str) -> Iterator[str]:
    status = FleetStatus.model_validate_json(document)
    devices = [DEVICES[device] for device in status.devices if device != "gpu"]
    counts = f"{status.ready:,} ready, {status.not_ready:,} not-ready, {status.unknown:,} unknown"
    faults = counted(len(status.fabric_faults), "open fabric fault")
    yield from paragraph(
        "; ".join([f"{counted(status.total_nodes, 'node')}: {counts}", faults, *devices]) + "."
    )
    required = ", ".join(status.required) or "a collective across nodes"
    yield from paragraph(f"Required to be ready: {required}.")
    for group in status.open_nodes:
        yield ""
        tone = Tone.BAD if group.readiness == "not-ready" else Tone.UNSURE
        yield toned(f"{len(group.nodes):,} {group.readiness}: {brief_ranges(group.nodes)}", tone)
        yield from paragraph(f"{group.nodes[0]}: {shortened(group.example, 300)}", indent=2)
    for fault in status.fabric_faults[:_MOST_FAULTS]:
        yield ""
        yield from _fault_lines(fault)
    if (more := len(status.fabric_faults) - _MOST_FAULTS) > 0:
        yield from ("", f"And {more:,} more; -o json has them all.")


def reference_lines(document: str) -> Iterator[str]:
    if not (references := ReferenceList.model_validate_json(document).references):
        yield "No references yet. The fleet's next passes set them."
        return
    rows = sorted(
        (
            like.category,
            like.metric,
            like.hardware + ("" if one.device == "gpu" else f" ({one.device})"),
            f"{like.nodes_per_trial:>5}",
            format_number(one.level.median),
            one.certification,
        )
        for one in references
        for like in [one.level.of]
    )
    yield from table([("CATEGORY", "METRIC", "HARDWARE", "NODES", "MEDIAN", "SET BY"), *rows])


def _fault_lines(fault: FabricFaultSummary) -> Iterator[str]:
    yield from (toned(line, Tone.BAD) for line in paragraph(f"{fault.title} ({fault.id})"))
    effect = "They are not-ready until it closes." if fault.blocks_nodes else "None is blamed."
    run = f" in {fault.certification}" if fault.certification else ""
    finders = listed(fault.categories, most=3) or "the nodes' probes"
    fields = {
        "Nodes": f"{brief_ranges(fault.nodes, width=40)}. {effect}",
        "Found": f"{fault.found_at:%Y-%m-%d %H:%M} UTC{run}, by {finders}",
        "Evidence": shortened(fault.message, 600),
    }
    for label, text in fields.items():
        yield from labelled(f"  {label}", paragraph(text, indent=_INDENT, hang=0))
    yield from labelled("  Retest", command(fault.retest, indent=_INDENT))
