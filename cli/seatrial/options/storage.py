"""The folders that an agent may write to, for `storage/throughput`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from seatrial.options import flags
from seatrial_common.errors import InputError

StorageOption = Annotated[
    list[str] | None,
    typer.Option(
        "--storage",
        metavar="NAME=DIR",
        help="A folder for storage/throughput to write scratch files in. Repeatable.",
    ),
]


def storage_paths(given: Iterable[str]) -> list[str]:
    """As the inventory lists them. It does not look at them, since a mount may hang."""
    from seatrial_catalog.spec.storage import FOLDER_NAME, MOST_FOLDERS

    paths = flags.pairs(given, flag="--storage")
    if len(paths) > MOST_FOLDERS:
        raise InputError(f"--storage: an agent takes at most {MOST_FOLDERS} folders.")
    for name, path in paths.items():
        if not FOLDER_NAME.fullmatch(name):
            raise InputError(
                f"--storage: {name!r:.60} is not a name. Use up to 32 lower-case letters, digits "
                "and underscores, as in scratch=/mnt/nvme."
            )
        if not Path(path).is_absolute() or not path.isprintable():
            raise InputError(f"--storage: give {name} an absolute path, as in {name}=/mnt/nvme.")
    return [f"{name}={path}" for name, path in sorted(paths.items())]
