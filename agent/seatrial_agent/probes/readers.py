"""The interfaces for reading hardware. A reader reports trouble as facts and never raises."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from seatrial_agent.probes.gpu.maintenance import MaintenanceSign
from seatrial_agent.probes.host import HostFacts
from seatrial_agent.probes.host_checks.probe import HostProbe
from seatrial_agent.probes.kernel.records import KernelBatch
from seatrial_agent.probes.network.facts import NetworkFacts, Port
from seatrial_catalog.readers.gpu.facts import GpuFacts, GpuReading

if TYPE_CHECKING:
    from seatrial_agent.site_checks.installed import InstalledCheck


class GpuReader(Protocol):
    async def read(self) -> GpuFacts: ...

    def samples(self) -> AsyncGenerator[GpuReading]:
        """Each GPU's readings, several times a second until closed."""


class NetworkReader(Protocol):
    async def read(self) -> NetworkFacts: ...

    async def recount(self, ports: Sequence[Port]) -> Sequence[Port]:
        """The same ports with their counters as of now. Quick: every trial waits for it."""

    async def links_have_changed(self, ports: Sequence[Port]) -> bool:
        """Whether any of these has left the state that it has here. Cheap: it is polled."""


class KernelReader(Protocol):
    def read(self) -> KernelBatch:
        """A bounded number of the records not yet read, without blocking."""

    async def wait(self) -> None:
        """Return when there may be more to read."""


class HostReader(Protocol):
    async def read(self) -> HostFacts: ...


class MaintenanceReader(Protocol):
    async def read(self, *, again: bool) -> MaintenanceSign | None:
        """A sign of a reset or an upgrade. It is asked before NVML is read, and `again` after."""


@dataclass(frozen=True, kw_only=True)
class Readers:
    """A probe with no reader is off, and gives no findings."""

    gpu: GpuReader | None = None
    network: NetworkReader | None = None
    kernel: KernelReader | None = None
    host: HostReader | None = None
    maintenance: MaintenanceReader | None = None
    interfaces: Callable[[], Sequence[Port]] | None = None
    """The interfaces that are a CPU's rails, as ports with their counters as of now."""
    host_probes: Mapping[str, HostProbe] = field(default_factory=dict)
    site_checks: Sequence["InstalledCheck"] = ()
    boot_id: str = ""
