"""Sweeps of one domain, for a doubt about its leaf, uplink or spine, or about many routes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from seatrial_aggregator.diagnosis.engine.graph import Kind
from seatrial_aggregator.diagnosis.engine.inference import LOCATE, PURSUE, Finding
from seatrial_aggregator.diagnosis.planner.ordering import shuffled
from seatrial_aggregator.diagnosis.planner.pairing import Pairing, by
from seatrial_aggregator.diagnosis.planner.retests import MOST_BAD_ROUNDS, Retests
from seatrial_aggregator.topology.domains import Domain, common_domain

_IN_A_DOMAIN = (Kind.LEAF, Kind.DOMAIN)
_BETWEEN_DOMAINS = (Kind.UPLINK, Kind.SPINE, Kind.BOUNDARY)
_MOST_SWEEPS_FOR_SCATTER = 8
"""Enough to tell 8% of bad routes from 4% among 64 nodes."""
_MOST_RERUNS = 6
"""Of pairs that were slow across racks. If routes are at fault, most of them are slow again."""
_MOST_LONE_ROUNDS = 4
"""A block of four racks has two lone flows a round, and a spine is named for a handful."""


class Surveys:
    def __init__(self, retests: Retests) -> None:
        self._retests, self._builder = retests, retests.builder
        self._standing, self._pool = self._builder.standing, self._builder.pool
        self._graph = self._pool.graph

    def survey(self, doubt: Finding) -> None:
        """Sweep the domain of a leaf, an uplink or a spine: inside it, or across the part."""
        planned, lone = len(self._builder.trials), self._standing.lone_bad_trial(doubt)
        names = list(filter(self._retests.is_allowed, self._not_failed(doubt.element.place)))
        if names and not self._is_spent(doubt):
            self._sweep(doubt, names)
        # Two racks that are each in doubt have no trusted partner for one another.
        if not lone or lone.is_group or len(self._builder.trials) > planned:
            return
        if all(map(self._retests.is_allowed, lone.nodes)):
            self._builder.add(lone.nodes, lone.rail)

    def _sweep(self, doubt: Finding, names: Sequence[str]) -> None:
        standing, (kind, domain, _) = self._standing, doubt.element
        if self._retests.turn % 2 == 0 and self._survey_beside(doubt):
            return
        proven = [name for name in names if name in standing.proven]
        if kind not in _IN_A_DOMAIN and 2 * len(proven) > len(names):
            names = proven  # The rest have troubles of their own, which this would hide.
        if self._is_inside_next(doubt, names):
            wider = [one.place for one in doubt.candidates if one.kind in _IN_A_DOMAIN]
            self._survey_inside(doubt, common_domain([domain, *wider]))
        else:
            self._survey_across(doubt, names)

    def send_lone_flows(self) -> None:
        """Across an oversubscribed tier, after a trial that had it to itself was slow."""
        pool, findings = self._pool, self._standing.inference.findings
        explained = {trial for one in findings if one.is_blamed for trial in one.hypothesis.fits}
        slow = [
            trial
            for trial in (self._graph.odd if pool.facts.tiers else ())
            if trial.bad and trial.is_slow and trial.crossed and not trial.is_capped
            if trial not in explained
        ]
        if len({trial.round for trial in slow}) < 2 and not any(one.is_group for one in slow):
            return
        rounds = {tier.level: len({one.round for one in tier.light}) for tier in pool.facts.tiers}
        if rounds[level := min(rounds, key=rounds.__getitem__)] < _MOST_LONE_ROUNDS:
            sound = self._standing.proven - self._standing.failed.keys()
            if not pool.is_parallel:
                sound -= self._standing.bad_leaves.keys()
            names = self._one_a_rack(self._builder.free(filter(self._retests.is_allowed, sound)))
            depth = max(map(len, pool.places(pool.nodes))) - level
            for group in Pairing(pool, self._retests.turn).across(names, depth):
                rails = pool.common_rails(group) if pool.is_parallel else [None]
                self._builder.add_lone_flow(group, rails)

    def weigh_scatter(self) -> None:
        """More sweeps, while bad trials may or may not be more common than chance allows."""
        if PURSUE < self._standing.scatter_odds < LOCATE:
            self.rerun_slow_routes()
            self.sweep_again()

    def sweep_again(self) -> None:
        pool, spare = self._pool, self._builder.spare()
        if (
            not spare
            or pool.rounds_of(spare[len(spare) // 2])
            >= _MOST_SWEEPS_FOR_SCATTER + self._retests.extra_rounds
        ):
            return
        for rail in range(self._graph.most_rails) if pool.is_parallel else [None]:
            for group in Pairing(pool, self._retests.turn, rail).across(
                spare, len(self._graph.top)
            ):
                self._builder.add(group, rail)
            self._retests.add_among(spare, rail)

    def rerun_slow_routes(self) -> None:
        """A collision does not come back when the pair runs again. A bad route does."""
        explained, trusted = self._standing.inference.explained, set(self._standing.trusted)
        slow = [
            trial
            for trial in self._graph.odd
            if trial.bad and trial.is_slow and trial.crossed and not trial.is_group
            if trial not in explained and trusted.issuperset(trial.nodes)
        ]
        for trial in slow[:_MOST_RERUNS]:
            runs = self._pool.small_of[trial.nodes[0]]
            if sum((one.nodes, one.rail) == (trial.nodes, trial.rail) for one in runs) == 1:
                self._builder.add(trial.nodes, trial.rail)

    def _one_a_rack(self, names: Sequence[str]) -> list[str]:
        mixed = shuffled(names, self._retests.turn)
        return [rack[0] for rack in by(mixed, self._graph.racks.__getitem__)]

    def _rails_to_survey(self, doubt: Finding) -> Sequence[int | None]:
        on_rails = any(trial.rail is not None for trial in doubt.hypothesis.fits)
        names_a_rail = any(one.rail is not None for one in doubt.candidates)
        if self._pool.is_parallel and (on_rails or names_a_rail):
            return range(self._graph.most_rails)
        return [doubt.element.rail]

    def _not_failed(self, domain: Domain) -> list[str]:
        return [name for name in self._graph.members[domain] if name not in self._standing.failed]

    def _working_on(self, domain: Domain, rail: int | None) -> list[str]:
        return [n for n in self._graph.members[domain] if rail in self._standing.working_rails(n)]

    def _is_spent(self, doubt: Finding) -> bool:
        is_scanned = doubt.element.kind in _IN_A_DOMAIN and not self._pool.is_parallel
        most = MOST_BAD_ROUNDS + self._graph.most_rails * is_scanned + self._retests.extra_rounds
        bad_rounds = {trial.round for trial in doubt.hypothesis.fits}
        return len(bad_rounds) >= most and not self._pool.options.max_concurrent

    def _is_inside_next(self, doubt: Finding, names: Sequence[str]) -> bool:
        """A rival in the domain takes trials of both sorts to rule out, so they take turns."""
        pool, is_inside = self._pool, doubt.element.kind in _IN_A_DOMAIN
        # With room for only one trial inside, that trial cannot tell a switch from its nodes.
        is_small = is_inside and len(names) < 2 * pool.unit
        if not is_small:
            if all(one.element.kind in _BETWEEN_DOMAINS for one in doubt.rivals):
                return is_inside
            if is_inside and any(one.rail is not None for one in doubt.candidates):
                return True
        latest = (t for name in names for t in pool.small_of[name] if t.round == self._retests.turn)
        return all(trial.crossed for trial in latest)

    def _survey_across(self, doubt: Finding, names: Sequence[str]) -> None:
        pool, domain = self._pool, doubt.element.place
        light = {trial for tier in pool.facts.tiers for trial in tier.light}
        if 2 * len(light.intersection(doubt.hypothesis.fits)) > len(doubt.hypothesis.fits):
            names = self._one_a_rack(names)  # The load of an oversubscribed tier would hide it.
        # A spine that is as likely as its domain's uplink differs only in what stays inside.
        if any(one.kind is Kind.SPINE and one.place == domain for one in doubt.candidates):
            self._cross_spine(doubt, domain, names)
            return
        for rail in self._rails_to_survey(doubt):
            for group in self._leaving(domain, self._builder.free(names, rail), rail):
                self._builder.add(group, rail)

    def _survey_beside(self, doubt: Finding) -> bool:
        """A spine differs from a part below it in the flows that avoid that part, if any can."""
        if not (spines := [one.place for one in doubt.candidates if one.kind is Kind.SPINE]):
            return False
        spine = min(spines, key=len)
        parts = (one for one in doubt.candidates if one.place != spine)
        if not (below := {name for part in parts for name in self._standing.nodes_in(part)}):
            return False
        planned = len(self._builder.trials)
        self._cross_spine(doubt, spine, [n for n in self._not_failed(spine) if n not in below])
        return len(self._builder.trials) > planned

    def _cross_spine(self, doubt: Finding, spine: Domain, names: Sequence[str]) -> None:
        for rail in self._rails_to_survey(doubt):
            pairing = Pairing(self._pool, self._retests.turn, rail)
            for group in pairing.across(self._builder.free(names, rail), len(spine)):
                self._builder.add(group, rail)

    def _survey_inside(self, doubt: Finding, domain: Domain) -> None:
        pool, builder, names = self._pool, self._builder, self._not_failed(domain)
        suspects = [one.rail for one in doubt.candidates if one.rail is not None]
        if pool.is_parallel or not suspects:
            for rail in self._rails_to_survey(doubt):
                # A node with a bad NIC on another rail may be its neighbour's only partner.
                is_short = len(names) < pool.unit and rail is not None
                self._retests.add_among(self._working_on(domain, rail) if is_short else names, rail)
        else:
            # One rail a pair: first the one that has been bad, then the least tried.
            bad = [trial.rail for trial in doubt.hypothesis.fits if trial.rail in suspects][:1]
            tried = Counter(t.rail for name in names for t in pool.small_of[name])
            order = sorted(range(self._graph.most_rails), key=tried.__getitem__)
            rails = [*bad * (doubt.element.rail is not None) * 2, *order]
            groups = Pairing(pool, self._retests.turn).near(builder.free(names))
            for group, rail in zip(groups, cycle(rails)):
                builder.add(group, rail)
        for name in builder.free(names) if len(names) < 2 * pool.unit else ():
            self._retests.add(name, self._rails_to_survey(doubt))

    def _leaving(
        self, domain: Domain, inside: Sequence[str], rail: int | None
    ) -> Iterator[list[str]]:
        """Partners from as many other domains as there are, the nearest first."""
        pool, standing, members = self._pool, self._standing, set(self._graph.members[domain])
        others = (n for n in standing.trusted if n not in members and n not in standing.bad_leaves)
        others = (n for n in others if rail is None or rail in self._graph.rails_of(n))
        outside = shuffled(self._builder.free(others, rail), (domain, self._retests.turn))
        around = {label for name in inside[:1] for label in standing.cells.get(name, ())} - {domain}
        outside.sort(
            key=lambda n: (
                set(standing.cells.get(n, ())) != around,
                -len(common_domain([domain, self._graph.racks[n]])),
            )
        )
        partners = iter(outside)
        return ([name, *islice(partners, pool.unit - 1)] for name in inside)
