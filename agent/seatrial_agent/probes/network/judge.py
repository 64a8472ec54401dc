"""Judges the fabric's ports, and the interface that collectives use."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seatrial_agent.probes.expectation import ExpectedHardware
from seatrial_agent.probes.host import HostFacts, PciGpu
from seatrial_agent.probes.memory import Memory
from seatrial_agent.probes.network import counters
from seatrial_agent.probes.network.facts import Netdev, NetworkFacts, PcieLink, Port
from seatrial_agent.probes.network.selection import (
    faster_extras,
    gpus_without_a_port,
    lacking_ports,
    lost_ports,
    select,
    shared_bridges,
)
from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.readers.ports import (
    Selection,
    all_active,
    fabric_kind,
    judge_count,
    judge_link,
)
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Fabric
from seatrial_catalog.results.part_findings import NODE, PartFindings
from seatrial_common.errors import counted, listed

_FULL_8_BITS = 255
_SLOWEST_RAIL_GBPS = 100
_MTU_FOR_4096 = 4200
_KEEP_ALIVE_SECONDS = 20
_LOOK_FOR_IT = "Look for the card in lspci and the kernel log."


@dataclass(frozen=True)
class FabricView:
    kind: Fabric | None
    expected: ExpectedPorts | None
    selection: Selection[Port]
    findings: list[Finding]


def part_of(port: Port) -> PartFindings:
    return PartFindings.of("NICPort", port.name)


class NetworkJudge:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._keep_alives: dict[str, tuple[int, float]] = {}

    def note_starts(self, facts: NetworkFacts, now: float) -> None:
        """When the fabric's cards were last loaded or reset."""
        memory = self._memory
        cards = {port.pci_path[-1] for port in facts.ports if port.kind and port.pci_path}
        starts = [at for address, at in memory.cards_started_at.items() if address in cards]
        # Every device goes at once when the driver is unloaded, and comes when it is loaded.
        if (are_gone := not facts.ports) != memory.ports_are_gone and (
            memory.ports or not are_gone
        ):
            starts.append(now)
        memory.ports_are_gone = are_gone
        memory.ports_started_at = max([memory.ports_started_at, *starts])

    def skip_rises(self, facts: NetworkFacts) -> None:
        """A link that is training may go down several times."""
        for port in facts.ports:
            self._memory.counters.rebase(f"{port.name} ")

    def judge_fabric(
        self, facts: NetworkFacts, host: HostFacts, expected: ExpectedHardware, now: float
    ) -> FabricView:
        system, memory = expected.system, self._memory
        offered = expected.stated_ports or (system.ports if system else None)
        extras = set() if offered else faster_extras(facts.ports, memory.ports)
        memory.ports = {name: rate for name, rate in memory.ports.items() if name not in extras}
        ports = [port for port in facts.ports if port.name not in extras]
        kind = self._choose_kind(ports, offered, system.fabric if system else None)
        kind = kind or host.fabric_on_bus
        ports = [port for port in ports if kind and port.kind == kind]
        # An operator who states the ports, or clears the node, may have unplugged some on purpose.
        may_be_unplugged = expected.stated_ports or memory.was_cleared
        lost = [] if may_be_unplugged else lost_ports(ports, host.gpus)
        seen_active = self._seen_active(ports) | {port.name for port in lost}
        cabled = max(len(seen_active), sum(port.cabled for port in ports) + len(lost))
        binds = offered and (expected.stated_ports or expected.holds_for(cabled, offered.count))
        wanted = offered if binds else None
        if system and system.port_addresses:
            named = {address.lower() for address in system.port_addresses}
            ports = [port for port in ports if named.intersection(port.pci_path[-1:])]
        selection = select(ports, wanted, seen_active=seen_active, gpus=host.gpus)
        members = selection.members
        if kind == "roce" and not wanted and not memory.ports and _plain_ethernet(members):
            selection, members = Selection([], []), []
        empty = _empty_places(members, host.gpus, system.port_addresses if system else ())
        findings = [
            *self._vanished(facts.ports),
            *judge_count(kind, selection, wanted, empty_places=empty),
        ]
        if not wanted and all(one.status is not Status.FAIL for one in findings):
            findings += [*_gpus_cut_off(selection, host.gpus), *self._fewer_than_before(members)][
                :1
            ]
        if offered and not wanted:
            message = (
                f"It uses {counted(len(members), 'port')}, and a {expected.name} can have "
                f"{offered} Gb/s. Give --expect-ports to say how many it should have."
            )
            findings.append(NODE.warn("PortsOffProfile", message))
        elif host.fabric_on_bus and not facts.ports and not findings:
            message = "An RDMA card is on the PCI bus, but shows no port. Load its driver."
            findings.append(NODE.warn("RdmaDriverMissing", message))
        guessed = bool(system) and not (expected.stated or expected.stated_ports)
        seen = [*(port.working_gbps for port in members), *memory.ports.values()]
        rate = wanted.gbps if wanted else max(seen, default=0)
        for port in members:
            findings += judge_link(port, rate, rate_is_a_guess=guessed)
            if port.active:
                findings += _pcie(port, stated=wanted is not None)
                findings += _gids(
                    port, _as_placed(port, members, host.gpus), stated=wanted is not None
                )
                findings += _netdev(port, members, system.mtu if system else None)
            findings += self._rises(port, now)
        if members and all(each.status is Status.WARN for each in findings):
            findings.append(all_active(members, wanted))
        findings += _unread_counters(members, is_copy=facts.is_copy)
        self._remember(members, rate, host.gpus)
        return FabricView(kind, wanted, selection, findings)

    def judge_interface(
        self, name: str, link: Netdev | None, facts: NetworkFacts, now: float
    ) -> list[Finding]:
        part = PartFindings.of("Interface", name)
        if link is None:
            why = facts.netlink_error or "there is no such interface in this network namespace"
            return [part.unknown("InterfaceUnreadable", f"Its link was not checked: {why}.")]
        flaps = self._carrier_flaps(link, part, now)
        if link.state != "UP":
            return [part.fail("InterfaceDown", f"Its link is {link.state}."), *flaps]
        return [part.ok("InterfaceUp", f"Its link is up, with MTU {link.mtu}."), *flaps]

    def _choose_kind(
        self, ports: Sequence[Port], offered: ExpectedPorts | None, stated: Fabric | None
    ) -> Fabric | None:
        """Links come up in any order, so a kind with more bandwidth replaces the remembered one."""
        memory, kind = self._memory, stated or fabric_kind(ports, offered)
        rates = [port.working_gbps for port in ports if kind and port.kind == kind]
        if kind != memory.fabric and (stated or sum(rates) > sum(memory.ports.values())):
            memory.fabric, memory.ports = kind, {}
        if kind == memory.fabric:
            enough = min(max(rates, default=0), offered.gbps if offered else math.inf)
            memory.ports = {name: rate for name, rate in memory.ports.items() if rate >= enough}
        return memory.fabric or kind

    def _seen_active(self, ports: Sequence[Port]) -> set[str]:
        """Names may change with a boot, so the last one's count only while ports are lacking."""
        earlier = self._memory.earlier_ports
        is_short = sum(port.cabled for port in ports) < len(earlier)
        return {*self._memory.ports, *(p.name for p in ports if is_short and p.name in earlier)}

    def _remember(self, members: Sequence[Port], rate: float, gpus: Sequence[PciGpu]) -> None:
        for port in members:
            if port.reaches(rate):
                self._memory.ports.setdefault(port.name, port.working_gbps)
                self._memory.places[port.name] = _place_of(port, gpus)

    def _vanished(self, ports: Sequence[Port]) -> Iterator[Finding]:
        present = {port.name for port in ports}
        for name in sorted(set(self._memory.ports) - present):
            place = self._memory.places.get(name, "")
            message = f"It was active earlier{place}, and its device is gone. Read the kernel log."
            yield PartFindings.of("NICPort", name).fail("PortMissing", message)

    def _fewer_than_before(self, members: Sequence[Port]) -> Iterator[Finding]:
        if len(members) < (before := len(self._memory.earlier_ports)):
            message = f"It has {len(members)} ports, and had {before} before it was rebooted."
            yield NODE.fail("TooFewPorts", f"{message} {_LOOK_FOR_IT}")

    def _rises(self, port: Port, now: float) -> Iterator[Finding]:
        part = part_of(port)
        rises = self._memory.counters.observe(port.name, counters.error_counters(port), now)
        yield from counters.judge_rises(rises, part, "in the last hour")
        if port.counters.get(counters.FLAPS) == _FULL_8_BITS:
            message = "link_downed is full at 255 and counts no new flaps. Reset the counters."
            yield part.warn("FlapCounterFull", message)
        if port.netdev:
            yield from self._carrier_flaps(port.netdev, part, now)
        if (beats := port.counters.get(counters.KEEP_ALIVES)) is not None:
            known, since = self._keep_alives.get(port.name, (None, now))
            if beats != known:
                self._keep_alives[port.name] = beats, now
            elif now - since >= _KEEP_ALIVE_SECONDS:
                yield part.warn(
                    "EfaKeepAliveStalled", "The device has stopped sending keep-alives."
                )

    def _carrier_flaps(self, link: Netdev, part: PartFindings, now: float) -> list[Finding]:
        counted = {} if link.carrier_changes is None else {"carrier": link.carrier_changes}
        changes = self._memory.counters.observe(link.name, counted, now).get("carrier", 0)
        # One change is a link that came up, or one that is still down.
        if changes < 2:
            return []
        message = f"The carrier of {link.name} changed {changes} times in the last hour."
        return [part.warn("CarrierFlapping", message)]


