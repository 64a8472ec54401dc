"""A job's share of a node's GPUs, as CUDA_VISIBLE_DEVICES gives it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from seatrial_agent.probes.expectation import ExpectedHardware
from seatrial_agent.probes.host import HostFacts
from seatrial_catalog.readers.gpu.facts import GpuFacts
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import NODE

# CUDA reads an index as strtoul does, and ignores what follows its digits.
_ENTRY = re.compile(r"\+?(?P<index>\d{1,9})(?!\d)|GPU-[0-9a-fA-F-]{1,64}$", re.ASCII)
_MOST_ENTRIES = 256


@dataclass(frozen=True)
class VisibleGpus:
    names: tuple[str, ...] = ()
    """Indexes, and the beginnings of UUIDs."""
    has_mig: bool = False
    """Whether the list ended at a MIG device."""

    @classmethod
    def parse(cls, value: str) -> Self:
        names: list[str] = []
        for entry in map(str.strip, value.split(",")[:_MOST_ENTRIES]):
            if not (found := _ENTRY.match(entry)):
                return cls(tuple(names), has_mig=entry.startswith("MIG-"))
            name = str(int(found["index"])) if found["index"] else entry
            if name in names:
                return cls()  # CUDA refuses the whole list.
            names.append(name)
        return cls(tuple(names))

    def node_gpus(
        self, facts: GpuFacts | None, host: HostFacts, expected: ExpectedHardware
    ) -> int | None:
        """How many the node has, if these are only some of them.

        Under a device cgroup NVML lists only the job's, while the PCI bus still shows them all.
        """
        present = max(len(host.gpus), (facts and facts.listed) or 0)
        wanted = expected.system.gpus if expected.system else 0
        whole = wanted if wanted and expected.holds_for(present, wanted) else present
        return max(whole, present) if len(self.names) < whole else None

    def judge(self, facts: GpuFacts) -> Iterator[Finding]:
        if self.has_mig:
            message = "CUDA_VISIBLE_DEVICES names a MIG device. Only whole GPUs can be checked."
            yield NODE.unknown("MigDeviceGiven", message)
        elif not self.names:
            message = "CUDA_VISIBLE_DEVICES gives no GPU. Ask the scheduler for GPUs, or unset it."
            yield NODE.unknown("NoGpu", message)
        if len(facts.gpus) < len(self.names):
            yield NODE.unknown(
                "GpuNotListed",
                f"CUDA_VISIBLE_DEVICES names {self.names[len(facts.gpus)]}, which does not match "
                f"exactly one of the {facts.listed} GPUs that the driver lists. CUDA ignores it "
                "and the rest of the list. Compare the variable with nvidia-smi -L.",
            )

    def addresses(self, facts: GpuFacts | None) -> Sequence[str] | None:
        """None unless the address of every one of them is known."""
        known = [gpu.pci_address for gpu in facts.gpus if gpu.pci_address] if facts else []
        return known if known and len(known) == len(self.names) and not self.has_mig else None
