"""The least bus bandwidth that healthy hardware gives.

A floor is there to catch what no comparison of peers can see: a fleet that is slow all over, or
nodes that have no peers. A profile's stated floor comes first. Otherwise each kind of link that the
collective crosses gives a limit, and the lowest is the floor. A limit is the link's rate, times the
least share of it that a published healthy run has reached, less a margin.
docs/reference/hardware.md lists the runs.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from seatrial_catalog.hardware.profiles.links import Links
from seatrial_catalog.hardware.profiles.model import StatedFloor
from seatrial_catalog.spec.collectives import Collective

TrafficPath = Literal["default", "nic-loopback", "nvlink"]

MARGIN = 0.1
"""Below the lowest healthy figure that is published for such a trial."""
WIDE_MARGIN = 0.2
"""Where that figure is of a related trial, and none is published for this one."""

_MIB = 1 << 20
_STEP_SECONDS = 12e-6
"""What each rank's part costs on top of its bytes. It fits a published sweep over ten nodes."""

_NVSWITCH_SHARE = 0.75
"""A100s in alltoall, and a GB200 tray in a ring."""
_NVLINK_MESH_SHARE = 0.24
"""Two of four A100s with no switch, which have a third of their links between them."""
_PCIE_SHARE = 0.06
"""Cards in alltoall through their CPU. A server's PCIe layout matters more than its health."""
_FEW_NODES, _FEW_NODES_SHARE, _MANY_NODES_SHARE = 4, 0.87, 0.82
"""Of the ports: two A100 nodes on EFA, and ten H100 nodes."""
_LOOPBACK_SHARE = 0.72
"""Azure's pass mark for an A100 node."""
_SENDRECV_PAIR_SHARE, _SENDRECV_SHARE = 0.82, 0.3
"""Two and ten H100 nodes. NCCL gives each peer fewer channels in a larger group."""
_SENDRECV_MOST = 50
"""Those shares are of this rate. Its channels hold it back, so a faster NIC may add nothing."""
_MOST_ALLTOALL_NODES, _OVERSUBSCRIPTION = 16, 4
"""A larger alltoall measures the spines, which a site may choose to build this much thinner."""
_NICS_A_SWITCH = 4
"""The most that a server's PCIe switch has."""
_RACK_NODES = 18
"""The most that an NVL72 domain has."""


@dataclass(frozen=True)
class Floor:
    value: float
    """In the unit of its metric."""
    source: str


def fills_links(size_bytes: int, *, nodes: int, ranks_per_node: int) -> bool:
    """Whether a collective of this size measures its links' rate, and not mostly their latency."""
    return size_bytes >= max(_least_bytes(ranks_per_node), 8 * _MIB * nodes * ranks_per_node)


def has_tight_floor(collective: Collective, *, nodes: int) -> bool:
    """Whether a link at half its speed takes such a trial below its floor."""
    most = {Collective.SENDRECV: 2, Collective.ALLTOALL: _MOST_ALLTOALL_NODES}
    return nodes <= most.get(collective, nodes)


def _least_bytes(ranks_per_node: int) -> int:
    return 256 * _MIB if ranks_per_node == 1 else 1024 * _MIB


@dataclass(frozen=True, kw_only=True)
class TrialShape:
    """What a trial runs."""

    collective: Collective
    nodes: int
    size_bytes: int
    ranks_per_node: int
    single_rail: bool
    nvlink_nodes: int | None
    """Its nodes in the NVLink domain that has fewest. None if it uses no multi-node NVLink."""
    path: TrafficPath

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def fills_racks(self) -> bool:
        """Half a rack has twice the NICs that it takes to keep up with NVLink."""
        return (self.nvlink_nodes or 0) >= _RACK_NODES // 2


def rdma_floor(
    links: Links | None, port_gbps: float, *, gpu_memory: bool, rails: int
) -> Floor | None:
    """For perftest on a port of that many Gb/s, while the node's other rails run too."""
    if gpu_memory and not (links and links.nvlink and links.rail):
        return None  # A card may reach its NIC only through the CPU.
    rate = min(port_gbps / 8, (links and links.rail) or math.inf)
    # To the host's memory, the NICs of one PCIe switch share its link to the CPU.
    share = _FEW_NODES_SHARE * (1 - WIDE_MARGIN) / (1 if gpu_memory else min(rails, _NICS_A_SWITCH))
    return Floor(round(share * rate, 1), f"derived: {share:.0%} of the {rate:.4g} GB/s of its port")


def stated_floor(floors: Iterable[StatedFloor], shape: TrialShape) -> Floor | None:
    if shape.single_rail or shape.path == "nic-loopback":
        return None
    filled = fills_links(shape.size_bytes, nodes=shape.nodes, ranks_per_node=shape.ranks_per_node)
    for floor in floors:
        least = floor.min_size_bytes
        if (
            floor.collective == shape.collective
            and floor.min_nodes <= shape.nodes <= (floor.max_nodes or shape.nodes)
            and (not floor.mnnvl or _is_over_nvlink(floor, shape))
            and (shape.size_bytes >= least if least else filled)
        ):
            return Floor(floor.bus_bandwidth, floor.source)
    return None


def _is_over_nvlink(floor: StatedFloor, shape: TrialShape) -> bool:
    # Between racks it is slower, so only a floor for groups that outgrow a rack holds there.
    across_racks = shape.fills_racks and floor.min_nodes > _RACK_NODES
    return shape.nvlink_nodes == shape.nodes or across_racks


