"""How a training rank tells its agent what it has done: a file of JSON lines.

A file, because the agent needs the account most when the rank has been killed. Its modification
time is the rank's sign of life. Both ends are one release, and it never outlives its trial.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from seatrial_agent.executor import SetupError

LEAST_PAUSE_SECONDS = 0.25
"""A shorter delay is ordinary scheduling: it is no pause of a rank, and no stall of a run."""


@dataclass(frozen=True, slots=True)
class Ready:
    restored_step: int
    parameters: int
    flops_per_step: float


@dataclass(frozen=True, slots=True)
class Entered:
    phase: Literal["computing", "waiting", "saving", "finished"]


@dataclass(frozen=True, slots=True)
class Stepped:
    at: float
    number: int
    loss: float
    compute: float
    wait: float
    paused: float


@dataclass(frozen=True, slots=True)
class Saved:
    at: float
    step: int
    seconds: float


Note = Ready | Entered | Stepped | Saved
_KINDS = {kind.__name__: kind for kind in (Ready, Entered, Stepped, Saved)}


class ProgressFile:
    def __init__(self, folder: Path, *, attempt: int, local_rank: int) -> None:
        self._path = folder / f"progress-{attempt}-{local_rank}"
        self._read = 0

    def write(self, note: Note) -> None:
        try:
            with self._path.open("a") as file:
                file.write(json.dumps([type(note).__name__, asdict(note)]) + "\n")
        except OSError as error:
            raise SetupError(f"it cannot write in the agent's --state directory: {error}") from None

    def show_life(self) -> None:
        with suppress(OSError):
            os.utime(self._path)

    def new_notes(self) -> Iterator[Note]:
        """Whole lines only, as the rank may be in the middle of one, or have died there."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._read += len(line)
                kind, fields = json.loads(line)
                yield _KINDS[kind](**fields)

    def lifeless_seconds(self) -> float:
        try:
            return time.time() - self._path.stat().st_mtime
        except FileNotFoundError:
            return 0
