"""The one rule for when to blame, applied to the likeliest set of faults."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from seatrial_aggregator.diagnosis.engine.boundaries import Pieces
from seatrial_aggregator.diagnosis.engine.chance import Chance
from seatrial_aggregator.diagnosis.engine.graph import Element, Graph, Kind, When
from seatrial_aggregator.diagnosis.engine.hypotheses import Hypothesis, hypotheses_about
from seatrial_aggregator.diagnosis.engine.observations import Observation, Sign
from seatrial_aggregator.diagnosis.engine.search import Contest, Search

BLAME = 6.0
"""400 to 1, that there is a fault, and that it is in this node. With about one fault expected in a
fleet, about one run in 400 then blames a healthy node, if the rate of chance was learnt well."""
LOCATE = 3.0
"""20 to 1, for which part of the node or of the fabric it is. No healthy node suffers by it."""
PURSUE = -2.0
"""1 to 7. A fault that is likelier than this keeps its nodes from passing."""
WATCH = -6.0
"""One that is likelier than this is worth a trial, if the round is going to run anyway."""
_REMEMBER = -10.0
"""And one that is likelier than this, if something has gone wrong that nothing else explains."""

_BAD_TRIALS = 3
"""However good the odds. They assume that failures are independent, which two may well not be."""
_BAD_TRIALS_FIRST_HAND = 2
"""For wrong data, and for what a GPU's own clock shows. Neither is a network's bad moment."""
ALIBIS = 5
"""Good trials that speak for a node. One that is bad half the time has them 1 time in 32."""
_FAR_LARGER = 4
"""Times the nodes. Two halvings of a search lie within it."""
_ROUNDS = 2
"""Another job's traffic can slow a whole switch for one."""
_ROUNDS_IN_VAIN = 6
"""Twice what blames a node that has partners to change."""
_WIDE = (Kind.DOMAIN, Kind.LEAF, Kind.SPINE)
"""Whatever slows a trial through a node or an uplink below one of these, it could slow too."""
_LEARNING_PASSES = 2
"""The first search explains too much in a noisy fleet, and the second corrects that."""


@dataclass(frozen=True)
class Finding:
    """A fault that may be there, and how well it stands."""

    hypothesis: Hypothesis
    evidence: Sequence[Observation]
    """The odd trials that need it for an explanation."""
    odds: float
    """Against chance."""
    rivals: Sequence[Hypothesis] = ()
    """The best explanation that does without this part, if that comes close."""
    is_sure: bool = False
    """There is a fault. If this is a node's part, it is in that node."""
    is_located: bool = False
    """If there is a fault, it is in this part."""
    is_stuck: bool = False
    """There is a fault, and round after round has not told this node from its rivals."""

    @property
    def element(self) -> Element:
        return self.hypothesis.element

    @property
    def candidates(self) -> list[Element]:
        """Its own part first, then its rivals'."""
        return [self.element, *(rival.element for rival in self.rivals)]

    @property
    def is_blamed(self) -> bool:
        return self.is_sure and self.is_located


