"""What the machine around the GPUs looks like: its model, PCI tree and driver set-up."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.privileges import Memlock, read_memlock
from seatrial_catalog.results.health import Fabric

EFA_DEVICES = ("0xefa0", "0xefa1", "0xefa2", "0xefa3")
_NVIDIA, _MELLANOX, _AMAZON = "0x10de", "0x15b3", "0x1d0f"
_GPU_CLASSES, _NVSWITCH_CLASS, _INFINIBAND_CLASS = ("0x0300", "0x0302"), "0x0680", "0x0207"
_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem")
_FIRST_EXTENDED_CAPABILITY, _ACS_CAPABILITY, _MOST_CAPABILITIES = 0x100, 0x0D, 64
_USERS_CONFIG_BYTES = 64
"""All that the kernel shows a user of a PCI device's configuration."""
_HOST_PID_NAMESPACE = "pid:[4026531836]"
_NO_SERIAL = re.compile(r"(?i)to be filled|not (specified|applicable)|default|none|0+$|system ser")
_TOPOLOGY_SETTING = re.compile(r"^NCCL_TOPO_FILE=(.+)", re.MULTILINE)
_DEFAULT_TOPOLOGY = "/var/run/nvidia-topologyd/virtualTopology.xml"
_CLOUDS = re.compile(r"Amazon EC2(?!.*metal)|Microsoft|Google|QEMU|KVM|VMware|Xen|OpenStack")


@dataclass(frozen=True, kw_only=True)
class PciGpu:
    address: str
    device_id: str
    pci_path: tuple[str, ...] = ()
    numa_node: int | None = None
    slot_width: int | None = None
    acs_bridges: tuple[str, ...] = ()
    """The switch ports above it that send peer-to-peer traffic up to the CPU."""
    acs_is_hidden: bool = False
    """Whether this process may not read that setting."""
    iommu_translates: bool = False


@dataclass(frozen=True, kw_only=True)
class HostFacts:
    machine: str | None = None
    serial: str | None = None
    virtual: bool = False
    gpus: tuple[PciGpu, ...] = ()
    has_pci_bus: bool = False
    """If no PCI bus can be read, an empty list of GPUs proves nothing."""
    fabric_on_bus: Fabric | None = None
    """The kind of RDMA card on the PCI bus, which shows even while its driver is not loaded."""
    fabric_manager: bool | None = None
    """Whether it runs. None without NVSwitches, or where the host's processes are out of sight."""
    gpu_direct: bool | None = None
    driver_module: str | None = None
    """The version of the NVIDIA kernel module that is loaded."""
    imex: bool | None = None
    """Whether an IMEX channel is in sight, and the host's own daemon runs."""
    has_nccl_topology: bool | None = None
    """Whether NCCL, started by the agent, would find a file that describes the PCIe tree."""
    memlock: Memlock | None = None
    """This process's limits on locked memory, where they apply to it."""
    has_nvswitches: bool = False


def sees_host_processes(proc: Path = Path("/proc")) -> bool:
    try:
        is_on_host = str((proc / "self/ns/pid").readlink()) == _HOST_PID_NAMESPACE
    except OSError:
        return False
    # Mounted with hidepid, /proc shows a user none of root's processes.
    return is_on_host and sysfs.text(proc / "1/comm") is not None


