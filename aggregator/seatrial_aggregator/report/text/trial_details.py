"""What a fault's trials measured besides their speed, in words. Text and HTML both show these."""

from collections import Counter
from collections.abc import Iterable

from seatrial_aggregator.model.report import Report, TrialReport
from seatrial_aggregator.model.report_parts import ReportedFault
from seatrial_common.errors import counted, listed
from seatrial_common.units import format_number

_MOST_RAILS, _MOST_COUNTERS = 3, 4
"""Enough to see a pattern. The JSON has every trial."""


def of_fault(report: Report, fault: ReportedFault) -> dict[str, str]:
    """By label: the last bad trial on each rail, and the counters. Of many nodes, the first's."""
    # A burn-in repeats its categories, and a verdict cites the first that failed.
    named = [one for one in report.categories if one.name == fault.category]
    category = min(named, key=lambda one: one.status != "Failed", default=None)
    trials = category.trials_at(fault.trials) if category else []
    last = {one.rail: one for one in trials if one.rail is not None and one.sent_gbps}
    most = _MOST_RAILS if fault.kind == "node" else 1
    details = {f"Rail {rail}": _measured(last[rail]) for rail in sorted(last)[:most]}
    counters = _counters(trials, fault.nodes[0] if fault.kind == "node" else None)
    return details | ({"Counters": counters} if counters else {})


def of_trial(trial: TrialReport) -> str:
    return " ".join(filter(None, [_measured(trial), _counters([trial], None)]))


def _measured(trial: TrialReport) -> str:
    facts = []
    if trial.sent_gbps:
        ways = zip(trial.nodes, trial.sent_gbps, strict=False)
        facts.append(", ".join(f"{name} sent {format_number(gbps)} GB/s" for name, gbps in ways))
    if samples := trial.samples_gbps:
        span = " to ".join(dict.fromkeys(map(format_number, (min(samples), max(samples)))))
        facts.append(f"{counted(len(samples), 'sample')} of {span} GB/s")
    if trial.latency_seconds:
        facts.append(f"latency {format_number(trial.latency_seconds * 1e6)} us")
    return f"{'; '.join(facts)}." if facts else ""


def _counters(trials: Iterable[TrialReport], node: str | None) -> str:
    """Added up over the trials. Those that congestion does not explain come first."""
    totals: Counter[tuple[str, str, str]] = Counter()
    significant = set()
    for trial in trials:
        for name, rises in (trial.counter_rises or {}).items():
            for one in rises if node in (None, name) else ():
                totals[name, one.port, one.counter] += one.rise
                if one.significant:
                    significant.add((name, one.port, one.counter))
    ordered = sorted(totals, key=lambda key: (key not in significant, -totals[key]))
    told = [f"{' '.join(key[1:] if node else key)} rose by {totals[key]:,}" for key in ordered]
    return f"{listed(told, most=_MOST_COUNTERS)}." if told else ""
