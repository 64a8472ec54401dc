"""The aggregators of a cluster's node pools, asked as if they were one.

A pool that gives no answer is never left out. Where the answer has room for it, its nodes are
unknown, and otherwise the command fails and names the pool.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from seatrial.client import pool_answers
from seatrial.client.kube_aggregator import FRESH, KubeAggregator
from seatrial.client.pool_answers import PoolSummary
from seatrial_aggregator.kube import published
from seatrial_aggregator.kube.client.api import Api, ApiError
from seatrial_aggregator.kube.client.names import POOL_LABEL
from seatrial_aggregator.kube.cluster import pools
from seatrial_aggregator.kube.cluster.pools import PoolIndex, Pools, Split
from seatrial_aggregator.model import requests
from seatrial_aggregator.model.gate import Gate
from seatrial_aggregator.model.listings import (
    CategoryList,
    FleetStatus,
    NodeList,
    NodeSummary,
    NoticeList,
)
from seatrial_aggregator.model.worklist import Worklist
from seatrial_aggregator.report.cluster_info import describe_cluster
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.spec.certification import Target
from seatrial_common.errors import InputError
from seatrial_common.names import natural_key

T = TypeVar("T")

POOL_UNAVAILABLE = "PoolUnavailable"
"""The `reason_code` of a node whose pool's aggregator gave no answer."""


