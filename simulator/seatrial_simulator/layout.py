"""The racks and blocks of a scenario's nodes, and the place of each fault."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seatrial_aggregator.topology.labels import ZONE_KEY
from seatrial_common.errors import InputError, suggest
from seatrial_simulator.faults import OWN_DEFAULTS, SPINES, UPLINKS, FaultKind, PlantedFault
from seatrial_simulator.hardware import HARDWARE, Hardware
from seatrial_simulator.scenario import Scenario


@dataclass(frozen=True, kw_only=True)
class Site:
    name: str
    hardware: Hardware
    zone: str
    domains: tuple[str, ...]
    """Its block, if there are any, and its rack: as cabled, whatever its labels say."""
    labels: dict[str, str]

    @property
    def rack(self) -> str:
        return self.domains[-1]


class Layout:
    def __init__(self, scenario: Scenario) -> None:
        self._rng = random.Random(f"layout {scenario.seed}")
        self._taken: set[str] = set()
        self.sites = {site.name: site for site in self._build(scenario)}
        self.members: dict[str, list[Site]] = {}
        """By rack and by block."""
        for site in self.sites.values():
            for domain in site.domains:
                self.members.setdefault(domain, []).append(site)
        for fault in scenario.faults:
            self._taken.update([fault.node, fault.domain, *fault.nodes])

    def place(self, fault: PlantedFault) -> PlantedFault:
        """The fault with every place filled in. One that does not exist is an InputError."""
        own, defaults = fault.own_fields, OWN_DEFAULTS.get(fault.kind, {})
        places: dict[str, object] = {
            k: defaults[k] for k in defaults.keys() - fault.model_fields_set
        }
        if "nodes" in own:
            places["nodes"] = self._several(fault)
        if "node" in own:
            places["node"] = name = self._one("node", fault.node, list(self.sites))
            places |= self._parts(fault, self.sites[name])
        if "domain" in own:
            places["domain"] = name = self._domain(fault)
            inside = self.members[name] if name else self.sites.values()
            places |= self._parts(fault, next(iter(inside)))
        return fault.model_copy(update=places)

    def _domain(self, fault: PlantedFault) -> str:
        """Empty for the spine of a fleet with no blocks, which joins all its racks."""
        racks = dict.fromkeys(site.rack for site in self.sites.values())
        if fault.kind not in SPINES:
            is_block = fault.kind in UPLINKS and fault.domain not in ("", *racks)
            return self._one("domain", fault.domain, list(self.members if is_block else racks))
        if blocks := [name for name in self.members if name not in racks]:
            return self._one("domain", fault.domain, blocks)
        if fault.domain:
            raise InputError(
                "domain: a spine joins the racks of a block, and this fleet has no blocks. Leave "
                "the domain out, or give a scenario file with racksPerBlock."
            )
        return ""

    def _build(self, scenario: Scenario) -> Iterator[Site]:
        number = rack = block = racks_in_block = 0
        zone = None
        for group in scenario.nodes:
            bare = set(self._rng.sample(range(group.count), round(group.count * group.unlabelled)))
            for place in range(group.count):
                if place % scenario.nodes_per_rack == 0:
                    if zone != group.zone or racks_in_block == scenario.racks_per_block:
                        zone, block, racks_in_block = group.zone, block + 1, 0
                    rack, racks_in_block = rack + 1, racks_in_block + 1
                number += 1
                where = {"seatrial.dev/block": f"block-{block}"} if scenario.racks_per_block else {}
                where["seatrial.dev/rack"] = f"rack-{rack}"
                labels = {ZONE_KEY: group.zone} if group.zone else {}
                yield Site(
                    name=f"gpu-{number:04}",
                    hardware=HARDWARE[group.hardware],
                    zone=group.zone,
                    domains=tuple(where.values()),
                    labels=labels | ({} if place in bare else where) | group.labels,
                )

    def _one(self, field: str, given: str, names: Sequence[str]) -> str:
        if given and given not in names:
            raise InputError(f"{field}: there is no {given!r:.80}. {suggest(given, names)}")
        name = given or self._rng.choice([n for n in names if n not in self._taken] or names)
        self._taken.add(name)
        return name

    def _several(self, fault: PlantedFault) -> tuple[str, ...]:
        names = list(self.sites)
        nodes = tuple(dict.fromkeys(self._one("nodes", name, names) for name in fault.nodes))
        if fault.kind is FaultKind.BOUNDARY:
            nodes = nodes or tuple(names[: len(names) // 2])
            if not 0 < len(nodes) < len(names):
                raise InputError("nodes: a boundary needs nodes on both of its sides.")
            return nodes
        if not nodes and len(names) > 1:
            first = self._one("nodes", "", names)
            nodes = first, self._one("nodes", "", [name for name in names if name != first])
        if len(nodes) != 2:
            raise InputError("nodes: a path needs exactly two nodes.")
        return nodes

    def _parts(self, fault: PlantedFault, site: Site) -> dict[str, object]:
        hardware, parts = site.hardware, dict[str, object]()
        if fault.kind is FaultKind.PCIE_DOWNTRAINED and not hardware.pcie_generation:
            raise InputError(f"node: the GPUs of {site.name} are not on PCIe. Name another node.")
        for field, given, count in (
            ("gpu", fault.gpu, hardware.gpus),
            ("nic", fault.nic, hardware.ports),
            ("rail", fault.rail, hardware.gpus),
            *(("nics", nic, hardware.ports) for nic in fault.nics),
        ):
            if given is not None and given >= count:
                raise InputError(f"{field}: {site.name} has 0 to {count - 1}, and no {given}.")
            if given is None and field in fault.own_fields and fault.kind not in UPLINKS + SPINES:
                parts[field] = self._rng.randrange(count)
        if "nics" in fault.own_fields:
            nics = fault.nics or self._nics_on_two_rails(hardware)
            parts["nics"] = tuple(sorted(set(nics)))
        return parts

    def _nics_on_two_rails(self, hardware: Hardware) -> list[int]:
        gpus = self._rng.sample(range(hardware.gpus), 2)
        return [self._rng.choice(hardware.nics_beside(gpu)) for gpu in gpus]
