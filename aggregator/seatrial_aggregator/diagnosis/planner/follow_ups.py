"""Spends trials on what is still in doubt.

For a fault with a close rival, the trial is one that goes through only one of the two. For a fault
that just needs more evidence, it is one more of the kind that showed it. Partners are new, and
beyond suspicion, so that a bad result can be nobody else's.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from seatrial_aggregator.diagnosis.engine.graph import Element, Kind, When
from seatrial_aggregator.diagnosis.engine.inference import LOCATE, WATCH, Finding
from seatrial_aggregator.diagnosis.planner.retests import Retests
from seatrial_aggregator.diagnosis.planner.surveys import Surveys

_WORTH_A_SCAN = 4.0
"""The odds of a bad rail at which trying each in turn beats repeating the all-rail trial."""


class FollowUps:
    def __init__(self, retests: Retests) -> None:
        self._retests, self._builder = retests, retests.builder
        self._standing, self._pool = self._builder.standing, self._builder.pool
        self._graph = self._pool.graph

    def settle_doubts(self) -> None:
        standing, by_node = self._standing, defaultdict(list)
        for doubt in standing.doubts:
            by_node[doubt.element.node].append(doubt)
        for doubt in standing.doubts:
            if name := doubt.element.node:
                is_due = doubt is by_node[name][0] and doubt.hypothesis.when is not When.IN_GROUPS
                if is_due and self._retests.is_allowed(name):
                    self._retest(name, by_node[name])
            elif doubt.element.kind is Kind.PATH:
                self._retry_path(doubt)
            elif doubt.element.kind is not Kind.BOUNDARY:
                Surveys(self._retests).survey(doubt)
        for name in self._builder.free(standing.wrong_data):
            if self._retests.is_allowed(name):
                self._retests.add(
                    name, self._all_sound_rails(name) if self._retests.turn % 2 else [None]
                )

    def watch(self, *, everything: bool = False) -> None:
        """Second looks that are not worth a round of their own."""
        for finding in self._standing.watched:
            name, last = finding.element.node, finding.evidence[-1]
            if name and (everything or finding.odds > WATCH) and self._retests.is_allowed(name):
                self._builder.add_with_partners([name], [last.rail])

    def after_a_failed_group(self) -> None:
        """With every rail swept, a part that was bad once is the likeliest to have spoilt it."""
        latest = (trial for trial in self._pool.large if trial.round == self._retests.turn)
        whole = (one for one in latest if 2 * len(one.nodes) > len(self._pool.present))
        if self._pool.is_parallel and any(one.may_need_its_size for one in whole):
            self.watch(everything=True)

    def compare_failed(self) -> None:
        """A small island, or an unlabelled node behind a slow uplink, looks faulty to the rest."""
        pool, standing, builder = self._pool, self._standing, self._builder
        never_good = [name for name in standing.failed if name not in standing.proven]
        walls = [f.element.place for f in standing.fabric if f.element.kind is Kind.UPLINK]
        for name in (name for name in never_good if not self._graph.racks[name]):
            tried = pool.partners(name)
            for inside in (self._graph.members[domain] for domain in walls):
                if tried.isdisjoint(inside):
                    builder.add([name, *builder.free(inside)[: pool.unit - 1]])

    def pair_off_failed(self) -> None:
        pool, standing = self._pool, self._standing
        never_good = (name for name in standing.failed if name not in standing.proven)
        alone = [name for name in never_good if pool.partners(name).isdisjoint(standing.failed)]
        alone = self._builder.free(pool.ordered(alone))
        for start in range(0, len(alone), pool.unit):
            self._builder.add(alone[start : start + pool.unit])

    def _all_sound_rails(self, name: str) -> Sequence[int | None]:
        return self._standing.sound_rails(name) if self._pool.is_parallel else [None]

    def _retest(self, name: str, doubts: Sequence[Finding]) -> None:
        """`doubts` are about this one node, the likeliest first."""
        first = doubts[0]
        rivals = [one.element for one in first.rivals if one.element.node == name]
        rivals += [one.element for one in doubts[1:] if one.odds > first.odds - LOCATE]
        bad = first.evidence or list(first.hypothesis.fits)
        # A node that runs well at times is retested the way that it last failed.
        far = name in self._standing.proven and all(trial.crossed for trial in bad)
        far = far and not first.rivals and not self._pool.facts.tiers and not self._pool.is_parallel
        rails = self._rails_to_retest(first, rivals)
        self._retests.add(name, rails, far=far)
        if first.element.rail is not None and first.element.rail in rails:
            self._try_its_leaf(name, first.element.rail)

    def _try_its_leaf(self, name: str, rail: int) -> None:
        """A NIC's own trials cannot tell it from its leaf. Those of a neighbour do."""
        neighbours = self._graph.members[self._graph.racks[name]]
        trials = (trial for other in neighbours for trial in self._pool.small_of[other])
        if not any(trial.rail == rail and name not in trial.nodes for trial in trials):
            for other in [n for n in self._builder.spare() if n in neighbours][:1]:
                self._builder.add_with_partners([other], [rail])

    def _rails_to_retest(self, doubt: Finding, rivals: Sequence[Element]) -> Sequence[int | None]:
        element, name = doubt.element, doubt.element.place[0]
        bad_rails = {trial.rail for trial in doubt.hypothesis.fits} - {None}
        nics = [one.rail for one in (element, *rivals) if one.rail is not None]
        known = {one.element.rail for one in self._standing.failed.get(name, ()) if one.is_blamed}
        known.update(self._standing.bad_leaves.get(name, ()))
        # Behind a slow leaf, a NIC that is slower still can only be tried through it.
        sound = [r for r in self._graph.rails_of(name) if r not in known or r == element.rail]
        if not bad_rails and (not nics or doubt.odds < _WORTH_A_SCAN):
            return self._retests.avoiding_faults(name) or [None]
        if self._pool.is_parallel:
            return [element.rail] if element.rail in known else sound
        alone = Counter(one.rail for one in self._pool.small_of[name] if one.rail is not None)
        is_unconfirmed = element.rail is not None and alone[element.rail] == 1 < len(alone)
        if element.rail in bad_rails and (
            is_unconfirmed or all(one.kind is Kind.NIC for one in rivals)
        ):
            return [element.rail]
        if untried := [rail for rail in nics if rail not in bad_rails]:
            return self._retests.next_of(
                name, untried if element.rail is not None and not bad_rails else sound
            )
        return (
            self._retests.next_of(name, sound)
            if nics
            else self._retests.avoiding_faults(name) or [None]
        )

    def _retry_path(self, doubt: Finding) -> None:
        ends = doubt.element.place
        if all(map(self._retests.is_allowed, ends)):
            was_just_tried = self._pool.small_of[ends[0]][-1:] == list(doubt.hypothesis.fits)[-1:]
            has_rival = was_just_tried and any(one.element.node in ends for one in doubt.rivals)
            if (
                apart := ends
                if has_rival
                else self._standing.inference.lacking_alibis(doubt.element)
            ):
                for name in apart:
                    self._retests.add(name, [None])
            else:
                self._builder.add_with_partners(ends, [next(iter(doubt.hypothesis.fits)).rail])