class AllPools:
    def __init__(self, api: Api, home: str, index: PoolIndex) -> None:
        self._api, self._index = api, index
        self._pools = Pools(home, index.declared)
        self._each = {n: KubeAggregator(api, p.namespace) for n, p in self._pools.by_name.items()}
        self._down: dict[str, str] = {}
        """Why, for each pool that was asked and gave no answer."""

    async def status(self, asked: requests.StatusRequest | None = None) -> str:
        answers = await self._from_those_up(
            self._each, lambda n: self._each[n].ask(asked) if asked else self._each[n].status()
        )
        parts = {name: FleetStatus.model_validate_json(text) for name, text in answers.items()}
        summaries = [self._summary(name, parts.get(name)) for name in self._each]
        return pool_answers.status(list(parts.values()), summaries, self._all_unseen()).json_text()

    async def categories(self) -> CategoryList:
        parts = await self._from_all(self._each, lambda name: self._each[name].categories())
        categories = {one.name: one for part in parts for one in part.categories}
        suites = {one.name: one for part in parts for one in part.suites}
        return CategoryList(categories=tuple(categories.values()), suites=tuple(suites.values()))

    async def nodes(self) -> NodeList:
        parts = await self._from_those_up(self._each, lambda name: self._each[name].nodes())
        return _joined(parts.values(), self._all_unseen())

    async def cluster(self) -> str:
        parts = await self._from_those_up(self._each, lambda name: self._each[name].nodes())
        info = describe_cluster(_joined(parts.values()).nodes)
        return pool_answers.cluster(info, self._all_unseen(), self._down.values()).json_text()

    async def node(self, name: str) -> str:
        return await (await self._only(requests.Selection(nodes=(name,)))).node(name)

    async def ask(self, asked: requests.Request) -> str:
        match asked:
            case requests.StatusRequest():
                return await self.status(asked)
            case requests.GateRequest():
                return (await self._gate(asked)).json_text()
            case requests.NodesRequest() | requests.WorklistRequest():
                return await self._list(asked)
            case requests.SignOffRequest():
                return await (await self._only(asked)).ask(asked)
            case requests.RemainingRequest():
                return await self._remaining(asked)
            case requests.RemoveSilence():
                answers = await self._where_known(lambda one: one.ask(asked))
            case requests.AddSilence() if not asked.nodes and not asked.labels:
                answers = await self._silence_everywhere(asked)
            case _:
                answers = await self._change(asked)
        if isinstance(asked, requests.ClearRequest):
            return _joined(map(NodeList.model_validate_json, answers)).json_text()
        return pool_answers.notices(list(map(NoticeList.model_validate_json, answers))).json_text()

    async def report_of_deleted(self, resource: str) -> str:
        """A name may have been used again in another pool, and the latest run is the one meant."""
        from seatrial_aggregator.model.report import Report

        reports = await self._where_known(lambda one: one.report_of_deleted(resource))
        return max(reports, key=lambda text: Report.model_validate_json(text).started_at)

    async def clear_fabric_fault(self, id_: str) -> None:
        await self._where_known(lambda one: one.clear_fabric_fault(id_))

    async def reset_references(self, category: str | None) -> int:
        return sum(await self._where_known(lambda one: one.reset_references(category)))

    async def _gate(self, asked: requests.GateRequest) -> Gate:
        split = await self._split_for_verdict(asked)
        answers = await self._from_those_up(split.by_pool, self._asking(asked, split))
        parts = {name: Gate.model_validate_json(text) for name, text in answers.items()}
        for name, part in parts.items():
            # The pools or the labels have just changed, or its agents have not all been seen.
            if part.total_nodes < len(split.by_pool[name]):
                raise InputError(
                    f"pool {name} answered for {part.total_nodes:,} of the "
                    f"{len(split.by_pool[name]):,} Nodes that match. See: seatrial status"
                )
        statuses = {}
        if len(split.by_pool) > 1:
            whole = requests.StatusRequest()
            statuses = await self._from_those_up(parts, lambda name: self._each[name].ask(whole))
        answered = [
            pool_answers.towards_other_pools(
                part, FleetStatus.model_validate_json(statuses[name]), split.by_pool[name]
            )
            if name in statuses
            else part
            for name, part in parts.items()
            if name not in self._down
        ]
        return pool_answers.gate(asked, answered, self._unseen(split))

    async def _list(self, asked: requests.NodesRequest | requests.WorklistRequest) -> str:
        if asked.nodes or asked.labels:
            split = await self._split(asked, may_be_empty=True)
            answers = await self._from_all(split.by_pool, self._asking(asked, split))
            unseen = self._unseen(split)
        else:
            answers = await self._from_all(self._each, lambda name: self._each[name].ask(asked))
            unseen = self._all_unseen()
        if asked.repeat_offenders or (asked.states and "unknown" not in asked.states):
            unseen = []
        if isinstance(asked, requests.NodesRequest):
            return _joined(map(NodeList.model_validate_json, answers), unseen).json_text()
        parts = list(map(Worklist.model_validate_json, answers))
        return pool_answers.worklist(parts, unseen).json_text()

    async def _remaining(self, asked: requests.RemainingRequest) -> str:
        from seatrial_catalog.spec.certification import Certification

        target = Certification.model_validate_json(asked.certification).spec.target
        route = self._pools.route(target, await published.listings(self._api, target))
        if isinstance(route, pools.Refusal):
            raise InputError(route.message)
        return await self._each[route.name].ask(asked)

    async def _silence_everywhere(self, asked: requests.AddSilence) -> list[str]:
        """A fabric fault is silenced only in the pools that have it."""
        answers = await self._from_all(self._each, lambda name: self._each[name].status())
        having = [
            name
            for name, text in zip(self._each, answers, strict=True)
            if any(f.id == asked.code for f in FleetStatus.model_validate_json(text).fabric_faults)
        ]
        return await self._from_all(having or self._each, lambda name: self._each[name].ask(asked))

    async def _change(
        self,
        asked: requests.ClearRequest
        | requests.StartMaintenance
        | requests.EndMaintenance
        | requests.AddSilence,
    ) -> list[str]:
        if not asked.nodes and not asked.labels:
            raise InputError("name the nodes, or give --selector.")
        split = await self._split(asked)
        _require_assigned(split)
        return await self._from_all(split.by_pool, self._asking(asked, split))

    async def _split(self, wanted: requests.Selection, *, may_be_empty: bool = False) -> Split:
        """By the Nodes as they are now. What is published may lack one that has just joined."""
        target = Target(node_names=wanted.nodes, node_selector=wanted.labels)
        nodes = await published.listings(self._api, target)
        if unknown := [name for name in wanted.nodes if name not in nodes]:
            raise InputError(f"no node is named {brief_ranges(unknown):.300}. See: seatrial nodes")
        split = self._pools.split(target, nodes)
        if not (split.by_pool or split.unassigned or may_be_empty):
            raise InputError(
                "--selector: no Node has these labels. `seatrial nodes -o json` shows their labels."
            )
        return split

    async def _split_for_verdict(self, wanted: requests.Selection) -> Split:
        """Every named node goes to its pool, which refuses a selector that leaves one out."""
        return await self._split(requests.Selection(nodes=wanted.nodes) if wanted.nodes else wanted)

    def _asking(self, asked: requests.Request, split: Split) -> Callable[[str], Awaitable[str]]:
        """A pool would refuse the names of another's nodes."""
        is_by_name = isinstance(asked, requests.Selection) and asked.nodes
        return lambda name: self._each[name].ask(
            asked.model_copy(update={"nodes": tuple(split.by_pool[name])}) if is_by_name else asked
        )

    async def _only(self, wanted: requests.Selection) -> KubeAggregator:
        split = await self._split_for_verdict(wanted)
        _require_assigned(split)
        if len(split.by_pool) > 1:
            raise InputError(pools.choose_one(split, "This command", is_by_name=bool(wanted.nodes)))
        return self._each[next(iter(split.by_pool))]

    async def _from_those_up(
        self, names: Iterable[str], call: Callable[[str], Awaitable[T]]
    ) -> dict[str, T]:
        answers = {}

        async def ask(name: str) -> None:
            try:
                answers[name] = await call(name)
            except (published.NoAggregatorError, ApiError) as error:
                self._note_down(name, error)
            except InputError as error:
                raise type(error)(f"pool {name}: {error}") from None

        up = await self._those_up(names)
        # All to their end, so that each takes its request away again.
        for error in await asyncio.gather(*map(ask, up), return_exceptions=True):
            if error:
                raise error
        return {name: answers[name] for name in up if name in answers}

    async def _from_all(self, names: Iterable[str], call: Callable[[str], Awaitable[T]]) -> list[T]:
        """No pool is asked unless all are up, so that a change is not made to only some."""
        up = await self._those_up(names)
        answers = {} if self._down else await self._from_those_up(up, call)
        if self._down:
            raise published.NoAggregatorError("; ".join(self._down.values()))
        return list(answers.values())

    async def _where_known(self, call: Callable[[KubeAggregator], Awaitable[T]]) -> list[T]:
        """For something with an ID, which only some of the pools have."""
        found, refusals = [], []

        async def attempt(name: str) -> None:
            try:
                found.append(await call(self._each[name]))
            except published.NoAggregatorError:
                raise
            except InputError as refusal:
                refusals.append(refusal)

        await self._from_all(self._each, attempt)
        if not found:
            raise refusals[0]
        return found

    async def _those_up(self, names: Iterable[str]) -> list[str]:
        async def check(name: str) -> None:
            namespace = self._pools.by_name[name].namespace
            try:
                await published.require_aggregator(self._api, namespace, within=FRESH)
            except (published.NoAggregatorError, ApiError) as error:
                self._note_down(name, error)

        await asyncio.gather(*map(check, names := list(names)))
        return [name for name in names if name not in self._down]

    def _note_down(self, name: str, error: Exception) -> None:
        self._down[name] = f"pool {name} gave no answer: {error}"

    def _summary(self, name: str, status: FleetStatus | None) -> PoolSummary:
        pool = dict(self._pools.by_name[name])
        if status:
            counts = status.model_dump(include={"total_nodes", "ready", "not_ready", "unknown"})
            return PoolSummary.model_validate(pool | counts)
        size = len(self._index.members.get(name, ()))
        return PoolSummary(**pool, total_nodes=size, unknown=size, unavailable=self._down[name])

    def _all_unseen(self) -> list[NodeSummary]:
        members = {pool: list(nodes) for pool, nodes in self._index.members.items()}
        return [*self._unseen(Split(members, {})), *self._index.unassigned]

    def _unseen(self, split: Split) -> list[NodeSummary]:
        return [
            *(
                NodeSummary(
                    name=node,
                    readiness="unknown",
                    reason=why,
                    reason_code=POOL_UNAVAILABLE,
                    connected=False,
                    labels={POOL_LABEL: pool},
                )
                for pool, why in self._down.items()
                for node in split.by_pool.get(pool, ())
            ),
            *(pools.unassigned_node(node, own, {}) for node, own in split.unassigned.items()),
        ]


def _require_assigned(split: Split) -> None:
    if split.unassigned:
        raise InputError(pools.unassigned_among(split.unassigned)[1])


def _joined(parts: Iterable[NodeList], unseen: Iterable[NodeSummary] = ()) -> NodeList:
    nodes = {node.name: node for part in parts for node in part.nodes}
    nodes |= {node.name: node for node in unseen}
    return NodeList(nodes=tuple(nodes[name] for name in sorted(nodes, key=natural_key)))
