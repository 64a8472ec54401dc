"""Follows a node's training ranks through all their attempts, from the progress that they write."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from seatrial_agent.workers.progress import (
    LEAST_PAUSE_SECONDS,
    Entered,
    Note,
    ProgressFile,
    Ready,
    Saved,
    Stepped,
)
from seatrial_catalog.readers.goodput import events
from seatrial_catalog.readers.goodput.accounting import account
from seatrial_catalog.readers.goodput.model import Goodput
from seatrial_catalog.readers.goodput.stalls import Stall, StallRule
from seatrial_catalog.spec.training import RankTime, Training, TrainingAccount

_LIFELESS_SECONDS = 1
"""Well beyond the time between two signs of life."""


@dataclass
class _Rank:
    component: str
    phase: str = "starting"
    lifeless: float = 0
    steps_in_attempt: int = 0
    timed_steps: int = 0
    compute: float = 0
    wait: float = 0
    paused: float = 0

    def time(self) -> RankTime:
        steps = self.timed_steps or 1
        return RankTime(
            component=self.component,
            compute_seconds=self.compute / steps,
            wait_seconds=self.wait / steps,
            paused_seconds=self.paused,
        )


class TrainingWatch:
    """Ranks move in step, so the first rank's steps and saves stand for the node's."""

    def __init__(self, training: Training, folder: Path, components: Sequence[str]) -> None:
        self._folder = folder
        # However short the run, its last step is timed.
        self._warmups = min(training.warmups, training.steps - 1)
        self._rule = StallRule(
            startup_seconds=training.startup_stall_timeout, grace_seconds=training.stall_grace
        )
        self._ranks = [_Rank(component) for component in components]
        self._files: list[ProgressFile] = []
        self._events: list[events.Event] = []
        self._ready: Ready | None = None
        self._losses: list[float] = []
        self._saving = False
        self.has_checkpoint = False

    @property
    def has_finished(self) -> bool:
        return any(rank.phase == "finished" for rank in self._ranks)

    def begin(self, attempt: int) -> None:
        now = time.monotonic()
        self._events.append(events.Resumed(now) if attempt else events.Began(now))
        self._files = [
            ProgressFile(self._folder, attempt=attempt, local_rank=place)
            for place in range(len(self._ranks))
        ]
        self._saving = False
        for rank in self._ranks:
            rank.phase, rank.lifeless, rank.steps_in_attempt = "starting", 0, 0

    def catch_up(self) -> None:
        for rank, file in zip(self._ranks, self._files, strict=True):
            for note in file.new_notes():
                self._count(rank, note)
                if rank is self._ranks[0]:
                    self._add_event(note)

    def look_for_life(self) -> None:
        """Only while the ranks are meant to be running."""
        for rank, file in zip(self._ranks, self._files, strict=True):
            rank.lifeless = file.lifeless_seconds()

    def stall(self, *, within: float = 0) -> Stall | None:
        """The stall that the run is in, or would be in `within` seconds from now."""
        return self._rule.check(self._events, now=time.monotonic() + within, saving=self._saving)

    def name_who_held_it_up(self, *, stalled: bool) -> list[str]:
        """Once an attempt has been cut short. The ranks that it names are charged for the time."""
        quiet, named = time.monotonic() - self._events[-1].at, []
        for rank in self._ranks:
            if rank.lifeless > _LIFELESS_SECONDS:
                rank.paused += rank.lifeless
                named.append(f"the process of {rank.component} was not running")
            elif stalled and rank.phase == "computing" and rank.steps_in_attempt:
                rank.paused += quiet
                named.append(f"{rank.component} never reached the all-reduce")
        return named

    def interrupted(self) -> None:
        self._events.append(events.Interrupted(time.monotonic()))

    def goodput(self, *, completed: bool) -> Goodput | None:
        goodput = account(
            [*self._events, events.Ended(time.monotonic(), completed=completed)],
            warmup_steps=self._warmups,
            least_stall_seconds=LEAST_PAUSE_SECONDS,
        )
        if not (goodput and goodput.mean_step_seconds and self._ready):
            return goodput
        tflops = self._ready.flops_per_step / goodput.mean_step_seconds / 1e12
        return goodput.model_copy(update={"tflops_per_gpu": tflops})

    def account(self, interruptions: Sequence[str]) -> TrainingAccount:
        return TrainingAccount(
            parameters=self._ready.parameters if self._ready else 0,
            first_loss=self._losses[0] if self._losses else None,
            last_loss=self._losses[-1] if self._losses else None,
            ranks=tuple(rank.time() for rank in self._ranks),
            interruptions=tuple(interruptions),
        )

    def _count(self, rank: _Rank, note: Note) -> None:
        match note:
            case Entered():
                rank.phase = note.phase
            case Ready() | Saved():
                rank.phase = "computing"
            case Stepped():
                rank.steps_in_attempt += 1
                rank.paused += note.paused
                if rank.steps_in_attempt > self._warmups:
                    rank.timed_steps += 1
                    rank.compute += note.compute
                    rank.wait += note.wait

    def _add_event(self, note: Note) -> None:
        match note:
            case Ready():
                self._ready = note
                if isinstance(resumed := self._events[-1], events.Resumed):
                    self._events[-1] = events.Resumed(resumed.at, note.restored_step)
            case Stepped():
                self._events.append(events.Step(note.at, note.number))
                self._losses[1:] = [note.loss]
            case Entered(phase="saving"):
                self._saving = True
            case Saved():
                self._events.append(events.CheckpointSaved(note.at, note.step, note.seconds))
                self._saving, self.has_checkpoint = False, True
