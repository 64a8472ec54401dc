"""The chosen nodes at one moment, with what else it takes to judge them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from seatrial_aggregator.agents.registry import UnknownNameError
from seatrial_aggregator.fleet.requirement import KnownChecks
from seatrial_aggregator.model.listings import FabricFaultSummary, NodeSummary, RunUnderWay
from seatrial_aggregator.model.requests import NodeFilter, Selection
from seatrial_aggregator.topology.domains import Domain
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.health import Device
from seatrial_common.errors import InputError, suggest


@dataclass(frozen=True, kw_only=True)
class FleetView:
    at: datetime
    nodes: Sequence[NodeSummary]
    fabric_faults: Sequence[FabricFaultSummary]
    """All that are open, as are the runs."""
    runs: Sequence[RunUnderWay]
    required: tuple[str, ...]
    """What the aggregator's `--require` names."""
    known: KnownChecks
    place_of: Callable[[str], Domain]
    """Of any node, chosen or not."""
    is_published: bool = False
    """It trails the aggregator's own."""

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(sorted({node.device for node in self.nodes if node.device}))

    def with_nodes(self, nodes: Sequence[NodeSummary]) -> "FleetView":
        return replace(self, nodes=nodes)


def choose(selection: Selection, labels: Mapping[str, Mapping[str, str]]) -> list[str]:
    """`labels` has every node. A name that is not there is an error, so no typo passes a gate."""
    if unknown := [name for name in selection.nodes if name not in labels]:
        hint = suggest(unknown[0], labels) if len(unknown) == 1 else "See: seatrial nodes"
        raise UnknownNameError(f"no node is named {brief_ranges(unknown):.300}. {hint}")
    named, wanted = dict.fromkeys(selection.nodes) or labels, selection.labels.items()
    return [name for name in named if wanted <= labels[name].items()]


def choose_some(selection: Selection, labels: Mapping[str, Mapping[str, str]]) -> list[str]:
    """For a command that would prove nothing, or do nothing, with no node."""
    if chosen := choose(selection, labels):
        return chosen
    if not labels:
        raise InputError("no agent has connected to the aggregator yet.")
    wanted = ",".join(f"{key}={value}" for key, value in selection.labels.items())
    raise InputError(
        f"--selector: none of the nodes has {wanted:.300}. `seatrial nodes -o json` shows their "
        "labels."
    )


def choose_every(selection: Selection, labels: Mapping[str, Mapping[str, str]]) -> list[str]:
    """For a verdict, which must not be taken to cover a node that was named and left out."""
    chosen = choose_some(selection, labels)
    if left_out := set(selection.nodes).difference(chosen):
        raise InputError(
            f"--selector: it leaves out {brief_ranges(left_out):.300}, which --nodes names. Give "
            "only one of the two flags."
        )
    return chosen


def in_states(nodes: Sequence[NodeSummary], wanted: NodeFilter) -> list[NodeSummary]:
    states = wanted.states
    return [
        node
        for node in nodes
        if not states or node.readiness in states or (node.maintenance and "maintenance" in states)
    ]