class Inference:
    def __init__(self, graph: Graph, *, has_boundaries: bool = False) -> None:
        self.graph = graph
        self.pieces = Pieces(graph) if has_boundaries and len(graph.odd) > 1 else None
        hypotheses = [one for each in graph.exposures() for one in hypotheses_about(each, graph)]
        hypotheses += self.pieces.hypotheses() if self.pieces else ()

        # What is chance depends on what the faults explain, and the reverse.
        chance = Chance(graph)
        search, explained = Search(hypotheses, chance.assumed()), None
        for _ in range(_LEARNING_PASSES):
            if explained != (explained := _beyond_chance(search)):
                search = Search(hypotheses, chance.learnt(explained))
        self._search = search
        contests = search.refine()
        self._node_contests = self._contests_by_node(contests)
        chosen = [self._finding(search.chosen[part], contest) for part, contest in contests.items()]

        # Where the search chose between nodes by a hair, each of them is as much in doubt.
        for one in chosen:
            if one.element.node and not (one.is_sure or one.is_located or one.is_stuck):
                search.remove(one.hypothesis)
        self.findings = _without_parts_of_blamed_wholes(
            _without_paths_of_flaky_nodes([one for one in chosen if one.element in search.chosen])
        )
        """The faults that the trials call for."""
        self.explained = search.explained
        self.suspicions = self._suspicions(hypotheses)
        """Others that are worth watching, the likeliest first."""

    @cached_property
    def failed(self) -> dict[str, list[Finding]]:
        failed = defaultdict(list)
        for finding in self.findings:
            if finding.is_sure and (name := finding.element.node):
                failed[name].append(finding)
        return dict(failed)

    def _contests_by_node(self, contests: dict[Element, Contest]) -> dict[str, Contest]:
        """Of each node's faults together, against the best explanation that spares the node."""
        by_node = defaultdict(list)
        for element in contests:
            if element.node:
                by_node[element.node].append(element)
        by_name = {}
        for name, elements in by_node.items():
            contest = contests[elements[0]]
            if len(elements) > 1 or any(one.element.node == name for one in contest.rivals):
                faults = [self._search.chosen[element] for element in elements]
                contest = self._search.contest(faults, partial(_is_in, name))
            by_name[name] = contest
        return by_name

    def _finding(self, fault: Hypothesis, contest: Contest) -> Finding:
        evidence, name = self._search.needing(fault), fault.element.node
        close = contest.rivals if contest.lead < LOCATE else self._one_trial_behind(fault, contest)
        rivals = list(close)
        odds, is_stuck = contest.against_chance, False
        if name and (whole := self._node_contests[name]).lead < BLAME:
            rivals += [rival for rival in whole.rivals if rival not in rivals]
            odds = min(odds, whole.lead)
            is_stuck = whole.lead < LOCATE and len({t.round for t in evidence}) >= _ROUNDS_IN_VAIN
        kind, _, rail = fault.element
        # That every other rail ran well is not enough, and one bad trial of one NIC may be chance.
        wanted = 2 if kind is Kind.NIC else 1
        is_shown = rail is None or sum(one.rail == rail for one in evidence) >= wanted
        if kind is Kind.LEAF:
            # Nodes with other faults may each have a bad NIC on this rail too.
            faulty = {element.node for element in self._search.chosen}
            is_shown = is_shown and any(faulty.isdisjoint(one.nodes) for one in evidence)
        return Finding(
            fault,
            evidence,
            contest.against_chance,
            rivals,
            is_sure=odds >= BLAME and self.is_repeated(fault, evidence),
            is_located=is_shown and not close,
            is_stuck=is_stuck and bool(rivals),
        )

    def _one_trial_behind(self, fault: Hypothesis, contest: Contest) -> Sequence[Hypothesis]:
        """Narrower faults that would do as well, if just one of its trials was bad by chance.

        A wide fault gains by taking in a chance failure beside a narrow one, and would hide it.
        """
        kind, name = fault.element.kind, fault.element.node
        explanations: list[Sequence[Hypothesis]] = []
        if kind in _WIDE:
            explanations = [[one] for one in self._search.near_misses(fault)]
        elif kind is Kind.HOST and not fault.is_steady:
            own = [one for one in contest.rivals if one.is_steady and one.element.node == name]
            explanations = [own] if own else []
        lead_over = partial(self._search.lead_without_best_trial, fault)
        closest = min(explanations, key=lead_over, default=())
        return closest if closest and lead_over(closest) < LOCATE else ()

    def lacking_alibis(self, path: Element) -> list[str]:
        """The ends of a path that may as well be faulty now and then themselves."""
        return [
            name
            for name in path.place
            if sum(bool(trial.good) for trial in self.graph.trials_of[name]) < ALIBIS
        ]

    def is_repeated(self, fault: Hypothesis, evidence: Sequence[Observation]) -> bool:
        element, evidence = fault.element, _pointed(fault, evidence)
        if not any(trial.bad for trial in evidence):
            return False
        if element.kind is Kind.PATH and self.lacking_alibis(element):
            return False
        # Results that were not planned here may come as one round, and share nodes.
        uses = Counter((name, trial.rail) for trial in evidence for name in trial.nodes)
        if max(len({trial.round for trial in evidence}), *uses.values()) < _ROUNDS:
            return False
        wrong = sum(trial.sign is Sign.WRONG_DATA for trial in evidence)
        if element.kind is Kind.GPU:
            return len(evidence) >= _BAD_TRIALS_FIRST_HAND
        # Failing with the same partner every time may be that partner's doing, or the path's.
        always = set(evidence[0].nodes).intersection(*(trial.nodes for trial in evidence))
        if element.node and len(always) > 1 and len(self.graph.nodes) > 2:
            return False
        return len(evidence) >= _BAD_TRIALS or wrong >= _BAD_TRIALS_FIRST_HAND

    def _suspicions(self, hypotheses: Sequence[Hypothesis]) -> list[Finding]:
        search, likeliest = self._search, dict[Element, Finding]()
        gains = ((search.gain(one), one) for one in hypotheses if one.element not in search.chosen)
        for odds, one in sorted(
            (pair for pair in gains if pair[0] > _REMEMBER), key=lambda p: -p[0]
        ):
            if one.element not in likeliest and (evidence := search.needing(one)):
                likeliest[one.element] = Finding(one, evidence, odds)
        return list(likeliest.values())


