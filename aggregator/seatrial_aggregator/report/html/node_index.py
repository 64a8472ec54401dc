"""A report's nodes for its script: what finds each one, and the evidence that it opens to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from seatrial_aggregator.model.report import Report, TrialReport
from seatrial_aggregator.report.html.bad_trials import Explainer
from seatrial_aggregator.report.html.blamed import BlamedNode
from seatrial_aggregator.report.html.parts import all_parts
from seatrial_aggregator.report.html.search_index import Searchable, Words, serials
from seatrial_aggregator.report.html.standings import State
from seatrial_aggregator.report.text import trial_details
from seatrial_common.text import printable
from seatrial_common.units import format_number

_MOST_TRIALS = 50_000
"""About 2 MB. Past it, the good single-rail trials between nodes that passed are left out."""


def searchables(
    report: Report, states: Mapping[str, State], blamed: Mapping[str, BlamedNode]
) -> Iterator[Searchable]:
    verdict = report.verdict
    places = {name: group for group in report.topology for name in group.nodes}
    why = {one.node: one.summary for one in reversed(report.findings)}
    why |= {node.name: node.message for node in (*verdict.undecided, *verdict.untested)}
    why |= {node.name: node.seen for node in verdict.failed}
    terms: dict[str, list[str]] = defaultdict(list)
    rails: dict[str, set[int]] = defaultdict(set)
    for finding in report.findings:
        terms[finding.node].append(finding.summary)
    for name, inventory in (report.inventory or {}).items():
        terms[name].append(serials(inventory))
    on_rail = {one.title: {one.rail} for one in verdict.fabric if one.rail is not None}
    for fault in (one for one in report.faults if one.kind != "node"):
        for name in fault.nodes:
            terms[name].append(fault.title)
            rails[name] |= on_rail.get(fault.title, set())
            why.setdefault(name, f"Affected by, and not blamed for: {fault.title}")
    for name, state in states.items():
        group, own = places.get(name), blamed.get(name)
        yield Searchable(
            name=name,
            state=state,
            place=" / ".join(group.domains) if group else "",
            hardware=group.hardware if group else "",
            why=why.get(name, ""),
            parts=own.part_names if own else "",
            rails=rails[name] | (own.rails if own else set()),
            terms=[*terms[name], *(own.switch_ports if own else ())],
        )


def evidence(
    report: Report, states: Mapping[str, State], blamed: Mapping[str, BlamedNode]
) -> dict[str, object]:
    """It is parsed only once a node is opened. `report.js` names the columns of each row."""
    words, explainer = Words({"": 0}), Explainer(report, blamed)
    number = {name: place for place, name in enumerate(states)}
    findings = defaultdict(list)
    for finding in (one for one in report.findings if one.node in number):
        findings[number[finding.node]].append([words[finding.status], words[finding.summary]])
    is_large = sum(category.jobs for category in report.categories) > _MOST_TRIALS
    quiet = set(report.verdict.passed if is_large else ())
    trials = [
        [
            words[category.name],
            round_number,
            [number[name] for name in trial.nodes if name in number],
            words[_path(trial)],
            trial.passed,
            words[_result(trial)],
            words[". ".join(filter(None, [trial.message, trial_details.of_trial(trial)]))],
            *([words[explainer.why_bad(trial)]] if trial.passed is False else []),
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
        number[name]: [
            [words[text] for text in (one.name, one.where, one.model, one.serial)]
            for one in all_parts(inventory)
        ]
        for name, inventory in (report.inventory or {}).items()
        if name in number
    }
    return {
        "abridged": is_large and any(category.rail_matrix for category in report.categories),
        "faults": faults,
        "findings": findings,
        "parts": parts,
        "trials": trials,
        "words": words.listed(),
    }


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
