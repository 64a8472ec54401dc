"""Whether a later run shows that a fabric fault has gone. The fleet's state and `compare` ask this.

A fault that a run did not find has gone only if the run sent traffic through the same place, about
as hard as it took to show the fault, and the traffic ran well.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from seatrial_aggregator.model.fabric_faults import FaultSite
from seatrial_aggregator.topology.domains import Domain
from seatrial_catalog.results.faults import IN_A_DOMAIN, FabricFault

_ENOUGH = 0.75
"""Of the load or group that showed a fault, since some of its nodes may be busy or failed now."""
_SHARED = ("uplink", "spine")
"""These may lack capacity: they carry one trial well, and show only under several."""


class JudgedTrial(NamedTuple):
    nodes: Sequence[str]
    rail: int | None
    good: bool | None


JudgedRounds = Sequence[Sequence[JudgedTrial]]
Places = Mapping[str, Domain]


def site_of(fault: FabricFault, places: Places, rounds: JudgedRounds) -> FaultSite:
    """From the run that found it. A saved report may cite trials that it lacks."""
    cited = [
        (ref.round, trial)
        for ref in fault.evidence
        for trials in rounds[ref.round : ref.round + 1]
        for trial in trials[ref.trial : ref.trial + 1]
    ]
    inside = _within(fault.domains or (), places)
    if fault.kind == "unlocated":
        shown = set(fault.among or (name for _, trial in cited for name in trial.nodes))
        group = min((len(trial.nodes) for _, trial in cited), default=1)
        return FaultSite(sides=(tuple(filter(shown.__contains__, inside)) or inside,), group=group)
    site = FaultSite(sides=fault.sides or tuple((n,) for n in fault.nodes or ()) or (inside,))
    if fault.kind not in _SHARED:
        return site
    crosses = _crossing(fault, site, places)
    numbers = {number for number, trial in cited if crosses(trial)}
    loads = (max(_loads(filter(crosses, rounds[number])).values()) for number in numbers)
    return FaultSite(sides=site.sides, load=min(loads, default=1))


def ran_well(fault: FabricFault, site: FaultSite, places: Places, rounds: JudgedRounds) -> bool:
    """`rounds` leave out the trials of failed nodes, which say nothing of the fabric."""
    crosses = _crossing(fault, site, places)
    crossed = [list(filter(crosses, trials)) for trials in rounds]
    good = [[trial for trial in trials if trial.good] for trials in crossed]
    bad = sum(trial.good is False for trials in crossed for trial in trials)
    if sum(map(len, good)) <= bad:
        return False
    if fault.kind in _SHARED:
        loads = list(map(_loads, good))
        return all(
            max(load.get(rail, load[None]) for load in loads) >= _ENOUGH * site.load
            for rail in _rails_to_load(fault, site, rounds)
        )
    through = {name for trials in good for trial in trials for name in trial.nodes}
    return all(2 * len(through.intersection(side)) > len(side) for side in site.sides) or (
        fault.kind == "boundary" and _most_of_the_smaller_sides(site, through)
    )


def _loads(trials: Iterable[JudgedTrial]) -> Counter[int | None]:
    """How many of one round's trials used each rail. Those under None used them all."""
    own = Counter(trial.rail for trial in trials)
    return Counter({rail: n if rail is None else n + own[None] for rail, n in own.items()})


def _rails_to_load(fault: FabricFault, site: FaultSite, rounds: JudgedRounds) -> set[int | None]:
    """A fault on every rail has gone only if it has on each one that the run used there."""
    if fault.rail is not None:
        return {fault.rail}
    nodes = set(site.nodes)
    used = {one.rail for trials in rounds for one in trials if not nodes.isdisjoint(one.nodes)}
    return used - {None} or {None}


def _most_of_the_smaller_sides(site: FaultSite, through: set[str]) -> bool:
    """The largest island has more nodes than there are partners for them on the others."""
    *smaller, largest = sorted(site.sides, key=len)
    most = all(2 * len(through.intersection(side)) > len(side) for side in smaller)
    return most and not through.isdisjoint(largest)


def _crossing(fault: FabricFault, site: FaultSite, places: Places) -> Callable[[JudgedTrial], bool]:
    """Whether a trial's traffic has to go through the faulty place."""
    domain = fault.domains or ()
    side = dict.fromkeys(_within(domain, places) if fault.kind in IN_A_DOMAIN else (), 0)
    side |= {name: place for place, names in enumerate(site.sides) for name in names}
    # Any other fault that names no rail may lie on just one, which nothing has told.
    on_every_rail = fault.rail is None and fault.kind in _SHARED

    def crosses(trial: JudgedTrial) -> bool:
        if trial.rail not in (None, fault.rail) and not on_every_rail:
            return False
        met = {side.get(name) for name in trial.nodes}
        match fault.kind:
            case "uplink":
                return len(met) > 1
            case "spine":
                inside = (places.get(name, ()) for name in trial.nodes if name in side)
                return len({place[: len(domain) + 1] for place in inside}) > 1
            case "boundary":
                return len(met - {None}) > 1
            case "path":
                # Only neighbours in the ring are sure to have talked to each other.
                hops = pairwise((*trial.nodes, *trial.nodes[:1]))
                return any(side.keys() == set(hop) for hop in hops)
        return met != {None} and len(trial.nodes) >= max(2, _ENOUGH * site.group)

    return crosses


def _within(domain: Domain, places: Places) -> tuple[str, ...]:
    return tuple(name for name, own in places.items() if own[: len(domain)] == domain)
