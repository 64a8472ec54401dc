"""fio in the folders that an agent was given, and the names of what it measures.

Each folder has metrics of its own, such as `storageWriteGBps_scratch`. So peers, baselines and
retests compare a folder only with the same folder, and a threshold may be for one or for all.
"""

import re
from collections.abc import Collection, Iterable
from enum import StrEnum
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, model_validator

from seatrial_common.model import UserModel
from seatrial_common.units import Bytes, Seconds

ALONE = ("storageWriteGBps", "storageReadGBps")
TOGETHER = ("checkpointWriteGBps", "checkpointReadGBps")
"""What a node gets on average while all of them write, and then read, at once."""
FOLDER_NAME = re.compile(r"[a-z0-9][a-z0-9_]{0,31}")
"""It becomes part of a name in a threshold's expression."""
MOST_FOLDERS = 8
FOLDER = "Storage"
"""The type of part that a folder is."""
STORAGE_HUNG, STORAGE_ERROR = "StorageHung", "StorageError"
"""The codes of the clues that stand in for a folder's readings."""
ON_SYSTEM_DISK = "StorageOnSystemDisk"
"""The code of a clue beside its readings: it is on the file system that holds the host's `/`."""

_PAGE = 4096


class Medium(StrEnum):
    """A reading's component."""

    LOCAL = "local disk"
    SHARED = "shared storage"


class StorageTest(UserModel):
    """It names no folder. Those come from the agent's own configuration."""

    metrics: ClassVar[tuple[str, ...]] = (*ALONE, *TOGETHER)

    size_bytes: Bytes = Field(le=1 << 36)
    """The most that a node's files hold in one folder. They are written over until time is up."""
    block_bytes: Bytes = Field(le=1 << 26)
    streams: int = Field(ge=1, le=64)
    """Threads, each with a file of its own."""
    duration: Seconds = Field(le=600)
    """Of writing, and then of reading."""
    stall_timeout: Seconds = Field(default=45, le=3600)
    """How much longer than that a folder may take before it counts as hung."""

    @model_validator(mode="after")
    def _suits_direct_io(self) -> Self:
        if self.block_bytes % _PAGE:
            raise ValueError("blockBytes must be a multiple of 4K.")
        if self.size_bytes < self.block_bytes * self.streams:
            raise ValueError("sizeBytes must be at least blockBytes times streams.")
        return self


def metric_of(base: str, folder: str) -> str:
    return f"{base}_{folder}"


def split_metric(metric: str) -> tuple[str, str]:
    """Its base and its folder. Any other metric is its own base, and has no folder."""
    base, _, folder = metric.partition("_")
    is_ours = base in StorageTest.metrics and FOLDER_NAME.fullmatch(folder)
    return (base, folder) if is_ours else (metric, "")


def threshold_key(metric: str, thresholds: Collection[str]) -> str | None:
    """A folder's own threshold takes the place of the one for all folders."""
    return next((key for key in (metric, split_metric(metric)[0]) if key in thresholds), None)


def folders_in(given: Iterable[str] | None) -> dict[str, Path]:
    """From an inventory's `storage`, each of which is NAME=DIR. In order of their names."""
    pairs = sorted(one.partition("=") for one in given or ())
    return {name: Path(path) for name, _, path in pairs}
