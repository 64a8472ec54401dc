"""A work list from a report, and any work list as text or CSV."""

import csv
import io
from collections.abc import Iterator
from itertools import groupby

from seatrial_aggregator.model.part_places import TOO_FEW_PORTS, empty_rails, place_of
from seatrial_aggregator.model.report import Report
from seatrial_aggregator.model.report_parts import NextStep, ReportedFault
from seatrial_aggregator.model.worklist import WorkItem, Worklist, in_walking_order
from seatrial_aggregator.report import next_steps
from seatrial_aggregator.report.exports.spreadsheet import safe_cell
from seatrial_aggregator.report.text import places
from seatrial_aggregator.report.text.headline import island_name
from seatrial_aggregator.report.text.status import measured_on
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.faults import FailedNode, Symptom
from seatrial_catalog.results.parts import Part
from seatrial_common.errors import counted
from seatrial_common.layout import Tone, command, labelled, paragraph, shortened, toned

COLUMNS = (
    "rack node nodeSerial part slot serial switchPort action retest evidence maintenance kind "
    "devices run"
).split()
"""Public. Add at the end."""

_INDENT = 14
_AFTER_A_REPAIR = ("clear", "retest", "resume")


def worklist_of_report(report: Report) -> Worklist:
    verdict = report.verdict
    return Worklist(
        run=report.name,
        devices=report.devices,
        items=in_walking_order([*_of_fabric(report), *_of_nodes(report)]),
        unproven=tuple(node.name for node in (*verdict.undecided, *verdict.untested)),
    )


def worklist_lines(work: Worklist) -> Iterator[str]:
    title = f"Work list of {work.run}" if work.run else "Work list"
    count = counted(len(work.items), "item") if work.items else "nothing to repair"
    heading = "; ".join([f"{title}: {count}", *measured_on(work.devices)]) + "."
    yield from (toned(line, Tone.STRONG) for line in paragraph(heading))
    number = 0
    for domains, items in groupby(work.items, key=lambda item: item.domains):
        yield from ("", toned(" / ".join(domains) or "No known rack", Tone.STRONG))
        for item in items:
            yield from _item_lines(number := number + 1, item)
    if left_out := caveats(work):
        yield ""
    for caveat in left_out:
        yield from paragraph(caveat)


def worklist_csv(work: Worklist) -> str:
    text = io.StringIO()
    text.write(",".join(COLUMNS) + "\n")
    # Quoting every cell keeps a semicolon from starting a new one where that is the separator.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for item in work.items:
        part = places.part_name(item) if item.node else item.title
        cells = (
            "/".join(item.domains),
            item.node,
            item.node_serial,
            part,
            places.slot(item),
            item.serial,
            _switch_ports(item),
            _action(item),
            " && ".join(item.commands),
            " ".join(item.evidence),
            item.maintenance and str(item.maintenance),
            item.kind,
            " ".join(work.devices),
            work.run,
        )
        writer.writerow(safe_cell(cell or "") for cell in cells)
    return text.getvalue()


def caveats(work: Worklist) -> list[str]:
    """So that a short list is not taken for a healthy fleet."""
    notes = []
    if work.silenced:
        notes.append(f"Left out: {counted(work.silenced, 'silenced fault')}.")
    if work.unproven:
        nodes = counted(len(work.unproven), "node")
        notes.append(f"Left out: {nodes} with no pass and no fault: {brief_ranges(work.unproven)}")
    return notes


def _item_lines(number: int, item: WorkItem) -> Iterator[str]:
    yield from (toned(line, Tone.BAD) for line in paragraph(f"[ ] {number}. {item.title}", hang=4))
    serials = [item.serial, item.node_serial and f"server {item.node_serial}"]
    fields = {
        "Where": places.slot(item),
        "Serial": ", ".join(filter(None, serials)),
        "Switch": _switch_ports(item),
        "Evidence": shortened(" ".join(item.evidence), 600),
        "Do": _action(item),
        "Note": item.maintenance and f"In maintenance: {item.maintenance}",
    }
    for label, text in fields.items():
        if text:
            yield from labelled(f"    {label}", paragraph(text, indent=_INDENT, hang=0))
    if item.commands:
        lines = [line for one in item.commands for line in command(one, indent=_INDENT)]
        yield from labelled("    Then", lines)


def _switch_ports(item: WorkItem) -> str:
    ports = item.switch_ports or ()
    return "; ".join(f"{at.switch} port {at.port}" if item.node else at.label for at in ports)


def _action(item: WorkItem) -> str:
    return " ".join(f"{remedy.advice}." for remedy in item.remedies)


def _of_fabric(report: Report) -> Iterator[WorkItem]:
    """With the groups that failed and the set-up errors, which blame no part."""
    located = {(one.title, one.seen): one for one in report.verdict.fabric}
    for fault in (fault for fault in report.faults if fault.kind != "node"):
        found = located.get((fault.title, fault.evidence))
        evidence = [fault.evidence]
        if fault.repair and not found:
            evidence = [f"{fault.evidence.rstrip('.')}.", fault.repair]
        # A boundary has no rack, so its islands are all that says where to look.
        for place, side in enumerate((found and found.sides) or ()):
            evidence.append(f"Island {island_name(place)}: {brief_ranges(side)}.")
        yield WorkItem(
            kind=fault.kind,
            title=fault.title,
            domains=(found and found.domains) or (),
            rail=found and found.rail,
            switch_ports=fault.switch_ports,
            evidence=tuple(evidence),
            remedies=(fault.remedy,) if fault.remedy else (),
            commands=_commands(fault.next_steps),
        )


def _of_nodes(report: Report) -> Iterator[WorkItem]:
    """Each category's own account, as a node may have failed several for different parts."""
    racks = {name: group.domains for group in report.topology for name in group.nodes}
    reported = {n: fault for fault in report.faults if fault.kind == "node" for n in fault.nodes}
    failures = [node for category in report.categories for node in category.verdict.failed]
    told = {node.name for node in failures}
    failures += [node for node in report.verdict.failed if node.name not in told]
    seen: set[tuple[str, Part | None, tuple[str, ...] | str | None]] = set()
    for node in failures:
        inventory = (report.inventory or {}).get(node.name)
        for part in node.parts or [None]:
            # A probe's fault fails its node again in every later category.
            if (key := (node.name, part, node.codes or node.category)) in seen:
                continue
            seen.add(key)
            place = place_of(part, inventory, node.switch_ports or ())
            empty = empty_rails(inventory) if TOO_FEW_PORTS in (node.codes or ()) else []
            place = empty[0] if not part and len(empty) == 1 else place
            yield WorkItem(
                **dict(place),
                kind="node",
                title=f"{node.name} {places.part_name(place)}".rstrip(),
                domains=racks.get(node.name, ()),
                node=node.name,
                node_serial=inventory and inventory.serial,
                evidence=(node.seen,),
                remedies=(node.remedy,) if node.remedy else (),
                commands=_commands(_steps(report, node, reported.get(node.name))),
            )


def _steps(report: Report, node: FailedNode, fault: ReportedFault | None) -> list[NextStep]:
    """For this node alone, where the report's are for all that failed in the same way."""
    clears = bool(fault and any(step.action == "clear" for step in fault.next_steps))
    is_latched = clears and node.symptom is Symptom.FINDING
    return next_steps.for_failed_nodes(report, node.category, [node.name], is_latched=is_latched)


def _commands(steps: tuple[NextStep, ...] | list[NextStep]) -> tuple[str, ...]:
    return tuple(step.command for step in steps if step.action in _AFTER_A_REPAIR)
