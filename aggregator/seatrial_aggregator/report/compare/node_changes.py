"""What became of each node between two runs. Only the same test can show a recovery."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from seatrial_aggregator.model.report import CategoryReport, Report
from seatrial_aggregator.report.compare.changes import Change, NodeChange, Standing
from seatrial_aggregator.report.compare.levels import baseline_name
from seatrial_catalog.results.faults import FailedNode, Symptom
from seatrial_common.errors import listed
from seatrial_common.names import natural_key

_SETTLED = ("passed", "failed")
_LOAD_OPTIONS = (
    "duration enableMNNVL exitDurationMins gpusPerNode maxBytes maxSteps nodesPerJob numCycles "
    "numIterations repeatCount"
).split()
"""The options of which a smaller value makes an easier test."""


class CheckSettings(NamedTuple):
    """What makes two runs of a category the same test."""

    category: str
    scale: str
    thresholds: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, category: CategoryReport) -> "CheckSettings":
        thresholds = frozenset((category.thresholds or {}).items())
        return cls(category.name, category.test_scale, thresholds)

    def __str__(self) -> str:
        held = " and the same thresholds" if self.thresholds else ""
        return f"{self.category} at testScale {self.scale}{held}"


def retests(shown: CategoryReport, report: Report) -> list[CategoryReport]:
    """The categories of another run that put the fleet to the test that `shown` failed."""
    missed = {m.source for m in shown.measurements if m.judge == "baseline" and m.bad_trials}
    # A baseline's own run has no need to be held to it.
    is_the_baseline = shown.baseline == baseline_name(report)
    return [
        one
        for one in report.categories
        if CheckSettings.of(one) == CheckSettings.of(shown)
        and _is_as_hard(one, shown)
        and (is_the_baseline or all(_judged_by(one, source) for source in missed))
    ]


def _is_as_hard(later: CategoryReport, earlier: CategoryReport) -> bool:
    """A report does not record defaults, so a value and its absence cannot be compared."""
    then, now = ({"repeatCount": 1} | (one.options or {}) for one in (earlier, later))
    return all(
        was == has or (isinstance(was, int | float) and isinstance(has, int | float) and has > was)
        for option in _LOAD_OPTIONS
        for was, has in [(then.get(option), now.get(option))]
    )


def _judged_by(category: CategoryReport, source: str) -> bool:
    return any(measurement.source == source for measurement in category.measurements)


class NodeResults:
    def __init__(self, report: Report) -> None:
        verdict = report.verdict
        self.failed = {node.name: node for node in verdict.failed}
        self.why = {node.name: node.message for node in (*verdict.undecided, *verdict.untested)}
        self.of: dict[str, Standing] = dict.fromkeys(verdict.passed, "passed")
        self.of.update((node.name, "untested") for node in verdict.untested)
        self.of.update((node.name, "undecided") for node in verdict.undecided)
        self.of.update((name, "failed") for name in self.failed)
        self.not_released = set(report.not_released_nodes or ())
        self.categories = {CheckSettings.of(one): one for one in report.categories}
        self.passes: dict[str, set[CheckSettings]] = defaultdict(set)
        self.failures: dict[str, set[CheckSettings]] = defaultdict(set)
        for category in report.categories:
            check = CheckSettings.of(category)
            for name in category.verdict.passed:
                self.passes[name].add(check)
            for node in category.verdict.failed:
                self.failures[node.name].add(check)


def node_changes(before: Report, after: Report) -> Iterator[NodeChange]:
    then, now = NodeResults(before), NodeResults(after)
    for name in sorted(then.of.keys() | now.of.keys(), key=natural_key):
        if not (found := _change(name, then, now)):
            continue
        fault = now.failed.get(name) or then.failed.get(name)
        yield NodeChange(
            name=name,
            change=found[0],
            before=then.of.get(name, "absent"),
            after=now.of.get(name, "absent"),
            components=fault.components if fault else (),
            message=found[1],
        )


def _change(name: str, then: NodeResults, now: NodeResults) -> tuple[Change, str] | None:
    was, has = then.of.get(name), now.of.get(name)
    if has == "failed":
        return _failing(name, then, now), now.failed[name].seen
    if has != "passed":
        why = f"{has} now: {now.why[name]}" if has else "not in the later run"
        return (Change.NOT_MEASURED, f"{was} before, and {why}") if was in _SETTLED else None
    if was == "failed":
        return _recovery(name, then, now)
    if was != "passed":
        return Change.NEW, f"passed now, and {was or 'absent'} before"
    ran = {(one.category, one.scale) for one in now.passes[name]}
    if skipped := {one for one in then.passes[name] if (one.category, one.scale) not in ran}:
        return Change.NOT_MEASURED, f"passed both, but the later run left out {_named(skipped)}"
    return Change.UNCHANGED, ""


def _recovery(name: str, then: NodeResults, now: NodeResults) -> tuple[Change, str]:
    """Of a node that failed before and passed now."""
    failure, failed = then.failed[name], then.failures[name]
    repeated = failed & now.passes[name]
    # A probe's fault shows in every category that saw it, and any one of them retests it.
    if (owed := failed - repeated) and not (_by_probe(failure) and repeated):
        return Change.NOT_MEASURED, f"failed before, and has not since run {_named(owed)}"
    is_easier = not _by_probe(failure) and not all(
        _is_as_hard(now.categories[check], then.categories[check]) for check in repeated
    )
    if is_easier or name in now.not_released:
        return (
            Change.NOT_MEASURED,
            "failed before, and passed now only in a test that may be easier",
        )
    return Change.RECOVERED, f"passed now. Before: {failure.seen}"


def _failing(name: str, then: NodeResults, now: NodeResults) -> Change:
    failure, earlier = now.failed[name], then.failed.get(name)
    if (then.passes[name] - then.failures[name]) & now.failures[name]:
        return Change.REGRESSED
    if not earlier:
        probed_before = _by_probe(failure) and then.of.get(name) == "passed"
        return Change.REGRESSED if probed_before else Change.NEWLY_FAILING
    # A search stops at the first bad part, so a repair may only bring the next to light.
    return Change.STILL_FAILING


def _by_probe(node: FailedNode) -> bool:
    return node.symptom is Symptom.FINDING and node.category is None


def _named(checks: set[CheckSettings]) -> str:
    return listed(sorted(map(str, checks)), most=3)
