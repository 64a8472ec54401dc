"""Finds the node that differs from others of its type.

The norm is what more than half of a type has. A node with less is at fault, unless the shortfall
looks like a choice: several nodes that each have exactly a half or a quarter of the norm are a
smaller configuration, and only get a warning.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from seatrial_aggregator.fleet.health.hosts import compare_hosts, compare_mounts, norm_of
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import FabricPort, Inventory, NodeHealth
from seatrial_catalog.results.parts import Part
from seatrial_common.errors import listed

Peers = Mapping[str, Inventory]
Blame = Iterator[tuple[str, Finding]]
Versioned = tuple[str | None, str | None, str | None]
"""A part's model, its name, and the version that it runs."""


def compare_with_peers(healths: Mapping[str, NodeHealth]) -> dict[str, list[Finding]]:
    """Findings by node name, for the nodes that have any."""
    types: dict[Hashable, dict[str, Inventory]] = defaultdict(dict)
    for name, health in healths.items():
        node = health.inventory
        types[node.hardware, node.machine][name] = node
    findings = defaultdict(list)
    for peers in types.values():
        for name, finding in (
            *_gpu_counts(peers),
            *_port_counts(peers),
            *_versions(peers, "OddDriverVersion", "Driver", "Driver", _driver),
            *_versions(peers, "OddVbiosVersion", "VBIOS", "GPU", _vbioses),
            *_versions(peers, "OddFirmwareVersion", "Firmware", "NICPort", _firmwares),
            *compare_hosts(peers),
        ):
            findings[name].append(finding)
    for name, finding in compare_mounts({name: one.inventory for name, one in healths.items()}):
        findings[name].append(finding)
    return dict(findings)


def _shortfall_status(has: float, norm: float, *, holders: int) -> Status:
    chosen = holders > 1 and (has == 0 or norm % has == 0)
    return Status.WARN if chosen else Status.FAIL


def _gpu_counts(peers: Peers) -> Blame:
    # A node whose GPUs could not be read says so itself, and is no evidence either way.
    # Nor is a job's share of one.
    counts = {name: len(one.gpus) for name, one in peers.items() if one.gpus and not one.share_of}
    tally = Counter(counts.values())
    norm = norm_of(tally)
    for name, count in counts.items():
        if norm and count < norm:
            status = _shortfall_status(count, norm, holders=tally[count])
            message = (
                f"It has {count} GPUs, where {tally[norm]} of {len(counts)} similar nodes have "
                f"{norm}. Look for the rest in lspci and the kernel log."
            )
            yield name, Finding(status=status, code="FewerGpusThanPeers", message=message)


def _port_counts(peers: Peers) -> Blame:
    ports = {name: node.ports for name, node in peers.items() if node.ports is not None}
    shapes = {name: _fastest(own) for name, own in ports.items()}
    tally = Counter(shapes.values())
    count, rate = norm_of(tally) or (0, 0.0)
    holders = Counter(port.name for own in ports.values() for port in own if port.gbps >= rate)
    usual = sorted(port for port, nodes in holders.items() if nodes * 2 > len(ports))
    cards = Counter(port.card for own in ports.values() for port in own if port.gbps >= rate)
    norm = f"{tally[count, rate]} of {len(ports)} similar nodes have {count} at {rate:g} Gb/s"
    expected = norm_of(Counter(node.expected_ports for node in peers.values()))
    for name, own in ports.items():
        if peers[name].expected_ports not in (None, expected):
            continue  # The operator has said that this one differs.
        if sum(port.gbps >= rate for port in own) >= count:
            continue
        has, fastest = shapes[name]
        status = _shortfall_status(has * fastest, count * rate, holders=tally[has, fastest])
        if own and not any(port.card in cards for port in own):
            status = Status.WARN  # Another model of NIC makes it another type of node.
        for finding in _lacking_ports(own, usual, (count, rate), status, norm):
            yield name, finding


def _fastest(ports: Iterable[FabricPort]) -> tuple[int, float]:
    rates = [port.gbps for port in ports if port.gbps]
    return (rates.count(max(rates)), max(rates)) if rates else (0, 0.0)


def _lacking_ports(
    own: tuple[FabricPort, ...],
    usual: list[str],
    shape: tuple[int, float],
    status: Status,
    norm: str,
) -> Iterator[Finding]:
    count, rate = shape
    rates = {port.name: port.gbps for port in own}
    full = sum(gbps >= rate for gbps in rates.values())
    suspects = [name for name in usual if name in rates and rates[name] < rate]
    # A card that is gone renumbers the rest, so only a port that is still there can be named.
    for name in suspects:
        slow = rates[name] > 0
        state = f"It runs at {rates[name]:g} Gb/s" if slow else "It is not active"
        yield Finding(
            status=status,
            code="PortSlowerThanPeers" if slow else "FewerPortsThanPeers",
            entity=Part(type="NICPort", value=name),
            message=f"{state}, and {norm}. Check the cable, transceiver and switch port.",
        )
    if full + len(suspects) < count:
        yield Finding(
            status=status,
            code="FewerPortsThanPeers",
            message=f"It has {full} such ports, where {norm}. Check ibstat and lspci.",
        )


def _versions(
    peers: Peers,
    code: str,
    title: str,
    part_type: str,
    parts_of: Callable[[Inventory], Iterable[Versioned]],
) -> Blame:
    # A node votes once for each model, with all its versions: boards can mix them by design.
    votes: dict[str | None, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, node in peers.items():
        for model, _, version in parts_of(node):
            if version:
                votes[model][name].add(version)
    norms = {
        model: norm_of(Counter(map(frozenset, by_node.values())))
        for model, by_node in votes.items()
    }
    for name, node in peers.items():
        for model, part, version in parts_of(node):
            if version and (norm := norms[model]) and version not in norm:
                message = (
                    f"{title} {version}, where most similar nodes have {listed(sorted(norm))}."
                )
                entity = Part(type=part_type, value=part) if part else None
                yield name, Finding(status=Status.WARN, code=code, entity=entity, message=message)


def _driver(node: Inventory) -> list[Versioned]:
    return [(None, None, node.driver)]


def _vbioses(node: Inventory) -> list[Versioned]:
    return [(gpu.product, gpu.pci_address, gpu.vbios) for gpu in node.gpus]


def _firmwares(node: Inventory) -> list[Versioned]:
    return [(port.card, port.name, port.firmware) for port in node.ports or ()]
