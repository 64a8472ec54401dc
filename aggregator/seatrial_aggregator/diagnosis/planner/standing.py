"""What the engine's findings mean for a pool's nodes: who waits, and who may run with whom."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from seatrial_aggregator.diagnosis.engine.chance import beyond_chance
from seatrial_aggregator.diagnosis.engine.faults import place, sides_of, symptom
from seatrial_aggregator.diagnosis.engine.graph import Element, Kind, When
from seatrial_aggregator.diagnosis.engine.inference import (
    ALIBIS,
    LOCATE,
    PURSUE,
    Finding,
    Inference,
)
from seatrial_aggregator.diagnosis.engine.observations import Observation, Sign
from seatrial_aggregator.diagnosis.planner.pool import Pool

_LARGEST_RETESTED_GROUP = 32
"""Where a larger one fails now and then, too many of its nodes could be the cause to try each."""
_TRIALS_AFTER_A_DIP, _WORTH_A_ROUND = 5, -3.5
"""A lone dip is followed up where it is rare enough not to cost every healthy run a round."""
_ROUNDS_TO_CLEAR = 2
"""With good trials through a switch. The first may have been planned for another purpose."""
_SWITCHES = {Kind.LEAF, Kind.DOMAIN, Kind.UPLINK, Kind.SPINE}
"""Doubts about these go first, since their trials need many nodes."""


class Standing:
    def __init__(self, pool: Pool, *, is_planned: bool) -> None:
        """Where no trial can be asked for, only a fault that is likelier than not holds a node."""
        self._is_planned = is_planned
        self.pool, self.graph = pool, pool.graph
        self.inference = inference = Inference(pool.graph, has_boundaries=pool.unit == 2)
        self.failed = inference.failed
        self.fabric = [one for one in inference.findings if not one.element.node]
        self.cells: dict[str, tuple[Hashable, ...]] = {}
        """Nodes of different cells have a faulty part between them."""
        self.bad_leaves: dict[str, set[int]] = defaultdict(set)
        """For the nodes behind one, its rail."""
        self.bad_paths = [f.element.place for f in self.fabric if _is_blamed(f, Kind.PATH)]
        self.down: set[str] = set()
        """The nodes of a domain that fails as a whole."""
        for finding in self.fabric:
            self._keep_apart(finding)
        self.proven = {
            name
            for name, trials in pool.small_of.items()
            if any(trial.good and not trial.is_capped for trial in trials)
        }

        self.scatter_odds, self.scattered = self._beyond_chance()
        if self.scatter_odds > 0 and all(trial.crossed for trial in self.scattered):
            for rack, members in self.graph.members.items():
                self._wall_off((n for n in members if self.graph.racks[n] == rack), rack)

        self.doubts, self.watched = self._doubts()
        self.held: dict[str, str] = {}
        """Why, for each node that has not failed and cannot pass as things stand."""
        self.wrong_data: dict[str, int] = self._wrong_data()
        self._hold_nodes()

    @cached_property
    def trusted(self) -> list[str]:
        """In rank order."""
        out = self.failed.keys() | self.held.keys()
        return [name for name in self.pool.present if name in self.proven and name not in out]

    @cached_property
    def accounted_for(self) -> set[Observation]:
        """The bad trials that a part is known to have caused."""
        known = (one for one in self.inference.findings if one.is_sure)
        return {trial for one in known for trial in one.hypothesis.fits}

    def working_rails(self, name: str) -> Sequence[int]:
        """Those with no known fault in the node."""
        if name not in self.failed:
            return self.graph.rails_of(name)
        bad = {one.element.rail for one in self.failed[name]}
        return [] if None in bad else [r for r in self.graph.rails_of(name) if r not in bad]

    def sound_rails(self, name: str) -> list[int]:
        """And none in their leaves."""
        return [r for r in self.working_rails(name) if r not in self.bad_leaves.get(name, ())]

    def nodes_in(self, element: Element) -> Sequence[str]:
        kind, where, _ = element
        if kind is Kind.BOUNDARY:
            return [name for side in sides_of(self.inference) for name in side]
        if element.node or kind is Kind.PATH:
            return where[: 2 if kind is Kind.PATH else 1]
        return self.graph.members[where]

    def _keep_apart(self, finding: Finding) -> None:
        kind, domain, rail = finding.element
        if kind is Kind.DOMAIN and finding.is_sure:
            self.down.update(self.nodes_in(finding.element))
        elif not finding.is_located:
            return
        elif kind is Kind.UPLINK:
            self._wall_off(self.graph.members[domain], domain)
        elif kind is Kind.SPINE:
            for child in self.graph.children[domain]:
                self._wall_off(self.graph.members[child], child)
        elif kind is Kind.BOUNDARY:
            for number, side in enumerate(sides_of(self.inference)):
                self._wall_off(side, number)
        elif kind is Kind.LEAF and rail is not None:
            for name in self.graph.members[domain]:
                self.bad_leaves[name].add(rail)

    def _wall_off(self, names: Iterable[str], label: Hashable) -> None:
        for name in names:
            self.cells[name] = (*self.cells.get(name, ()), label)

    def _beyond_chance(self) -> tuple[float, Sequence[Observation]]:
        findings = (one for one in self.inference.findings if one.element.kind is not Kind.PATH)
        explained = {trial for one in findings for trial in one.hypothesis.fits}
        proven = self.proven - self.failed.keys()

        def counts(trial: Observation) -> bool:
            return not trial.is_group and trial not in explained and proven.issuperset(trial.nodes)

        times = Counter((t.nodes, t.rail) for t in self.graph.odd if t.bad and counts(t))
        if len(times) < 2:
            return float("-inf"), ()
        odds, bad = beyond_chance(list(filter(counts, self.graph.trials)))
        # A fabric with two bad paths among the few that were tried twice has many more.
        again = sum(count > 1 for count in times.values())
        return odds + (LOCATE * again if again > 1 else 0), bad

    def _doubts(self) -> tuple[list[Finding], list[Finding]]:
        """Those that keep nodes from passing, and those that are only worth watching."""
        doubts = [one for one in self.inference.findings if not one.is_blamed]
        watched: list[Finding] = []
        suspicions = self.inference.suspicions
        for one in filter(self._can_be_tried, suspicions):
            if not self._is_planned and one.odds <= 0:
                break
            (doubts if one.odds > PURSUE or self._may_come_and_go(one) else watched).append(one)
        if self.scatter_odds > 0:
            doubts = [one for one in doubts if one.element.kind is not Kind.PATH]
        doubts = [one for one in doubts if not self._was_chance(one)]
        return sorted(
            doubts, key=lambda one: (one.element.kind not in _SWITCHES, -one.odds)
        ), watched

    def lone_bad_trial(self, finding: Finding) -> Observation | None:
        """The one trial that speaks against a switch, if known faults account for its others."""
        if finding.is_sure or finding.element.kind not in _SWITCHES:
            return None
        against = (finding.hypothesis.fits.keys() - self.accounted_for).union(finding.evidence)
        return against.pop() if len(against) == 1 else None

    def _was_chance(self, finding: Finding) -> bool:
        """Without the faulty nodes, the load that slowed a switch's trial may never come again."""
        if not (bad := self.lone_bad_trial(finding)):
            return False
        since = {
            one.round for one in finding.hypothesis.trials if one.good and one.round > bad.round
        }
        return len(since) >= _ROUNDS_TO_CLEAR

    def _may_come_and_go(self, finding: Finding) -> bool:
        """With one trial a round, a node has had few, and even one bad one is a large share."""
        hypothesis = finding.hypothesis
        if self.pool.is_parallel or finding.element.kind is not Kind.HOST:
            return False
        bad = [t for t in finding.evidence if t.bad and len(t.nodes) <= _LARGEST_RETESTED_GROUP]
        if bad and self.scatter_odds <= 0:
            # Those with the same partner count too, since it may be either node or their path.
            alike = [
                trial
                for trial in hypothesis.trials
                if trial.bad and trial.is_slow == bad[-1].is_slow
                if trial in bad or trial.nodes == bad[-1].nodes
            ]
            if len(alike) > 1:
                since = [one for one in hypothesis.trials if one.round > alike[-1].round]
                return len(since) < ALIBIS
        is_new = len(hypothesis.trials) < _TRIALS_AFTER_A_DIP and finding.odds > _WORTH_A_ROUND
        return is_new and any(trial.is_slow for trial in bad)

    def _can_be_tried(self, finding: Finding) -> bool:
        """In small trials. The rest are for the search of a failed group."""
        if finding.hypothesis.when is When.IN_GROUPS or self.down.issuperset(
            self.nodes_in(finding.element)
        ):
            return False
        if not all(trial.is_group for trial in finding.evidence):
            return True
        smallest = min(len(trial.nodes) for trial in finding.evidence)
        comes_and_goes = any(t.good and len(t.nodes) >= smallest for t in finding.hypothesis.trials)
        return comes_and_goes and smallest <= _LARGEST_RETESTED_GROUP

    def _wrong_data(self) -> dict[str, int]:
        """How often each node was in a trial whose wrong data no node has been blamed for."""
        times: dict[str, int] = defaultdict(int)
        for trial in self.graph.odd:
            if trial.sign is Sign.WRONG_DATA and self.failed.keys().isdisjoint(trial.nodes):
                own = {clue.node for clue in trial.witnesses}
                for name in own or trial.nodes:
                    times[name] += 1
        return times

    def _hold_nodes(self) -> None:
        for name, times in self.wrong_data.items():
            self.held[name] = (
                f"Wrong data came back in {times} of its trials, and no one node was shown to "
                "cause it. Run diagnostics/dcgm-level3 on it, and then run this again."
            )
        for finding in (*(f for f in self.fabric if _is_sure(f, Kind.DOMAIN)), *self.doubts):
            why, rivals = None, (one.element for one in finding.rivals if one.element.node)
            for name in (*self.nodes_in(finding.element), *(one.place[0] for one in rivals)):
                # A fault that is only unconfirmed has already been kept apart.
                is_kept_apart = (
                    finding.is_located and name in self.cells and not finding.element.node
                )
                if name not in self.held and name not in self.failed and not is_kept_apart:
                    self.held[name] = why = why or self._why_held(finding)

    def _why_held(self, finding: Finding) -> str:
        bad, element = finding.evidence or list(finding.hypothesis.fits), finding.element
        if element.node:
            return (
                f"{len(bad)} of its {len(self.graph.trials_of[element.node])} trials "
                f"{symptom(bad)}. That is too few with healthy partners to blame it. Read their "
                "logs, and run it again."
            )
        if element.kind in (Kind.PATH, Kind.BOUNDARY):
            return f"{len(bad)} trials with certain other nodes {symptom(bad)}. Run it again."
        return (
            f"{len(bad)} trials in {place(element.place)} {symptom(bad)}; no one node stands out."
        )


def _is_sure(finding: Finding, kind: Kind) -> bool:
    return finding.is_sure and finding.element.kind is kind


def _is_blamed(finding: Finding, kind: Kind) -> bool:
    return finding.is_blamed and finding.element.kind is kind