class SysfsHost:
    def __init__(self, root: Path, *, proc: Path | None, limits: bool = False) -> None:
        """`proc` is None for a captured tree, of whose machine this one's /proc says nothing."""
        self._root, self._proc, self._limits = root, proc, limits
        self._thread = sysfs.OffLoop[HostFacts]()
        self._daemons: dict[Callable[[Path], bool], Path | None] = {}

    async def read(self) -> HostFacts:
        return await self._thread.run(self._read)

    def _read(self) -> HostFacts:
        gpus, switches = [], False
        fabric: Fabric | None = None
        devices = sysfs.children(self._root / "bus/pci/devices")
        for device in devices:
            vendor = sysfs.text(device / "vendor")
            if vendor not in (_NVIDIA, _MELLANOX, _AMAZON):
                continue
            pci_class = (sysfs.text(device / "class") or "")[:6]
            if vendor == _NVIDIA and pci_class in _GPU_CLASSES:
                gpus.append(_read_gpu(device))
            elif vendor == _NVIDIA and pci_class == _NVSWITCH_CLASS:
                switches = True
            elif vendor == _MELLANOX and pci_class == _INFINIBAND_CLASS:
                fabric = "ib"
            elif vendor == _AMAZON and sysfs.text(device / "device") in EFA_DEVICES:
                fabric = "efa"
        names = (
            sysfs.text(self._root / "class/dmi/id" / f) for f in ("sys_vendor", "product_name")
        )
        machine = " ".join(filter(None, names)) or None
        serial = sysfs.text(self._root / "class/dmi/id/product_serial")
        return HostFacts(
            machine=machine,
            serial=None if _NO_SERIAL.match(serial or "") else serial,
            virtual=bool(_CLOUDS.match(machine or "")) or self._has_hypervisor(),
            gpus=tuple(gpus),
            has_pci_bus=bool(devices),
            fabric_on_bus=fabric,
            fabric_manager=self._runs(_is_fabric_manager) if switches else None,
            gpu_direct=self._has_gpu_direct(),
            driver_module=sysfs.text(self._root / "module/nvidia/version"),
            imex=self._has_imex(),
            has_nccl_topology=self._has_nccl_topology(),
            memlock=read_memlock() if self._limits else None,
            has_nvswitches=switches,
        )

    def _has_hypervisor(self) -> bool:
        return self._proc is not None and b" hypervisor" in sysfs.raw(self._proc / "cpuinfo")

    def _has_imex(self) -> bool | None:
        if self._proc is None:
            return None
        channels = sysfs.children(self._proc.parent / "dev/nvidia-caps-imex-channels")
        return bool(channels and self._runs(_is_host_imex))

    def _has_nccl_topology(self) -> bool | None:
        """It looks where NCCL does. In a container, that is not among the host's files."""
        if self._proc is None:
            return None
        root = self._proc.parent
        own = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")  # noqa: PTH111
        files = (sysfs.raw(root / name.lstrip("/"), 1 << 16) for name in (own, "etc/nccl.conf"))
        named = (path for file in files for path in _TOPOLOGY_SETTING.findall(os.fsdecode(file)))
        path = os.environ.get("NCCL_TOPO_FILE") or next(named, _DEFAULT_TOPOLOGY)
        return bool(sysfs.raw(root / path.lstrip("/"), 1))

    def _runs(self, is_it: Callable[[Path], bool]) -> bool | None:
        if self._proc is None or not sees_host_processes(self._proc):
            return None
        if not ((known := self._daemons.get(is_it)) and is_it(known)):
            processes = (path for path in self._proc.iterdir() if path.name.isdigit())
            self._daemons[is_it] = next(filter(is_it, processes), None)
        return self._daemons[is_it] is not None

    def _has_gpu_direct(self) -> bool | None:
        modules = self._root / "module"
        if any((modules / name).is_dir() for name in _PEER_MEMORY_MODULES):
            return True
        taint = sysfs.text(modules / "nvidia/taint")
        # Only the open driver offers DMA-BUF, and only the proprietary one taints with P.
        return None if taint is None else "P" not in taint


def _is_fabric_manager(process: Path) -> bool:
    # The kernel keeps 15 characters of a name.
    return (sysfs.text(process / "comm") or "").startswith("nv-fabricmanage")


def _is_host_imex(process: Path) -> bool:
    """One in a pod serves that pod's ComputeDomain alone."""
    is_imex = sysfs.text(process / "comm") == "nvidia-imex"
    return is_imex and b"kubepods" not in sysfs.raw(process / "cgroup")


def _read_gpu(device: Path) -> PciGpu:
    path, folder = sysfs.pci_path(device), sysfs.real(device)
    bridges = list(folder.parents)[: max(0, len(path) - 1)]
    return PciGpu(
        address=device.name,
        device_id=(sysfs.text(device / "device") or "").removeprefix("0x"),
        pci_path=path,
        numa_node=sysfs.integer(device / "numa_node"),
        slot_width=sysfs.integer(bridges[0] / "max_link_width") if bridges else None,
        acs_bridges=tuple(bridge.name for bridge in bridges[:-1] if _validates_sources(bridge)),
        acs_is_hidden=any(
            len(sysfs.raw(bridge / "config", 256)) == _USERS_CONFIG_BYTES for bridge in bridges[:-1]
        ),
        iommu_translates=(sysfs.text(device / "iommu_group/type") or "").startswith("DMA"),
    )


def _validates_sources(bridge: Path) -> bool:
    """What lspci shows as `ACSCtl: SrcValid+`. Only root can read that far into the file."""
    offset = _FIRST_EXTENDED_CAPABILITY
    for _ in range(_MOST_CAPABILITIES):
        entry = sysfs.raw(bridge / "config", 8, offset)
        if len(entry) < 8 or offset < _FIRST_EXTENDED_CAPABILITY:
            break
        header = int.from_bytes(entry[:4], "little")
        if header & 0xFFFF == _ACS_CAPABILITY:
            return bool(entry[6] & 1)
        offset = header >> 20 & 0xFFC
    return False
