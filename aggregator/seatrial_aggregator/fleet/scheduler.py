"""What the cluster's scheduler knows about nodes and their tenants."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from seatrial_catalog.results.scheduling import Scheduling
from seatrial_catalog.spec.certification import Taint


class Maintenance(StrEnum):
    """Work on a node that a trial or a placeholder would hold up."""

    DRIVER_UPGRADE = "its driver is being upgraded"
    DRIVER_RELEASED = "nvidia.com/gpu.deploy.client is not true, as during a driver upgrade"
    MIG_CHANGE = "its MIG layout is being changed"
    DRAIN = "it is being drained"
    REMEDIATION = "NVSentinel is resetting or rebooting it"


@dataclass(frozen=True)
class Listing:
    labels: dict[str, str]
    taints: tuple[Taint, ...] = ()
    has_gpus: bool = True
    allocatable: Mapping[str, str] = field(default_factory=dict)
    """Its devices and huge pages."""
    dra_gpus: int = 0
    """The whole GPUs that its ResourceSlices offer."""
    dra_mig_devices: int = 0
    capacity: Mapping[str, str] = field(default_factory=dict)
    """For each of `allocatable` that is below its capacity, that capacity."""
    gpu_replicas: int = 1
    """How many times the device plugin offers each GPU, as with time-slicing."""
    has_device_plugins: bool = True
    """False where the operator says that pods get their devices in some other way."""


class Scheduler:
    """This base class is for no scheduler, where only the agents know of tenants."""

    scheduling: Scheduling | None = None
    can_hold_busy_nodes = False
    """Whether a hold on a node that a tenant is using keeps the next tenant off."""

    def __init__(self) -> None:
        self.on_busy: Callable[[str, str], None] = lambda node, why: None
        """Told as a tenant arrives on a node, or maintenance begins."""
        self.on_devices: Callable[[], None] = lambda: None
        """Told whenever the devices that a node offers have changed."""

    @property
    def listings(self) -> Mapping[str, Listing] | None:
        """Every node of the cluster, with an agent or not."""
        return None

    def tenant_on(self, node: str) -> str | None:
        return None

    def maintenance_on(self, node: str) -> Maintenance | None:
        return None

    def why_busy(self, node: str) -> str | None:
        """Why the node must be left alone for now."""
        maintenance = self.maintenance_on(node)
        return self.tenant_on(node) or (maintenance.value if maintenance else None)

    def why_no_agent(self, node: str) -> str | None:
        return None

    async def look_again(self) -> None:
        """For a scheduler that is asked now and then, and whose last answer may be out of date."""

    async def shared_nodes(self) -> set[str]:
        """Those that other jobs use too, so that their speed proves little."""
        return set()

    async def hold(self, run: str, nodes: Collection[str], until: datetime) -> dict[str, str]:
        """Keep tenants off these nodes. Returns why, for each that could not be held.

        The hold outlasts this process, so that a run's nodes stay its own through a restart.
        """
        return {}

    async def release(self, run: str) -> None:
        pass
