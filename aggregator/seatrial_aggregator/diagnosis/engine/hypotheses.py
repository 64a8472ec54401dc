"""How a part would have to be broken to give its trials, and how likely that makes them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import erf, exp, inf, log, sqrt
from operator import attrgetter
from typing import NamedTuple

from seatrial_aggregator.diagnosis.engine.chance import low_beyond
from seatrial_aggregator.diagnosis.engine.graph import (
    GPUS_A_NODE,
    IN_A_NODE,
    Element,
    Exposure,
    Graph,
    Kind,
    When,
)
from seatrial_aggregator.diagnosis.engine.observations import Observation, Sign
from seatrial_aggregator.model.planning import ClueSource

_EXPECTED = {
    Kind.HOST: 0.5,
    Kind.NIC: 0.5,
    Kind.GPU: 0.5,
    Kind.LEAF: 0.2,
    Kind.UPLINK: 0.2,
    Kind.DOMAIN: 0.3,
    Kind.SPINE: 0.1,
    Kind.PATH: 0.05,
    Kind.BOUNDARY: 0.05,
}
"""Faults of each kind in a whole fleet, however large. That is far fewer than a bring-up has, and
is what keeps false blame as rare in a run of 10,000 nodes as in one of ten."""
_FEWEST_PATHS = 28
"""Those of eight nodes. A path is no likelier to be bad for being one of only three."""
_SOME_TRIALS_ONLY = log(0.2)
"""A host that fails only on all rails, or only in groups, is rarer than one that always does."""
_BORROWED = log(0.0005)
"""A launcher's word that a node is good is about as strong as the evidence that blames one."""
_SECOND_PART = log(0.02)
"""For each other NIC or GPU of a node with a bad one. They share a batch and a technician."""
_SYMPTOM = log(0.3)
"""The price of choosing, after the event, which of three or so symptoms a fault has."""


class _Habit(NamedTuple):
    frequency: float
    """In what share of its trials a fault shows."""
    prior: float = 0
    least_share: float = 0
    fewest: int = 1
    """With a smaller share or number of its trials bad, it is not considered. A wide fault would
    otherwise take the blame for a rack's several bad nodes, merely by being cheaper than they."""


_OF_A_NODE = (_Habit(0.995), _Habit(0.5, log(0.15)), _Habit(0.15, log(0.01), fewest=2))
_OF_A_LINK = (_Habit(0.95, 0, 0.7, 2), _Habit(0.4, log(0.1), 0.3, 10))
"""An uplink has several links. A few flows avoid its fault, and most do if one link is bad."""
_HABITS = {
    **dict.fromkeys(IN_A_NODE, _OF_A_NODE),
    Kind.UPLINK: _OF_A_LINK,
    Kind.SPINE: _OF_A_LINK,
    Kind.LEAF: (_Habit(0.99, 0, 0.8, 2),),
    Kind.DOMAIN: (_Habit(0.999, 0, 0.85, 2),),
    Kind.PATH: (_Habit(0.995, fewest=2),),
    Kind.BOUNDARY: (_Habit(0.995),),
}

_OTHER_SYMPTOM = log(0.03)
"""A slow part seldom crashes a trial, though more often than chance does."""
_MANY_TRIALS = exp(-_OTHER_SYMPTOM)
_OTHER_DEPTH = log(0.1)
"""A loss unlike its others is likelier some other part's."""
_UNNAMED = {ClueSource.COUNTERS: log(0.1), ClueSource.HANG: log(0.1), ClueSource.LOG: log(0.5)}
"""For a node's part, in a trial whose clues point elsewhere. Whoever logs may be a bystander."""
_SAME_DEPTH, _SAME_DEPTH_SIGMAS, _SAME_DEPTH_SHARE = 0.08, 4, 0.15
"""One fault's losses differ by no more than this, or this much noise, plus this share of them."""
_LEAST_NOISE = 0.015
"""What published repeat runs show, for a fleet with too few trials to tell."""
_LEAST_RAIL_LOSS = 0.03
"""A rail that costs an all-rail trial less is not why it missed a threshold."""
_CLEARLY_SLOW = 1.5
"""Times the tolerance. Real noise has long tails, which end about there."""
_SHOWS_AS_LOW = 0.9
"""Noise hides a rail that costs only its share about one time in ten."""
_LIGHT = 1 / 8
"""Of a link's greatest load."""
_FEWEST_ON_A_LINKS_RAIL = 4
"""It takes a rail's own trials to tell its uplink from the rest of the domain's."""
_PAIRS_BEYOND_PATHS = {Kind.UPLINK: 4, Kind.SPINE: 6}
"""So many different pairs that are bad across one link are not each a bad path. A spine needs
more, or a pair that another fault slows would let it count repeats that a bad uplink may not."""

