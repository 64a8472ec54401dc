"""The parts that a fault can be in, and the trials that go through each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from seatrial_aggregator.diagnosis.engine.observations import Observation, Sign
from seatrial_aggregator.model.planning import Node
from seatrial_aggregator.topology.domains import Domain, common_domain, enclosing

GPUS_A_NODE = 8
"""The usual number. A node's rails do not give it, since they may not be under test."""
_LEAST_BAD_SHARE = 0.25
"""Of a switch's trials. Below it a few bad nodes are always the better story, so it is skipped."""
_FEW_NODES = 2
"""As many as may well be faulty at once, even in a small fleet."""
_Sort = tuple[bool, bool, bool]
"""Whether a trial is on all rails, whether it is capped, and whether it is odd."""


class Kind(StrEnum):
    HOST = "host"
    NIC = "nic"
    """One rail of a node: the NIC, its cable and its GPU."""
    GPU = "gpu"
    """Named by the node's own clock or its own check of the data."""
    LEAF = "leaf"
    """One rail, throughout a domain."""
    DOMAIN = "domain"
    """Something that all of a domain's nodes share, such as power or a setting."""
    UPLINK = "uplink"
    SPINE = "spine"
    PATH = "path"
    BOUNDARY = "boundary"


IN_A_NODE = frozenset({Kind.HOST, Kind.NIC, Kind.GPU})


class When(StrEnum):
    """Which of the trials that use a part are hurt by its fault."""

    ALWAYS = "always"
    ALL_RAILS = "all-rails"
    IN_GROUPS = "in-groups"
    """Only large groups, as when a NIC runs out of queue pairs."""
    LEAVING_TOO = "leaving-too"
    """For a spine: traffic that leaves its domain, as well as that between its children."""


class Element(NamedTuple):
    """A part of the graph."""

    kind: Kind
    place: tuple[str, ...]
    """A domain's path, a path's two ends, or a node's name. A GPU's name follows its node's."""
    rail: int | None = None

    @property
    def node(self) -> str | None:
        return self.place[0] if self.kind in IN_A_NODE else None


class Exposure(NamedTuple):
    """A part that might be at fault, with every trial that such a fault would hurt."""

    element: Element
    when: When
    trials: Sequence[Observation]
    alike: Sequence[int] = ()
    """The node's other rails that these same trials, and no others, went through."""


class _Way(NamedTuple):
    """Trials that look the same from inside a domain use the same switches there."""

    turn: int
    """The depth of the domain that holds all their nodes."""
    leaves_rack: bool
    rail: int | None


_End = tuple[Domain, int, int | None]
"""A rack, with the turn and the rail of some of its trials."""


