"""Chooses the next round of a diagnosis, or gives its verdict.

The planner is a pure function of the nodes and the results so far. Each call reasons afresh:

1. **Judge** (`levels`). Each result is good, bad or no evidence, by the user's thresholds, or else
   by its peers and the floor. Later results can change how an earlier one reads.
2. **Divide** (`pool`). Nodes that may share a trial form a pool, diagnosed on its own. A
   multi-node NVLink domain is a pool too, and comes first; its nodes then run with MNNVL off.
3. **Infer.** The `engine` says which parts are at fault and which are in doubt, and `standing`
   what that means for each node.
4. **Schedule** (`round_builder`). `sweeps` load every tier and every NIC, and `coverage` and
   `uplink_loads` fill the gaps that they leave. `follow_ups` and `surveys` spend trials on what is
   in doubt. Two faults need a search of their own before the engine has anything to weigh:
   unlabelled `islands`, and what fails only in large `groups`.
5. **Close** (`closing`). When nothing is in doubt, the nodes that nothing speaks against run as
   one group, split only where a fault divides them. Once that runs well, the verdict stands.

Every search has a budget of trials, so a run always ends, with `undecided` where it must.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import ceil

from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.planner.levels import Levels
from seatrial_aggregator.diagnosis.planner.merge import merge
from seatrial_aggregator.diagnosis.planner.pool import census, pools, rounds_per_repeat
from seatrial_aggregator.diagnosis.planner.pool_planner import PoolPlanner
from seatrial_aggregator.model.planning import Node, Options, Rounds, Trial
from seatrial_catalog.results.verdict import Verdict

__all__ = ["Case", "plan"]

_MOST_ROUNDS = 70
"""Several times the longest search, which is for a bad pair among 1,024 nodes."""


class Case:
    """The nodes and their results, read once for whatever is then asked."""

    def __init__(self, nodes: Sequence[Node], options: Options, rounds: Rounds) -> None:
        self._size, self._options, self._rounds = len(nodes), options, len(rounds)
        self._everyone = census(nodes, rounds)
        self._levels = Levels(self._everyone, options, rounds)

    def plan(self) -> list[Trial] | Verdict:
        """The next round's trials, or the verdict when none is needed."""
        planners, most = list(self._planners()), self._options.max_concurrent
        waves = ceil(self._size / most) if most else 1
        trials: list[Trial] = []
        repeats = rounds_per_repeat(self._everyone.values()) * self._options.repeat_count
        if self._rounds < (_MOST_ROUNDS + repeats) * waves:
            for over_nvlink in (True, False):
                due = (each for each in planners if bool(each.pool.nvlink) is over_nvlink)
                trials = trials or list(chain.from_iterable(each.next_trials() for each in due))
        return trials[: most or None] or _verdict(planners)

    def conclude(self, *, closing_trial: bool = True) -> Verdict:
        """The best verdict with no further round.

        Without `closing_trial`, nodes pass on small trials alone. That suits results which were
        not planned here, and which may come in any order and share nodes.
        """
        return _verdict(list(self._planners(is_planned=closing_trial)))

    def observations(self) -> list[list[Observation]]:
        """What the planner makes of each result, in the shape of the rounds."""
        judged: list[list[Observation]] = [[] for _ in range(self._rounds)]
        for one in self._levels.trials:
            judged[one.round].append(one)
        return judged

    def _planners(self, *, is_planned: bool = True) -> Iterator[PoolPlanner]:
        barred: set[str] = set()
        for pool in pools(self._everyone, self._levels, self._options):
            planner = PoolPlanner(pool, () if pool.nvlink else barred, is_planned=is_planned)
            if pool.nvlink:
                barred.update(planner.standing.failed, planner.standing.held)
            yield planner


def plan(nodes: Sequence[Node], options: Options, rounds: Rounds) -> list[Trial] | Verdict:
    return Case(nodes, options, rounds).plan()


def _verdict(planners: Sequence[PoolPlanner]) -> Verdict:
    over_nvlink: list[Verdict] = []
    over_network: list[Verdict] = []
    for planner in planners:
        verdicts = over_nvlink if planner.pool.nvlink else over_network
        verdicts.append(planner.verdict())
    return merge(over_nvlink, over_network)
