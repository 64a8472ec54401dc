"""Tells the fabric's ports from the rest, and pairs them with GPUs as rails.

Both go by what only the node knows, such as places in the PCIe tree. Names say nothing of that.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import median_high
from typing import NamedTuple

from seatrial_agent.probes.host import PciGpu
from seatrial_agent.probes.network.facts import Port
from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.readers.ports import Selection, of_usual_model, select_expected
from seatrial_catalog.results.health import Gpu, Rail


def select(
    ports: Sequence[Port],
    expected: ExpectedPorts | None,
    *,
    seen_active: Collection[str],
    gpus: Sequence[PciGpu],
) -> Selection[Port]:
    """`ports` are all of one kind."""
    if expected:
        beside_gpus = _nearest_to_gpus(ports, gpus)
        return select_expected(ports, expected, beside_gpus=beside_gpus, seen_active=seen_active)
    fastest = max((port.rate_gbps or 0 for port in ports if port.cabled), default=0)
    members = [
        port
        for port in ports
        if port.name in seen_active or (port.cabled and (port.rate_gbps or fastest) == fastest)
    ]
    others = of_usual_model([port for port in ports if port not in members], members or ports)
    lacks = lacking_ports(others, members, gpus)
    own = [port for lack in lacks if len(lack.down) <= lack.short for port in lack.down]
    members = [port for port in ports if port in members or port in own]
    return Selection(members, [port for port in others if port not in own])


def gpus_without_a_port(ports: Sequence[Port], gpus: Sequence[PciGpu]) -> list[list[PciGpu]]:
    """For each port that a PCIe switch has fewer than most switches, that switch's GPUs."""
    switches = _by_switch(gpus)
    counts = {top: sum(port.pci_path[:1] == top for port in ports) for top in switches}
    [(usual, holders)] = Counter(counts.values()).most_common(1) or [(0, 0)]
    if 2 * holders <= len(counts):
        return []
    return [switches[top] for top, count in counts.items() for _ in range(usual - count)]


class PortShortage(NamedTuple):
    """A PCIe switch whose GPUs have fewer working ports than most GPUs have."""

    gpus: list[PciGpu]
    short: int
    down: list[Port]


def lacking_ports(
    others: Sequence[Port], members: Sequence[Port], gpus: Sequence[PciGpu]
) -> list[PortShortage]:
    """Empty where half or more are lacking, since the node may be cabled so on purpose."""
    switches = _by_switch(gpus)
    counts = {top: sum(port.pci_path[:1] == top for port in members) for top in switches}
    # A port more than it has GPUs is for something else.
    due = {top: min(median_high(counts.values()), len(near)) for top, near in switches.items()}
    short = {top: due[top] - count for top, count in counts.items() if count < due[top]}
    if 2 * sum(short.values()) >= sum(due.values()) or len(switches) - len(short) < 2:
        return []
    # Of a card with two ports, the fabric uses the same one everywhere.
    sides = {_side(port) for port in members}
    down = [port for port in others if not port.active and _side(port) in sides]
    return [
        PortShortage(switches[top], count, [port for port in down if port.pci_path[:1] == top])
        for top, count in short.items()
    ]


def lost_ports(ports: Sequence[Port], gpus: Sequence[PciGpu]) -> list[Port]:
    """Those that once carried data and are down, beside a GPU that now has no port of its own.

    A spare that was never cabled has carried none, however many of them there are.
    """
    lost: list[Port] = []
    ports = of_usual_model(ports, ports)
    for top, near in _by_switch(gpus).items():
        own = [port for port in ports if port.pci_path[:1] == top]
        down = [port for port in own if port.was_in_use]
        # With more of them than are lacking, some were for something else.
        if len(down) <= len(near) - sum(port.cabled for port in own):
            lost += down
    return lost


def _by_switch(gpus: Sequence[PciGpu]) -> dict[tuple[str, ...], list[PciGpu]]:
    switches = defaultdict(list)
    for gpu in (gpu for gpu in gpus if gpu.pci_path):
        switches[gpu.pci_path[:1]].append(gpu)
    return switches