def _is_in(name: str, element: Element) -> bool:
    return element.node == name


def _without_paths_of_flaky_nodes(findings: Sequence[Finding]) -> list[Finding]:
    """A node that is bad now and then will also, sooner or later, fail one partner repeatedly."""
    flaky = {one.element.node for one in findings if one.is_sure and not one.hypothesis.is_steady}
    return [
        one
        for one in findings
        if one.element.kind is not Kind.PATH or flaky.isdisjoint(one.element.place)
    ]


def _without_parts_of_blamed_wholes(findings: Sequence[Finding]) -> list[Finding]:
    """A host or a link that is slow on all rails is slower in some trials than in others.

    A link loses more under more load, and a host loses more where its trial also meets another
    fault. Neither is evidence against one of its rails.
    """
    sure = [one for one in findings if one.is_sure]
    wholes = {
        one.element
        for one in sure
        if one.is_located and one.hypothesis.when is When.ALWAYS and one.element.rail is None
    }

    def is_redundant(finding: Finding) -> bool:
        kind, place, rail = finding.element
        if rail is None or not all(trial.is_slow for trial in finding.evidence):
            return False
        # Dropping it must not clear a node that could be the cause.
        suspects = [one.node for one in finding.candidates]
        if any(name and Element(Kind.HOST, (name,)) not in wholes for name in suspects):
            return False
        if kind is not Kind.NIC:
            return Element(kind, place) in wholes
        others = (one for one in sure if one.element.node != finding.element.node)
        return {trial for one in others for trial in one.hypothesis.fits} >= {*finding.evidence}

    return [one for one in findings if not is_redundant(one)]


def _beyond_chance(search: Search) -> set[Observation]:
    """A link that is bad now and then is too like chance to be left out of its rate."""
    faults = (one for one in search.chosen.values() if one.element.node or one.is_steady)
    return {trial for fault in faults for trial in fault.fits}


def _pointed(fault: Hypothesis, evidence: Sequence[Observation]) -> Sequence[Observation]:
    """The trials that say who it was. A far larger group would have held any other culprit too."""
    if fault.element.node:
        evidence = [trial for trial in evidence if not trial.is_narrowly_slow]
    if fault.when is not When.IN_GROUPS and fault.element.kind is not Kind.PATH:
        return evidence
    smallest = min((len(trial.nodes) for trial in evidence), default=0)
    return [trial for trial in evidence if len(trial.nodes) <= _FAR_LARGER * smallest]
