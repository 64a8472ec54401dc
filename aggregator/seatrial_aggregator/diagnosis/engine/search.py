"""The likeliest set of faults, and the best explanation that does without each of them.

An odd trial is as likely as the chosen fault that fits it best makes it, or else as chance does. A
fault therefore gains only from trials that nothing else explains as well, and adding one never
makes another gain more. That is what lets a greedy search work.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from seatrial_aggregator.diagnosis.engine.graph import Element, Kind
from seatrial_aggregator.diagnosis.engine.hypotheses import Hypothesis
from seatrial_aggregator.diagnosis.engine.observations import Observation

_MOST_PASSES = 4
"""Of swapping faults for better ones. Two are nearly always enough."""
_CLEARLY_BETTER = 1.0
"""More than a steady fault has over an intermittent one."""
_SIBLINGS = (Kind.NIC, Kind.GPU)
_ROUNDING = 1e-6


class Contest(NamedTuple):
    """Some of the chosen faults, against the best explanation that does without them."""

    against_chance: float
    lead: float
    rivals: Sequence[Hypothesis]


class Search:
    def __init__(
        self, hypotheses: Iterable[Hypothesis], by_chance: Mapping[Observation, float]
    ) -> None:
        self.chosen: dict[Element, Hypothesis] = {}
        self._by_chance = by_chance
        self._best = dict(by_chance)
        self._holders: dict[Observation, list[Hypothesis]] = defaultdict(list)
        self._bad_parts: Counter[str] = Counter()
        self._could_explain: dict[Observation, list[Hypothesis]] = defaultdict(list)
        self._parts_of: dict[str, list[Hypothesis]] = defaultdict(list)
        # No fault ever gains more than it does alone.
        viable = [one for one in hypotheses if self._gain(one, as_second=True) > 0]
        for one in viable:
            for trial in one.fits:
                self._could_explain[trial].append(one)
            if one.element.kind in _SIBLINGS:
                self._parts_of[one.element.place[0]].append(one)
        self._cover(viable)

    @property
    def explained(self) -> set[Observation]:
        return {trial for trial, best in self._best.items() if best > self._by_chance[trial]}

    def gain(self, hypothesis: Hypothesis) -> float:
        """How much likelier the trials become if it joins the chosen faults."""
        is_second = hypothesis.as_second and self._bad_parts[hypothesis.element.place[0]]
        return self._gain(hypothesis, as_second=bool(is_second))

    def needing(self, hypothesis: Hypothesis) -> list[Observation]:
        """The trials that it explains, and that nothing else chosen explains nearly as well."""
        return [
            trial
            for trial, fit in hypothesis.fits.items()
            if fit - _CLEARLY_BETTER > self._best_without(trial, hypothesis)
        ]

    def refine(self) -> dict[Element, Contest]:
        """Swap each fault for its rivals while they do better. Returns how each one left stands.

        The greedy choice favours wide faults, such as a host where three of its NICs would do.
        """
        for passes_left in reversed(range(_MOST_PASSES)):
            contests, swapped = {}, False
            for element, fault in list(self.chosen.items()):
                contest = contests[element] = self.contest([fault], element.__eq__)
                if contest.lead < -_ROUNDING and passes_left:
                    swapped = True
                    self.remove(fault)
                    for rival in contest.rivals:
                        self._add(rival)
            if not swapped:
                break
        return contests

    def contest(self, faults: Sequence[Hypothesis], barred: Callable[[Element], bool]) -> Contest:
        worth = sum(map(self.remove, faults))
        trials = (trial for fault in faults for trial in fault.fits)
        others = dict.fromkeys(one for trial in trials for one in self._could_explain[trial])
        rivals, their_worth = self._cover(
            [one for one in others if not barred(one.element)], barred
        )
        for rival in rivals:
            self.remove(rival)
        for fault in faults:
            self._add(fault)
        return Contest(worth, worth - their_worth, rivals)

    def near_misses(self, fault: Hypothesis) -> list[Hypothesis]:
        """The other parts that could account for all its trials, or for all but one."""
        needed = self.needing(fault)
        shared = Counter(one for trial in needed for one in self._could_explain[trial])
        return [
            other
            for other, count in shared.items()
            if count >= len(needed) - 1 and other.element not in self.chosen
        ]

    def lead_without_best_trial(self, fault: Hypothesis, rivals: Sequence[Hypothesis]) -> float:
        """Its lead over those rivals together, less what its most telling trial gives it."""
        lead = self.remove(fault)
        for rival in rivals:
            lead -= self.gain(rival)
            self._add(rival)
        lead -= max(fit - self._best[trial] for trial, fit in fault.fits.items())
        for rival in rivals:
            self.remove(rival)
        self._add(fault)
        return lead

    def remove(self, fault: Hypothesis) -> float:
        """Returns what it was worth."""
        del self.chosen[fault.element]
        if fault.element.kind in _SIBLINGS:
            self._bad_parts[fault.element.place[0]] -= 1
        for trial in fault.fits:
            self._best[trial] = self._best_without(trial, fault)
            self._holders[trial].remove(fault)
        return self.gain(fault)

    def _add(self, fault: Hypothesis) -> None:
        self.chosen[fault.element] = fault
        if fault.element.kind in _SIBLINGS:
            self._bad_parts[fault.element.place[0]] += 1
        for trial, fit in fault.fits.items():
            self._holders[trial].append(fault)
            self._best[trial] = max(self._best[trial], fit)

    def _best_without(self, trial: Observation, fault: Hypothesis) -> float:
        best = self._by_chance[trial]
        for other in self._holders[trial]:
            if other is not fault:
                best = max(best, other.fits[trial])
        return best

    def _gain(self, hypothesis: Hypothesis, *, as_second: bool) -> float:
        gain = hypothesis.prior + hypothesis.penalty + (hypothesis.as_second if as_second else 0)
        best = self._best
        for trial, fit in hypothesis.fits.items():
            if fit > best[trial]:
                gain += fit - best[trial]
        return gain

    def _cover(
        self, candidates: Sequence[Hypothesis], barred: Callable[[Element], bool] = lambda _: False
    ) -> tuple[list[Hypothesis], float]:
        """Add the candidate that gains most, for as long as any gains."""
        gains = ((-self.gain(one), turn, one) for turn, one in enumerate(candidates))
        waiting = [entry for entry in gains if entry[0] < 0]
        heapify(waiting)
        added, worth, turn = [], 0.0, len(candidates)
        while waiting:
            _, place, best = heappop(waiting)
            if best.element in self.chosen or (gain := self.gain(best)) <= 0:
                continue
            if waiting and gain < -waiting[0][0] - _ROUNDING:
                heappush(waiting, (-gain, place, best))
                continue
            self._add(best)
            added.append(best)
            worth += gain
            # The one exception to the rule above: a bad NIC or GPU makes its siblings likelier.
            for one in (
                self._parts_of[best.element.place[0]] if best.element.kind in _SIBLINGS else ()
            ):
                if not barred(one.element):
                    turn += 1
                    heappush(waiting, (-self.gain(one), turn, one))
        return added, worth
