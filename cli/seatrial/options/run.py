"""The flags that Certifications and WorkloadRuns share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial_common.errors import InputError

RunName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The run's name. Default: the name in the file, or a new one."
    ),
]
Nodes = Annotated[
    list[str] | None,
    typer.Option(metavar="LIST", help="Only these nodes, such as a,b or 'gpu-[01-16]'."),
]
Selector = Annotated[
    list[str] | None,
    typer.Option("--selector", "-l", metavar="K=V", help="Only nodes with this label."),
]
RepeatCount = Annotated[
    int | None, typer.Option(metavar="N", help="How many times each node must pass.")
]
WaitForIdle = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="How long to wait for busy nodes. Default: skip them."),
]
WaitForAgents = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="How long to wait for agents to connect and links to train."
    ),
]
Deadline = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Stop the run after this long. Default: 24h.")
]

if TYPE_CHECKING:
    from seatrial_catalog.hardware.platforms.model import Platform

PlatformOption = Annotated[
    str | None,
    typer.Option(
        "--platform", metavar="NAME", help="Where the nodes run, such as aws. Default: onprem."
    ),
]
GpuArchOption = Annotated[
    str | None,
    typer.Option(
        "--gpu-arch",
        metavar="NAME",
        help="Show the NCCL settings and Kubernetes objects for this GPU, such as h100.",
    ),
]


def chosen_platform(
    name: str | None, gpu: str | None, catalog: Sequence[Path] | None
) -> "Platform | None":
    from seatrial_catalog.hardware.platforms.detect import ON_PREMISES
    from seatrial_catalog.hardware.platforms.library import load_platforms

    if name and not gpu:
        raise InputError(
            "--platform: its settings depend on the GPU. Add --gpu-arch, such as --gpu-arch h100."
        )
    return load_platforms(catalog or ()).named(name or ON_PREMISES, gpu) if gpu else None
