"""What the host probes and site checks read. Similar nodes are compared by `HostParts`."""

from typing import Literal

from seatrial_common.model import Model, compact


@compact
class SharedMount:
    path: str
    state: Literal["up", "in-doubt", "down"]
    """It is `down` once every other node has had time to notice a fault of the server's."""
    source: str | None = None
    """The same on nodes that mount it from the same server. None if it is not mounted."""


@compact
class SiteReading:
    check: str
    metric: str
    value: float
    """It follows the reading in steps, so that noise does not make the inventory new."""
    better: Literal["higher", "lower"]
    tolerance: float


@compact
class HostParts:
    memory_mib: int | None = None
    """That of the CPUs. A GPU's that the kernel manages, as on Grace, is not counted."""
    dimms: int | None = None
    cpus: int | None = None
    nvme_drives: int | None = None
    governors: tuple[str, ...] | None = None
    is_virtual: bool | None = None
    shared_mounts: tuple[SharedMount, ...] | None = None
    site_readings: tuple[SiteReading, ...] | None = None
    site_checks: tuple[str, ...] | None = None
    """The names of those that it runs as probes."""


@compact
class FileSystem:
    path: str
    type: str
    shared: bool
    read_only: bool
    size_bytes: int | None = None
    available_bytes: int | None = None
    inodes: int | None = None
    free_inodes: int | None = None


@compact
class NvmeHealth:
    """From the drive's SMART log."""

    critical_warning: int
    spare_percent: int
    used_percent: int
    media_errors: int


@compact
class NvmeDrive:
    name: str
    pci_address: str | None = None
    model: str | None = None
    serial: str | None = None
    firmware: str | None = None
    state: str | None = None
    pcie_width: int | None = None
    max_pcie_width: int | None = None
    """The most that the drive and its slot can do together."""
    too_hot: bool | None = None
    health: NvmeHealth | None = None


@compact
class MemoryErrors:
    """Since the boot, on a DIMM, or on a controller that could not say which DIMM."""

    name: str
    corrected: int
    uncorrected: int


class HostReadings(Model):
    """A node's `host` facts. What was not read is absent."""

    disks: tuple[FileSystem, ...] | None = None
    mounts: tuple[FileSystem, ...] | None = None
    nvme: tuple[NvmeDrive, ...] | None = None
    memory_errors: tuple[MemoryErrors, ...] | None = None
    clock_synchronized: bool | None = None
