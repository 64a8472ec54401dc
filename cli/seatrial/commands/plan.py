"""`seatrial plan`: the planner as a filter, for other launchers."""

import gc
import sys
from collections.abc import Iterator
from typing import BinaryIO

from seatrial.output import show

_ALLOCATIONS_PER_COLLECTION = 500_000


def plan() -> None:
    """Plan trials for your own launcher to run.

    Each line on stdin is a JSON request with the nodes and every result so far. Each answer is a
    line with the next round of trials, or the verdict. Nothing is kept between lines.

    \b
    Examples:
      echo '{"nodes":[{"name":"a"},{"name":"b"}],"rounds":[]}' | seatrial plan
    """
    from seatrial_aggregator.diagnosis.plan_protocol import MAX_LINE_BYTES, answer

    # A large request is many small objects that all live until it is answered.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    show(answer(line) for line in _lines(sys.stdin.buffer, MAX_LINE_BYTES))


def _lines(stream: BinaryIO, limit: int) -> Iterator[bytes]:
    """The lines that are not blank. One past the limit is cut there, and its rest is dropped."""
    while line := stream.readline(limit + 1):
        if line.strip():
            yield line
        while len(line) > limit and not line.endswith(b"\n"):
            line = stream.readline(limit + 1)
