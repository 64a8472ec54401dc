"""A pool is the nodes that may share a trial, with the trials that they have run."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from seatrial_aggregator.diagnosis.engine.graph import Graph
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.planner.levels import FleetFacts, Levels, Medium
from seatrial_aggregator.diagnosis.planner.ordering import in_rank_order
from seatrial_aggregator.model.planning import Node, Options, Outcome, Rounds
from seatrial_aggregator.topology.domains import Domain

MOST_VOID_ROUNDS = 3
"""In a row, with no result. An agent's restart costs one or two."""
_MOST_VOID_ROUNDS_UNVOUCHED = 5
"""Where its partners gave nothing either, and may have been the cause."""


def rounds_per_repeat(nodes: Iterable[Node]) -> int:
    """The most that one repeat costs a healthy fleet.

    It is a sweep of each tier and of the racks, all-rail pairs, another round for an odd node out,
    and the closing trial. A fleet with one tier may sweep it twice.
    """
    return max([2, *(len(node.domains) for node in nodes)]) + 4


class Pool:
    def __init__(
        self,
        nodes: Sequence[Node],
        trials: Sequence[Observation],
        options: Options,
        facts: FleetFacts,
        nvlink: str = "",
    ) -> None:
        self.options, self.facts = options, facts
        self.nvlink = nvlink
        """The multi-node NVLink domain under test, or nothing where the network is."""
        self.nodes = {node.name: node for node in nodes}
        self.rank = {name: rank for rank, name in enumerate(self.nodes)}
        self.unit = min(max(2, min(options.min_group_size, len(nodes))), options.nodes_per_job)
        """The size of a small trial: a pair, unless the options rule that out."""

        self.history: dict[str, list[Observation]] = {name: [] for name in self.nodes}
        """Each node's trials, those that gave no evidence too."""
        for trial in trials:
            trial.is_group = len(trial.nodes) > self.unit
            for name in trial.nodes:
                self.history[name].append(trial)
        racks = {name: self._rack_of(node) for name, node in self.nodes.items()}
        self.graph = Graph(self.nodes, trials, racks=racks, has_rails=not nvlink)
        self.large = [trial for trial in self.graph.trials if trial.is_group]
        self.large_of: dict[str, list[Observation]] = defaultdict(list)
        for trial in self.large:
            for name in trial.nodes:
                self.large_of[name].append(trial)
        self.small_of = {
            name: [trial for trial in own if not trial.is_group] if name in self.large_of else own
            for name, own in self.graph.trials_of.items()
        }

        by_rail = all(self.graph.rails_of(name) for name in self.nodes)
        self.is_parallel = options.parallel_rails and by_rail and not options.max_concurrent
        """Whether a node runs all its rails at once. With few trials a round, that takes longer."""
        self.sweeps_by_rail = self.is_parallel and not options.rails_were_swept
        self.absent = {
            name: node.unavailable for name, node in self.nodes.items() if node.unavailable
        }
        """Why, for each node that can take no more trials."""
        self.voids = self._latest_voids(self.nodes)
        """The trials of a node's latest rounds, where none of them gave any evidence."""
        self.absent |= {name: why for name in self.voids if (why := self._why_gone(name))}
        self.voids = self._latest_voids(self.voids)
        self.present = [name for name in self.nodes if name not in self.absent]
        for trial in self.large:
            trial.may_need_its_size = trial.bad and not self._ran_well_since(trial)

    def ordered(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(names, key=self.rank.__getitem__))

    def places(self, names: Iterable[str]) -> set[Domain]:
        return {self.graph.racks[name] for name in names}

    def partners(self, name: str, *, on_rail: int | None = None) -> set[str]:
        """The nodes that it has been given a small trial with."""
        trials = self.history[name]
        if on_rail is not None:
            trials = [trial for trial in trials if trial.rail == on_rail]
        return set[str]().union(*[one.nodes for one in trials if not one.is_group]) - {name}

    def rounds_of(self, name: str) -> int:
        """In how many rounds it has been given a small trial."""
        return len({trial.round for trial in self.history[name] if not trial.is_group})

    def common_rails(self, names: Collection[str]) -> list[int]:
        first, *others = map(self.graph.rails_of, names)
        return [rail for rail in first if all(rail in own for own in others)]

    @cached_property
    def has_run(self) -> bool:
        """Whether the workload has run to its end anywhere."""
        return any(one.result.outcome is Outcome.COMPLETED for one in self.graph.trials)

    @cached_property
    def _has_labels(self) -> bool:
        return any(node.domains for node in self.nodes.values())

    def _rack_of(self, node: Node) -> Domain:
        """A node with no labels that runs well with one rack alone is behind that rack's uplink."""
        if node.domains or not self._has_labels:
            return node.domains
        met = {True: Counter[Domain](), False: Counter[Domain](), None: Counter[Domain]()}
        for trial in (one for one in self.history[node.name] if not one.is_group):
            met[trial.good].update(self.nodes[n].domains for n in trial.nodes if n != node.name)
        is_placed = len(met[True]) == 1 and (met[False] - met[True]).total() > 1
        return next(iter(met[True])) if is_placed else ()

    def _ran_well_since(self, failure: Observation) -> bool:
        """Whether its nodes have also run well together, in a trial that would have shown it."""
        present = set(failure.nodes) - self.absent.keys()
        return not present or any(
            other.good
            and (other.round > failure.round or other.nodes == failure.nodes)
            and present.issubset(other.nodes)
            and not (
                failure.is_slow
                and failure.loss < (other.tolerance or 0) + 2 * other.noise
                and len(other.nodes) > 2 * len(failure.nodes)
            )
            for other in self.large_of[min(present)]
        )

    def _latest_voids(self, names: Iterable[str]) -> dict[str, list[Observation]]:
        """But for those that an absent node accounts for."""
        voids = {}
        for name in names:
            history, conclusive = self.history[name], self.graph.trials_of[name]
            last = conclusive[-1].round if conclusive else -1
            if history and history[-1].round > last:
                latest = (trial for trial in reversed(history) if trial.round > last)
                voids[name] = [one for one in latest if self.absent.keys().isdisjoint(one.nodes)]
        return {name: trials for name, trials in voids.items() if trials}

    def _why_gone(self, name: str) -> str:
        voids = self.voids[name]
        rounds = len({trial.round for trial in voids})
        # Until it has had a partner that does give results, the partners may be the cause.
        vouched = sum(
            all(self.small_of[other] for other in trial.nodes if other != name)
            for trial in voids
            if not trial.is_group
        )
        enough = MOST_VOID_ROUNDS - self.is_parallel if vouched else _MOST_VOID_ROUNDS_UNVOUCHED
        if rounds < enough or (rounds < MOST_VOID_ROUNDS and not self._stands_alone(name, voids)):
            return ""
        if voids[0].result.outcome is Outcome.NOT_RUN:
            return "Its last trials did not run. Check that it is idle and that it can be reached."
        return "Its last trials reported no bandwidth. Check the workload's output."

    def _stands_alone(self, name: str, voids: Sequence[Observation]) -> bool:
        """Whether it has changed partners, and one of them has given results without it."""
        met = {other for trial in voids if not trial.is_group for other in trial.nodes}
        return len(met) > 2 and not met <= self.voids.keys()


