"""Which runs to start now: a pure function of the policy, the nodes and the time.

Nodes that are due for the same checks, and are of one kind, run together and partner each other.
A node with a failure to release is the exception. It runs alone among borrowed healthy peers,
because suspects that are equally slow would pass as each other's reference.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from seatrial_aggregator.model.check_results import can_lend
from seatrial_aggregator.model.conditions import PARTNERS, nodes_to_retest
from seatrial_aggregator.policy import specs
from seatrial_aggregator.policy.needs import Candidate, Need, due_at, need_of
from seatrial_aggregator.policy.settings import Policy, ResolvedSpec, Trigger
from seatrial_common.errors import InputError, counted
from seatrial_common.names import natural_key

_FEWEST_REFERENCE_PEERS = 2
_URGENCY = {trigger: rank for rank, trigger in enumerate(Trigger)}


class PolicyRun(NamedTuple):
    trigger: Trigger
    nodes: tuple[str, ...]
    cost: int
    spec: dict[str, Any]


@dataclass
class Decision:
    launches: list[PolicyRun] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)
    """For each node that is due and not started, why it is due and what it waits for."""


class _Due(NamedTuple):
    node: Candidate
    need: Need


def decide(
    policy: Policy, nodes: Sequence[Candidate], running: Sequence[int], now: datetime
) -> Decision:
    """`running` is the cost of each of the policy's runs that has not ended."""
    decision, needs = Decision(), {node.name: need_of(node, policy, now) for node in nodes}
    candidates = []
    for node in nodes:
        if (need := needs[node.name]) and not (node.attempt and not node.attempt.ended_at):
            if why := _why_not_yet(node, need, policy, now):
                decision.waiting[node.name] = f"{need.trigger}: {why}"
            else:
                candidates.append(_Due(node, need))
    if candidates:
        starter = _RunStarter(policy, _Peers(nodes, needs), list(running), now)
        for queue in _queues(candidates):
            why = starter.start_from(queue, decision.launches)
            decision.waiting |= {one.node.name: f"{one.need.trigger}: {why}" for one in queue}
    return decision


def _why_not_yet(node: Candidate, need: Need, policy: Policy, now: datetime) -> str | None:
    if policy.settings.paused:
        return "the policy is paused"
    if node.obstacle:
        return node.obstacle
    if not node.probes_pass:
        return "its probes must pass first"
    if node.refusal and now < node.refusal.until:
        return f"its run could not be started: {node.refusal.why}"
    if now < (due := due_at(node, need, policy)):
        misses = node.attempt.misses if node.attempt else 0
        tries = f", after {counted(misses, 'run')} that it did not pass" if misses else ""
        return f"backing off until {due:%Y-%m-%d %H:%M} UTC{tries}"
    if (sweep := policy.settings.sweep) and need.trigger is Trigger.SWEEP:
        return None if sweep.is_open(now) else "it is outside the sweep's hours"
    return None


def _queues(candidates: Iterable[_Due]) -> Iterable[list[_Due]]:
    """Of nodes that could share a run, by urgency. Ties go rack by rack."""

    def order(one: _Due) -> tuple[object, ...]:
        node, need = one
        return _URGENCY[need.trigger], need.since, node.domains, natural_key(node.name)

    queues: dict[tuple[object, ...], list[_Due]] = defaultdict(list)
    for one in sorted(candidates, key=order):
        queues[one.node.kind, one.need.retests, one.need.trigger is Trigger.SWEEP].append(one)
    return queues.values()


class _Peers:
    """Who could partner whom, by kind."""

    def __init__(self, nodes: Sequence[Candidate], needs: dict[str, Need | None]) -> None:
        self._nodes, self._needs = defaultdict(list), needs
        for node in nodes:
            self._nodes[node.kind].append(node)
        self.taken: set[str] = set()
        self.lent: Counter[tuple[str, ...]] = Counter()

    def count(self, kind: tuple[str, ...], but: set[str], *, to_groups: bool) -> tuple[int, int]:
        """How many could be borrowed now, and how many once they are idle or certified."""
        now = later = 0
        for node in self._nodes[kind]:
            if node.probes_pass and node.name not in but:
                lends, need = can_lend(node.results, to_groups=to_groups), self._needs[node.name]
                now += lends and not node.obstacle and node.name not in self.taken
                later += lends or bool(need and not need.retests)
        return max(now - self.lent[kind], 0), later


@dataclass
class _RunStarter:
    policy: Policy
    peers: _Peers
    costs: list[int]
    now: datetime

    def start_from(self, queue: list[_Due], launches: list[PolicyRun]) -> str:
        """Takes what it starts off the queue. Returns what the rest wait for."""
        settled = self.now - timedelta(seconds=self.policy.settings.settle)
        need, kind = queue[0].need, queue[0].node.kind
        try:
            resolved = self._resolved(need, queue[0].node)
        except InputError as error:
            return (
                f"the policy cannot run what it failed. Run it yourself, or clear the node: {error}"
            )
        compares = any(category.needs_peers for category in resolved.categories)
        in_groups = any(category.spans_nodes for category in resolved.categories)
        group = max((conditions.group for conditions in need.retests), default=0)
        if group > (most := self.policy.settings.budget.max_nodes):
            return f"it fails only in groups of {group}, and budget.maxNodes is {most}"
        enough = min(nodes_to_retest(group), most) if compares else 1
        while any(one.node.idle_since <= settled for one in queue):
            if (room := self._room(need.trigger)) < enough:
                return "the policy is at its limit of budget.maxNodes or budget.maxRuns"
            # Those that have not settled join a run, but start none.
            batch = queue[:room]
            borrows = 0
            if compares and (need.retests or len(batch) < enough):
                names = {one.node.name for one in batch}
                lendable, healthy = self.peers.count(kind, names, to_groups=in_groups)
                if need.retests and healthy:
                    batch = [next(one for one in queue if one.node.idle_since <= settled)]
                fewest = max(_FEWEST_REFERENCE_PEERS, group - 1) if need.retests else 2 - len(batch)
                if lendable < min(fewest, healthy):
                    return "no healthy peer is idle"
                borrows = max(enough - len(batch), 0)
            nodes = tuple(one.node.name for one in batch)
            cost = len(nodes) + borrows
            spec = specs.for_nodes(resolved, nodes, cost=cost)
            launches.append(PolicyRun(batch[0].need.trigger, nodes, cost, spec))
            self.costs.append(cost)
            self.peers.lent[kind] += borrows
            self.peers.taken.update(nodes)
            queue[:] = [one for one in queue if one.node.name not in self.peers.taken]
        return "it has not been idle for long enough"

    def _resolved(self, need: Need, node: Candidate) -> ResolvedSpec:
        if need.retests:
            return specs.retest(
                need.retests, self.policy, node.device, node.observed.features or ()
            )
        return self.policy.sweep if need.trigger is Trigger.SWEEP else self.policy.usual

    def _room(self, trigger: Trigger) -> int:
        """A sweep leaves room for one retest, where the budget is large enough for both."""
        budget = self.policy.settings.budget
        runs, nodes = budget.max_runs - len(self.costs), budget.max_nodes - sum(self.costs)
        if trigger is Trigger.SWEEP and budget.max_runs > 1 and budget.max_nodes >= 2 * PARTNERS:
            runs, nodes = runs - 1, nodes - PARTNERS
        return nodes if runs > 0 else 0
