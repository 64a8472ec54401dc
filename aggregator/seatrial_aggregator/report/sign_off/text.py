"""A sign-off, from its JSON to text."""

from collections.abc import Iterator

from seatrial_aggregator.model.sign_off import SignedNode, SignOff
from seatrial_aggregator.report.sign_off import words
from seatrial_aggregator.report.text.gate import TONES
from seatrial_aggregator.report.text.headline import DEVICES
from seatrial_aggregator.topology.hostlist import host_ranges
from seatrial_common.layout import Tone, paragraph, table, toned


def sign_off_lines(document: str) -> Iterator[str]:
    record = SignOff.model_validate_json(document)
    devices = [DEVICES[device] for device in record.devices]
    headline = "; ".join([f"{record.result}: {words.headline(record)}", *devices]) + "."
    yield from (toned(line, TONES[record.result]) for line in paragraph(headline))
    yield from paragraph(f"Nodes: {host_ranges(node.name for node in record.nodes)}")
    yield from paragraph(f"Required: {words.required(record)}.")
    yield f"Created by Seatrial {record.version} on {record.at:%Y-%m-%d %H:%M} UTC."
    if refused := [node for node in record.nodes if node.reason]:
        yield from ("", toned("Not accepted", Tone.BAD))
    for node in refused:
        yield from paragraph(f"{node.name}: {node.reason}", indent=2)
    if record.fabric_faults:
        yield from ("", toned("Open fabric faults", Tone.BAD))
    for fault in record.fabric_faults:
        yield from paragraph(words.fabric_fault(fault), indent=2)
    if warnings := words.warnings(record):
        yield from ("", toned("Accepted with warnings", Tone.UNSURE))
    for warning in warnings:
        yield from paragraph(warning, indent=2)
    yield from ("", toned("Not tested", Tone.STRONG))
    for nodes, categories, is_required in words.untested(record):
        need = "Required, but with no valid pass" if is_required else "Not required, and not run"
        yield from paragraph(f"{need}, on {host_ranges(nodes)}: {', '.join(categories)}", indent=2)
    yield from paragraph(words.SCOPE, indent=2, hang=0)
    for node in record.nodes:
        yield from ("", *_node_lines(node))


def _node_lines(node: SignedNode) -> Iterator[str]:
    rack = f" ({' / '.join(node.domains)})" if node.domains else ""
    tone = Tone.BAD if node.reason else Tone.STRONG
    yield toned(f"{node.name}{rack}: {words.STATUSES[node.status]}", tone)
    notes = [f"In maintenance: {node.maintenance}"] if node.maintenance else []
    notes += map(words.finding, node.findings)
    notes += [] if node.hardware else [words.NO_INVENTORY]
    notes += [f"Versions: {known}"] if (known := words.versions(node)) else []
    for note in notes:
        yield from paragraph(note, indent=2)
    yield from table(words.parts(node), indent=2)
    for check in node.checks:
        when = f"{check.at:%Y-%m-%d %H:%M} UTC {check.certification}".rstrip()
        what = f"{check.category} ({check.scale}): {words.outcome(check)}; {when}"
        yield from paragraph(what, indent=2, hang=6)
        for title, value, reference in words.figures(check):
            figure = f"{title}: {value}. Reference: {reference}" if value else title
            yield from paragraph(figure, indent=4, hang=4)
