"""The shape of an InfiniBand fabric: its hosts, its leaves, and the tiers above them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from seatrial_aggregator.topology.cabling import Cabling, Spellings
from seatrial_aggregator.topology.switches import from_cabling
from seatrial_aggregator.topology.wiring import Wiring
from seatrial_catalog.readers.ib_links import End, FabricDevice, Link, Listing
from seatrial_catalog.results.faults import SwitchPort
from seatrial_common.errors import InputError

_SWITCH_NAME = re.compile(r"MF\d+;([^:]+):")
_HOST_NAME = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\s+(\S+))?")
"""rdma-ndd writes `HOST DEVICE`. Factory descriptions and SHARP's nodes have more words."""
_LEAST_HOST_SHARE = 0.2
"""Of a leaf's cables. A spine may have a management host or two."""


@dataclass(frozen=True, slots=True)
class Cable:
    """From a switch. One between switches is there from each of its ends."""

    at: SwitchPort
    link: Link
    to_switch: bool


def switch_name(description: str) -> str:
    managed = _SWITCH_NAME.match(description)
    return managed[1] if managed else description.strip()


def host_and_nic(description: str) -> tuple[str, str | None] | None:
    found = _HOST_NAME.fullmatch(description.strip())
    return (found[1], found[2]) if found and found[1] != "localhost" else None


class Layout:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self._hosts = Spellings()
        switches = {key: one for key, one in listing.devices.items() if one.is_switch}
        given = {key: switch_name(one.description) for key, one in switches.items()}
        uses = Counter(given.values())
        # A name that several switches have is the factory's.
        self.names = {
            key: name if name and uses[name] == 1 else _anonymous(key, one)
            for key, one in switches.items()
            for name in [given[key]]
        }
        self.cables = {(one.at.switch, one.at.port): one for one in self._cables()}

    def _cables(self) -> Iterator[Cable]:
        links = self.listing.links
        for near, link in links.items():
            if link.far and near.device in self.names:
                yield self._cable(near, link.far, link)
            if link.far and link.far.device in self.names and link.far not in links:
                yield self._cable(link.far, near, link)

    def _cable(self, near: End, far: End, link: Link) -> Cable:
        switch, description = self.names[near.device], self.listing.devices[far.device].description
        host = None if far.device in self.names else host_and_nic(description)
        at = SwitchPort(
            switch=switch,
            port=near.port,
            node=self._hosts(host[0]) if host else None,
            nic=host[1] if host else None,
            peer=None if host else self.names.get(far.device, " ".join(description.split())),
            peer_port=far.port,
        )
        return Cable(at, link, far.device in self.names)

    @cached_property
    def nics(self) -> dict[str, list[SwitchPort]]:
        """By host."""
        nics = defaultdict(list)
        for cable in self.cables.values():
            if cable.at.node:
                nics[cable.at.node].append(cable.at)
        return dict(nics)

    @cached_property
    def trunks(self) -> dict[str, list[SwitchPort]]:
        """Each switch's cables to other switches."""
        trunks: dict[str, list[SwitchPort]] = {name: [] for name in self.names.values()}
        for _, cable in sorted(self.cables.items()):
            if cable.to_switch:
                trunks[cable.at.switch].append(cable.at)
        return trunks

    @cached_property
    def adapters_on(self) -> Counter[str]:
        return Counter(one.at.switch for one in self.cables.values() if not one.to_switch)

    @cached_property
    def tiers(self) -> dict[str, int]:
        """Leaves are tier 0."""
        return self._hops_from(
            {
                switch
                for switch, count in self.adapters_on.items()
                if count >= _LEAST_HOST_SHARE * (count + len(self.trunks[switch]))
            }
            or set(self.adapters_on)
        )

    @cached_property
    def uplinks(self) -> dict[str, list[SwitchPort]]:
        return self._upwards(self.tiers)

    def cabling(self) -> Cabling:
        leaves = {host: {at.switch for at in ports} for host, ports in self.nics.items()}
        if not leaves:
            raise InputError(
                "no adapter on a switch is described by its host's name. Run rdma-ndd on the "
                "nodes, or give the tool a --node-name-map."
            )
        above = self._upwards(self._hops_from(set().union(*leaves.values())))
        parents = {switch: {at.peer or "" for at in ports} for switch, ports in above.items()}
        pairs = {(at.switch, at.peer or "") for ports in self.trunks.values() for at in ports}
        placed = from_cabling(leaves, parents, pairs)
        return Cabling(
            placed.domains, placed.zones, Wiring.of(self.nics, self.uplinks), self.listing
        )

    def _hops_from(self, leaves: set[str]) -> dict[str, int]:
        hops: dict[str, int] = {}
        level, distance = leaves, 0
        while level:
            hops |= dict.fromkeys(level, distance)
            beyond = {at.peer for switch in level for at in self.trunks[switch] if at.peer}
            level, distance = {switch for switch in beyond if switch not in hops}, distance + 1
        return hops

    def _upwards(self, tiers: dict[str, int]) -> dict[str, list[SwitchPort]]:
        return {
            switch: [at for at in self.trunks[switch] if tiers[at.peer or ""] > tier]
            for switch, tier in sorted(tiers.items())
        }


def _anonymous(key: str, switch: FabricDevice) -> str:
    if key.startswith("S-"):
        return f"0x{key[2:]}"
    return f"LID {switch.lid}" if switch.guid is None else f"0x{switch.guid:016x}"
