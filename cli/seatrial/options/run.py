"""The flags that Certifications and WorkloadRuns share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial_common.errors import InputError

RunName = Annotated[str | None, typer.Option(metavar="N", help="Default: the file's, or new.")]
Nodes = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these, or gpu-[01-16].")]
Selector = Annotated[
    list[str] | None,
    typer.Option("--selector", "-l", metavar="K=V", help="Only nodes with this label."),
]
RepeatCount = Annotated[int | None, typer.Option(metavar="N", help="Passes needed.")]
WaitForIdle = Annotated[str | None, typer.Option(metavar="DURATION", help="For tenants to leave.")]
WaitForAgents = Annotated[
    str | None, typer.Option(metavar="DURATION", help="For agents to connect and links to train.")
]
Deadline = Annotated[str | None, typer.Option(metavar="DURATION", help="For the run.")]

if TYPE_CHECKING:
    from seatrial_catalog.hardware.platforms.model import Platform

PlatformOption = Annotated[
    str | None,
    typer.Option("--platform", metavar="NAME", help="Such as aws. Default: onprem."),
]
GpuArchOption = Annotated[
    str | None,
    typer.Option("--gpu-arch", metavar="NAME", help="Such as h100. Shows settings and objects."),
]


def chosen_platform(
    name: str | None, gpu: str | None, catalog: Sequence[Path] | None
) -> "Platform | None":
    from seatrial_catalog.hardware.platforms.detect import ON_PREMISES
    from seatrial_catalog.hardware.platforms.library import load_platforms

    if name and not gpu:
        raise InputError("--platform: its settings depend on the GPU. Add, say, --gpu-arch h100.")
    return load_platforms(catalog or ()).named(name or ON_PREMISES, gpu) if gpu else None
