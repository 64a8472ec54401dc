"""Says what became of bad trials, so that none stands unexplained under a pass."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.report import CategoryReport, Report, TrialReport
from seatrial_aggregator.report.html.blamed import BlamedNode
from seatrial_catalog.results.faults import FabricFault
from seatrial_common.errors import counted, listed

_MARKS = {"Succeeded": "passed", "Failed": "failed", "Incomplete": "undecided"}
_UNFINISHED = {
    Outcome.FAILED: "crashed",
    Outcome.TIMEOUT: "hung or stopped",
    Outcome.CORRUPT: "gave wrong data",
}
_UNEXPLAINED = "No part is blamed for it, because the other trials did not confirm it."


class Explainer:
    def __init__(self, report: Report, blamed: Mapping[str, BlamedNode]) -> None:
        self._blamed = blamed
        self._racks = {name: group.domains for group in report.topology for name in group.nodes}
        affected = {fault.title: set(fault.nodes) for fault in report.faults}
        self._fabric = [(one, affected.get(one.title, set())) for one in report.verdict.fabric]

    def why_bad(self, trial: TrialReport) -> str:
        """For a node that ran in it and was not blamed."""
        if culprits := [name for name in trial.nodes if self._spoils(name, trial)]:
            return f"It ran with {listed(culprits, most=3)}, which failed."
        for fault, affected in self._fabric:
            on_its_rail = None in (fault.rail, trial.rail) or fault.rail == trial.rail
            if on_its_rail and self._crosses(trial.nodes, fault, affected):
                return f"It ran through a fabric fault: {fault.title}."
        return _UNEXPLAINED

    def _crosses(self, nodes: Sequence[str], fault: FabricFault, affected: set[str]) -> bool:
        inside = len(affected.intersection(nodes))
        match fault.kind:
            case "uplink":
                return 0 < inside < len(nodes)
            case "spine":
                return inside > 0 and len({self._racks.get(name) for name in nodes}) > 1
            case "boundary":
                return sum(not set(nodes).isdisjoint(side) for side in fault.sides or ()) > 1
            case "path":
                return inside == len(affected)
        return inside > 0

    def _spoils(self, name: str, trial: TrialReport) -> bool:
        node = self._blamed.get(name)
        return node is not None and (trial.rail in (None, *node.rails) or not node.rails)


@dataclass(frozen=True)
class Heading:
    mark: str
    status: str
    trials: str
    unfinished: str
    """Those that gave no figure, and so are in no row of measurements."""
    note: str


def heading(category: CategoryReport) -> Heading:
    trials = [trial for own in category.rounds for trial in own]
    bad = sum(trial.passed is False for trial in trials)
    ended = Counter(_UNFINISHED[one.outcome] for one in trials if one.outcome in _UNFINISHED)
    mark, status, note = _MARKS.get(category.status, "untested"), str(category.status), ""
    if bad and category.status == "Succeeded":
        mark, status = "warn", "Succeeded, with bad trials"
        note = "No part is blamed for the bad trials. Select a node to see its trials."
    elif not bad and category.status == "Failed":
        note = "No trial was bad. It failed for what the probes or the logs reported."
    return Heading(
        mark=mark,
        status=status,
        trials=counted(category.jobs, "trial") + (f", {bad:,} bad" if bad else ""),
        unfinished=", ".join(f"{count:,} {how}" for how, count in ended.most_common()),
        note=note,
    )
