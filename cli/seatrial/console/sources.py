"""All that the console reads. Nothing here changes the fleet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from seatrial.client.interface import Client
from seatrial.console.fleet import Snapshot
from seatrial.console.source import Reading, Source
from seatrial_aggregator.history.node_detail import NodeDetail
from seatrial_aggregator.model.listings import FleetStatus, NodeList, NodeSummary, RunList
from seatrial_aggregator.model.requests import SignOffRequest
from seatrial_aggregator.model.sign_off import SignOff
from seatrial_aggregator.report.html.parts import PartLine, all_parts
from seatrial_catalog.results.health import Inventory
from seatrial_common.errors import InputError

_REST = 1
_NODE_REST = 30
"""Through Kubernetes, each read of a node is a ConfigMap. A change of the node does not wait."""
_MOST_NODES = 32


@dataclass(frozen=True)
class NodeRecord:
    detail: NodeDetail
    parts: Sequence[PartLine]
    why_no_parts: str | None = None


@dataclass
class _Watched:
    source: Source[NodeRecord]
    summary: NodeSummary | None = None


class Sources:
    def __init__(self, client: Client) -> None:
        self._client = client
        # Most reads bring what the last one did, and a large fleet takes a second to parse.
        self._nodes = lru_cache(maxsize=1)(NodeList.model_validate_json)
        self._snapshot = lru_cache(maxsize=1)(self._parse)
        self._watched = lru_cache(maxsize=_MOST_NODES)(self._watch)
        self.fleet = Source(self._read_fleet, rest=_REST)
        self.runs = Source(lambda: RunList.model_validate_json(client.certifications()), rest=_REST)

    async def node(self, summary: NodeSummary) -> Reading[NodeRecord]:
        watched = self._watched(summary.name)
        if watched.summary != summary:
            watched.summary = summary
            watched.source.expire()
        return await watched.source.get()

    def report(self, name: str) -> str:
        return self._client.report(name)

    def _read_fleet(self) -> Snapshot:
        # The status first, so that a run which ends between the two is not missing from both.
        return self._snapshot(self._client.status(), self._client.nodes())

    def _parse(self, status: str, nodes: str) -> Snapshot:
        return Snapshot(FleetStatus.model_validate_json(status), self._nodes(nodes).nodes)

    def _watch(self, name: str) -> _Watched:
        return _Watched(Source(partial(self._read_node, name), rest=_NODE_REST))

    def _read_node(self, name: str) -> NodeRecord:
        detail = NodeDetail.model_validate_json(self._client.node(name))
        try:
            signed = SignOff.model_validate_json(self._client.ask(SignOffRequest(nodes=(name,))))
        except InputError as error:
            return NodeRecord(detail, (), str(error))
        [node] = signed.nodes
        known = node.model_dump(include={"machine", "serial"})
        inventory = Inventory(hardware="", gpus=node.gpus or (), ports=node.ports, **known)
        return NodeRecord(detail, list(all_parts(inventory)))
