"""Finds the host that differs from similar ones: in its memory, drives, mounts or site readings."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from statistics import median, median_high
from typing import TypeVar

from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.host import HostParts, SharedMount, SiteReading
from seatrial_catalog.results.part_findings import NODE, PartFindings
from seatrial_catalog.results.parts import PartType
from seatrial_common.errors import listed

T = TypeVar("T", bound=Hashable)
_Hosts = Mapping[str, HostParts]
_Blame = Iterator[tuple[str, Finding]]

_FEWEST_NODES = 3
_SAME_MEMORY = 0.015
"""Kernels reserve a little more or less. One DIMM of 48 is 2.1%."""
_ANOTHER_SIZE = 0.8
"""Below this share of the usual memory, a node was more likely built so than lost a DIMM."""
_FEW = 0.1
"""Of the nodes. More than that are a second configuration, or have a cause in common."""


def compare_hosts(similar: Mapping[str, Inventory]) -> _Blame:
    """`similar` are the nodes of one type."""
    hosts = {name: node.host for name, node in similar.items() if node.host}
    # With no model named, they may be of any make.
    is_one_model = all(similar[name].machine for name in hosts)
    yield from _memory(hosts, is_one_model=is_one_model)
    yield from _fewer({n: one.nvme_drives for n, one in hosts.items()}, "NvmeDrives", "NVMe drives")
    yield from _fewer({n: one.cpus for n, one in hosts.items()}, "Cpus", "CPUs online")
    yield from _governors(hosts)
    yield from _site_readings(hosts)
    yield from _site_checks({name: hosts.get(name) or HostParts() for name in similar})


def compare_mounts(fleet: Mapping[str, Inventory]) -> _Blame:
    """A node cannot tell a dead file server from its own way to it. The others can."""
    mounts: dict[str, dict[str, SharedMount]] = defaultdict(dict)
    for name, node in fleet.items():
        for mount in (node.host and node.host.shared_mounts) or ():
            mounts[mount.path][name] = mount
    for path, by_node in mounts.items():
        # Each rack may have its own server for one path. Under None are the nodes of them all.
        have, up = Counter[str | None](), Counter[str | None]()
        for mount in by_node.values():
            have.update({None, mount.source})
            up.update({None, mount.source} if mount.state == "up" else ())
        served = {s for s, n in have.items() if n >= _FEWEST_NODES and _are_few(n - up[s], n)}
        for name, one in by_node.items():
            if one.state == "down" and {None, one.source} <= served:
                message = (
                    f"It does not answer here, and does on {up[one.source]} of {have[one.source]} "
                    "nodes. Check this node's network path to its server, then mount it again."
                )
                yield name, PartFindings.of("Mount", path).fail("MountDownAlone", message)


def _are_few(some: int, of: int) -> bool:
    return some <= max(1, _FEW * of)


def norm_of(tally: Counter[T]) -> T | None:
    """What more than half of the nodes have, if there are enough of them to compare."""
    if tally.total() < _FEWEST_NODES:
        return None
    [(value, holders)] = tally.most_common(1)
    return value if holders * 2 > tally.total() else None


def _usual(values: Iterable[T | None]) -> T | None:
    return norm_of(Counter(value for value in values if value is not None))


def _memory(hosts: _Hosts, *, is_one_model: bool) -> _Blame:
    sizes = {name: one.memory_mib for name, one in hosts.items() if one.memory_mib}
    if len(sizes) < _FEWEST_NODES:
        return
    usual = median_high(sizes.values())
    alike = sum(abs(size - usual) <= _SAME_MEMORY * usual for size in sizes.values())
    short = {name: size for name, size in sizes.items() if size < (1 - _SAME_MEMORY) * usual}
    near = sum(size >= _ANOTHER_SIZE * usual for size in short.values())
    dimms = _usual(one.dimms for one in hosts.values())
    for name, size in short.items() if alike * 2 > len(sizes) else ():
        host = hosts[name]
        message = (
            f"It has {size / 1024:,.0f} GiB of memory, where {alike} of {len(sizes)} similar "
            f"nodes have {usual / 1024:,.0f} GiB."
        )
        has_every_dimm = bool(dimms and host.dimms and host.dimms >= dimms)
        is_odd = size >= _ANOTHER_SIZE * usual and _are_few(near, len(sizes))
        if is_odd and is_one_model and not (host.is_virtual or has_every_dimm):
            message += " Look for a disabled DIMM in the BMC's log and in dmidecode -t memory."
            yield name, NODE.fail("DimmMissing", message)
        else:
            yield name, NODE.finding(Status.WARN, "LessMemoryThanPeers", message)


def _fewer(counts: Mapping[str, int | None], code: str, what: str) -> _Blame:
    usual = _usual(counts.values())
    for name, count in counts.items():
        if usual and count is not None and count < usual:
            message = f"{what}: it has {count}, where most similar nodes have {usual}."
            yield name, NODE.warn(f"Fewer{code}ThanPeers", message)


def _governors(hosts: _Hosts) -> _Blame:
    usual = _usual(one.governors for one in hosts.values())
    for name, host in hosts.items():
        if usual and host.governors and host.governors not in (usual, ("performance",)):
            message = (
                f"Its CPU governor is {listed(host.governors)}, where most similar nodes have "
                f"{listed(usual)}."
            )
            yield name, NODE.warn("OddCpuGovernor", message)


def _site_checks(hosts: _Hosts) -> _Blame:
    """An agent that was given no catalog, or an old one, has nothing to say of a check."""
    runners = Counter(check for one in hosts.values() for check in one.site_checks or ())
    for check, count in runners.items():
        if len(hosts) >= _FEWEST_NODES and len(hosts) < count * 2 < len(hosts) * 2:
            message = (
                f"It does not run here, and does on {count} of {len(hosts)} similar nodes. Check "
                "this agent's --catalog and --disable."
            )
            finding = PartFindings.of(PartType.CHECK, check).warn("SiteCheckNotRun", message)
            lacking = (name for name, one in hosts.items() if check not in (one.site_checks or ()))
            yield from ((name, finding) for name in lacking)


def _site_readings(hosts: _Hosts) -> _Blame:
    readings: dict[tuple[str, str], dict[str, SiteReading]] = defaultdict(dict)
    for name, host in hosts.items():
        for reading in host.site_readings or ():
            readings[reading.check, reading.metric][name] = reading
    for by_node in (one for one in readings.values() if len(one) >= _FEWEST_NODES):
        usual = median(one.value for one in by_node.values())
        for name, one in by_node.items():
            worse_by = usual - one.value if one.better == "higher" else one.value - usual
            if worse_by > one.tolerance * abs(usual):
                message = (
                    f"{one.metric} is {one.value:.4g}, where the median of {len(by_node)} similar "
                    f"nodes is {usual:.4g}."
                )
                yield (
                    name,
                    PartFindings.of(PartType.CHECK, one.check).warn("WorseThanPeers", message),
                )