@dataclass(frozen=True)
class _Limit:
    rate: float
    share: float
    margin: float
    link: str
    """Ends the sentence "... of the 400 GB/s that"."""


@lru_cache(maxsize=1024)
def derived_floor(links: Links, shape: TrialShape) -> Floor | None:
    if shape.ranks < 2 or shape.size_bytes < _least_bytes(shape.ranks_per_node):
        return None
    limits = _limits(links, shape)
    if None in limits:
        return None
    floors = (_floor(limit, shape) for limit in limits if limit)
    return min(floors, key=lambda floor: floor.value)


def _limits(links: Links, shape: TrialShape) -> list[_Limit | None]:
    """One for each kind of link on the way, and None for one whose rate is unknown."""
    # A card may reach even its own NIC only through the CPU.
    to_nic = [] if links.nvlink else [_inside(links, shape)]
    if shape.path == "nic-loopback":
        return [_loopback(links, shape), *to_nic]
    if shape.single_rail or (shape.ranks_per_node == 1 and not shape.nvlink_nodes):
        return [_one_rail(links, shape), *to_nic]
    if shape.nodes in (1, shape.nvlink_nodes):
        return [_inside(links, shape)]
    return [_inside(links, shape), _network(links, shape)]


def _floor(limit: _Limit, shape: TrialShape) -> Floor:
    healthy = limit.rate * limit.share
    if shape.collective is not Collective.SENDRECV:
        part = shape.size_bytes / shape.ranks / 1e9
        healthy = part / (part / healthy + _STEP_SECONDS)
    value = healthy * (1 - limit.margin)
    source = f"derived: {value / limit.rate:.0%} of the {limit.rate:.4g} GB/s that {limit.link}"
    return Floor(round(value, 1), source)


def _inside(links: Links, shape: TrialShape) -> _Limit | None:
    if links.nvlink:
        link = "a GPU's NVLinks carry each way"
        if shape.ranks_per_node != links.board:
            return _Limit(links.nvlink, _NVLINK_MESH_SHARE, WIDE_MARGIN, link)
        # What is published across trays is all-reduce in the switches, which trials turn off.
        across_trays = (shape.nvlink_nodes or 1) > 1
        return _Limit(links.nvlink, _NVSWITCH_SHARE, WIDE_MARGIN if across_trays else MARGIN, link)
    if links.pcie:
        return _Limit(links.pcie, _PCIE_SHARE, WIDE_MARGIN, "a GPU's PCIe link carries each way")
    return None


def _network(links: Links, shape: TrialShape) -> _Limit | None:
    if not links.network:
        return None
    ports = f"{links.ports} Gb/s ports" if links.ports else "the profile's network"
    joined = shape.nvlink_nodes or 1
    published = shape.ranks_per_node == links.board and links.ports and joined == 1
    margin = MARGIN if published else WIDE_MARGIN
    if shape.collective is Collective.SENDRECV:
        link = f"one GPU can send over {ports}"
        if published and not links.efa:
            share = _SENDRECV_PAIR_SHARE if shape.nodes == 2 else _SENDRECV_SHARE
            return _Limit(min(links.network, _SENDRECV_MOST), share, MARGIN, link)
        return _Limit(min(links.network, _SENDRECV_MOST), _SENDRECV_SHARE, WIDE_MARGIN, link)
    share, local = _ports_share(shape), shape.ranks_per_node * joined
    if shape.collective is Collective.ALLTOALL:
        # Of the ranks - 1 parts that a GPU sends, only those that NVLink cannot take cross its NIC.
        rate = links.network * (shape.ranks - 1) / (shape.ranks - local)
        if shape.nodes > _MOST_ALLTOALL_NODES:
            share /= _OVERSUBSCRIPTION
        return _Limit(rate, share, margin, f"alltoall can reach over {ports}")
    # Rings can leave a rack through any of its NICs, but no figure shows that for a few nodes.
    senders = local if shape.fills_racks else shape.ranks_per_node
    return _Limit(links.network * senders, share, margin, f"a ring can move over {ports}")


def _one_rail(links: Links, shape: TrialShape) -> _Limit | None:
    if not links.rail:
        return None
    link = "one GPU can send on its rail"
    if shape.collective in (Collective.SENDRECV, Collective.ALLTOALL):
        share = _SENDRECV_SHARE
        if shape.collective is Collective.ALLTOALL and shape.nodes > _MOST_ALLTOALL_NODES:
            share = min(share, _MANY_NODES_SHARE / _OVERSUBSCRIPTION)
        return _Limit(min(links.rail, _SENDRECV_MOST), share, WIDE_MARGIN, link)
    margin = MARGIN if links.board and not links.efa else WIDE_MARGIN
    return _Limit(links.rail, _ports_share(shape), margin, link)


def _loopback(links: Links, shape: TrialShape) -> _Limit | None:
    if links.efa or not links.ports or links.ports.count < shape.ranks_per_node or not links.rail:
        return None
    if shape.collective in (Collective.SENDRECV, Collective.ALLTOALL):
        return _one_rail(links, shape)
    margin = MARGIN if links.board else WIDE_MARGIN
    return _Limit(links.rail, _LOOPBACK_SHARE, margin, "one GPU can send on its rail")


def _ports_share(shape: TrialShape) -> float:
    return _FEW_NODES_SHARE if shape.nodes <= _FEW_NODES else _MANY_NODES_SHARE
