"""`seatrial images`: what an air-gapped site has to carry in."""

import json
import re
from enum import StrEnum
from importlib.metadata import version
from typing import Annotated

import typer

from seatrial.output import Format, FormatOption, show, show_json
from seatrial_common.errors import InputError


class Cuda(StrEnum):
    V12 = "12"
    V13 = "13"


_CUDA_RELEASES = {Cuda.V12: "12.9.1", Cuda.V13: "13.0.2"}
_HOST = r"(\[[0-9A-Fa-f:]+\]|[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?)(:[0-9]{1,5})?"
_REGISTRY = re.compile(rf"{_HOST}(/[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*)*")


def images(
    registry: Annotated[
        str,
        typer.Option(
            metavar="HOST[/PATH]", help="Print the names that the images have in this registry."
        ),
    ] = "",
    bases: Annotated[
        bool, typer.Option("--bases", help="Also list the base images that they are built from.")
    ] = False,
    cuda: Annotated[
        Cuda, typer.Option(help="The CUDA version of the agent's base images.")
    ] = Cuda.V13,
    output: FormatOption = Format.TEXT,
) -> None:
    """List every image that a Kubernetes install runs, one per line.

    \b
    Examples:
      seatrial images --bases --cuda 12
    """
    prefix = _prefix(registry)
    run = [f"{prefix}seatrial-{role}:{version('seatrial')}" for role in ("aggregator", "agent")]
    listed = {"images": run, "bases": _bases(cuda)} if bases else {"images": run}
    if output is Format.JSON:
        show_json(json.dumps({"schemaVersion": 1, **listed}, indent=2))
    else:
        show(image for group in listed.values() for image in group)


def _prefix(registry: str) -> str:
    if not registry:
        return ""
    name = registry.strip().removesuffix("/")
    if len(name) > 200 or not _REGISTRY.fullmatch(name):
        raise InputError(
            f"--registry: {registry!r:.80} cannot begin an image's name. Write it like "
            "registry.example:5000/team, with no https:// and with the path in lower case."
        )
    return f"{name}/"


def _bases(cuda: Cuda) -> list[str]:
    release = _CUDA_RELEASES[cuda]
    return [
        "docker.io/library/debian:12.13-slim",
        *(f"nvcr.io/nvidia/cuda:{release}-{kind}-ubuntu24.04" for kind in ("base", "devel")),
    ]
