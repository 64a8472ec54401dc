"""The options that configure the probes, for `check` and `agent`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from seatrial.options import flags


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
    Path, typer.Option("--kmsg", metavar="FILE", help="The kernel log, in the format of /dev/kmsg.")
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
        "--expect-ports", metavar="NxRATE", help="The fabric's ports and their Gb/s, such as 8x400."
    ),
]
InterfaceOption = Annotated[
    str | None,
    typer.Option("--interface", metavar="NAME", help="The network interface that collectives use."),
]
SoftRoceOption = Annotated[
    bool, typer.Option("--soft-roce", help="Let Soft-RoCE (rxe) devices be the fabric's ports.")
]
DisableOption = Annotated[
    list[str] | None,
    typer.Option(
        "--disable",
        metavar="PROBE",
        help="Turn a probe off: gpu, kernel-log, network or host. Repeatable.",
    ),
]
SettleTimeOption = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION",
        help="How long links may train after a boot, a driver load or a reset. 10m by default.",
    ),
]


def settle_seconds(given: str | None, *, is_a_copy: bool = False) -> float:
    """A copy of a sysfs tree never changes, and this host's boot says nothing of it."""
    from seatrial_agent.probes.settings import SETTLE_SECONDS

    if given is None:
        return 0 if is_a_copy else SETTLE_SECONDS
    return flags.seconds(given, flag="--settle-time", least=0)
