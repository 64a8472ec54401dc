"""Loads the built-in profiles and an operator's own, and finds those that fit a node."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import yaml

from seatrial_catalog.folders import files_in
from seatrial_catalog.hardware.profiles.floors import (
    Floor,
    TrafficPath,
    TrialShape,
    derived_floor,
    rdma_floor,
    stated_floor,
)
from seatrial_catalog.hardware.profiles.gpu_floors import one_gpu_floor
from seatrial_catalog.hardware.profiles.links import Links
from seatrial_catalog.hardware.profiles.model import GpuProfile, ProfileFile, SystemProfile
from seatrial_catalog.results.health import SOFT_ROCE, Inventory
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.workloads import Workload
from seatrial_common import documents
from seatrial_common.errors import InputError, suggest


@dataclass(frozen=True)
class Profiles:
    """Profiles by name, in order of precedence."""

    gpus: dict[str, GpuProfile]
    systems: dict[str, SystemProfile]

    def named(self, name: str | None) -> tuple[GpuProfile | None, SystemProfile | None]:
        if system := self.systems.get(name or ""):
            return self.gpus[system.gpu], system
        return self.gpus.get(name or ""), None

    def gpu_for(self, product: str | None, pci_id: str | None = None) -> GpuProfile | None:
        by_product = (gpu for gpu in self.gpus.values() if _matches(product, gpu.products))
        by_id = (gpu for gpu in self.gpus.values() if pci_id in gpu.pci_ids)
        return next(by_product, None) or next(by_id, None)

    def system_for(self, machine: str | None, gpu: GpuProfile) -> SystemProfile | None:
        for system in self.systems.values():
            if system.gpu == gpu.name and _matches(machine, system.machines):
                return system
        return None

    def floor(
        self,
        inventory: Inventory,
        *,
        collective: Collective,
        nodes: int,
        size_bytes: int,
        ranks_per_node: int,
        single_rail: bool = False,
        nvlink_domains: Collection[str | None] = (),
        path: TrafficPath = "default",
    ) -> Floor | None:
        """The floor for a trial of nodes like this one, or None where none can be known.

        `nvlink_domains` gives each node's domain, if the trial may use multi-node NVLink.
        """
        if not inventory.gpus:
            return None
        gpu, system = self._of(inventory)
        members = Counter(nvlink_domains)
        shape = TrialShape(
            collective=collective,
            nodes=nodes,
            size_bytes=size_bytes,
            ranks_per_node=ranks_per_node,
            single_rail=single_rail,
            nvlink_nodes=None if None in members else min(members.values(), default=None),
            path=path,
        )
        stated = system.floors if system and ranks_per_node == system.gpus else ()
        if gpu and ranks_per_node == (gpu.gpus_per_board or inventory.node_gpus):
            stated += gpu.floors
        return stated_floor(stated, shape) or derived_floor(Links.of(inventory, gpu, system), shape)

    def gpu_floor(self, inventory: Inventory, workload: Workload, metric: str) -> Floor | None:
        """The floor for one GPU's reading in a GEMM, a memory copy or a burn-in.

        A burn-in's bus bandwidth is its group's, so `floor` has that.
        """
        if not inventory.gpus:
            return None
        gpu, system = self._of(inventory)
        links = Links.of(inventory, gpu, system)
        return one_gpu_floor(workload, metric, links=links, gpu=gpu, system=system)

    def rdma_floor(self, inventory: Inventory, *, gpu_memory: bool) -> Floor | None:
        """None for software devices, and for EFA, whose ports state a rate that means nothing."""
        ports = [port for port in inventory.ports or () if not port.in_doubt and port.gbps]
        if not ports or inventory.fabric == "efa" or any(p.card == SOFT_ROCE for p in ports):
            return None
        links = Links.of(inventory, *self._of(inventory)) if inventory.gpus else None
        gbps = min(port.gbps for port in ports)
        return rdma_floor(links, gbps, gpu_memory=gpu_memory, rails=len(ports))

    def _of(self, inventory: Inventory) -> tuple[GpuProfile | None, SystemProfile | None]:
        gpu, system = self.named(inventory.profile)
        return gpu or self.gpu_for(inventory.gpus[0].product), system


def load_profiles(extra_dirs: Sequence[Path] = ()) -> Profiles:
    """An operator's profiles come before the built-in ones, and replace those of the same name."""
    own = [(path, documents.load(path, ProfileFile)) for path in files_in(extra_dirs, "profiles")]
    _refuse_repeated_names(own)
    profiles = Profiles({}, {})
    for file in [*(file for _, file in own), *_built_in()]:
        for gpu in file.gpus:
            profiles.gpus.setdefault(gpu.name, gpu)
        for system in file.systems:
            profiles.systems.setdefault(system.name, system)
    for path, file in own:
        for index, system in enumerate(file.systems):
            if system.gpu not in profiles.gpus:
                raise InputError(
                    f"{path}: systems[{index}].gpu: no GPU profile is named {system.gpu!r}. "
                    + suggest(system.gpu, profiles.gpus)
                )
    return profiles


@cache
def _built_in() -> tuple[ProfileFile, ...]:
    paths = sorted(Path(__file__).with_name("data").glob("*.yaml"))
    # With the parser that every agent has loaded already, for the kernel log's tables.
    return tuple(ProfileFile.model_validate(yaml.safe_load(path.read_bytes())) for path in paths)


def _refuse_repeated_names(files: Iterable[tuple[Path, ProfileFile]]) -> None:
    seen: dict[str, Path] = {}
    for path, file in files:
        for name in [gpu.name for gpu in file.gpus] + [system.name for system in file.systems]:
            if name in seen:
                raise InputError(
                    f"{path}: {name!r} is already defined in {seen[name]}. Rename one."
                )
            seen[name] = path


def _matches(text: str | None, patterns: Iterable[str]) -> bool:
    return text is not None and any(fnmatchcase(text.lower(), each.lower()) for each in patterns)
