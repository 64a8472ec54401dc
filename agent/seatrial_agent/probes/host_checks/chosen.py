"""Which host probes the settings ask for."""

import os
from pathlib import Path

from seatrial_agent.probes.host_checks.clock import ClockProbe
from seatrial_agent.probes.host_checks.cpu import CpuProbe
from seatrial_agent.probes.host_checks.disks import DiskProbe
from seatrial_agent.probes.host_checks.file_systems import FileSystems
from seatrial_agent.probes.host_checks.mount_table import host_root
from seatrial_agent.probes.host_checks.mounts import MountProbe
from seatrial_agent.probes.host_checks.nvme import NvmeProbe
from seatrial_agent.probes.host_checks.probe import HostProbe
from seatrial_agent.probes.host_checks.ram import RamProbe
from seatrial_agent.probes.settings import AUTOMATIC_HOST_PROBES, ProbeSettings
from seatrial_common.errors import InputError, suggest

_OF_THIS_MACHINE = {"disks", "clock"}
"""A copy of another machine's sysfs tree holds nothing of these."""
_MOST_PATHS, _LONGEST_PATH = 32, 1000


def host_probes(settings: ProbeSettings, *, live: bool) -> dict[str, HostProbe]:
    _check(settings)
    # CPU agents are for trying things out, often several on a machine that does other work.
    usual = set(AUTOMATIC_HOST_PROBES if settings.device == "gpu" else ())
    on = (usual if live else usual - _OF_THIS_MACHINE) | settings.enabled
    file_systems = FileSystems(host_root(settings.host_root), settings)
    disks, mounts = _tidied(settings.disks), _tidied(settings.required_mounts)
    probes: dict[str, HostProbe] = {
        "disks": DiskProbe(file_systems, disks, finds="disks" in on),
        "mounts": MountProbe(file_systems, mounts),
        "nvme": NvmeProbe(settings.sysfs, devices=Path("/dev") if live else None),
        "memory": RamProbe(settings.sysfs),
        "clock": ClockProbe(),
        "cpu": CpuProbe(settings.sysfs),
    }
    on |= {name for name, paths in (("disks", disks), ("mounts", mounts)) if paths}
    return {name: probe for name, probe in probes.items() if name in on - settings.disabled}


def _tidied(paths: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(str(Path(path)) for path in paths))


def _check(settings: ProbeSettings) -> None:
    for name in sorted(settings.enabled):
        if name not in AUTOMATIC_HOST_PROBES:
            advice = suggest(name, AUTOMATIC_HOST_PROBES)
            raise InputError(f"--enable: {name!r:.60} is not a probe that it can turn on. {advice}")
        if name in settings.disabled:
            raise InputError(f"--enable {name} and --disable {name} are both given. Drop one.")
    for flag, probe, paths in (
        ("--disk", "disks", settings.disks),
        ("--require-mount", "mounts", settings.required_mounts),
    ):
        if paths and probe in settings.disabled:
            raise InputError(f"{flag} needs the {probe} probe. Drop it, or --disable {probe}.")
        if len(paths) > _MOST_PATHS:
            raise InputError(f"{flag}: give {_MOST_PATHS} paths at most.")
        for path in paths:
            if not (path.startswith("/") and path.isprintable() and len(path) <= _LONGEST_PATH):
                raise InputError(f"{flag}: {path!r:.80} is not a full path. Write it like /data.")
            if ",/" in path or " /" in path:
                raise InputError(f"{flag}: {path!r:.80} is several paths. Repeat {flag} for each.")
    if settings.host_root and not os.path.isdir(settings.host_root / "etc"):  # noqa: PTH112
        raise InputError(
            f"--host-root: {settings.host_root} has no etc folder that this user can see. Give "
            "the folder where the host's / is, such as /proc/1/root."
        )