def _gpus_cut_off(selection: Selection[Port], gpus: Sequence[PciGpu]) -> Iterator[Finding]:
    """Where a GPU's own port is gone, or is down and cannot be told from a spare beside it."""
    for lack in lacking_ports(selection.doubtful, selection.members, gpus):
        near = " or ".join(gpu.address for gpu in lack.gpus)
        if lack.down:
            among = listed(port.name for port in lack.down)
            yield NODE.fail(
                "TooFewPorts", f"The port beside GPU {near} is down. It is one of {among}."
            )
        elif not selection.doubtful and len(selection.members) + lack.short == len(gpus):
            message = f"The port beside GPU {near} is missing, and every other GPU has one."
            yield NODE.fail("TooFewPorts", f"{message} {_LOOK_FOR_IT}")


def _as_placed(port: Port, ports: Sequence[Port], gpus: Sequence[PciGpu]) -> list[Port]:
    """The ports that are placed like this one: beside a GPU, or not beside any."""
    beside = {one.name for one in ports if any(shared_bridges(gpu, one) for gpu in gpus)}
    return [one for one in ports if (one.name in beside) == (port.name in beside)]


def _unread_counters(members: Sequence[Port], *, is_copy: bool) -> Iterator[Finding]:
    if unread := [one.name for one in members if one.active and not counters.are_read(one)]:
        message = f"The error counters of {listed(unread)} could not be read, so flaps go unseen."
        # One reading of a copy could show no rise anyway.
        yield NODE.finding(Status.PASS if is_copy else Status.WARN, "PortCountersUnread", message)


