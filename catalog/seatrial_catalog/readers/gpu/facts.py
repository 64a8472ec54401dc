"""Raw GPU readings. A reading that the GPU does not support is None, never zero."""

from enum import IntEnum
from typing import Literal

from seatrial_common.model import Model


class NvmlError(IntEnum):
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    INSUFFICIENT_POWER = 8
    DRIVER_NOT_LOADED = 9
    LIBRARY_NOT_FOUND = 12
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    VERSION_MISMATCH = 18
    UNKNOWN = 999


class GpuProcess(Model):
    pid: int
    owner: Literal["agent", "other", "unseen"] = "other"
    """`unseen`: its id is of a PID namespace that the agent cannot look into."""
    name: str | None = None


class NvlinkFabric(Model):
    state: int
    status: int
    health: int | None = None
    """NVML's summary, which only newer drivers give."""
    health_mask: int | None = None
    cluster: str
    clique: int


class NvlinkState(IntEnum):
    DOWN = 0
    ACTIVE = 1
    ASLEEP = 2
    """It saves power while idle, and wakes for traffic."""
    TRAFFIC_DISABLED = 3


class Nvlinks(Model):
    """Each list is indexed by the link's number. A fleet has 144 links a node, so no objects."""

    states: tuple[int | None, ...] = ()
    errors: tuple[int | None, ...] = ()
    recoveries: tuple[int | None, ...] = ()
    bytes_moved: tuple[int | None, ...] = ()
    """Sent and received."""
    to_switches: bool | None = None

    @property
    def up(self) -> list[int]:
        working = (NvlinkState.ACTIVE, NvlinkState.ASLEEP)
        return [link for link, state in enumerate(self.states) if state in working]


class GpuReading(Model):
    index: int
    uuid: str | None = None
    pci_address: str | None = None
    pci_id: str | None = None
    product: str | None = None
    vbios: str | None = None
    serial: str | None = None
    error: int | None = None
    """The NVML error that ended the reading."""
    hung: bool = False
    unread: dict[str, int] = {}
    """The NVML error of each reading that failed though the GPU supports it."""

    recovery_action: int | None = None
    ecc_enabled: bool | None = None
    sram_threshold_exceeded: bool | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    remapped_uncorrectable_rows: int | None = None
    retirement_pending: bool | None = None
    retired_pages: int | None = None
    repair_pending: bool | None = None
    """A memory channel or a group of cores is to be replaced with a spare one."""
    memory_unrepairable: bool | None = None
    inforom_corrupt: bool | None = None
    counters: dict[str, int] = {}
    """eccCorrected, eccUncorrected, pcieReplays, nvlinkRecoveries and nvlinkErrors."""

    utilization: int | None = None
    sm_clock_mhz: int | None = None
    clock_reasons: int | None = None
    sustained_clock_reasons: int | None = None
    temperature: int | None = None
    slowdown_temperature: int | None = None
    memory_temperature: int | None = None
    max_memory_temperature: int | None = None
    power_watts: int | None = None
    power_limit_watts: int | None = None
    default_power_limit_watts: int | None = None

    pcie_generation: int | None = None
    pcie_width: int | None = None
    max_pcie_generation: int | None = None
    """The most that the GPU and its slot can do together."""
    max_pcie_width: int | None = None
    active_nvlinks: int | None = None
    """Those that are asleep count too."""
    nvlinks: Nvlinks | None = None
    nvlink_peers_unreachable: int | None = None
    fabric: NvlinkFabric | None = None

    persistence_mode: bool | None = None
    mig_enabled: bool | None = None
    memory_used_mib: int | None = None
    memory_total_mib: int | None = None
    processes: tuple[GpuProcess, ...] = ()

    @property
    def answered(self) -> bool:
        return self.error is None and not self.hung

    @property
    def needs_reset(self) -> bool:
        """Whether it shows a sign that only a reset takes away."""
        reset, drain_and_reset, bus_reset = 1, 4, 6
        return bool(
            self.recovery_action in (reset, drain_and_reset, bus_reset)
            or self.remap_pending
            or self.repair_pending
            or self.counters.get("eccUncorrected")
        )


class GpuFacts(Model):
    driver: str | None = None
    error: int | None = None
    """The NVML error that kept the library from starting."""
    hung: bool = False
    crash: str | None = None
    gpus: tuple[GpuReading, ...] = ()
    listed: int | None = None
    """How many the driver lists, where only those of CUDA_VISIBLE_DEVICES were read."""
