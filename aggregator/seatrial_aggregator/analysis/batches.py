"""Finds the runs that were made under other settings, where the logs do not state any.

Without NCCL_DEBUG, only names tell the runs of a tuning sweep apart: `ring/`, `.env2.log`, or a
place in one file. A mark that goes with a lower speed on the very same hosts, whichever hosts those
are, says nothing of any one host or link. Runs that have it are compared only with each other.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from seatrial_aggregator.analysis.series import Sample
from seatrial_common.names import natural_key

_SLOWER = 0.9
"""Of the same hosts' best run. Repeats on healthy hardware differ by a few percent."""
_NEARLY_ALL = 0.9
"""A setting slows every group of hosts. The rest allows for one that a fault slows further."""
_WORD = re.compile(r"[^\W_]+")

_Hosts = frozenset[str]


@dataclass(frozen=True, slots=True)
class Batch:
    name: str
    """Empty for the runs that no mark sets apart."""
    samples: Sequence[Sample]
    share: float
    """Its runs' median speed, as a share of the same hosts' best."""


def batches(samples: Sequence[Sample]) -> list[Batch]:
    """Of one series. The unmarked batch comes first."""
    speeds: dict[_Hosts, list[float]] = defaultdict(list)
    for sample in samples:
        speeds[sample.hosts] += filter(None, [_speed(sample)])
    best = {hosts: max(own) for hosts, own in speeds.items() if len(own) > 1}
    if not best:
        return [Batch("", samples, 1)]
    marks = _marks(samples)
    slow = _slow_marks(zip(samples, marks, strict=True), best, {n for own in speeds for n in own})
    alike: dict[frozenset[str], list[Sample]] = defaultdict(list, {frozenset(): []})
    for sample, own in zip(samples, marks, strict=True):
        alike[own & slow].append(sample)
    return [
        Batch(", ".join(sorted(name, key=natural_key)), own, median(_shares(own, best) or [1]))
        for name, own in alike.items()
        if own
    ]


def _speed(sample: Sample) -> float | None:
    run = sample.run
    return None if run.shortfall or run.errored or run.corrupt or run.fell_back else run.bus_gbps


def _shares(samples: Iterable[Sample], best: Mapping[_Hosts, float]) -> list[float]:
    return [s / best[one.hosts] for one in samples if one.hosts in best and (s := _speed(one))]


def _marks(samples: Sequence[Sample]) -> list[frozenset[str]]:
    """Each run's: the words of its path, and its place among its hosts' in that file."""
    places: dict[tuple[str, _Hosts], int] = defaultdict(int)
    marks = []
    for sample in samples:
        path = sample.file.path
        places[path, sample.hosts] += 1
        place = f"run {places[path, sample.hosts]} in its file"
        marks.append(frozenset([*_WORD.findall(path), place]))
    return marks


def _slow_marks(
    marked: Iterable[tuple[Sample, frozenset[str]]], best: Mapping[_Hosts, float], hosts: set[str]
) -> set[str]:
    fastest: dict[str, dict[_Hosts, float]] = defaultdict(dict)
    for sample, marks in marked:
        if speed := _speed(sample):
            for mark in marks:
                fastest[mark][sample.hosts] = max(speed, fastest[mark].get(sample.hosts, 0))
    slow = set()
    for mark, speeds in fastest.items():
        slowed = [own for own, speed in speeds.items() if speed < _SLOWER * best.get(own, 0)]
        is_widespread = 2 * len({name for own in slowed for name in own}) > len(hosts)
        # The runs of one bad host reach all its partners, and are a fault of that host.
        is_one_hosts = len(slowed) < len(best) and slowed and frozenset.intersection(*slowed)
        if len(slowed) >= _NEARLY_ALL * len(speeds) and is_widespread and not is_one_hosts:
            slow.add(mark)
    return slow
