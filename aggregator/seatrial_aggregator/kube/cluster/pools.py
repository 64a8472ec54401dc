"""Node pools: which aggregator a node belongs to, and so which one takes a run. Pure.

Each pool's aggregator has a namespace of its own, and a ConfigMap in the home namespace declares
the pool. Every aggregator and client works out the same answer from these and the Nodes' labels. A
node that several selectors match belongs to no pool, so no two aggregators ever load it.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from seatrial_aggregator.fleet.scheduler import Listing
from seatrial_aggregator.kube.client.api import Json
from seatrial_aggregator.kube.client.names import POOL_LABEL
from seatrial_aggregator.model.listings import NodeSummary
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.spec.certification import Target
from seatrial_common.errors import counted, listed
from seatrial_common.model import Document, Model

log = logging.getLogger(__name__)

DEFAULT = "default"
"""The home namespace's aggregator, if it names no pool. It has the nodes that no pool selects."""
_FORMAT = "1"


class Unrouted(StrEnum):
    """Why a node, or a run, has no one aggregator."""

    NO_POOL = "NoPool"
    SEVERAL_POOLS = "SeveralPools"


class Pool(Model):
    name: str
    namespace: str
    node_selector: dict[str, str] = {}


@dataclass(frozen=True)
class Refusal:
    reason: Unrouted
    message: str


@dataclass(frozen=True)
class Split:
    """The nodes that a target matches."""

    by_pool: dict[str, list[str]]
    unassigned: dict[str, tuple[str, ...]]
    """The pools that select each: none, or several."""


class Pools:
    def __init__(self, home: str, declared: Iterable[Pool] = ()) -> None:
        self.home = home
        self.declared = tuple(sorted(declared, key=lambda pool: pool.name))
        self._has_default = all(pool.namespace != home for pool in self.declared)
        default = [Pool(name=DEFAULT, namespace=home)] * self._has_default
        self.by_name = {pool.name: pool for pool in (*default, *self.declared)}

    @property
    def at_home(self) -> Pool:
        return next(pool for pool in self.by_name.values() if pool.namespace == self.home)

    def selecting(self, labels: Mapping[str, str]) -> tuple[str, ...]:
        found = tuple(p.name for p in self.declared if p.node_selector.items() <= labels.items())
        return found or (DEFAULT,) * self._has_default

    def split(self, target: Target, nodes: Mapping[str, Listing]) -> Split:
        by_pool: dict[str, list[str]] = defaultdict(list)
        without_gpus: dict[str, list[str]] = defaultdict(list)
        unassigned = {}
        for name in dict.fromkeys(target.node_names) or nodes:
            if not (node := nodes.get(name)) or not target.matches_taints(node.taints):
                continue
            pools = self.selecting(node.labels)
            counts = node.has_gpus or bool(target.node_names)
            if not counts and (len(pools) != 1 or pools == (DEFAULT,)):
                continue
            # A run on a pool must not leave out a node just because another pool selects it too.
            seen_as = [node.labels | {POOL_LABEL: pool} for pool in pools] or [node.labels]
            if not any(map(target.matches_labels, seen_as)):
                continue
            if len(pools) == 1:
                (by_pool if counts else without_gpus)[pools[0]].append(name)
            else:
                unassigned[name] = pools
        # A pool with no GPU among these may be one of CPU agents.
        return Split(dict(sorted((without_gpus | by_pool).items())), unassigned)

    def route(self, target: Target, nodes: Mapping[str, Listing]) -> Pool | Refusal:
        """One pool must have every node of the target, or a pass would cover only a part."""
        if not self.declared:
            return self.by_name[DEFAULT]
        # An aggregator would not know a named node of another pool, even one that is left out.
        is_by_name = bool(target.node_names)
        split = self.split(Target(node_names=target.node_names) if is_by_name else target, nodes)
        if split.unassigned:
            reason, message = unassigned_among(split.unassigned)
            return Refusal(reason, f"spec.target: {message}")
        if len(split.by_pool) > 1:
            message = choose_one(split, "A run", is_by_name=is_by_name)
            return Refusal(Unrouted.SEVERAL_POOLS, f"spec.target: {message}")
        # A pool that is named knows its agents' own labels too, and can say why nothing matches.
        name = next(iter(split.by_pool), target.node_selector.get(POOL_LABEL, ""))
        why = f"no pool is named {name!r:.80}" if name else "it matches no node of any pool"
        return self.by_name.get(name) or Refusal(
            Unrouted.NO_POOL, f"spec.target: {why}. The pools are {listed(self.by_name)}."
        )

    def index(self, nodes: Mapping[str, Listing]) -> "PoolIndex":
        split = self.split(Target(), nodes)
        return PoolIndex(
            declared=self.declared,
            members={name: tuple(sorted(own)) for name, own in split.by_pool.items()},
            unassigned=tuple(
                unassigned_node(name, pools, nodes[name].labels)
                for name, pools in sorted(split.unassigned.items())
            ),
        )


class PoolIndex(Document):
    """What the home aggregator publishes, since a client may get ConfigMaps and not list them."""

    declared: tuple[Pool, ...]
    members: dict[str, tuple[str, ...]]
    """So that the nodes of a pool whose aggregator is down are still counted."""
    unassigned: tuple[NodeSummary, ...]


def read_declaration(item: Json) -> Pool | None:
    data, name = item.get("data", {}), item["metadata"]["labels"][POOL_LABEL]
    try:
        selector = json.loads(data["nodeSelector"])
        if data["format"] == _FORMAT and selector and name not in ("", DEFAULT):
            return Pool(name=name, namespace=data["namespace"], node_selector=selector)
    except (KeyError, ValueError, RecursionError):
        pass
    log.warning(
        "ConfigMap %s has the label %s, and declares no pool that this release can read. Install "
        "each pool with the same version of the chart.",
        item["metadata"]["name"],
        POOL_LABEL,
    )
    return None


def why_unassigned(pools: tuple[str, ...]) -> tuple[Unrouted, str]:
    if pools:
        return Unrouted.SEVERAL_POOLS, f"several pools select it: {listed(pools)}"
    return Unrouted.NO_POOL, "no pool selects it"


def unassigned_node(name: str, pools: tuple[str, ...], labels: dict[str, str]) -> NodeSummary:
    code, why = why_unassigned(pools)
    return NodeSummary(
        name=name, readiness="unknown", reason=why, reason_code=code, connected=False, labels=labels
    )


def unassigned_among(unassigned: Mapping[str, tuple[str, ...]]) -> tuple[Unrouted, str]:
    """Describes the first node, and those that the same pools select."""
    pools = next(iter(unassigned.values()))
    nodes = brief_ranges([name for name, own in unassigned.items() if own == pools], width=60)
    who = f"several pools ({listed(pools)}) select" if pools else "no pool selects"
    return why_unassigned(pools)[0], (
        f"{who} {nodes}. Change the labels or a pool.nodeSelector, so that exactly one pool "
        "selects each node."
    )


def choose_one(split: Split, what: str, *, is_by_name: bool) -> str:
    shares = listed(
        f"{pool} ({brief_ranges(own, width=60) if is_by_name else counted(len(own), 'node')})"
        for pool, own in split.by_pool.items()
    )
    example = f"--selector {POOL_LABEL}={next(iter(split.by_pool))}"
    advice = "Name the nodes of only one." if is_by_name else f"Choose one, as in: {example}"
    return f"the nodes are in several pools: {shares}. {what} covers one pool. {advice}"
