"""The options that configure the probes, for `check` and `agent`."""

from dataclasses import dataclass, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seatrial.options.flags import seconds

if TYPE_CHECKING:
    from seatrial_agent.probes.settings import ProbeSettings


class DeviceChoice(StrEnum):
    GPU = "gpu"
    CPU = "cpu"


DeviceOption = Annotated[
    DeviceChoice, typer.Option("--device", help="With cpu, GPUs and their kernel log are ignored.")
]
SysfsOption = Annotated[
    Path, typer.Option("--sysfs", metavar="DIR", help="The sysfs tree: a mount, or a copy of one.")
]
KmsgOption = Annotated[
    Path,
    # A log that this user may not read is a finding, and no mistake in the command.
    typer.Option(
        "--kmsg", metavar="FILE", readable=False, help="The kernel log, in the format of /dev/kmsg."
    ),
]
ProfileOption = Annotated[
    str | None,
    typer.Option("--profile", metavar="NAME", help="The hardware profile. Default: detected."),
]
CatalogOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--catalog", metavar="DIR", help="A folder of your own catalog files. Repeatable."
    ),
]
ExpectPortsOption = Annotated[
    str | None,
    typer.Option(
        "--expect-ports",
        metavar="NxRATE",
        help="How many network ports a node must have, and their Gb/s, such as 8x400.",
    ),
]
InterfaceOption = Annotated[
    str | None,
    typer.Option("--interface", metavar="NAME", help="The network interface that collectives use."),
]
SoftRoceOption = Annotated[
    bool, typer.Option("--soft-roce", help="Count Soft-RoCE (rxe) devices as network ports.")
]
DisableOption = Annotated[
    list[str] | None,
    typer.Option(
        "--disable",
        metavar="PROBE",
        help="Turn a probe off: gpu, kernel-log, network, host, disks, nvme, memory, clock, cpu, "
        "site or site/NAME. Repeatable.",
    ),
]
EnableOption = Annotated[
    list[str] | None,
    typer.Option(
        "--enable",
        metavar="PROBE",
        help="With --device cpu, turn a probe on: disks, nvme, memory, clock or cpu. Repeatable.",
    ),
]
DiskOption = Annotated[
    list[str] | None,
    typer.Option(
        "--disk",
        metavar="PATH",
        help="A path on the host that must have free space. Repeatable.",
    ),
]
RequireMountOption = Annotated[
    list[str] | None,
    typer.Option(
        "--require-mount",
        metavar="PATH",
        help="A path on the host that must be mounted and responding. Repeatable.",
    ),
]
HostRootOption = Annotated[
    Path | None,
    typer.Option(
        "--host-root",
        metavar="DIR",
        help="In a container: where the host's / is mounted. Default: detected.",
    ),
]
SettleTimeOption = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION",
        help="How long links may train after a boot, a driver load or a reset. Default: 10m.",
    ),
]


@dataclass(frozen=True)
class ProbeOptions:
    """Each field's flag is its name, with hyphens."""

    device: DeviceOption = DeviceChoice.GPU
    interface: InterfaceOption = None
    profile: ProfileOption = None
    expect_ports: ExpectPortsOption = None
    soft_roce: SoftRoceOption = False
    catalog: CatalogOption = None
    disable: DisableOption = None
    enable: EnableOption = None
    disk: DiskOption = None
    require_mount: RequireMountOption = None
    host_root: HostRootOption = None
    sysfs: SysfsOption = Path("/sys")
    kmsg: KmsgOption = Path("/dev/kmsg")
    settle_time: SettleTimeOption = None

    def settings(self, **overrides: Any) -> "ProbeSettings":
        from seatrial_agent.probes.settings import SETTLE_SECONDS, ProbeSettings

        settle = SETTLE_SECONDS
        if self.settle_time is not None:
            settle = seconds(self.settle_time, flag="--settle-time", least=0)
        given = ProbeSettings(
            device="cpu" if self.device is DeviceChoice.CPU else "gpu",
            sysfs=self.sysfs,
            kmsg=self.kmsg,
            profile=self.profile,
            catalog_dirs=tuple(self.catalog or ()),
            expect_ports=self.expect_ports,
            interface=self.interface,
            soft_roce=self.soft_roce,
            disabled=frozenset(self.disable or ()),
            enabled=frozenset(self.enable or ()),
            disks=tuple(self.disk or ()),
            required_mounts=tuple(self.require_mount or ()),
            host_root=self.host_root,
            settle_seconds=settle,
        )
        return replace(given, **overrides)

    @property
    def flags(self) -> list[str]:
        """Those that are not at their defaults, for another process's command line."""
        words = []
        for field in fields(self):
            flag, value = "--" + field.name.replace("_", "-"), getattr(self, field.name)
            if value is True:
                words.append(flag)
            elif value != field.default:
                each = value if isinstance(value, list) else [value]
                words += [word for one in each for word in (flag, str(one))]
        return words
