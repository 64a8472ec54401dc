"""How a rank shows the fork server that it is making progress: a page of memory that both see.

A workload calls `step` whenever its device has finished something. When the steps stop, the fork
server signals each rank, and a thread of the rank answers from its flight recorder. A rank that
only waits for another answers at once. One that is stopped or stuck does not.

A rank also puts wrong data there as soon as it finds any, in case it then crashes or is killed.
"""

import ctypes
import json
import mmap
import signal
import sys
import threading

from seatrial_catalog.protocol.hangs import Phase
from seatrial_catalog.protocol.trials import NodeResult
from seatrial_catalog.readers.flight_recorder import RankProgress, read_progress

QUESTION = signal.SIGUSR1
_PHASES = (None, *Phase)
_DUMPS = ("_dump_nccl_trace_json", "_dump_fr_trace_json")
"""Of torch's recorders for NCCL, which only a CUDA build has, and for gloo."""


class Board(ctypes.Structure):
    _fields_ = (
        ("phase_number", ctypes.c_int64),
        ("steps", ctypes.c_int64),
        ("answers", ctypes.c_int64),
        ("enqueued", ctypes.c_int64),
        ("waits_in", ctypes.c_char * 64),
        ("wrong_result", ctypes.c_char * 3072),
    )

    @classmethod
    def shared(cls) -> "Board":
        """With the processes that are forked from now on."""
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))

    @property
    def phase(self) -> Phase | None:
        phase: Phase | None = _PHASES[self.phase_number]
        return phase

    def clear(self) -> None:
        ctypes.memset(ctypes.addressof(self), 0, ctypes.sizeof(self))


_board = Board()


def enter(phase: Phase) -> None:
    _board.phase_number = _PHASES.index(phase)


def step() -> None:
    _board.steps += 1


def note_wrong_data(result: NodeResult) -> None:
    """The rank's result so far. It stands if the rank does not live to report one."""
    text = result.model_dump_json(exclude_defaults=True).encode()
    if len(text) < Board.wrong_result.size:
        _board.wrong_result = text


def report_on(board: Board) -> None:
    """The fork server has blocked the signal, so only the thread that waits for it gets it."""
    global _board
    _board = board
    threading.Thread(target=_answer_forever, daemon=True).start()


def _answer_forever() -> None:
    while signal.sigwait([QUESTION]):
        # First, since the recorder may be locked by the very thread that is stuck.
        _board.answers += 1
        progress = _recorded()
        _board.enqueued = progress.enqueued
        _board.waits_in = progress.waits_in.encode()[: Board.waits_in.size - 1]


def _recorded() -> RankProgress:
    recorder = getattr(getattr(sys.modules.get("torch"), "_C", None), "_distributed_c10d", None)
    dumps = (dump() for name in _DUMPS if (dump := getattr(recorder, name, None)))
    return max((read_progress(json.loads(one)) for one in dumps), default=RankProgress())