def _place_of(port: Port, gpus: Sequence[PciGpu]) -> str:
    nearest = max(gpus, key=lambda gpu: shared_bridges(gpu, port), default=None)
    beside = f" beside GPU {nearest.address}" if nearest and shared_bridges(nearest, port) else ""
    return f" at {port.pci_path[-1]}{beside}" if port.pci_path else ""


def _empty_places(
    members: Sequence[Port], gpus: Sequence[PciGpu], named: Sequence[str] | None
) -> list[str]:
    """A card that is gone renumbers the rest, so its name would mislead."""
    if named:
        taken = {address for port in members for address in port.pci_path[-1:]}
        return [f"the one at {address}" for address in named if address.lower() not in taken]
    return [
        f"the one beside GPU {' or '.join(gpu.address for gpu in near)}"
        for near in gpus_without_a_port(members, gpus)
    ]


def _pcie(port: Port, *, stated: bool) -> Iterator[Finding]:
    link = port.pcie
    # An EFA's PCIe link is virtual, so its speed means nothing.
    if link is None or port.kind == "efa":
        return
    limits = [limit for limit in (port.card_pcie, port.slot_pcie) if limit]
    full = PcieLink(
        gigatransfers=min((each.gigatransfers for each in limits), default=link.gigatransfers),
        width=min((each.width for each in limits), default=link.width),
    )
    starved = link.gbps < port.working_gbps
    if link.gbps < full.gbps:
        # With its slot out of sight, a lower speed may be all that the slot offers.
        certain = stated or port.slot_pcie is not None or link.width < full.width
        status = Status.FAIL if starved and certain else Status.WARN
        message = f"Its card's PCIe link runs at {link}, expected {full}. Reseat the card."
        yield part_of(port).finding(status, "NicPcieDowntrained", message)
    elif starved:
        status = Status.FAIL if stated and not limits else Status.WARN
        message = f"Its card's PCIe link, {link}, cannot carry {port.working_gbps:g} Gb/s."
        yield part_of(port).finding(status, "NicPcieLimited", message)


