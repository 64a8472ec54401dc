"""How an operator configures the probes."""

from dataclasses import dataclass
from pathlib import Path

from seatrial_catalog.results.health import Device

AUTOMATIC_HOST_PROBES = ("disks", "nvme", "memory", "clock", "cpu")
PROBES = ("gpu", "kernel-log", "network", "host", *AUTOMATIC_HOST_PROBES, "mounts", "site")
SETTLE_SECONDS = 600.0
"""The NVLinks of a rack of GB200s, and a subnet manager's first sweep of a large fabric, take
several minutes."""


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    state_dir: Path | None = None
    """Where latched faults outlive the agent. With None, nothing is written."""
    device: Device = "gpu"
    sysfs: Path = Path("/sys")
    kmsg: Path = Path("/dev/kmsg")
    profile: str | None = None
    catalog_dirs: tuple[Path, ...] = ()
    expect_ports: str | None = None
    interface: str | None = None
    """The network interface that collectives use, if one is configured."""
    rail_interfaces: tuple[str, ...] = ()
    """On a CPU, the network interface of each rail."""
    storage: tuple[str, ...] = ()
    """The folders that `storage/throughput` may write to, each as NAME=DIR."""
    soft_roce: bool = False
    """Whether Soft-RoCE devices may be the fabric's ports."""
    disabled: frozenset[str] = frozenset()
    enabled: frozenset[str] = frozenset()
    """Host probes to run although the device is a CPU, or the sysfs tree is a copy."""
    disks: tuple[str, ...] = ()
    """Paths of the host that jobs write to."""
    required_mounts: tuple[str, ...] = ()
    host_root: Path | None = None
    """Where the host's `/` is. With None it is looked for."""
    mount_deadline_seconds: float = 5.0
    some_gpus: bool = False
    """Whether this process was given only some of the node's GPUs, so that none is missed."""
    visible_gpus: str | None = None
    """The value of CUDA_VISIBLE_DEVICES, if only the GPUs that it names may be touched."""
    in_job: bool = False
    """Whether it runs in a user's job, where what only root can read cannot be asked for."""
    interval_seconds: float = 60.0
    """Between sweeps. Starting NVML is most of what an idle agent costs."""
    settle_seconds: float = SETTLE_SECONDS
    """How long links may train after a boot, a driver load or a reset. At 0 one reading decides."""
    gpu_deadline_seconds: float = 20.0
    """How long NVML may take. Without persistence mode it must first start every GPU."""

    def runs_site_check(self, name: str) -> bool:
        return self.disabled.isdisjoint((f"site/{name}", "site"))
