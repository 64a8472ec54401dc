"""Spends trials on what is still in doubt.

For a fault with a close rival, the trial is one that goes through only one of the two. For a fault
that just needs more evidence, it is one more of the kind that showed it. Partners are new, and
beyond suspicion, so that a bad result can be nobody else's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import cycle, islice

from seatrial_aggregator.diagnosis.engine.graph import Element, Kind, When
from seatrial_aggregator.diagnosis.engine.inference import LOCATE, PURSUE, WATCH, Finding
from seatrial_aggregator.diagnosis.planner.ordering import shuffled
from seatrial_aggregator.diagnosis.planner.pairing import Pairing
from seatrial_aggregator.diagnosis.planner.round_builder import RoundBuilder
from seatrial_aggregator.topology.domains import common_domain

_MOST_ROUNDS = 24
"""For one node. A fault that shows in half of its trials is blamed in about eight."""
_MOST_ROUNDS_FOR_WRONG_DATA = 14
"""In this many, a GPU that corrupts half of its trials repeats 999 times in 1,000."""
_MOST_BAD_ROUNDS = 6
"""If these do not tell a part from its rival, or a node from its peers, nothing will."""
_MOST_SWEEPS_FOR_SCATTER = 8
_WORTH_A_SCAN = 1.0
"""The odds of a bad rail at which trying each in turn beats repeating the all-rail trial."""
_MOST_RERUNS = 6
"""Of pairs that were slow across racks. If routes are at fault, most of them are slow again."""
_RAIL_PEERS = 2


class FollowUps:
    def __init__(self, builder: RoundBuilder) -> None:
        self._builder, self._standing, self._pool = builder, builder.standing, builder.pool
        self._graph = self._pool.graph
        self._turn = self._graph.trials[-1].round if self._graph.trials else 0
        self._extra = 2 * self._pool.options.repeat_count
        stuck = (doubt for doubt in self._standing.doubts if doubt.is_stuck)
        self._stuck = {e.node for d in stuck for e in (d.element, *(r.element for r in d.rivals))}
        self._lonely: list[tuple[str, Sequence[int | None]]] = []
        """The nodes that found no trusted partner, with the rails that they were to run."""

    def after_voids(self) -> None:
        """Two nodes that keep giving nothing would drag each other down, so each gets a partner."""
        pool = self._pool
        in_groups = []
        for name in self._builder.free(pool.voids):
            if pool.voids[name][0].is_group:
                in_groups.append(name)
            else:
                self._try(name, self._proving_rails(name) or [None])
        for rail in range(self._graph.most_rails) if pool.is_parallel else [None]:
            self._among(in_groups, rail)

    def settle_doubts(self) -> None:
        standing, by_node = self._standing, defaultdict(list)
        for doubt in standing.doubts:
            by_node[doubt.element.node].append(doubt)
        for doubt in standing.doubts:
            if name := doubt.element.node:
                is_due = doubt is by_node[name][0] and doubt.hypothesis.when is not When.IN_GROUPS
                if is_due and self._may_retest(name):
                    self._retest(name, by_node[name])
            elif doubt.element.kind is Kind.PATH:
                self._retry_path(doubt)
            elif doubt.element.kind is not Kind.BOUNDARY:
                self._survey(doubt)
        for name in self._builder.free(standing.wrong_data):
            if self._may_retest(name):
                self._try(name, self._all_sound_rails(name) if self._turn % 2 else [None])

    def prove_the_rest(self, *, every_rail: bool) -> None:
        """Each node needs a good trial on all its rails, and with `every_rail` one on each."""
        pool, standing, whole = self._pool, self._standing, []
        for name in self._builder.free(pool.present):
            if name in standing.down or not self._may_retest(name):
                continue
            if rails := self.unproven_rails(name, every_rail=every_rail):
                self._try(name, rails)
            elif self.lacks_all_rails(name):
                whole.append(name)
        has_failed = {n for n in whole if any(t.bad and t.rail is None for t in pool.small_of[n])}
        for name in filter(has_failed.__contains__, whole):
            self._try(name, [None])
        self._among(whole, None)
        for name in self._builder.free(whole):
            self._try(name, [None])

    def unproven_rails(self, name: str, *, every_rail: bool) -> list[int]:
        sound = self._standing.sound_rails(name)
        if not every_rail:
            is_behind_leaf = name in self._standing.bad_leaves and name not in self._standing.failed
            return (
                self._one_of(name, sound)
                if is_behind_leaf and name not in self._standing.proven
                else []
            )
        good = {one.rail for one in self._pool.small_of[name] if one.good and not one.is_capped}
        return [
            rail for rail in sound if rail not in good and self._rail_sizes[rail] >= self._pool.unit
        ]

    def lacks_all_rails(self, name: str) -> bool:
        pool, standing = self._pool, self._standing
        if name in standing.failed or name in standing.bad_leaves:
            return False
        whole = [trial for trial in pool.small_of[name] if trial.rail is None]
        good = [trial for trial in whole if trial.good]
        in_group = any(trial.good for trial in pool.large_of.get(name, ()))
        return not (any(not trial.is_capped for trial in good) or (good and in_group))

    def weigh_scatter(self) -> None:
        """More sweeps, while bad trials may or may not be more common than chance allows."""
        if PURSUE < self._standing.scatter_odds < LOCATE:
            self.rerun_slow_routes()
            self.sweep_again()

    def sweep_again(self) -> None:
        pool, spare = self._pool, self._builder.spare()
        if (
            not spare
            or pool.rounds_of(spare[len(spare) // 2]) >= _MOST_SWEEPS_FOR_SCATTER + self._extra
        ):
            return
        for rail in range(self._graph.most_rails) if pool.is_parallel else [None]:
            for group in Pairing(pool, (self._turn, rail)).across(spare, len(self._graph.top)):
                self._builder.add(group, rail)
            self._among(spare, rail)

    def watch(self, *, everything: bool = False) -> None:
        """Second looks that are not worth a round of their own."""
        for finding in self._standing.watched:
            name, last = finding.element.node, finding.evidence[-1]
            if (
                name
                and last.bad
                and (everything or finding.odds > WATCH)
                and self._may_retest(name)
            ):
                self._builder.add_with_partners([name], [last.rail])

    def after_a_failed_group(self) -> None:
        """With every rail swept, a part that was bad once is the likeliest to have spoilt it."""
        latest = (trial for trial in self._pool.large if trial.round == self._turn)
        whole = (one for one in latest if 2 * len(one.nodes) > len(self._pool.present))
        if self._pool.is_parallel and any(one.may_need_its_size for one in whole):
            self.watch(everything=True)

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

    def finish(self) -> None:
        """Pair off those that found no partner, and give suspects' rails a healthy reference."""
        builder = self._builder
        for name, rails in self._lonely:
            others = self._anyone_for(name)
            for rail in rails:
                builder.add([name, *builder.free(others, rail)[: self._pool.unit - 1]], rail)
        if not (rails := [trial.rail for trial in builder.trials if trial.rail is not None]):
            return
        trusted = set(self._standing.trusted)
        peers = sum(t.rail is not None and trusted.issuperset(t.nodes) for t in self._graph.trials)
        groups = Pairing(self._pool, self._turn, self._standing.cells).near(builder.spare())
        for group, rail in zip(islice(groups, max(_RAIL_PEERS - peers, 0)), cycle(rails)):
            builder.add(group, rail)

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

    @cached_property
    def _rail_sizes(self) -> Counter[int]:
        return Counter(r for name in self._pool.present for r in self._standing.sound_rails(name))

    def _may_retest(self, name: str) -> bool:
        alike = {t.round for t in self._pool.small_of[name] if t.bad and not t.stands_out}
        if name in self._stuck or len(alike) >= _MOST_BAD_ROUNDS:
            return False
        most = _MOST_ROUNDS_FOR_WRONG_DATA if name in self._standing.wrong_data else _MOST_ROUNDS
        scan = 0 if self._pool.is_parallel else len(self._graph.rails_of(name))
        rounds = len(self._pool.history[name])
        return rounds < most or self._pool.rounds_of(name) < most + scan + self._extra

    def _try(self, name: str, rails: Sequence[int | None], *, far: bool = False) -> None:
        if not self._builder.add_with_partners([name], rails, far=far):
            self._lonely.append((name, rails))

    def _among(self, names: Iterable[str], rail: int | None) -> None:
        free = self._builder.free(names, rail)
        for group in Pairing(self._pool, (self._turn, rail), self._standing.cells).near(free):
            self._builder.add(group, rail)

    def _anyone_for(self, name: str) -> list[str]:
        """Its rack and those that also lack a partner, the ones that it has met least first."""
        pool, standing = self._pool, self._standing
        others = dict.fromkeys(self._graph.members[self._graph.racks[name]][:64])
        others |= dict.fromkeys(pool.present[:64])
        met = Counter(n for trial in pool.history[name] if not trial.is_group for n in trial.nodes)
        return sorted(
            (other for other in others if other != name and other not in standing.failed),
            key=lambda n: (
                standing.cells.get(n) != standing.cells.get(name),
                n in pool.voids,
                met[n],
            ),
        )

    def _all_sound_rails(self, name: str) -> Sequence[int | None]:
        return self._standing.sound_rails(name) if self._pool.is_parallel else [None]

    def _proving_rails(self, name: str) -> Sequence[int]:
        """Where all rails together would fail for a known reason."""
        sound = self._standing.sound_rails(name)
        is_spoilt = len(sound) < len(self._graph.rails_of(name))
        return self._one_of(name, sound) if is_spoilt else ()

    def _one_of(self, name: str, rails: Sequence[int]) -> list[int]:
        """The least tried, or all of them where they can run at once."""
        if self._pool.is_parallel or not rails:
            return list(rails)
        tried = Counter(trial.rail for trial in self._pool.history[name])
        start = self._pool.rank[name]
        return [min(rails, key=lambda rail: (tried[rail], (rail - start) % len(rails)))]

    def _retest(self, name: str, doubts: Sequence[Finding]) -> None:
        """`doubts` are about this one node, the likeliest first."""
        first = doubts[0]
        rivals = [one.element for one in first.rivals if one.element.node == name]
        rivals += [one.element for one in doubts[1:] if one.odds > first.odds - LOCATE]
        bad = first.evidence or list(first.hypothesis.fits)
        # A node that runs well at times is retested the way that it last failed.
        far = name in self._standing.proven and all(trial.crossed for trial in bad)
        far = far and not first.rivals and not self._pool.facts.tiers and not self._pool.is_parallel
        self._try(name, self._rails_to_retest(first, rivals), far=far)

    def _rails_to_retest(self, doubt: Finding, rivals: Sequence[Element]) -> Sequence[int | None]:
        element, name = doubt.element, doubt.element.place[0]
        bad_rails = {trial.rail for trial in doubt.hypothesis.fits} - {None}
        nics = [one.rail for one in (element, *rivals) if one.rail is not None]
        known = {one.element.rail for one in self._standing.failed.get(name, ()) if one.is_blamed}
        known.update(self._standing.bad_leaves.get(name, ()))
        sound = [rail for rail in self._graph.rails_of(name) if rail not in known]
        if not bad_rails and (not nics or doubt.odds < _WORTH_A_SCAN):
            return self._proving_rails(name) or [None]
        if self._pool.is_parallel:
            return sound
        if element.rail in bad_rails and all(one.kind is Kind.NIC for one in rivals):
            return [element.rail]
        if untried := [rail for rail in nics if rail not in bad_rails]:
            return self._one_of(
                name, untried if element.rail is not None and not bad_rails else sound
            )
        return self._one_of(name, sound) if nics else self._proving_rails(name) or [None]

    def _retry_path(self, doubt: Finding) -> None:
        ends = doubt.element.place
        if all(map(self._may_retest, ends)):
            was_just_tried = self._pool.small_of[ends[0]][-1:] == list(doubt.hypothesis.fits)[-1:]
            if was_just_tried and any(rival.element.node in ends for rival in doubt.rivals):
                for name in ends:
                    self._try(name, [None])
            else:
                self._builder.add_with_partners(ends, [next(iter(doubt.hypothesis.fits)).rail])

    def _survey(self, doubt: Finding) -> None:
        """Sweep the domain of a leaf, an uplink or a spine: inside it, or across the part."""
        pool, standing = self._pool, self._standing
        kind, domain, _ = doubt.element
        rivals = [rival.element for rival in doubt.rivals]
        names = [name for name in self._graph.members[domain] if name not in standing.failed]
        scan = (
            0 if pool.is_parallel or kind in (Kind.UPLINK, Kind.SPINE) else self._graph.most_rails
        )
        bad_rounds = len({trial.round for trial in doubt.hypothesis.fits})
        is_spent = (
            bad_rounds >= _MOST_BAD_ROUNDS + scan + self._extra and not pool.options.max_concurrent
        )
        if is_spent or not (names := list(filter(self._may_retest, names))):
            return
        is_inside = kind in (Kind.LEAF, Kind.DOMAIN)
        proven = [name for name in names if name in standing.proven]
        if not is_inside and 2 * len(proven) > len(names):
            names = proven  # The rest have troubles of their own, which this would hide.
        if any(one.kind not in (Kind.UPLINK, Kind.SPINE, Kind.BOUNDARY) for one in rivals):
            near = Counter(t.round for n in names for t in pool.small_of[n] if not t.crossed)
            # A rival inside the rack takes trials of both sorts to rule out.
            is_inside = not near[self._turn] or (
                is_inside and any(o.rail is not None for o in (doubt.element, *rivals))
            )
        if is_inside:
            wider = [one.place for one in rivals if one.kind in (Kind.LEAF, Kind.DOMAIN)]
            around = self._graph.members[common_domain([domain, *wider])]
            self._survey_inside(doubt, [n for n in around if n not in standing.failed])
            return
        # A spine that is as likely as its domain's uplink differs only in what stays inside.
        is_spine = kind is Kind.SPINE or any(
            o.kind is Kind.SPINE and o.place == domain for o in rivals
        )
        for rail in self._rails_to_survey(doubt):
            free = self._builder.free(names, rail)
            if is_spine:
                groups = Pairing(pool, (self._turn, rail)).across(free, len(domain))
            else:
                groups = self._leaving(domain, free, rail)
            for group in groups:
                self._builder.add(group, rail)

    def _rails_to_survey(self, doubt: Finding) -> Sequence[int | None]:
        on_rails = any(trial.rail is not None for trial in doubt.hypothesis.fits)
        has_rail_rival = any(rival.element.rail is not None for rival in doubt.rivals)
        if self._pool.is_parallel and (
            on_rails or has_rail_rival or doubt.element.rail is not None
        ):
            return range(self._graph.most_rails)
        return [doubt.element.rail]

    def _survey_inside(self, doubt: Finding, names: Sequence[str]) -> None:
        pool, builder = self._pool, self._builder
        elements = (doubt.element, *(rival.element for rival in doubt.rivals))
        suspects = [one.rail for one in elements if one.rail is not None]
        if pool.is_parallel or not suspects:
            for rail in self._rails_to_survey(doubt):
                self._among(names, rail)
        else:
            # One rail a pair: first the one that has been bad, then the least tried.
            bad = [trial.rail for trial in doubt.hypothesis.fits if trial.rail in suspects][:1]
            tried = Counter(t.rail for name in names for t in pool.small_of[name])
            order = sorted(range(self._graph.most_rails), key=tried.__getitem__)
            rails = [*bad * (doubt.element.rail is not None) * 2, *order]
            groups = Pairing(pool, self._turn).near(builder.free(names))
            for group, rail in zip(groups, cycle(rails)):
                builder.add(group, rail)
        for name in builder.free(names) if len(names) < 2 * pool.unit else ():
            self._try(name, self._rails_to_survey(doubt))

    def _leaving(
        self, domain: tuple[str, ...], inside: Sequence[str], rail: int | None
    ) -> Iterator[list[str]]:
        """Partners from as many other domains as there are, the nearest first."""
        pool, standing, members = self._pool, self._standing, set(self._graph.members[domain])
        others = (n for n in standing.trusted if n not in members and n not in standing.bad_leaves)
        outside = shuffled(self._builder.free(others, rail), (domain, self._turn))
        around = {label for name in inside[:1] for label in standing.cells.get(name, ())} - {domain}
        outside.sort(
            key=lambda n: (
                set(standing.cells.get(n, ())) != around,
                -len(common_domain([domain, self._graph.racks[n]])),
            )
        )
        partners = iter(outside)
        return ([name, *islice(partners, pool.unit - 1)] for name in inside)
