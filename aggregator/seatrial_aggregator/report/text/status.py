"""`seatrial status` and `seatrial references`, from their JSON to text.

Each part of a status has a limit, so that a fleet of any size and in any state fits a screen.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from seatrial_aggregator.model.listings import (
    IN_MAINTENANCE,
    FabricFaultSummary,
    FleetStatus,
    NodesInNeed,
    ReferenceList,
    RunUnderWay,
    SuiteProgress,
)
from seatrial_aggregator.model.open_faults import OpenNodeFault
from seatrial_aggregator.report.text import notices, places
from seatrial_aggregator.report.text.changes import change_lines
from seatrial_aggregator.report.text.headline import DEVICES
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.health import Device
from seatrial_common.errors import counted, listed
from seatrial_common.layout import (
    WIDTH,
    Tone,
    command,
    labelled,
    paragraph,
    shortened,
    table,
    toned,
)
from seatrial_common.units import format_duration, format_number

_INDENT = 12
_FEW, _MOST_FAULTS = 3, 6
_DAY = 86400
_IN_FULL = "-o worklist has them all"


def status_lines(document: str) -> Iterator[str]:
    status = FleetStatus.model_validate_json(document)
    counts = f"{status.ready:,} ready, {status.not_ready:,} not-ready, {status.unknown:,} unknown"
    faults = counted(len(status.fabric_faults), "open fabric fault")
    parts = [f"{counted(status.total_nodes, 'node')}: {counts}", faults]
    yield from paragraph("; ".join([*parts, *measured_on(status.devices)]) + ".")
    yield from paragraph(f"Required to be ready: {requirement(status.required)}.")
    for progress in status.progress[:_FEW]:
        yield from ("", *_progress(progress))
    yield from _section("Under way", Tone.STRONG, list(map(_run, status.runs)))
    yield from _not_ready(status)
    yield from _fabric_faults(status.fabric_faults)
    unknown = [
        f"{brief_ranges(group.nodes, width=28)}: {why}"
        for group in status.open_nodes
        if group.readiness == "unknown"
        for why in ["in maintenance" if group.reason_code == IN_MAINTENANCE else group.example]
    ]
    yield from _section(f"{status.unknown:,} unknown", Tone.UNSURE, unknown, most=_MOST_FAULTS)
    warnings = [
        f"{brief_ranges(one.nodes, width=28)}: {one.code}: {one.example}"
        for one in status.warnings
        if not one.silenced
    ]
    yield from _section("Warnings", Tone.UNSURE, warnings)
    windows = list(map(notices.of_window, status.maintenance))
    yield from _section("In maintenance", Tone.STRONG, windows, "`seatrial maintenance` lists all")
    silences = list(map(notices.of_silence, status.silences))
    yield from _section("Silenced", Tone.STRONG, silences, "`seatrial silence` lists all")
    if status.changes:
        yield from ("", *change_lines(status.changes))


def measured_on(devices: Iterable[Device]) -> list[str]:
    return [DEVICES[device] for device in devices if device != "gpu"]


def requirement(names: Sequence[str], max_age: float | None = None) -> str:
    what = ", ".join(names) or "a collective across nodes"
    if not max_age:
        return what
    age = format_duration(max_age) if max_age % _DAY else counted(int(max_age // _DAY), "day")
    return f"{what}, passed in the last {age}"


def need_sentences(needs: Iterable[NodesInNeed]) -> list[str]:
    """Nodes that need the same checks share one, and the largest group comes first."""
    by_node: dict[str, dict[str, None]] = defaultdict(dict)
    for need in needs:
        for name in need.nodes:
            by_node[name][need.category] = None
    alike = defaultdict(list)
    for name, categories in by_node.items():
        alike[tuple(categories)].append(name)
    return [
        f"{len(names):,} still need{'s' * (len(names) == 1)} {_checks(categories)}: "
        f"{brief_ranges(names, width=36)}"
        for categories, names in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]


def fabric_fault_lines(fault: FabricFaultSummary) -> Iterator[str]:
    yield from (toned(line, Tone.BAD) for line in paragraph(f"{fault.title} ({fault.id})"))
    effect = (
        "Do not use them until it is repaired and retested."
        if fault.blocks_nodes
        else "None is blamed."
    )
    run = f" in {fault.certification}" if fault.certification else ""
    finders = listed(fault.categories, most=3) or "the nodes' probes"
    fields = {
        "Nodes": f"{brief_ranges(fault.nodes, width=40)}. {effect}",
        "Found": f"{fault.found_at:%Y-%m-%d %H:%M} UTC{run}, by {finders}",
        "Evidence": shortened(fault.message, 600),
        **({"Silenced": str(fault.silence)} if fault.silence else {}),
    }
    for label, text in fields.items():
        yield from labelled(f"  {label}", paragraph(text, indent=_INDENT, hang=0))
    yield from labelled("  Retest", command(fault.retest, indent=_INDENT))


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


def _section(
    title: str,
    tone: Tone,
    items: Sequence[str],
    rest: str = "-o json has them all",
    *,
    most: int = _FEW,
) -> Iterator[str]:
    if items:
        yield from ("", toned(title, tone))
    yield from _items(items, rest, most)


def _items(items: Sequence[str], rest: str, most: int) -> Iterator[str]:
    """A few get two or three lines each, and many one."""
    longest = 2 * WIDTH if len(items) <= _FEW else WIDTH - 2
    for item in items[:most]:
        yield from paragraph(shortened(item, longest), indent=2)
    if len(items) > most:
        yield f"  And {len(items) - most:,} more; {rest}."


def _progress(progress: SuiteProgress) -> Iterator[str]:
    tone = Tone.GOOD if progress.done == progress.total_nodes else Tone.STRONG
    yield toned(f"{progress.name}: {progress.done:,} of {progress.total_nodes:,} done", tone)
    lines = need_sentences(progress.needs)
    if others := set(progress.faulty).difference(*(need.nodes for need in progress.needs)):
        lines.append(f"{len(others):,} not-ready after passing: {brief_ranges(others, width=36)}")
    yield from _items(lines, "-o json has them all", _FEW + 1)


def _checks(categories: Sequence[str]) -> str:
    return " and ".join(categories) if len(categories) < _FEW else f"{len(categories)} checks"


def _run(run: RunUnderWay) -> str:
    parts = [
        f"{run.name} on {counted(run.total_nodes, 'node')}",
        f"{run.categories_done} of {len(run.categories)} categories done",
        *[f"{len(run.failing_nodes):,} failed or in doubt"] * bool(run.failing_nodes),
        *[counted(len(run.fabric_faults), "fabric fault")] * bool(run.fabric_faults),
    ]
    if not (progress := run.progress):
        return ", ".join(parts)
    if not progress.round:
        return f"{', '.join(parts)}; {progress.doing}"
    this_one = progress.round.model_copy(update={"later_categories": 0})
    return f"{', '.join(parts)}; {progress.doing}; {this_one.time_left()}"


def _not_ready(status: FleetStatus) -> Iterator[str]:
    names = [
        n for group in status.open_nodes if group.readiness == "not-ready" for n in group.nodes
    ]
    if not names:
        return
    yield from ("", toned(f"{len(names):,} not-ready: {brief_ranges(names, width=44)}", Tone.BAD))
    by_part: dict[str, list[OpenNodeFault]] = defaultdict(list)
    for fault in status.node_faults:
        by_part[fault.title].append(fault)
    shown = list(by_part.values())[:_MOST_FAULTS]
    rows = (_fault_row(faults[0]) for faults in shown)
    yield from (shortened(line, WIDTH) for line in table(rows, indent=2))
    if (more := status.total_node_faults - sum(map(len, shown))) > 0:
        yield f"  And {counted(more, 'more fault')}; {_IN_FULL}."


def _fault_row(fault: OpenNodeFault) -> tuple[str, ...]:
    what = places.trouble(fault.code, fault.symptom, None)
    what = places.shortfall(fault.shortfall) if fault.shortfall else what
    notes = ["(silenced)"] * bool(fault.silence) + ["(maintenance)"] * bool(fault.maintenance)
    rack, part = fault.domains[-1] if fault.domains else "-", places.part_name(fault) or "-"
    return rack, fault.node, part, " ".join([*notes, what])


def _fabric_faults(faults: Sequence[FabricFaultSummary]) -> Iterator[str]:
    if len(faults) == 1 and not faults[0].silence:
        yield from ("", *fabric_fault_lines(faults[0]))
        return
    items = [
        f"{one.id}: {'(silenced) ' * bool(one.silence)}{one.title}"
        for one in sorted(faults, key=lambda one: bool(one.silence))
    ]
    yield from _section("Fabric faults", Tone.BAD, items, _IN_FULL, most=_MOST_FAULTS)
