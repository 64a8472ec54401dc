"""A finished round never changes, so what follows from it alone is worked out once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from seatrial_aggregator.model.records import Rounds, TrialRecord

T = TypeVar("T")


class RoundCache:
    """For one category of one run. It only saves time: an empty one gives the same answers."""

    def __init__(self) -> None:
        self._done: dict[tuple[Hashable, int], tuple[Sequence[TrialRecord], Any]] = {}

    def map(
        self, topic: Hashable, work: Callable[[Sequence[TrialRecord]], T], rounds: Rounds
    ) -> list[T]:
        """`topic` names the work, which must depend on nothing that later rounds change."""
        answers: list[T] = []
        for number, records in enumerate(rounds):
            known = self._done.get((topic, number))
            if not known or known[0] is not records:
                known = self._done[topic, number] = records, work(records)
            answers.append(known[1])
        return answers