def census(nodes: Sequence[Node], rounds: Rounds) -> dict[str, Node]:
    """Every node by name in rank order, with those that only the results still mention."""
    known = {node.name: node for node in nodes}
    for results in rounds:
        for result in results:
            for name in result.trial.nodes:
                if name not in known:
                    # A first partner is a near one, so it says best where the node was.
                    partners = (known[other] for other in result.trial.nodes if other in known)
                    known[name] = replace(
                        next(partners, Node(name)),
                        name=name,
                        nics=(),
                        borrowed=False,
                        unavailable="It left the list of nodes during the run.",
                    )
    return {node.name: node for node in in_rank_order(known.values())}


def pools(nodes: Mapping[str, Node], levels: Levels, options: Options) -> list[Pool]:
    """One pool for each zone and hardware class, after one for each NVLink domain within them."""
    members = defaultdict(list)
    for node in nodes.values():
        members[node.zone, node.hardware, ""].append(node)
        if node.mnnvl:
            members[node.zone, node.hardware, node.mnnvl].append(node)
    return [
        Pool(
            members[key],
            levels.by_pool[key],
            options,
            levels.facts[Medium(key[1], over_nvlink=bool(key[2]))],
            nvlink=key[2],
        )
        for key in sorted(members, key=lambda key: not key[2])
        if not key[2] or len(members[key]) > 1
    ]
