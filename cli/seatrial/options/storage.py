"""The folders that an agent may write to, for `storage/throughput`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from seatrial.options import flags
from seatrial_common.errors import InputError

_MOST_FOLDERS = 8
_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?")

StorageOption = Annotated[
    list[str] | None,
    typer.Option(
        "--storage",
        metavar="NAME=DIR",
        help="A folder for storage/throughput to write scratch files in. Repeatable.",
    ),
]


def storage_paths(given: Iterable[str]) -> dict[str, Path]:
    """It does not look at the folders, since one may be a mount that hangs."""
    paths = {name: Path(folder) for name, folder in flags.pairs(given, flag="--storage").items()}
    if len(paths) > _MOST_FOLDERS:
        raise InputError(f"--storage: an agent takes at most {_MOST_FOLDERS} folders.")
    for name, path in paths.items():
        if not _NAME.fullmatch(name):
            raise InputError(
                f"--storage: {name!r:.60} is not a name. Use up to 32 lower-case letters, digits "
                "and hyphens, as in scratch=/mnt/nvme."
            )
        if not path.is_absolute():
            raise InputError(f"--storage: give {name} an absolute path, as in {name}=/mnt/nvme.")
    return paths
