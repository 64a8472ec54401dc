"""Reads a training log as it is written, in bounded memory."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite

from seatrial_catalog.readers.goodput import lines
from seatrial_catalog.readers.goodput.accounting import account
from seatrial_catalog.readers.goodput.divergence import Divergence, Numerics
from seatrial_catalog.readers.goodput.events import Ended, Event, Step
from seatrial_catalog.readers.goodput.lines import Fields, LineMatcher
from seatrial_catalog.readers.goodput.model import Goodput, JobEnding, LoggedStep, TrainingSummary
from seatrial_catalog.readers.goodput.profiles import LogProfile
from seatrial_catalog.readers.goodput.progress import ProgressBars
from seatrial_catalog.readers.goodput.slowdown import SlowdownFinder, StepTime
from seatrial_catalog.readers.goodput.story import Story
from seatrial_catalog.readers.lines import plain

MAX_LISTED_STEPS = 1000
_RANK_LAG_REPORTS = 3
_RANK_LAG_SECONDS = 30
"""How far behind the others a rank's copy of a line may come."""
_ROUNDING_SECONDS = 1.5
"""Stamps in whole seconds, as Megatron-LM's are, make equal steps differ by a second."""
_ENDINGS: tuple[JobEnding, ...] = ("exited", "killed", "cancelled")
"""A later one explains an earlier: a cancelled job's ranks are killed."""


@dataclass(slots=True)
class _Save:
    after: Step | None
    began: float
    step: int | None
    blocking: bool = True
    done: bool = False
    timed: bool = False
    finished_late: bool = False
    """It was asynchronous, so the next one may start before another step."""