class Graph:
    def __init__(
        self,
        nodes: Mapping[str, Node],
        trials: Iterable[Observation],
        *,
        racks: Mapping[str, Domain] | None = None,
        has_rails: bool = True,
        has_fabric: bool = True,
        troubles: int = 1,
    ) -> None:
        """`racks` overrides the nodes' labels. Without rails or a fabric, those get no blame.

        `troubles` is how many separate sets of nodes keep going wrong, each with its own cause.
        """
        self.nodes, self.troubles = nodes, max(troubles, 1)
        self.racks = racks or {name: node.domains for name, node in nodes.items()}
        self.trials = [trial for trial in trials if trial.good is not None]
        self.odd = [one for trial in self.trials if trial.sign for one in trial.for_each_witness()]
        """The trials that need an explanation."""
        self.trials_of: dict[str, list[Observation]] = {name: [] for name in nodes}
        for trial in self.trials:
            for name in trial.nodes:
                self.trials_of[name].append(trial)
        self._has_rails, self._has_fabric = has_rails, has_fabric
        self._rails = {name: node.usable_rails if has_rails else () for name, node in nodes.items()}
        self.most_rails = max((node.rails for node in nodes.values()), default=0) * has_rails

        self.members: dict[Domain, list[str]] = defaultdict(list)
        for name, rack in self.racks.items():
            for domain in enclosing(rack):
                self.members[domain].append(name)
        self.children: dict[Domain, list[Domain]] = defaultdict(list)
        for domain in sorted(filter(None, self.members)):
            self.children[domain[:-1]].append(domain)
        self.top = common_domain(set(self.racks.values()))
        self.domains = {
            domain
            for domain, members in self.members.items()
            if len(members) > 1
            and all(len(self.members[child]) < len(members) for child in self.children[domain])
        }
        """Those that can be told from their one node, or from their one child."""

    def rails_of(self, name: str) -> Sequence[int]:
        return self._rails[name]

    def twin_of(self, domain: Domain) -> Domain | None:
        """Where a fleet has only two domains, every trial that leaves one enters the other."""
        return self._twins.get(domain)

    @cached_property
    def _twins(self) -> dict[Domain, Domain]:
        halves = self.children[self.top]
        sizes = [len(self.members[half]) for half in halves]
        if len(halves) != 2 or sum(sizes) < len(self.nodes) or min(sizes) < 2:
            return {}
        first, second = (self._innermost(half) for half in halves)
        return {first: second, second: first}

    def exposures(self) -> Iterator[Exposure]:
        """The parts that enough odd trials went through to be worth a thought."""
        for name in dict.fromkeys(name for trial in self.odd for name in trial.nodes):
            yield from self._in_node(name)
        yield from self._gpus()
        if self._has_fabric and len(self.odd) > 1:
            yield from self._paths()
            yield from self._switches()

    def _innermost(self, domain: Domain) -> Domain:
        return common_domain({self.racks[name] for name in self.members[domain]})

    def _in_node(self, name: str) -> Iterator[Exposure]:
        trials = self.trials_of[name]
        odd = [trial for trial in trials if trial.sign]
        in_groups = sum(trial.is_group for trial in odd)
        if in_groups == len(odd) == 1 and odd[0].sign is not Sign.WRONG_DATA:
            return
        host = Element(Kind.HOST, (name,))
        yield Exposure(host, When.ALWAYS, trials)
        if in_groups > 1:
            size = min(len(trial.nodes) for trial in odd if trial.is_group)
            yield Exposure(host, When.IN_GROUPS, [t for t in trials if len(t.nodes) >= size])
        if in_groups == len(odd) or not (rails := self.rails_of(name)):
            return
        odd_rails = {trial.rail for trial in odd if not trial.is_group}
        if None in odd_rails:
            yield Exposure(host, When.ALL_RAILS, [trial for trial in trials if trial.rail is None])
        if not any(trial.bad and not trial.is_group for trial in odd):
            trials = [trial for trial in trials if not trial.is_group]  # A low pair sinks no group.
        suspects = [rail for rail in rails if None in odd_rails or rail in odd_rails]
        tried = {trial.rail for trial in trials}
        has_clues = any(trial.result.clues for trial in odd)
        alike = [] if has_clues else [rail for rail in suspects if rail not in tried]
        for rail in (rail for rail in suspects if rail not in alike[1:]):
            used = [trial for trial in trials if trial.rail is None or trial.rail == rail]
            nic = Element(Kind.NIC, (name,), rail)
            yield Exposure(nic, When.ALWAYS, used, alike[1:] if rail in alike else ())

    def _gpus(self) -> Iterator[Exposure]:
        owned_up = defaultdict(list)
        for trial in self.odd:
            for clue in trial.witnesses:
                owned_up[clue.node, clue.part].append(trial)
        for place, bad in owned_up.items():
            good = (one for one in self.trials_of[place[0]] if one.good and one.rail is None)
            yield Exposure(Element(Kind.GPU, place), When.ALWAYS, [*bad, *good])

    def _paths(self) -> Iterator[Exposure]:
        """Two nodes that have never run well together, on all rails or on one."""
        pairs = ((frozenset(one.nodes), one.rail) for one in self.odd if len(one.nodes) == 2)
        for pair, rail in dict.fromkeys(pairs):
            first, second = sorted(pair)
            together = [t for t in self.trials_of[first] if t.rail == rail and second in t.nodes]
            has_run_well = any(trial.good and not trial.is_group for trial in together)
            if len(together) > 1 and not has_run_well:
                yield Exposure(Element(Kind.PATH, (first, second)), When.ALWAYS, together)

    def _switches(self) -> Iterator[Exposure]:
        trials_at = self._trials_by_end()
        tallies = {end: _tally(trials) for end, trials in trials_at.items()}
        odd = self._often_odd(tallies) | set(self._odd_under_load(trials_at, tallies))
        domains = {element.place for element, _ in odd}
        ends: dict[tuple[Element, When], list[list[Observation]]] = defaultdict(list)

        @cache
        def suspects(domain: Domain, way: _Way) -> list[tuple[Element, When]]:
            return list(filter(odd.__contains__, self._used_by(domain, way)))

        for rack, turn, rail in sorted(trials_at, key=lambda end: end[:2]) if odd else ():
            for domain in filter(domains.__contains__, enclosing(rack)):
                for key in suspects(domain, _Way(turn, turn < len(rack), rail)):
                    ends[key].append(trials_at[rack, turn, rail])
        for key, trials in ends.items():
            yield Exposure(*key, list(dict.fromkeys(chain(*trials))))

    def _trials_by_end(self) -> dict[_End, list[Observation]]:
        # By number, since hashing a rack's path for every trial would take most of the time.
        racks = list(dict.fromkeys(self.racks.values()))
        numbers = {rack: number for number, rack in enumerate(racks)}
        number_of = {name: numbers[rack] for name, rack in self.racks.items()}
        ends: dict[tuple[int, int, int | None], list[Observation]] = defaultdict(list)
        turns: dict[frozenset[int], int] = {}
        for trial in self.trials:
            own = frozenset(map(number_of.__getitem__, trial.nodes))
            if (turn := turns.get(own)) is None:
                turn = turns[own] = len(common_domain([racks[number] for number in own]))
            for number in own:
                ends[number, turn, trial.rail].append(trial)
        return {(racks[number], turn, rail): own for (number, turn, rail), own in ends.items()}

    def _often_odd(self, tallies: Mapping[_End, Counter[_Sort]]) -> set[tuple[Element, When]]:
        # No switch has a larger share of bad trials than the worst of its ends.
        racks = {rack for (rack, _, _), tally in tallies.items() if _odd_in_a_common_sort(tally)}
        domains = self.domains.intersection(chain.from_iterable(map(enclosing, racks)))
        ways: dict[tuple[Domain, _Way], Counter[_Sort]] = defaultdict(Counter)
        for (rack, turn, rail), tally in tallies.items() if domains else ():
            way = _Way(turn, turn < len(rack), rail)
            for domain in filter(domains.__contains__, enclosing(rack)):
                ways[domain, way].update(tally)
        totals: dict[tuple[Element, When], Counter[_Sort]] = defaultdict(Counter)
        for (domain, way), tally in ways.items():
            for key in self._used_by(domain, way):
                totals[key].update(tally)
        return {key for key, tally in totals.items() if _odd_in_a_common_sort(tally) > 1}

    def _odd_under_load(
        self,
        trials_at: Mapping[_End, Sequence[Observation]],
        tallies: Mapping[_End, Counter[_Sort]],
    ) -> Iterator[tuple[Element, When]]:
        """Uplinks whose busiest round went badly. Good trials under less load do not clear one."""
        for (rack, turn, rail), tally in tallies.items():
            if turn == len(rack) or sum(n for (*_, is_odd), n in tally.items() if is_odd) < 2:
                continue
            trials = trials_at[rack, turn, rail]
            ((busiest, load),) = Counter(trial.round for trial in trials).most_common(1)
            bad = sum(trial.bad for trial in trials if trial.round == busiest)
            if bad > 1 and 2 * bad > load and rack in self._with_uplinks:
                yield from ((Element(Kind.UPLINK, rack, one), When.ALWAYS) for one in (None, rail))

    def _used_by(self, domain: Domain, way: _Way) -> Iterator[tuple[Element, When]]:
        every_rail = range(self.most_rails if self.most_rails > 1 else 0)
        rails = every_rail if way.rail is None else (way.rail,) * self._has_rails
        yield Element(Kind.DOMAIN, domain), When.ALWAYS
        if way.rail is None and rails:
            yield Element(Kind.DOMAIN, domain), When.ALL_RAILS
        for rail in rails:
            yield Element(Kind.LEAF, domain, rail), When.ALWAYS
        leaves, turns = len(domain) > way.turn, len(domain) == way.turn and way.leaves_rack
        has_uplink = leaves and domain in self._with_uplinks
        has_spine = (leaves or turns) and domain in self._with_spines
        for link in (None, *rails) if has_uplink or has_spine else ():
            if has_uplink:
                yield Element(Kind.UPLINK, domain, link), When.ALWAYS
            if has_spine and turns:
                yield Element(Kind.SPINE, domain, link), When.ALWAYS
            if has_spine and domain != self.top:
                yield Element(Kind.SPINE, domain, link), When.LEAVING_TOO

    @cached_property
    def _with_uplinks(self) -> set[Domain]:
        """One of two twins stands for both. With only a lone node or two outside, it is theirs."""
        return {
            domain
            for domain in self.domains
            if (
                twin > domain
                if (twin := self.twin_of(domain))
                else len(self.nodes) - len(self.members[domain]) > _FEW_NODES
            )
        }

    @cached_property
    def _with_spines(self) -> set[Domain]:
        """Between just two domains, or one and a few lone nodes, a spine cannot be told apart."""
        sizes = {
            d: sorted(len(self.members[child]) for child in self.children[d]) for d in self.domains
        }
        return {
            domain
            for domain, own in sizes.items()
            if (len(own) > 1 if domain != self.top else len(own) > 2 and sum(own[:-1]) > _FEW_NODES)
        }


def _tally(trials: Iterable[Observation]) -> Counter[_Sort]:
    return Counter([(t.rail is None, t.is_capped, t.sign is not None) for t in trials])


def _odd_in_a_common_sort(tally: Counter[_Sort]) -> int:
    """How many trials were odd, among the sorts of trial that often were.

    A fault may hide in one sort. A slow rail costs an all-rail trial only its share, and the load
    of an oversubscribed tier hides whatever is milder than that.
    """
    return sum(
        count
        for (all_rails, capped, is_odd), count in tally.items()
        if is_odd and count >= _LEAST_BAD_SHARE * (count + tally[all_rails, capped, False])
    )
