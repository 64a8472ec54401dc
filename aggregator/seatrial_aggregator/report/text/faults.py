"""Each fault in full, and the nodes that have no result or have warnings, as text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.model.report_parts import NextStep, ReportedFault
from seatrial_aggregator.report.faults import likeness
from seatrial_aggregator.report.text import trial_details
from seatrial_aggregator.report.text.headline import (
    fault_title,
    island_name,
    misses,
    untitled_parts,
)
from seatrial_aggregator.topology.hostlist import brief_ranges, host_ranges
from seatrial_catalog.results.faults import IN_A_DOMAIN
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.verdict import OpenNode
from seatrial_common.errors import counted, listed
from seatrial_common.layout import WIDTH, Tone, command, labelled, paragraph, shortened, toned

_INDENT = 13
_LINES_IN_FULL = 40
"""Faults are given in full until they have taken this many lines, and then in brief."""
_MOST_IN_BRIEF = 8
_LONGEST_NAMES = 140
_LONGEST_RANGES = 55
"""What fits on a line after `--nodes`."""
_MOST_ALIKE = 4
_MOST_PARTS = 8
_LONGEST = 600


def fault_lines(report: Report) -> Iterator[str]:
    used, brief = 0, []
    for number, fault in enumerate(report.faults, 1):
        if used > _LINES_IN_FULL:
            brief.append(f"{number}. {fault_title(fault)}: {fault.evidence}")
            continue
        lines = ["", *_in_full(report, number, fault)]
        used += len(lines)
        yield from lines
    if brief:
        yield ""
        yield from (shortened(line, WIDTH) for line in brief[:_MOST_IN_BRIEF])
        yield f"-o html and -o json have all {len(report.faults):,} faults in full."


def open_lines(report: Report) -> Iterator[str]:
    """What neither passed nor failed."""
    yield from _open_nodes("Undecided", report.verdict.undecided)
    yield from _open_nodes("Untested", report.verdict.untested)
    warnings = [one for one in report.folded_findings if one.status is Status.WARN]
    if report.kind != "Analysis":
        nodes = defaultdict(list)
        for finding in report.findings:
            nodes[finding.status, finding.code].append(finding.node)
        items = [
            _folded(nodes[one.status, one.code], one.example, one.example_node) for one in warnings
        ]
        yield from _section("Warnings", items)
    unloaded = report.verdict.unloaded_uplinks
    in_headline = unloaded and report.verdict.passed and unloaded.message
    notes = [shortened(note, _LONGEST) for note in report.verdict.remarks if note != in_headline]
    yield from _section("Notes", notes)


def _in_full(report: Report, number: int, fault: ReportedFault) -> Iterator[str]:
    title = f"{number}. {fault_title(fault)}{_rack(report, fault)}"
    yield from (toned(line, Tone.BAD) for line in paragraph(title))
    example = f"On {fault.nodes[0]}: " if fault.kind == "node" and len(fault.nodes) > 1 else ""
    yield from _field("Part", _parts(fault))
    yield from _field(
        "Switch", listed((at.label for at in fault.switch_ports or ()), most=_MOST_PARTS)
    )
    for sides in (one.sides for one in report.verdict.fabric if fault.kind == "boundary"):
        if sides and tuple(name for side in sides for name in side) == fault.nodes:
            for place, side in enumerate(sides[:_MOST_ALIKE]):
                yield from _field(f"Island {island_name(place)}", brief_ranges(side))
    if fault.kind in IN_A_DOMAIN and fault.nodes:
        yield from _field("Affects", f"{brief_ranges(fault.nodes, width=36)}. No node is blamed.")
    yield from _field("Evidence", example + fault.evidence)
    for label, detail in trial_details.of_fault(report, fault).items():
        yield from _field(label, detail)
    unsaid = [miss for miss in misses(fault.missed_thresholds) if miss not in fault.evidence]
    yield from _field("Missed", "; ".join(unsaid))
    yield from _field("Cause", f"Likely {_uncapitalised(fault.likely_cause)}")
    yield from _field("Repair", fault.repair or "")
    yield from _steps(fault, place=number - 1)


def _steps(fault: ReportedFault, *, place: int) -> Iterator[str]:
    left_out = False
    for step in fault.next_steps:
        if len(fault.nodes) == 1 or _is_short(fault, step):
            yield from labelled(f"   {step.action.title()}", command(step.command, indent=_INDENT))
        else:
            left_out = True
    if left_out:
        yield from _field("Commands", f"-o json | jq -r '.faults[{place}].nextSteps[].command'")


def _is_short(fault: ReportedFault, step: NextStep) -> bool:
    if step.action != "retest" and step.program:
        return len(" ".join(fault.nodes)) <= _LONGEST_NAMES
    if step.action != "retest":
        return len(step.command) <= _LONGEST_NAMES
    if fault.kind in ("node", "group"):
        return len(host_ranges(fault.nodes)) <= _LONGEST_RANGES
    return len(step.command) <= _LONGEST


def _field(label: str, text: str) -> list[str]:
    lines = paragraph(shortened(text, _LONGEST), indent=_INDENT, hang=0)
    return labelled(f"   {label}", lines) if text else []


def _uncapitalised(sentence: str) -> str:
    """An acronym such as RDMA keeps its case."""
    return sentence if sentence[1:2].isupper() else sentence[:1].lower() + sentence[1:]


def _rack(report: Report, fault: ReportedFault) -> str:
    """If its nodes share one. A fabric fault's title already says where it is."""
    own = set(fault.nodes if fault.kind == "node" else ())
    racks = {"/".join(one.domains) for one in report.topology if not own.isdisjoint(one.nodes)}
    return f" ({racks.pop()})" if len(racks) == 1 and all(racks) else ""


def _parts(fault: ReportedFault) -> str:
    parts = untitled_parts(fault)
    shown = parts[:_MOST_PARTS]
    more = len(parts) - len(shown)
    return "; ".join(shown + [f"and {counted(more, 'other part')}"] * (more > 0))


def _open_nodes(title: str, nodes: Sequence[OpenNode]) -> Iterator[str]:
    alike = defaultdict(list)
    for node in nodes:
        alike[likeness(re.sub(r"\S+/\S+", "", node.message))].append(node)
    items = [
        _folded(
            [node.name for node in group],
            group[0].message,
            group[0].name if len({node.message for node in group}) > 1 else None,
        )
        for group in sorted(alike.values(), key=len, reverse=True)
    ]
    yield from _section(f"{title} ({len(nodes):,})", items)


def _folded(names: Sequence[str], message: str, example: str | None) -> str:
    source = f" (example from {example})" if example and len(set(names)) > 1 else ""
    return f"{brief_ranges(names, width=40)}{source}: {shortened(message, _LONGEST)}"


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield ""
        yield toned(title, Tone.UNSURE)
    for item in items[:_MOST_ALIKE]:
        yield from paragraph(item, indent=2)
    if len(items) > _MOST_ALIKE:
        yield f"  And {len(items) - _MOST_ALIKE:,} more; -o json has them all."