class TrainingLog:
    def __init__(self, profile: LogProfile, *, is_live: bool = False) -> None:
        """A progress bar ends no line, so a live log has it too late to number any report."""
        self._is_live = is_live
        self._profile = profile
        self._matcher = LineMatcher(profile)
        self._story = Story()
        self._framework = profile.name
        self._ending: JobEnding | None = None
        self._steps: deque[LoggedStep] = deque(maxlen=MAX_LISTED_STEPS)
        self._announced: Fields = {}
        self._save: _Save | None = None
        self._save_seconds: float | None = None
        self._saves_started = 0
        self._latest: Step | None = None
        self._is_repeating = False
        self._whole_seconds = True
        self._progress = ProgressBars()
        self._last_step: int | None = None
        self._total: float | None = None
        self._slowdowns = SlowdownFinder()
        self.divergence = Divergence(skips_silently=profile.skips_silently)
        self.step_lines = 0
        self.checkpoints_finished = 0
        self.non_finite_loss_at: int | None = None

    @property
    def events(self) -> Sequence[Event]:
        return self._story.events

    @property
    def saving(self) -> bool:
        """Whether a checkpoint save is holding training up."""
        save = self._save
        return bool(save and save.blocking and save.after is self._story.last_step)

    @property
    def died_saving(self) -> bool:
        return self._ending in ("killed", "cancelled") and bool(self._save and not self._save.done)

    def feed(self, line: str) -> None:
        """One line, with or without the timestamp that Kubernetes puts before it."""
        line = plain(line[: 2 * lines.MAX_LINE])
        for role, fields in self._matcher.read(line):
            if role != "progress":
                self._read(role, fields, lines.time_of(line))
            elif not self._is_live:
                self._draw(fields)

    def started(self, at: float) -> None:
        """The processes started, or started again. A launcher knows this before the log says so."""
        self._is_repeating = False
        self._start(at)

    def interrupted(self, at: float) -> None:
        self._story.tick(at)
        self._story.interrupt()

    def goodput(self, *, now: float | None = None) -> Goodput | None:
        """Give `now` for a run that has not completed, so that its silence since counts."""
        end = [] if now is None else [Ended(now, completed=False)]
        rounded = self._story.timestamped and self._whole_seconds
        return account(
            [*self.events, *end],
            warmup_steps=self._profile.warmup_steps,
            least_stall_seconds=_ROUNDING_SECONDS if rounded else 0,
        )

    def summary(self) -> TrainingSummary:
        return TrainingSummary(
            framework=self._framework,
            ending=self._ending,
            step_lines=self.step_lines,
            steps=tuple(self._steps),
            last_step=self._last_step,
            steps_are_counted=bool(self._progress.counted),
            non_finite_loss_at=self.non_finite_loss_at,
            diverged_at=self.divergence.step,
            slowdown=self._slowdowns.slowdown,
            checkpoints_started=self._saves_started,
            checkpoints_finished=self.checkpoints_finished,
            checkpoint_seconds=self._save_seconds,
            timestamped=bool(self._story.timestamped),
            goodput=self.goodput(),
        )

    def _read(self, role: str, fields: Fields, stamp: float | None) -> None:
        if role == "report":
            role, fields = "step", self._progress.report(fields)
        if self._is_repeated(role, fields, stamp):
            self.step_lines += role == "step"
            return
        match role:
            case lines.DIALECT:
                self._framework = fields["name"]
            case "start":
                self._start(stamp)
                self._progress = ProgressBars()
            case "restore":
                self._start(stamp)
                self._story.restore(lines.step_in(fields))
            case "before_step":
                self._announced |= fields
            case "step":
                self._step(fields, stamp)
            case "evaluation":
                self._slowdowns.pause()
            case "diverged":
                self.divergence.declare(lines.step_in(fields) or (self._last_step or 0) + 1)
                self._end("killed", stamp)
            case "exited" | "killed" | "cancelled":
                self._end(role, stamp)
            case _:
                self._story.tick(stamp)
                self._checkpoint(role, fields)
                self._end_at_total(lines.step_in(fields))

    def _end(self, ending: JobEnding, stamp: float | None) -> None:
        if ending == "exited":
            if self._progress.bar and not self._steps:
                # The run was shorter than the interval between its reports.
                self._step(self._progress.report({}), stamp)
            self._finish_silent_save(stamp)
        self._ending = max(ending, self._ending or ending, key=_ENDINGS.index)
        if self._ending == "killed":
            self._story.tick(stamp)
            self._story.interrupt()

    def _end_at_total(self, step: int | None) -> None:
        """For a trainer that prints nothing when it is done."""
        if step is not None and step == self._total and not self._profile.patterns.exited:
            self._end("exited", None)

    def _finish_silent_save(self, at: float | None) -> None:
        """Where no line ends a save, going on with training does."""
        if self._save and not self._save.done and not self._profile.patterns.checkpoint_done:
            self._story.tick(at)
            self._checkpoint("checkpoint_done", {})

    def _draw(self, fields: Fields) -> None:
        was_counted = self._progress.counted
        if not (moved := self._progress.draw(fields)) or self._ending:
            return
        self._last_step, seconds = moved
        if was_counted and self._steps:
            self._steps[-1] = self._steps[-1].model_copy(update={"step": self._last_step})
        if seconds:
            self._slowdowns.add(StepTime(self._last_step, seconds))

    def _is_repeated(self, role: str, fields: Fields, stamp: float | None) -> bool:
        """Where ranks' logs are put end to end, each starts before the last one's last step."""
        if not (latest := self._latest) or not self._story.timestamped:
            return False
        if not self._is_repeating:
            self._is_repeating = role == "start" and stamp is not None and stamp < latest.at
            return self._is_repeating
        number = (lines.step_in(fields) or 0) if role == "step" else -1
        at = -inf if stamp is None else stamp
        if role in _ENDINGS and at >= latest.at - _ROUNDING_SECONDS:
            return False
        if number == latest.number and at >= latest.at - _RANK_LAG_SECONDS:
            self._is_repeating = False
            return True
        self._is_repeating = at <= latest.at + (_RANK_LAG_SECONDS if number <= latest.number else 0)
        return self._is_repeating

    def _start(self, stamp: float | None) -> None:
        self._story.start(stamp)
        self._ending = self._save = None
        self.divergence.restart()
        self._slowdowns.restart()
        self._slowdowns.pause()

    def _step(self, fields: Fields, stamp: float | None) -> None:
        if (number := lines.step_in(fields)) is None:
            return
        self.step_lines += 1
        fields, self._announced = self._announced | fields, {}
        numerics = _numerics(fields)
        loss = numerics.loss
        if loss is not None and not isfinite(loss):
            loss = None
            if self.non_finite_loss_at is None:
                self.non_finite_loss_at = number
        last = self._story.last_step
        if last and number <= last.number:
            if self._is_a_copy(number, stamp, last):
                if numerics.is_bad and number == last.number:
                    self.divergence.add(number, numerics)
                return
            self._start(None)
        self._ending, self._last_step = None, number
        self.divergence.add(number, numerics)
        step = LoggedStep(
            step=number,
            step_time_seconds=lines.seconds_in(fields),
            loss=loss,
            tflops_per_gpu=lines.quantity(fields, "tflops"),
            tokens_per_second_per_gpu=lines.quantity(fields, "tokensPerSecond"),
            mfu_percent=lines.quantity(fields, "mfu"),
        )
        self._steps.append(step)
        self._finish_silent_save(stamp and stamp - self._expected_seconds(step))
        earlier = self._story.last_step
        self._story.step(Step(0, number, step.tflops_per_gpu, step.step_time_seconds), stamp)
        self._latest = self._story.last_step
        self._whole_seconds &= stamp is None or stamp.is_integer()
        # A skipped step does less, and a bar has timed each step already.
        if not (numerics.is_bad or numerics.skipped or self._progress.bar):
            self._time(step, fields, earlier)
        self._total = lines.quantity(fields, "total")
        self._end_at_total(number)

    def _expected_seconds(self, step: LoggedStep) -> float:
        """Since the last report. With no time of its own, no save can be told from the steps."""
        return self._story.report_every * (step.step_time_seconds or inf)

    def _time(self, step: LoggedStep, fields: Fields, earlier: Step | None) -> None:
        if self._save and not self._save.done and not self._save.blocking:
            self._slowdowns.pause()  # A save in the background takes from the steps.
        work = lines.quantity(fields, "batchSize"), lines.quantity(fields, "sequenceLength")
        time = StepTime(step.step, step.step_time_seconds or 0, work)
        if not time.seconds and earlier and self._story.timestamped:
            steps = step.step - earlier.number
            time = replace(
                time,
                seconds=(self._story.now - earlier.at) / steps,
                rounding=_ROUNDING_SECONDS / steps if self._whole_seconds else 0,
                throughput=step.tokens_per_second_per_gpu or step.tflops_per_gpu,
            )
        if time.seconds > 0:
            self._slowdowns.add(time)

    def _is_a_copy(self, number: int, stamp: float | None, last: Step) -> bool:
        """Another rank's line, and not a restart that the log did not announce."""
        nearby = last.number - number <= _RANK_LAG_REPORTS * self._story.report_every
        if stamp is None or not self._story.timestamped:
            return nearby
        return stamp <= last.at + (_RANK_LAG_SECONDS if nearby else 0)

    def _checkpoint(self, role: str, fields: Fields) -> None:
        story, save, step = self._story, self._save, lines.step_in(fields)
        seconds = lines.seconds_in(fields)
        self._slowdowns.pause()
        # Between two steps there is one save, however many ranks speak of it.
        current = save is not None and save.after is story.last_step
        if save and save.finished_late and role == "checkpoint_start":
            current = False
        finishes = save is not None and not save.done and role == "checkpoint_done"
        if not current and not finishes:
            if role == "checkpoint_timer":
                return
            save = self._save = _Save(story.last_step, story.now, step)
            self._saves_started += role != "checkpoint_done"
        assert save
        if save.blocking and role in ("checkpoint_handed_off", "checkpoint_done"):
            save.blocking = False
            since = save.began if save.after is story.last_step else story.now
            story.checkpoint(step or save.step, since=since, seconds=seconds)
        elif seconds is not None and not save.timed:
            story.time_checkpoint(seconds)
        if seconds is not None and not save.timed:
            save.timed = True
            self._save_seconds = (self._save_seconds or 0) + seconds
        if role == "checkpoint_done" and not save.done:
            save.finished_late = save.after is not story.last_step
            save.done, save.after = True, story.last_step
            self.checkpoints_finished += 1


def _numerics(fields: Fields) -> Numerics:
    return Numerics(
        loss=lines.number(fields.get("loss")),
        grad_norm=lines.number(fields.get("gradNorm")),
        loss_scale=lines.quantity(fields, "lossScale"),
        skipped=lines.quantity(fields, "skipped"),
        nan_steps=lines.quantity(fields, "nanSteps"),
    )