def _side(port: Port) -> tuple[str, int]:
    return port.pci_path[-1].rpartition(".")[2] if port.pci_path else "", port.number


def faster_extras(ports: Sequence[Port], seen_active: Mapping[str, float]) -> set[str]:
    """The few ports, as for storage, that are of a faster model than the many and carry less."""

    def rate(port: Port) -> float:
        return port.working_gbps or seen_active.get(port.name, 0)

    extras: set[str] = set()
    for kind in {port.kind for port in ports if port.kind}:
        alike = [port for port in ports if port.kind == kind]
        many = of_usual_model(alike, alike)
        usual = max(map(rate, many))
        for model in {port.model for port in alike} - {many[0].model}:
            few = [port for port in alike if port.model == model]
            # Those that are down count too, or a fabric that lost links would pass for extras.
            fastest = max(map(rate, few))
            if fastest > usual and fastest * len(few) < sum(map(rate, many)):
                extras.update(port.name for port in few)
    return extras


def _nearest_to_gpus(ports: Sequence[Port], gpus: Sequence[PciGpu]) -> list[Port]:
    depths = [max((shared_bridges(gpu, port) for gpu in gpus), default=0) for port in ports]
    most = max(depths, default=0)
    return [port for port, depth in zip(ports, depths, strict=True) if most and depth == most]


def shared_bridges(gpu: PciGpu, port: Port) -> int:
    return len(set(gpu.pci_path[:-1]) & set(port.pci_path[:-1]))


def map_rails(gpus: Sequence[Gpu], on_bus: Sequence[PciGpu], ports: Sequence[Port]) -> list[Rail]:
    """A rail for each GPU, with no NIC where its nearest port is unknown. Empty if none has one."""
    places = {gpu.address: gpu for gpu in on_bus}
    placed = [places[gpu.pci_address] for gpu in gpus if gpu.pci_address in places]
    ports = sorted(ports, key=lambda port: (port.pci_path[-1:], port.number))
    has_tree = any(shared_bridges(place, port) for place in placed for port in ports)
    taken: Counter[str] = Counter()
    rails = []
    for gpu in gpus:
        near = []
        if place := places.get(gpu.pci_address):
            near = (
                _under_same_switch(place, ports) if has_tree else _on_same_cpu(place, on_bus, ports)
            )
        if not near:
            rails.append(Rail(gpu_index=gpu.index))
            continue
        port = min(near, key=lambda port: taken[port.name])
        taken[port.name] += 1
        striped = tuple(one.device for one in near) if port.kind == "efa" else ()
        rails.append(Rail(gpu.index, nic=port.device, port=port.number, striped_over=striped))
    return rails if taken else []


def rails_of_share(
    gpus: Sequence[Gpu], on_bus: Sequence[PciGpu], ports: Sequence[Port]
) -> list[Rail]:
    """Numbered and paired as on the whole node, whichever of its GPUs a job holds."""
    addresses = sorted(gpu.address for gpu in on_bus)
    whole = [Gpu(index, "", address, "") for index, address in enumerate(addresses)]
    own = {gpu.pci_address: gpu.index for gpu in gpus}
    rails = [
        replace(rail, gpu_index=own[address]) if address in own else Rail()
        for address, rail in zip(addresses, map_rails(whole, on_bus, ports), strict=False)
    ]
    return rails if any(rail.nic for rail in rails) else []


def _under_same_switch(gpu: PciGpu, ports: Sequence[Port]) -> list[Port]:
    most = max(shared_bridges(gpu, port) for port in ports)
    return [port for port in ports if most and shared_bridges(gpu, port) == most]


def _on_same_cpu(gpu: PciGpu, gpus: Sequence[PciGpu], ports: Sequence[Port]) -> list[Port]:
    """For a VM that hides the switches, and for Grace, which has none."""
    near = [port for port in ports if port.numa_node == gpu.numa_node]
    neighbours = sum(other.numa_node == gpu.numa_node for other in gpus)
    return near if gpu.numa_node is not None and len(near) == neighbours else []