_Load = tuple[int, int | None]
"""A round and a rail, whose trials share a link."""
_Shape = tuple[bool, bool]
"""Whether a trial is on all rails, and whether it is a group. Losses compare only within one."""
_ON_RAIL, _IN_PAIRS = (False, False), (True, False)


class _Sort(NamedTuple):
    """All that matters of a good trial. A spine's thousands are of only a few sorts."""

    round: int
    rail: int | None
    is_group: bool
    tolerance: float | None
    noise: float


_sort_of = attrgetter(*_Sort._fields)


@dataclass(slots=True, eq=False)
class Hypothesis:
    element: Element
    when: When
    frequency: float
    prior: float
    as_second: float
    """What its prior rises by once another part of its node is held to be bad."""
    penalty: float
    """The likelihood of the good trials that it should have spoilt."""
    fits: dict[Observation, float]
    """The likelihood that it gives each odd trial that it can account for."""
    trials: Sequence[Observation]

    @property
    def is_steady(self) -> bool:
        return self.frequency > 1 / 2


@dataclass(frozen=True, slots=True)
class _Symptom:
    sign: Sign
    """`SLOW` stands for any slowness."""
    depths: Mapping[_Shape, float]
    is_rail_only: bool = False
    """It shows on its rail alone, and costs trials on all rails too little to tell."""


def hypotheses_about(exposure: Exposure, graph: Graph, *, prior: float = 0) -> Iterator[Hypothesis]:
    """`prior` is a price for a part that was fitted to the results, on top of its kind's."""
    element, when, trials, alike = exposure
    elements = [element, *(element._replace(rail=rail) for rail in alike)]
    odd = [trial for trial in trials if trial.sign and _could_cause(element, trial)]
    is_link = element.kind in (Kind.UPLINK, Kind.SPINE)
    milder: list[Observation] = []
    if is_link and element.rail is None and len(odd) > 1:
        # One that lacks capacity slows a lighter load by less. Every large fleet has some such
        # trials, so they add to a fault and never say how deep it is.
        milder = [trial for trial in trials if trial.sign is Sign.LOW][: len(odd)]
    on_rail = sum(trial.rail is not None for trial in odd)
    if not odd or (is_link and element.rail is not None and on_rail < _FEWEST_ON_A_LINKS_RAIL):
        return
    # A low trial is good, and yet no alibi for a rail.
    clean = [t for t in trials if t.good and not (t.sign and (is_link or element.rail is not None))]
    if len(odd) > 1 and any(trial.rail == odd[0].rail for trial in clean):
        # A link that lacks capacity also runs well, and a small rack's pairs must meet again.
        bad_pairs = {trial.nodes for trial in odd if trial.bad}
        is_shown = len(bad_pairs) >= _PAIRS_BEYOND_PATHS.get(element.kind, inf)
        odd = odd if is_shown or element.kind is Kind.PATH else _once_a_path(odd, clean)
    prior += _prior(element, when, graph)
    as_second = max(_SECOND_PART - prior, 0) if element.kind in (Kind.NIC, Kind.GPU) else 0
    prior += _SYMPTOM
    symptoms, odd = list(_symptoms(element, odd)), [*odd, *milder]
    clues = {trial: _clued(element, trial, graph) for trial in odd if trial.result.clues}
    # Trials that are bad now and then all over the fleet, or on all rails, single out no part.
    is_vague = (is_link and element.place == graph.top) or (
        element.rail is not None and not on_rail
    )
    habits = _HABITS[element.kind][: 1 if is_vague else None]
    sorts = Counter(map(_sort_of, clean))
    for symptom in symptoms:
        matches = {trial: _match(element, symptom, trial) + clues.get(trial, 0) for trial in odd}
        matches = {
            trial: match
            for trial, match in matches.items()
            # Among very many trials of a part, a few crash by chance whatever else is wrong.
            if match > -inf and (len(clean) < _MANY_TRIALS or _is_its_own(symptom, trial))
        }
        shows = Counter[float]()
        chances = _would_show(exposure, symptom, odd, map(_Sort._make, sorts), graph)
        for chance, count in zip(chances, sorts.values(), strict=True):
            shows[chance] += count
        if symptom.sign is not Sign.SLOW:
            shows[1] += sum(trial.is_slow for trial in odd)  # However slow, it did complete.
        share = len(matches) / (len(matches) + sum(p * count for p, count in shows.items()))
        for habit in habits:
            if share >= habit.least_share and len(matches) >= habit.fewest:
                often = habit.frequency
                penalty = sum(count * log(1 - often * p) for p, count in shows.items())
                # Over hundreds of trials, a percent between two steady faults would decide alone.
                each = log(often) if habit.prior else 0
                fits = {
                    trial: match + each
                    for trial, match in matches.items()
                    if not (trial.may_need_its_size and is_vague and element.node)
                    and (not habit.prior or _could_come_and_go(trial))
                }
                rise = 0 if habit.prior else as_second
                for one in elements:
                    yield Hypothesis(
                        one, when, often, prior + habit.prior, rise, penalty, fits, trials
                    )
                if penalty > -1 and not habit.prior:
                    break  # With nothing against a steady fault, an intermittent one adds nothing.


