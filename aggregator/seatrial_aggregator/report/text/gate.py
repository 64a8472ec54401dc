"""`seatrial gate`, from its JSON to text."""

from collections import defaultdict
from collections.abc import Iterator

from seatrial_aggregator.model.gate import Gate, HeldBack
from seatrial_aggregator.report.text.status import fabric_fault_lines, measured_on, requirement
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.verdict import Result
from seatrial_common.errors import counted
from seatrial_common.layout import Tone, paragraph, shortened, toned

TONES = {Result.PASSED: Tone.GOOD, Result.FAILED: Tone.BAD, Result.INCOMPLETE: Tone.UNSURE}
_MOST_REASONS, _MOST_FAULTS = 20, 5


def gate_lines(document: str) -> Iterator[str]:
    gate = Gate.model_validate_json(document)
    headline = "; ".join([f"{gate.result}: {_answer(gate)}", *measured_on(gate.devices)]) + "."
    yield from (toned(line, TONES[gate.result]) for line in paragraph(headline))
    yield from paragraph(f"Required: {requirement(gate.required, gate.max_age_seconds)}.")
    yield from obstacle_lines(gate)


def obstacle_lines(gate: Gate) -> Iterator[str]:
    alike: dict[tuple[bool, str], list[HeldBack]] = defaultdict(list)
    for node in gate.held_back:
        alike[not node.is_faulty, node.reason].append(node)
    groups = sorted(alike.items(), key=lambda item: (item[0][0], -len(item[1])))
    if groups:
        yield ""
    for (_, reason), nodes in groups[:_MOST_REASONS]:
        names = brief_ranges([node.name for node in nodes], width=400)
        yield from paragraph(f"{names}: {shortened(reason, 300)}")
    if rest := [node.name for _, nodes in groups[_MOST_REASONS:] for node in nodes]:
        yield from paragraph(f"Also {brief_ranges(rest, width=400)}; -o json says why.")
    for fault in gate.fabric_faults[:_MOST_FAULTS]:
        yield ""
        yield from fabric_fault_lines(fault)
    if (more := len(gate.fabric_faults) - _MOST_FAULTS) > 0:
        yield from ("", f"And {counted(more, 'more fabric fault')}; -o json has them all.")


def _answer(gate: Gate) -> str:
    nodes = counted(gate.total_nodes, "node")
    if gate.result is Result.PASSED:
        return f"a job may start on {'these ' * (gate.total_nodes > 1)}{nodes}"
    faulty = sum(node.is_faulty for node in gate.held_back)
    counts = {"faulty": faulty, "not proven": len(gate.held_back) - faulty}
    problems = [f"{count:,} {what}" for what, count in counts.items() if count]
    if gate.fabric_faults:
        problems.append(counted(len(gate.fabric_faults), "open fabric fault"))
    return f"do not start on {'these ' * (gate.total_nodes > 1)}{nodes}: {', '.join(problems)}"
