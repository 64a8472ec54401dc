"""What a node's links carry, from its profiles or else as its probes read them.

Rates are in GB/s, for one GPU and one direction.
"""

from dataclasses import dataclass
from typing import Self

from seatrial_catalog.hardware.profiles.model import ExpectedPorts, GpuProfile, SystemProfile
from seatrial_catalog.results.health import Inventory

_LEAST_NVLINK_RATE = 25
"""Of one link, in every generation since Volta."""
_PCIE_PAYLOAD = 0.8
"""A 400 Gb/s NIC is matched to a Gen5 x16 link: 50 of its 63 GB/s."""


def pcie_rate(generation: int, width: int) -> float:
    lane = 0.25 * generation if generation < 3 else 2.0 ** (generation - 3) * 128 / 130
    return round(lane * width, 1)


@dataclass(frozen=True, kw_only=True)
class Links:
    """Each rate is None where there is no such link, or nothing is known of it."""

    gpus: int
    board: int | None
    """The GPUs that NVSwitches are known to join, where the node has them all."""
    nvlink: float | None
    pcie: float | None
    ports: ExpectedPorts | None
    network: float | None
    """The GPU's share of the node's ports, as far as its own link allows."""
    rail: float | None
    """The same, on one rail."""
    efa: bool

    @classmethod
    def of(cls, inventory: Inventory, gpu: GpuProfile | None, system: SystemProfile | None) -> Self:
        count, ports = inventory.node_gpus, _ports(inventory)
        pcie = inventory.pcie_rate
        if gpu:
            # Without one in its profile, it reaches its CPU another way.
            pcie = (pcie or pcie_rate(gpu.pcie.generation, gpu.pcie.width)) if gpu.pcie else None
        nvlink = gpu.nvlink_rate if gpu else None
        # A card's optional bridge may join only some of the cards.
        if not nvlink and inventory.nvlinks and (not gpu or gpu.nvlinks):
            nvlink = inventory.nvlinks * _LEAST_NVLINK_RATE
        most = (gpu.network_rate if gpu else None) or (pcie or 0) * _PCIE_PAYLOAD
        network = system.network_rate if system else None
        rail, efa = None, inventory.fabric == "efa"
        if ports and most:
            network = network or min(ports.count * ports.gbps / 8 / count, most)
            # EFA's plugin stripes one GPU's traffic over every NIC beside it.
            rail = min((max(1, ports.count // count) if efa else 1) * ports.gbps / 8, most)
        return cls(
            gpus=count,
            board=count if gpu and gpu.nvlink_rate and gpu.gpus_per_board == count else None,
            nvlink=nvlink,
            pcie=pcie,
            ports=ports,
            network=network,
            rail=rail,
            efa=efa,
        )


def _ports(inventory: Inventory) -> ExpectedPorts | None:
    if not inventory.fabric:
        return None
    if inventory.expected_ports:
        return ExpectedPorts.parse(inventory.expected_ports)
    if not (rates := [port.gbps for port in inventory.ports or () if port.gbps]):
        return None
    # A fabric gives each GPU the same share. Ports beyond that are likely to be for storage.
    gpus, fastest = inventory.node_gpus, rates.count(max(rates))
    even = (count for count in range(1, fastest + 1) if not count % gpus or not gpus % count)
    return ExpectedPorts(max(even), max(rates))
