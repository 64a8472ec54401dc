"""The cluster's nodes and tenants, kept current by watches."""

from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from seatrial_aggregator.fleet.scheduler import Listing, Maintenance, Scheduler
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api
from seatrial_aggregator.kube.client.informer import Informer
from seatrial_aggregator.kube.cluster import objects, pools
from seatrial_aggregator.kube.cluster.objects import Claim, KubeNode, Pod, Slice, maintenance_of
from seatrial_aggregator.kube.cluster.placeholders import Placeholders
from seatrial_aggregator.kube.cluster.pools import Pool, Pools
from seatrial_catalog.results.scheduling import KUBERNETES

_HOLDING_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class KubernetesScheduler(Scheduler):
    scheduling = KUBERNETES

    def __init__(
        self,
        api: Api,
        placeholders: Placeholders,
        *,
        namespace: str,
        dra: str | None,
        home: str | None = None,
    ) -> None:
        """`home` is where the pools are declared, if not in the aggregator's own `namespace`."""
        super().__init__()
        self.namespace = namespace
        self.pools = Pools(home or namespace)
        self.cluster: dict[str, Listing] = {}
        """The nodes of every pool. `listings` has only this aggregator's."""
        self.revision = 0
        """Rises whenever `pools` or `cluster` changes."""
        self.own_jobs: dict[str, Container[str]] = {}
        """For each `Pod.run`, the nodes that it holds. Its pods and claims are no tenants there."""
        self._placeholders = placeholders
        self._listings: dict[str, Listing] = {}
        self._slices: dict[str, list[Slice]] = defaultdict(list)
        self._tenants: dict[str, set[Pod]] = defaultdict(set)
        self._claims: dict[str, set[Claim]] = defaultdict(set)
        self._pool_nodes: dict[str, str] = {}
        self._agent_pods: dict[str, Pod] = {}
        self._nodes = Informer(api, names.NODES, objects.read_node, self._node_changed)
        self._declared = Informer(
            api,
            names.core(self.pools.home, "configmaps"),
            pools.read_declaration,
            self._pool_changed,
            labelSelector=names.POOL_LABEL,
        )
        read_pod = partial(objects.read_pod, own_namespace=namespace)
        self.informers: list[Informer[Any]] = [
            self._declared,
            self._nodes,
            Informer(
                api, "/api/v1/pods", read_pod, self._pod_changed, fieldSelector=_HOLDING_A_NODE
            ),
        ]
        if dra:
            read_claim = partial(objects.read_claim, own_namespace=namespace)
            self.informers += [
                Informer(api, f"{dra}/resourceslices", objects.read_slice, self._slice_changed),
                Informer(api, f"{dra}/resourceclaims", read_claim, self._claim_changed),
            ]

    @property
    def listings(self) -> Mapping[str, Listing]:
        return self._listings

    def why_not_ours(self, node: str) -> str | None:
        if node in self._listings or node not in self.cluster:
            return None
        found = self.pools.selecting(self.cluster[node].labels)
        return f"it is in pool {found[0]}" if len(found) == 1 else pools.why_unassigned(found)[1]

    def unassigned(self) -> dict[str, tuple[str, ...]]:
        """The nodes that no pool selects, or several do, with those pools."""
        others = self.cluster.keys() - self._listings.keys()
        found = ((name, self.pools.selecting(self.cluster[name].labels)) for name in others)
        return {name: own for name, own in found if len(own) != 1}

    def why_busy(self, node: str) -> str | None:
        return self.why_not_ours(node) or super().why_busy(node)

    def tenant_on(self, node: str) -> str | None:
        pods = self._tenants.get(node, ())
        claims = (c for one in self._slices.get(node, ()) for c in self._claims.get(one.pool, ()))
        for kind, holders in (("pod", pods), ("ResourceClaim", claims)):
            if any(node not in self.own_jobs.get(holder.run, ()) for holder in holders):
                # Not by name: this is read by people who have no rights in its namespace.
                return f"a tenant's {kind} holds its GPUs"
        return None

    def is_cordoned(self, node: str) -> bool:
        known = self._nodes.items.get(node)
        return bool(known and known.cordoned)

    def maintenance_on(self, node: str) -> Maintenance | None:
        if not (known := self._nodes.items.get(node)):
            return None
        # `kubectl drain` leaves no mark of its own. It cordons, and then evicts.
        drained = known.cordoned and self._placeholders.was_evicted_from(node)
        return maintenance_of(known.labels, known.taints) or (
            Maintenance.DRAIN if drained else None
        )

    def why_no_agent(self, node: str) -> str:
        if not (known := self._nodes.items.get(node)):
            return "the Node was deleted"
        if why := self.why_not_ours(node):
            return why
        if not known.ready:
            return "the Node is NotReady"
        if pod := self._agent_pods.get(node):
            return f"its agent pod is {pod.trouble}"
        if known.labels.get(objects.PRESENT) != "true":
            return f"no agent pod is on it, and it lacks the label {objects.PRESENT}=true"
        maintenance = self.maintenance_on(node)
        return maintenance.value if maintenance else "no agent pod is on it"

    async def hold(self, run: str, nodes: Collection[str], until: datetime) -> dict[str, str]:
        known = (
            self._nodes.items[name]
            for name in nodes
            if name in self._listings and not self.maintenance_on(name)
        )
        # A node that offers the scheduler no GPUs needs no guard.
        gpus = {
            n.name: n.gpu_resources for n in known if n.gpu_resources or self._slices.get(n.name)
        }
        problems = await self._placeholders.hold(run, gpus, until)
        # Where a tenant came first, the node is busy and nothing is wrong with the set-up.
        return {node: why for node, why in problems.items() if not self.why_busy(node)}

    async def release(self, run: str) -> None:
        self._placeholders.release(run)

    async def vacate(self, run: str, nodes: Collection[str]) -> dict[str, str]:
        """Release the run's hold, and wait until these nodes are rid of old placeholders."""
        self._placeholders.release(run)
        return await self._placeholders.clear(nodes)

    def _node_changed(self, old: KubeNode | None, new: KubeNode | None) -> None:
        for node in filter(None, (old, new)):
            self._relist(node.name)
        if new:
            self._yield_to_others(new.name)

    def _slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        if old:
            self._slices[old.node].remove(old)
            self._relist(old.node)
        if new:
            self._slices[new.node].append(new)
            self._pool_nodes[new.pool] = new.node
            self._relist(new.node)

    def _pool_changed(self, old: Pool | None, new: Pool | None) -> None:
        self.pools = Pools(self.pools.home, self._declared.items.values())
        self.revision += 1
        for name in list(self.cluster):
            self._relist(name)
            self._yield_to_others(name)

    def _relist(self, name: str) -> None:
        self.revision += 1
        if not (node := self._nodes.items.get(name)):
            self._listings.pop(name, None)
            self.cluster.pop(name, None)
            return
        new = self.cluster[name] = objects.listing(node, self._slices.get(name, ()))
        found = self.pools.selecting(new.labels)
        if len(found) != 1 or self.pools.by_name[found[0]].namespace != self.namespace:
            if self._listings.pop(name, None):
                self.on_devices()
            return
        if self.pools.declared:
            new = replace(new, labels=new.labels | {names.POOL_LABEL: found[0]})
        old, self._listings[name] = self._listings.get(name), new
        if not old or replace(old, labels=new.labels, taints=new.taints) != new:
            self.on_devices()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and old.role == new.role == "placeholder":
            # It is on its way out, and holds the node until it has gone.
            return
        match old:
            case Pod(role="tenant"):
                self._tenants[old.node].discard(old)
            case Pod(role="placeholder"):
                self._placeholders.vanished(old.name, old.node, evicted=old.evicted)
                self._yield_to_others(old.node)
            case Pod(role="agent") if self._agent_pods.get(old.node) == old:
                del self._agent_pods[old.node]
        match new:
            case Pod(role="tenant"):
                self._tenants[new.node].add(new)
                self._announce_tenant(new.node)
            case Pod(role="placeholder"):
                self._placeholders.bound(new.name, new.node, new.hold)
                self._yield_to_others(new.node)
            case Pod(role="agent"):
                self._agent_pods[new.node] = new

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old:
            for pool in old.pools:
                self._claims[pool].discard(old)
        if new:
            for pool in new.pools:
                self._claims[pool].add(new)
                self._announce_tenant(self._pool_nodes.get(pool, ""))

    def _announce_tenant(self, node: str) -> None:
        if tenant := self.tenant_on(node):
            self._placeholders.stop_awaiting(node)
            self.on_busy(node, tenant)

    def _yield_to_others(self, node: str) -> None:
        """To maintenance, or to the pool that now has the node."""
        maintenance = self.maintenance_on(node)
        # Until the pools have been read, every node seems to be the home aggregator's.
        moved = self._declared.synced.is_set() and self.why_not_ours(node)
        if why := moved or (maintenance and maintenance.value):
            self._placeholders.give_up(node)
            self.on_busy(node, why)