def _could_come_and_go(trial: Observation) -> bool:
    """Whether a bad trial counts towards a fault that shows only now and then.

    Every node of a failing group would seem to have one, and so would the noisiest healthy node.
    """
    is_narrow = trial.is_slow and trial.loss < _CLEARLY_SLOW * (trial.tolerance or -inf)
    return not (trial.may_need_its_size or (is_narrow and trial.bad and not trial.is_group))


def _prior(element: Element, when: When, graph: Graph) -> float:
    kind, size = element.kind, len(graph.nodes)
    if element.node:
        count = size * {Kind.HOST: 1, Kind.GPU: GPUS_A_NODE}.get(kind, max(graph.most_rails, 1))
        involved: Sequence[str] = element.place[:1]
    elif kind is Kind.PATH:
        count, involved = max(size * (size - 1) // 2, _FEWEST_PATHS), element.place
    elif kind is Kind.BOUNDARY:
        count, involved = 1, ()
    else:
        count = len(graph.domains) * (1 if element.rail is None else graph.most_rails)
        involved = graph.members[element.place] if kind is Kind.DOMAIN else ()
    prior = log(_EXPECTED[kind] * graph.troubles / max(count, 1))
    prior += _SOME_TRIALS_ONLY if when in (When.ALL_RAILS, When.IN_GROUPS) else 0
    return prior + (_BORROWED if any(graph.nodes[name].borrowed for name in involved) else 0)


def _could_cause(element: Element, trial: Observation) -> bool:
    if witnesses := trial.result.clues and trial.witnesses:
        return element.kind is Kind.GPU and any(
            (c.node, c.part) == element.place for c in witnesses
        )
    if element.kind is Kind.GPU:
        return False
    if trial.sign is Sign.WRONG_DATA:
        # Links check what they carry, so wrong data comes from a node.
        return element.node is not None
    if trial.sign is Sign.LOW:
        return element.rail is not None
    if not trial.stands_out:
        return element.kind is Kind.DOMAIN or (element.kind is Kind.LEAF and trial.rail is None)
    if element.kind is Kind.NIC and trial.rail is None and trial.is_slow and not trial.is_group:
        return trial.loss > _LEAST_RAIL_LOSS
    return True


def _once_a_path(odd: Sequence[Observation], clean: Sequence[Observation]) -> list[Observation]:
    """Where a part also runs well, failing again with the same pair may be their path."""
    ends = {trial.nodes[0] for trial in odd}
    ran_well = {(trial.nodes, trial.rail) for trial in clean if trial.nodes[0] in ends}
    first = {(trial.nodes, trial.rail): trial for trial in reversed(odd)}
    return [
        trial
        for trial in odd
        if len(trial.nodes) != 2
        or trial.result.clues
        or trial.sign is Sign.WRONG_DATA
        or (key := (trial.nodes, trial.rail)) in ran_well
        or first[key] is trial
    ]


def _symptoms(element: Element, odd: Sequence[Observation]) -> Iterator[_Symptom]:
    for sign in (Sign.FAILED, Sign.WRONG_DATA):
        if any(trial.sign is sign for trial in odd):
            yield _Symptom(sign, {})
    losses = defaultdict(list)
    for trial in odd:
        if trial.is_slow:
            losses[trial.rail is None, trial.is_group].append(trial.loss)
    if losses:
        ranked = {shape: sorted(found) for shape, found in losses.items()}
        usual = {shape: found[len(found) // 2] for shape, found in ranked.items()}
        yield _Symptom(Sign.SLOW, usual)
        # A trial is as slow as its slowest part, so most of a node's may be another's doing.
        mildest = {shape: found[0] for shape, found in ranked.items()}
        if element.node and any(usual[shape] - mildest[shape] > _SAME_DEPTH for shape in usual):
            yield _Symptom(Sign.SLOW, mildest)
        if element.kind is Kind.LEAF and len(losses.get(_ON_RAIL, ())) > 1:
            yield _Symptom(Sign.SLOW, {_ON_RAIL: usual[_ON_RAIL]}, is_rail_only=True)


def _is_its_own(symptom: _Symptom, trial: Observation) -> bool:
    return trial.is_slow if symptom.sign is Sign.SLOW else trial.sign is symptom.sign


def _match(element: Element, symptom: _Symptom, trial: Observation) -> float:
    if symptom.is_rail_only and trial.rail is None:
        return -inf
    if not _is_its_own(symptom, trial):
        return -inf if trial.sign is Sign.WRONG_DATA or trial.is_slow else _OTHER_SYMPTOM
    if not trial.is_slow or trial.is_group or element.kind is Kind.GPU:
        return 0
    depth = symptom.depths.get((trial.rail is None, False), trial.loss)
    width = max(_SAME_DEPTH, _SAME_DEPTH_SIGMAS * trial.noise) + _SAME_DEPTH_SHARE * abs(depth)
    # How much a switch loses depends on its load, so any milder loss may be its doing.
    is_alike = trial.loss - depth < width and (not element.node or depth - trial.loss < width)
    return 0 if is_alike else _OTHER_DEPTH


def _clued(element: Element, trial: Observation, graph: Graph) -> float:
    """Counters and logs help to choose between a trial's nodes and NICs. They accuse nobody."""
    if not (name := element.node) or element.kind is Kind.GPU:
        return 0
    nic = graph.nodes[name].nic(element.rail) if element.rail is not None else ""
    clues = trial.result.clues
    for_it = {
        clue.source
        for clue in clues
        if clue.node == name and (not nic or trial.rail is not None or clue.part in ("", nic))
    }
    return sum(_UNNAMED[source] for source in {clue.source for clue in clues} - for_it)


def _would_show(
    exposure: Exposure,
    symptom: _Symptom,
    odd: Sequence[Observation],
    clean: Iterable[_Sort],
    graph: Graph,
) -> Iterator[float]:
    """For each sort of good trial, the chance that an active fault would have spoilt it."""
    element = exposure.element
    if symptom.sign is not Sign.SLOW or element.kind is Kind.GPU:
        yield from (1 for _ in clean)
        return
    on_rail, in_pairs = symptom.depths.get(_ON_RAIL), symptom.depths.get(_IN_PAIRS)
    relief = _relief(exposure, odd, graph) if element.kind in (Kind.UPLINK, Kind.SPINE) else {}
    for trial in clean:
        if element.rail is None:
            own = on_rail if trial.rail is not None else in_pairs
            depth = own or on_rail or in_pairs or max(symptom.depths.values())
        elif trial.rail is not None:
            depth = on_rail or inf
        elif trial.is_group or relief or (in_pairs and in_pairs > 2 * (trial.tolerance or 0)):
            depth = in_pairs or -inf
        else:
            # One slow rail may hold all the others back, or cost only its own share.
            is_lost = symptom.is_rail_only and _is_lost_in_noise(on_rail or 0, trial, graph)
            yield 0 if is_lost else 0.5 if in_pairs is None else _SHOWS_AS_LOW
            continue
        eased = relief.get((trial.round, trial.rail), 0)
        if trial.tolerance is None:
            yield depth > eased or not (eased or depth == -inf)
        else:
            sigmas = (depth - eased - trial.tolerance) / max(trial.noise, _LEAST_NOISE)
            yield 1 if sigmas > 4 else (1 + erf(sigmas / sqrt(2))) / 2


def _is_lost_in_noise(on_rail: float, trial: _Sort, graph: Graph) -> bool:
    """Whether a rail that slow may cost an all-rail trial too little to show."""
    share = (1 - exp(-on_rail)) / graph.most_rails
    return share < low_beyond(trial.noise)


def _relief(exposure: Exposure, odd: Sequence[Observation], graph: Graph) -> dict[_Load, float]:
    """How much less a link that lacks capacity would lose, under each load that it has had."""
    inside, loads = set(graph.members[exposure.element.place]), Counter[_Load]()
    for trial in exposure.trials:
        loads[trial.round, trial.rail] += 1 + inside.issuperset(trial.nodes)
    usual = sorted(loads[trial.round, trial.rail] for trial in odd)[len(odd) // 2]
    if usual < _LIGHT * max(loads.values()):
        return dict.fromkeys(loads, 0)  # It is slow under a light load, so capacity is not why.
    return {when: max(0, log(usual / load)) for when, load in loads.items()}
