"""Which switch ports a fault's cables are in. A run journals the part that concerns its nodes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from seatrial_aggregator.topology.domains import Domain
from seatrial_catalog.results.faults import FabricFault, FailedNode, SwitchPort
from seatrial_catalog.results.verdict import Verdict
from seatrial_common.model import Model

_Nic = tuple[str, int, str, int]
"""A NIC and its port, then the switch and its port. A fleet has these by the hundred thousand."""
_Uplink = tuple[int, str, int]
"""A switch's port, then the switch above and its port."""


class Wiring(Model):
    nics: dict[str, tuple[_Nic, ...]] = {}
    """By node."""
    uplinks: dict[str, tuple[_Uplink, ...]] = {}
    """By switch."""

    @classmethod
    def of(
        cls, nics: Mapping[str, Iterable[SwitchPort]], uplinks: Mapping[str, Iterable[SwitchPort]]
    ) -> Self:
        return cls(
            nics={
                node: tuple((at.nic or "", at.peer_port or 1, at.switch, at.port) for at in ports)
                for node, ports in nics.items()
            },
            uplinks={
                switch: tuple((at.port, at.peer or "", at.peer_port or 0) for at in ports)
                for switch, ports in uplinks.items()
            },
        )

    def of_nodes(self, names: Mapping[str, str]) -> "Wiring":
        """`names` maps each node to the file's name for it."""
        nics = {node: self.nics[filed] for node, filed in names.items() if filed in self.nics}
        switches = self._and_above({nic[2] for own in nics.values() for nic in own})
        return Wiring(nics=nics, uplinks={s: self.uplinks.get(s, ()) for s in sorted(switches)})

    def named_in(
        self, verdict: Verdict, domains: Mapping[str, Domain], rails: Mapping[str, Sequence[str]]
    ) -> Verdict:
        """`domains` and `rails`, the NIC of each rail, are by node."""
        failed = tuple(
            node.model_copy(update={"switch_ports": self._behind(node) or None})
            for node in verdict.failed
        )
        fabric = tuple(
            fault.model_copy(update={"switch_ports": self._way_up(fault, domains, rails) or None})
            if fault.kind == "uplink"
            else fault
            for fault in verdict.fabric
        )
        return verdict.model_copy(update={"failed": failed, "fabric": fabric})

    def _behind(self, node: FailedNode) -> tuple[SwitchPort, ...]:
        blamed = {part.value for part in node.parts if part.is_nic}
        return tuple(
            SwitchPort(switch=switch, port=port, node=node.name, nic=nic, peer_port=number)
            for nic, number, switch, port in sorted(self.nics.get(node.name, ()))
            if not blamed.isdisjoint((nic, f"{nic}/{number}"))
        )

    def _way_up(
        self, fault: FabricFault, domains: Mapping[str, Domain], rails: Mapping[str, Sequence[str]]
    ) -> tuple[SwitchPort, ...]:
        domain, rail = fault.domains or (), fault.rail
        inside = {node for node, own in domains.items() if own[: len(domain)] == domain}
        switches = {
            switch
            for node in inside
            for nic, _, switch, _ in self.nics.get(node, ())
            if rail is None or nic in rails.get(node, ())[rail : rail + 1]
        }
        if any(domains[node] != domain for node in inside):
            # A domain of several racks ends below the switches that it shares with the others.
            shared = self._and_above(self._leaves(domains.keys() - inside))
            above = self._parents(switches)
            while above.isdisjoint(shared) and (higher := self._parents(above)):
                switches, above = above, higher
        return tuple(
            SwitchPort(switch=switch, port=port, peer=peer, peer_port=peer_port)
            for switch in sorted(switches)
            for port, peer, peer_port in self.uplinks.get(switch, ())
        )

    def _leaves(self, nodes: Iterable[str]) -> set[str]:
        return {nic[2] for node in nodes for nic in self.nics.get(node, ())}

    def _parents(self, switches: Iterable[str]) -> set[str]:
        return {peer for switch in switches for _, peer, _ in self.uplinks.get(switch, ())}

    def _and_above(self, switches: set[str]) -> set[str]:
        seen: set[str] = set()
        while switches:
            seen |= switches
            switches = self._parents(switches) - seen
        return seen
