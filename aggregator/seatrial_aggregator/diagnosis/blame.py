"""How the strategies that judge their own trials ask the engine who is at fault.

They ask twice. `OwnAccounts` weighs what parts said of themselves, which holds in a group of any
size. What that leaves unexplained is then weighed against whole nodes or groups.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from seatrial_aggregator.diagnosis.engine.graph import Graph
from seatrial_aggregator.diagnosis.engine.inference import PURSUE, WATCH, Finding, Inference
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.planner_view import outcome_of
from seatrial_aggregator.model.planning import Clue, Node, Outcome, Trial, TrialResult
from seatrial_aggregator.model.records import TrialRecord
from seatrial_catalog.results.faults import TrialRef

FORGIVEN = 1
"""The most bad trials that may stay unexplained in a pass. The engine learns the rate of chance
from the fleet, so on its own it would excuse trouble that every group has."""
_SPARE_TRIALS = 7
"""One bad trial, the six good ones that clear it in the smallest fleet, and one to spare."""
TRIES_WITHOUT_RESULT = 3
"""An agent's restart costs one or two."""


@dataclass(slots=True, eq=False)
class JudgedTrial:
    """One that ran."""

    round: int
    index: int
    record: TrialRecord
    good: bool
    clues: tuple[Clue, ...] = ()
    """A good trial may have some too, as when a port flaps and the traffic survives it."""

    @property
    def ref(self) -> TrialRef:
        return TrialRef(round=self.round, trial=self.index)

    @property
    def has_wrong_data(self) -> bool:
        return self.record.outcome is Outcome.CORRUPT

    def is_wrong_data_of(self, name: str, part: str) -> bool:
        log = self.record.failure_log
        is_its_account = log.node_name == name if log else self.record.nodes == (name,)
        return is_its_account and part in self.record.corrupt_parts

    def observed(self, nodes: tuple[str, ...], clues: tuple[Clue, ...] = ()) -> Observation:
        """As evidence about `nodes`."""
        outcome = Outcome.COMPLETED if self.good else outcome_of(self.record)
        return _observation(self, nodes, outcome, clues, good=self.good)


@dataclass
class Tally:
    """The trials of something that is judged as a whole: a group, or one node's folder."""

    good: list[JudgedTrial] = field(default_factory=list)
    bad: list[JudgedTrial] = field(default_factory=list)
    """But for those that something else accounts for."""
    not_run: list[str] = field(default_factory=list)
    is_blamed: bool = False
    is_doubted: bool = False

    @property
    def has_wrong_data(self) -> bool:
        return any(trial.has_wrong_data for trial in self.bad)

    def has_passed(self, repeats: int) -> bool:
        # Wrong data is never chance, however rarely it shows.
        if self.is_blamed or self.is_doubted or self.has_wrong_data:
            return False
        return len(self.bad) <= FORGIVEN and len(self.good) >= repeats + len(self.bad)


def is_spent(tally: Tally, repeats: int) -> bool:
    is_stuck = len(tally.not_run) >= TRIES_WITHOUT_RESULT
    return is_stuck or len(tally.good) + len(tally.bad) >= repeats + _SPARE_TRIALS


def weigh(tallies: Iterable[Tally]) -> None:
    """Mark those that the engine blames, or doubts."""
    by_name = {str(place): tally for place, tally in enumerate(tallies)}
    trials = (
        trial.observed((name,))
        for name, tally in by_name.items()
        for trial in (*tally.good, *tally.bad)
    )
    inference = infer(by_name, trials)
    for name in inference.failed:
        by_name[name].is_blamed = True
    for finding in doubts(inference):
        by_name[finding.element.place[0]].is_doubted = True


class OwnAccounts:
    """The parts that their own clocks, checks of data or probes speak against."""

    def __init__(self, names: Iterable[str], trials: Sequence[JudgedTrial]) -> None:
        self.failed: dict[str, dict[str, list[JudgedTrial]]] = {}
        """For each node, its blamed parts with the trials that show it."""
        self.doubted: dict[str, dict[str, list[JudgedTrial]]] = {}
        """The same, where more trials are needed before the node can pass or fail."""
        clued = {(one.round, one.index): one for one in trials if one.clues}
        if not any(clue.is_first_hand for trial in clued.values() for clue in trial.clues):
            return
        inference = infer(names, (one for trial in trials for one in _accounts(trial)))
        blamed = [one for one in inference.findings if one.is_sure]
        for known, findings in (self.failed, blamed), (self.doubted, doubts(inference)):
            for finding in findings:
                name, part = finding.element.place
                if known is self.failed or name not in self.failed:
                    places = sorted({(one.round, one.index) for one in finding.hypothesis.fits})
                    known.setdefault(name, {})[part] = [clued[place] for place in places]

    def explain(self, trial: JudgedTrial) -> bool:
        """Whether a failed node owned up to it, so that it says nothing of the others."""
        return any(clue.is_first_hand and clue.node in self.failed for clue in trial.clues)


def infer(names: Iterable[str], trials: Iterable[Observation], *, troubles: int = 1) -> Inference:
    """These trials are not laid out to tell rails or switches apart, so only nodes are weighed.

    A borrowed node is judged like any other.
    """
    nodes = {name: Node(name) for name in names}
    return Inference(Graph(nodes, trials, has_rails=False, has_fabric=False, troubles=troubles))


def doubts(inference: Inference) -> list[Finding]:
    """The faults that are not sure, and too likely for their nodes to pass."""
    unsure = [one for one in inference.findings if not one.is_sure]
    # With one trial a round, a node has had few, and two bad ones are a large share.
    return unsure + [
        one
        for one in inference.suspicions
        if one.odds > (WATCH if len(one.evidence) > FORGIVEN else PURSUE)
    ]


def in_order(parts: dict[str, list[JudgedTrial]]) -> list[JudgedTrial]:
    """The trials of several parts, each once."""
    trials = {trial for each in parts.values() for trial in each}
    return sorted(trials, key=lambda trial: (trial.round, trial.index))


def _accounts(trial: JudgedTrial) -> Iterator[Observation]:
    nodes = trial.record.nodes
    if own := [clue for clue in trial.clues if clue.is_first_hand]:
        wrong = tuple(clue for clue in own if trial.is_wrong_data_of(clue.node, clue.part))
        others = tuple(clue for clue in own if clue not in wrong)
        for outcome, clues in (Outcome.CORRUPT, wrong), (Outcome.COMPLETED, others):
            if clues:
                yield _observation(trial, nodes, outcome, clues, good=False)
        named = {clue.node for clue in own}
        nodes = tuple(name for name in nodes if name not in named)
    # A trial that broke off may have ended before a part could show its fault.
    if nodes and trial.record.outcome is Outcome.COMPLETED:
        yield _observation(trial, nodes, Outcome.COMPLETED, (), good=True)


def _observation(
    trial: JudgedTrial,
    nodes: tuple[str, ...],
    outcome: Outcome,
    clues: tuple[Clue, ...],
    *,
    good: bool,
) -> Observation:
    result = TrialResult(Trial(nodes), outcome, clues=clues)
    observation = Observation(trial.round, trial.index, result, nodes, None)
    observation.is_group = len(nodes) > 2
    observation.settle(good=good)
    return observation
