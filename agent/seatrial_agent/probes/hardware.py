"""The readers of this host's real hardware, as the settings ask for them."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.gpu.maintenance import HostMaintenance
from seatrial_agent.probes.gpu.nvml import NvmlReader
from seatrial_agent.probes.gpu.share import VisibleGpus
from seatrial_agent.probes.host import SysfsHost
from seatrial_agent.probes.host_checks.chosen import host_probes
from seatrial_agent.probes.host_checks.mount_table import host_root
from seatrial_agent.probes.kernel.records import Kmsg
from seatrial_agent.probes.network.reader import SysfsNetwork, count_interfaces, is_interface_name
from seatrial_agent.probes.readers import Readers
from seatrial_agent.probes.settings import PROBES, ProbeSettings
from seatrial_common.errors import InputError, suggest

if TYPE_CHECKING:
    from seatrial_agent.site_checks.installed import InstalledCheck

_PROC = Path("/proc")


def real_readers(settings: ProbeSettings) -> Readers:
    site = site_checks(settings, "probe")
    _check(settings, (*PROBES, *(f"site/{name}" for name in site)))
    live = sysfs.is_live(settings.sysfs)
    on = (
        set(PROBES) - settings.disabled
        if settings.device == "gpu"
        else {"network"} - settings.disabled
    )
    rails = settings.rail_interfaces
    network = SysfsNetwork(
        settings.sysfs,
        live=live,
        interface=settings.interface,
        rails=rails,
        soft_roce=settings.soft_roce,
    )
    # A copy of a tree may be another host's, of which this process's limits say nothing. And the
    # limits of a pod's init container are not those of its workload.
    has_own_limits = (live or settings.in_job) and not settings.some_gpus
    host = SysfsHost(settings.sysfs, proc=_PROC if live else None, limits=has_own_limits)
    maintenance = HostMaintenance(
        settings.sysfs,
        proc=_PROC if live else None,
        marker=settings.state_dir / "pause" if settings.state_dir else None,
    )
    visible = None if settings.visible_gpus is None else VisibleGpus.parse(settings.visible_gpus)
    nvml = NvmlReader(settings.gpu_deadline_seconds, visible.names if visible else None)
    return Readers(
        gpu=nvml if "gpu" in on else None,
        network=network if "network" in on else None,
        kernel=Kmsg(settings.kmsg) if "kernel-log" in on else None,
        # Even with its findings off, the host's facts name the hardware and map the rails.
        host=host if settings.device == "gpu" else None,
        maintenance=maintenance if "gpu" in on else None,
        interfaces=partial(count_interfaces, rails) if rails and "network" in on else None,
        host_probes=host_probes(settings, live=live),
        site_checks=[one for name, one in site.items() if settings.runs_site_check(name)],
        boot_id=sysfs.text(_PROC / "sys/kernel/random/boot_id") or "",
    )


def site_checks(settings: ProbeSettings, run_as: str) -> dict[str, "InstalledCheck"]:
    if not settings.catalog_dirs:
        return {}  # An agent with none does not pay for their code.
    from seatrial_agent.site_checks.installed import installed_checks

    found = installed_checks(settings.catalog_dirs, host_root(settings.host_root))
    return {name: one for name, one in found.items() if one.definition.run_as == run_as}


def _check(settings: ProbeSettings, probes: tuple[str, ...]) -> None:
    for name in sorted(settings.disabled.difference(probes)):
        raise InputError(f"--disable: no probe is named {name!r}. {suggest(name, probes)}")
    if not 0 < settings.interval_seconds <= 3600:
        raise InputError("--probe-interval: it must be above 0 and at most 1h.")
    if settings.interface is not None and not is_interface_name(settings.interface):
        raise InputError(f"--interface: {settings.interface!r:.40} is not a name such as eth0.")
    if settings.expect_ports is not None and "network" in settings.disabled:
        raise InputError("--expect-ports needs the network probe. Drop it, or --disable network.")
    if settings.soft_roce and "network" in settings.disabled:
        raise InputError("--soft-roce needs the network probe. Drop it, or --disable network.")
    if settings.sysfs != ProbeSettings.sysfs and not (settings.sysfs / "class").is_dir():
        inner = settings.sysfs / "sys"
        advice = (
            f"Did you mean {inner}?" if inner.is_dir() else "Give the folder that holds class/."
        )
        raise InputError(f"--sysfs: {settings.sysfs} is not a sysfs tree. {advice}")
