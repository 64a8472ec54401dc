"""One node and its history, from their JSON to text."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from seatrial_aggregator.history.entries import HistoryEntry
from seatrial_aggregator.history.node_detail import NodeDetail, Series
from seatrial_aggregator.model.listings import NodeSummary
from seatrial_aggregator.model.notices import silence_of
from seatrial_catalog.results.findings import Finding
from seatrial_common.errors import counted
from seatrial_common.layout import command, labelled, paragraph, table
from seatrial_common.units import format_number, format_size

_MOST_EVENTS = 20
_MOST_POINTS = 8
_FLAGS = {"decline": "Steady decline", "repeat-offender": "Repeat offender"}


def detail_lines(document: str) -> Iterator[str]:
    detail = NodeDetail.model_validate_json(document)
    node = detail.node
    yield from paragraph(f"{node.name} is {node.readiness}: {node.reason}")
    facts = {
        "Hardware": _hardware(node),
        "Needs": ", ".join(node.needs),
        "Fabric faults": ", ".join(node.fabric_faults or ()),
        "Maintenance": node.maintenance and str(node.maintenance),
        "Busy": node.busy,
        "In run": node.held_by,
        "Policy": detail.policy,
    }
    for title, text in facts.items():
        yield from paragraph(f"{title}: {text}") if text else ()
    yield from _section("Flags", [f"{_FLAGS[one.kind]}: {one.message}" for one in detail.flags])
    yield from _section("Findings", [_finding(node, one) for one in node.findings])
    silences = [
        f"{one.id}: {one.code} {one.part or ''}".strip() + f": {one}" for one in node.silences or ()
    ]
    yield from _section("Silences", silences)
    yield from _section("Events", [f"{one.state} {one.summary}" for one in node.events or ()])
    yield from _section("Certifications", list(_results(node)))
    for retest in dict.fromkeys(filter(None, (one.retest for one in node.certifications))):
        yield from labelled("  Retest", command(retest, indent=10))
    if detail.history_unavailable:
        yield ""
        yield from paragraph(f"No history: {detail.history_unavailable}")
    for series in detail.series:
        yield ""
        yield from _series(series)
    if detail.history:
        yield ""
        yield from _events(detail.history)


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield from ("", title)
    for item in items:
        yield from paragraph(item, indent=2)


def _finding(node: NodeSummary, finding: Finding) -> str:
    silenced = silence_of(node.silences or (), finding.code, finding.entity) or any(
        fault.silence and (fault.code, fault.evidence) == (finding.code, finding.message)
        for fault in node.faults or ()
    )
    return f"{finding.status}{' (silenced)' * bool(silenced)} {finding.summary}"


def _hardware(node: NodeSummary) -> str:
    parts = [node.hardware, node.gpus and counted(node.gpus, "GPU")]
    parts += [node.driver and f"driver {node.driver}"]
    parts += ["simulated"] if node.device == "simulated" else []
    return ", ".join(part for part in parts if isinstance(part, str))


def _results(node: NodeSummary) -> Iterator[str]:
    for one in reversed(node.certifications):
        note = f"Expired: {one.lapsed.message}." if one.lapsed else one.message
        note = f"It does not count, as it {one.gap.phrase}." if one.gap else note
        where = f"{one.category} ({one.scale}) in {one.certification}"
        yield f"{one.status} {where}, {_when(one.at)}. {note}"


def _series(series: Series) -> Iterator[str]:
    setting, values = series.setting, [point.value for point in series.points]
    how = [series.scale, counted(setting.nodes_per_trial, "node")]
    how += [counted(setting.ranks_per_node, "rank") + " each"]
    how += [format_size(setting.size_bytes)] if setting.size_bytes else []
    how += [] if setting.device == "gpu" else [setting.device]
    yield from paragraph(f"{series.metric} in {series.category} ({', '.join(how)})")
    best, shown = max(values), series.points[-_MOST_POINTS:]
    if len(values) > len(shown):
        spread = f"{format_number(min(values))} to {format_number(best)}"
        yield f"  {len(values)} runs since {series.points[0].at:%Y-%m-%d}, from {spread}. The last:"
    rows = [
        (
            _when(point.at),
            format_number(point.value).rjust(len(format_number(best))),
            f"{point.value / best:4.0%} of its best" if best > 0 else "",
            point.status,
        )
        for point in shown
    ]
    yield from table(rows, indent=2)


def _events(events: Sequence[HistoryEntry]) -> Iterator[str]:
    cut = f"; the last {_MOST_EVENTS} of {len(events)}" if len(events) > _MOST_EVENTS else ""
    yield f"History (UTC{cut})"
    for one in events[-_MOST_EVENTS:]:
        when = _when(one.at)
        yield from paragraph(f"{when}  {what_happened(one)}", indent=2, hang=len(when) + 2)


def what_happened(one: HistoryEntry) -> str:
    part = f" on {one.entity.type} {one.entity.value}" if one.entity else ""
    match one.kind:
        case "raised":
            return f"{one.status} {one.code}{part}: {one.message}"
        case "gone":
            return f"{one.code}{part} is gone"
        case "cleared":
            return "an operator cleared it"
        case "maintenance":
            return f"maintenance {one.status}: {one.message}"
        case "verdict":
            verdict = f"{one.status} {one.category} in {one.certification}"
            return f"{verdict}: {one.message}" if one.message else verdict
    return one.message or one.kind


def _when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}"
