"""What the page's script knows about each node, packed so that 10,000 load at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from seatrial_aggregator.model.report import Report, TrialReport
from seatrial_aggregator.report.html.standings import LABELS, State
from seatrial_aggregator.report.text import trial_details
from seatrial_catalog.results.health import Inventory
from seatrial_common.text import printable
from seatrial_common.units import format_number

_MOST_TRIALS = 50_000
"""About 2 MB. Past it, the good single-rail trials between nodes that passed are left out."""


class _Words(dict[str, int]):
    """Each text once. The rows hold its number."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


def node_index(report: Report, states: Mapping[str, State]) -> tuple[object, object]:
    """The index, and the trials, which are parsed only once a node is opened.

    `page.js` names the columns of each row.
    """
    words, verdict = _Words({"": 0}), report.verdict
    number = {name: place for place, name in enumerate(states)}
    places = {name: group for group in report.topology for name in group.nodes}
    failed = {node.name: node for node in verdict.failed}
    why = {node.name: node.message for node in (*verdict.undecided, *verdict.untested)}
    why |= {name: node.seen for name, node in failed.items()}
    findings = defaultdict(list)
    for finding in report.findings:
        findings[finding.node].append([words[finding.status], words[finding.summary]])
    nodes = [
        [
            printable(name),
            list(LABELS).index(state),
            words[" / ".join(places[name].domains) if name in places else ""],
            words[places[name].hardware if name in places else ""],
            words[why.get(name, "")],
            words[", ".join(failed[name].components) if name in failed else ""],
            findings.get(name, []),
        ]
        for name, state in states.items()
    ]
    is_large = sum(category.jobs for category in report.categories) > _MOST_TRIALS
    quiet = set(verdict.passed if is_large else ())
    trials = [
        [
            words[category.name],
            round_number,
            [number[name] for name in trial.nodes if name in number],
            words[_path(trial)],
            trial.passed,
            words[_result(trial)],
            words[". ".join(filter(None, [trial.message, trial_details.of_trial(trial)]))],
        ]
        for category in report.categories
        for round_number, own in enumerate(category.rounds, 1)
        for trial in own
        if trial.rail is None or not trial.passed or not quiet.issuperset(trial.nodes)
    ]
    faults = [
        [
            printable(fault.title),
            fault.kind == "node",
            [number[name] for name in fault.nodes if name in number],
            printable(" ".join(filter(None, [fault.likely_cause, fault.repair]))),
        ]
        for fault in report.faults
    ]
    parts = {
        number[name]: [[printable(cell) for cell in row] for row in _parts(inventory)]
        for name, inventory in (report.inventory or {}).items()
        if name in number
    }
    index = {
        "states": list(LABELS.items()),
        "words": [printable(text) for text in words],
        "nodes": nodes,
        "abridged": is_large and any(category.rail_matrix for category in report.categories),
        "faults": faults,
        "parts": parts,
    }
    return index, trials


def _path(trial: TrialReport) -> str:
    return f"rail {trial.rail}" if trial.rail is not None else "MNNVL off" * (trial.mnnvl is False)


def _result(trial: TrialReport) -> str:
    if trial.bus_gbps:
        expected = f", expected {format_number(trial.expected_gbps)}" if trial.expected_gbps else ""
        return f"{format_number(trial.bus_gbps)} GB/s{expected}"
    values = defaultdict(list)
    for reading in trial.readings or ():
        values[reading.metric].append(reading.value)
    spans = (
        f"{metric} {' to '.join(dict.fromkeys(map(format_number, (min(own), max(own)))))}"
        for metric, own in values.items()
    )
    return "; ".join(spans) or str(trial.outcome)


def _parts(inventory: Inventory) -> Iterator[tuple[str, str, str]]:
    if inventory.machine or inventory.serial:
        yield "Server", inventory.machine or "", inventory.serial or ""
    for gpu in inventory.gpus:
        yield f"GPU {gpu.index}", f"{gpu.product} at {gpu.pci_address}", gpu.serial or gpu.uuid
    for port in inventory.ports or ():
        yield port.name, " ".join(filter(None, [port.card, port.firmware])), port.guid or ""
