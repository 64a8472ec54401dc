"""A trial as the engine sees it: who ran, and how it went."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from seatrial_aggregator.model.planning import Clue, Outcome, TrialResult
from seatrial_catalog.results.faults import Judge, TrialRef

_VERY_SLOW = 0.5
"""Under 60% of the expected speed, which a busy moment seldom causes."""


class Sign(StrEnum):
    """What was wrong with a trial. Each has its own rate of happening by chance."""

    LOW = "low"
    """Within tolerance, but as low as one slow rail among many would make it."""
    SLOW = "slow"
    VERY_SLOW = "very-slow"
    FAILED = "failed"
    WRONG_DATA = "wrong-data"


@dataclass(slots=True, eq=False)
class Observation:
    """Losses are logarithms of ratios, so nothing depends on the unit of speed."""

    round: int
    index: int
    result: TrialResult
    nodes: tuple[str, ...]
    rail: int | None
    crossed: int = 0
    """How many levels of the topology lie between its nodes."""
    is_group: bool = False
    """Whether it is larger than the smallest trials, which are pairs as a rule."""
    speed: float | None = None
    good: bool | None = None
    """None if it is no evidence either way."""
    sign: Sign | None = None
    expected: float | None = None
    least: float | None = None
    judge: Judge = Judge.NONE
    loss: float = 0
    """How far it fell below similar trials."""
    tolerance: float | None = None
    """The loss that would have made it bad. None where something other than its loss decides."""
    noise: float = 0
    """The standard deviation of its loss."""
    stands_out: bool = True
    """False if it is bad only because its peers are too, or if they are too noisy to tell."""
    may_need_its_size: bool = False
    """A bad group whose nodes have not run well together since, so its size may be the cause."""
    is_capped: bool = False
    """An oversubscribed tier set its speed, so it says little of its nodes."""

    @property
    def bad(self) -> bool:
        return self.good is False

    @property
    def is_slow(self) -> bool:
        return self.sign is not None and self.result.outcome is Outcome.COMPLETED

    @property
    def is_narrowly_slow(self) -> bool:
        """Below what its peers allow by less than their noise."""
        is_by_peers = self.bad and self.judge is Judge.PEERS and not self.is_group
        return is_by_peers and self.loss - (self.tolerance or 0) < self.noise

    @property
    def witnesses(self) -> list[Clue]:
        """The parts that owned up to spoiling it."""
        return [clue for clue in self.result.clues if clue.is_first_hand]

    def for_each_witness(self) -> list["Observation"]:
        """What each part says of itself is evidence of its own."""
        if len(self.result.clues) < 2 or len(witnesses := self.witnesses) < 2:
            return [self]
        return [replace(self, result=replace(self.result, clues=(one,))) for one in witnesses]

    def settle(self, *, good: bool) -> None:
        self.good, self.sign = good, None if good else self._sign_if_bad()

    def _sign_if_bad(self) -> Sign:
        if self.result.outcome is Outcome.COMPLETED:
            return Sign.VERY_SLOW if self.loss > _VERY_SLOW else Sign.SLOW
        return Sign.WRONG_DATA if self.result.outcome is Outcome.CORRUPT else Sign.FAILED


def refs(trials: Iterable[Observation]) -> tuple[TrialRef, ...]:
    places = sorted({(trial.round, trial.index) for trial in trials})
    return tuple(TrialRef(round=number, trial=index) for number, index in places)
