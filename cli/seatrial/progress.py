"""Shows a run's progress on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seatrial.output import tell


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    yield lambda progress: tell(f"  {progress}")