def _lacks_v2(port: Port) -> bool:
    """Whether it has no RoCE v2 GID for an address that was given to it."""
    return port.gids is not None and not any(gid.roce_v2 and gid.is_assigned for gid in port.gids)


def _plain_ethernet(ports: Sequence[Port]) -> bool:
    """Any recent Ethernet card shows as an RDMA device, whether or not it is used as one."""
    fast = sum(port.working_gbps >= _SLOWEST_RAIL_GBPS for port in ports)
    return fast <= 2 and all(map(_lacks_v2, ports))


def _gids(port: Port, members: Sequence[Port], *, stated: bool) -> Iterator[Finding]:
    if not _lacks_v2(port):
        return
    gids = port.gids or ()
    is_bare = any(gid.roce_v2 for gid in gids) and not any(gid.is_assigned for gid in gids)
    # Where pods hold the addresses, the host's ports all have only their link-local GIDs. And
    # with no expectation, this may be the idle half of a front-end card.
    alike = [one for one in members if one.active and (stated or one.model == port.model)]
    is_usual = all(map(_lacks_v2, alike)) or (not stated and len(alike) == 2)
    # An interface that was moved into a pod takes all its GIDs along.
    is_in_a_pod = not gids and port.netdev is None
    status = Status.WARN if is_in_a_pod or (is_bare and is_usual) else Status.FAIL
    message = "It has no RoCE v2 GID for an IP address. Check its interface's address."
    yield port.finding(status, "RoceGidMissing", message)


def _netdev(port: Port, members: Sequence[Port], mtu: int | None) -> Iterator[Finding]:
    part, link = part_of(port), port.netdev
    if link is None:
        return
    if link.state not in ("UP", "UNKNOWN"):
        yield part.fail("NetdevDown", f"Its interface {link.name} is {link.state}.")
    if link.mtu is None:
        yield part.warn("RoceMtu", f"The MTU of {link.name} could not be read.")
    mtus = Counter(each.netdev.mtu for each in members if each.netdev and each.netdev.mtu)
    if link.mtu and link.mtu != (usual := mtu or mtus.most_common(1)[0][0]):
        yield part.warn("RoceMtu", f"The MTU of {link.name} is {link.mtu}, expected {usual}.")
    elif link.mtu and not mtu and link.mtu < _MTU_FOR_4096:
        message = f"The MTU of {link.name} is {link.mtu}; full RDMA packets need {_MTU_FOR_4096}."
        yield part.warn("RoceMtu", message)
