"""How often trials go wrong with no fault behind them, learnt from the fleet itself."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from math import log

from seatrial_aggregator.diagnosis.engine.graph import GPUS_A_NODE, Graph
from seatrial_aggregator.diagnosis.engine.observations import Observation, Sign

_USUAL = {Sign.LOW: 0.01, Sign.SLOW: 0.002, Sign.VERY_SLOW: 0.002, Sign.FAILED: 0.002}
"""What is assumed before the fleet has said anything: about one bad trial in 200."""
_TRIALS_ASSUMED = 100
"""How many of the fleet's own trials it takes to weigh as much as that assumption."""
_RAREST = 0.001
"""No trial is more surprising than this, since real failures are not quite independent."""
_WRONG_DATA = 1e-5
"""Not a rate, since wrong data is never chance. It makes any explanation better than none."""
_LOW_SIGMAS = 2.5
"""How far below its peers a trial is low."""
_LEAST_LOW = 0.04
"""What a rail at two thirds of its speed costs eight."""
_CLEARLY_LOW = log(0.2)
"""The most by which a clearly low trial is rarer, since real noise has long tails."""


def low_beyond(noise: float) -> float:
    return max(_LEAST_LOW, _LOW_SIGMAS * noise)


class Chance:
    def __init__(self, graph: Graph) -> None:
        self._odd = graph.odd
        self._totals = Counter(map(_cohort, graph.trials))

    def assumed(self) -> dict[Observation, float]:
        """The likelihood of each odd trial, if a healthy fleet were as quiet as most are."""
        return {one: _likelihood(one, _USUAL.get(one.sign or Sign.LOW, 0)) for one in self._odd}

    def learnt(self, explained: Container[Observation]) -> dict[Observation, float]:
        """The same, at the rates of the trials that no fault accounts for."""
        totals = self._totals - Counter(_cohort(one) for one in self._odd if one in explained)
        counts = Counter((one.sign, _cohort(one)) for one in self._odd if one not in explained)
        rates: dict[tuple[Sign | None, object], float] = {}
        for sign, usual in _USUAL.items():
            overall = _rate(sum(counts[sign, each] for each in totals), totals.total(), usual)
            for cohort in self._totals:
                own = _rate(counts[sign, cohort], totals[cohort], usual)
                # A lone failure in a small cohort is no reason to expect more of them there.
                rates[sign, cohort] = max(overall, own) if counts[sign, cohort] > 1 else overall
        return {one: _likelihood(one, rates.get((one.sign, _cohort(one)), 0)) for one in self._odd}


def _cohort(trial: Observation) -> tuple[bool, bool, bool]:
    """Flows collide only between racks, and more nodes or rails have more to go wrong."""
    return trial.crossed > 0, trial.is_group, trial.rail is None


def _rate(count: int, trials: int, usual: float) -> float:
    """Without the trial that is being weighed, which would otherwise vouch for itself."""
    return min((max(count - 1, 0) + usual * _TRIALS_ASSUMED) / (trials + _TRIALS_ASSUMED), 1)


def _likelihood(trial: Observation, rate: float) -> float:
    if trial.sign is Sign.WRONG_DATA:
        return log(_WRONG_DATA)
    likelihood = log(rate)
    if trial.sign is Sign.LOW and trial.noise:
        # Noise gives many trials that are only just low, and few that are clearly so.
        rarer = (low_beyond(trial.noise) ** 2 - trial.loss**2) / (2 * trial.noise**2)
        likelihood += max(rarer, _CLEARLY_LOW)
    likelihood = max(likelihood, log(_RAREST))
    # Where chance makes a GPU own up, it could as well have been any other in the trial.
    return likelihood - log(len(trial.nodes) * GPUS_A_NODE) if trial.witnesses else likelihood


_MOST_BAD = 0.04
"""The most that a healthy fabric may spoil, hash collisions included."""
_MOST_VERY_SLOW = 0.008
"""And the most that it may make very slow, where no other flow was there to collide with."""
_EXCESSES = (2, 5, 12)
"""How many times those limits a faulty fabric might reach."""
_PRIOR = log(0.1)
"""As rare as a faulty spine."""
_FEWEST_BAD = 3
"""As many as it takes to blame a part."""
_FEWEST_TO_COLLIDE = 4
"""Flows between racks in one round. Fewer seldom hash to the same link."""


def beyond_chance(trials: Sequence[Observation]) -> tuple[float, list[Observation]]:
    """The odds that more of these went wrong than in a healthy fabric, with the bad ones.

    No fault explains any of them, and each of their nodes has also run well.
    """
    crossing = [trial for trial in trials if trial.crossed]
    flows = Counter(trial.round for trial in crossing)
    alone = [one for one in trials if not one.crossed or flows[one.round] < _FEWEST_TO_COLLIDE]
    tests = [
        _excess(trials, (trial for trial in trials if trial.bad), _MOST_BAD),
        _excess(crossing, (trial for trial in crossing if trial.bad), _MOST_BAD),
        _excess(alone, (one for one in alone if one.sign is Sign.VERY_SLOW), _MOST_VERY_SLOW),
    ]
    return max(tests, key=lambda test: test[0])


def _excess(
    trials: Sequence[Observation], odd: Iterable[Observation], allowed: float
) -> tuple[float, list[Observation]]:
    if len(bad := list(odd)) < _FEWEST_BAD:
        return float("-inf"), bad

    def likelihood(rate: float) -> float:
        return len(bad) * log(rate) + (len(trials) - len(bad)) * log(1 - rate)

    faulty = max(likelihood(allowed * times) for times in _EXCESSES)
    return _PRIOR + faulty - likelihood(min(allowed, len(bad) / len(trials))), bad
