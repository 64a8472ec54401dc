"""The log of a training job, by whichever log profile finds the most steps in it."""

from collections.abc import Iterator

from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog
from seatrial_catalog.readers.goodput.lines import ProfileFilter
from seatrial_catalog.readers.goodput.model import MINIMUM_GOODPUT, TrainingSummary
from seatrial_catalog.readers.goodput.reader import TrainingLog
from seatrial_catalog.results.findings import Finding, Status
from seatrial_common.errors import counted
from seatrial_common.units import format_duration, format_number


class _Reader:
    def __init__(self, expectations: LogExpectations) -> None:
        profiles = [one for one in expectations.log_profiles.profiles if one.measures == "goodput"]
        self._logs = list(map(TrainingLog, profiles))
        self._filter = ProfileFilter(profiles)

    def feed(self, block: str) -> None:
        begun = [place for place, log in enumerate(self._logs) if log.events]
        for place in self._filter.concerned(block, begun):
            for line in block.split("\n"):
                self._logs[place].feed(line)

    def result(self) -> ParsedLog | None:
        log = max(self._logs, key=lambda one: one.step_lines, default=None)
        if not log or not log.step_lines:
            return None
        summary = log.summary()
        return ParsedLog(
            findings=[_ending(summary, saving=log.died_saving), *_concerns(summary)],
            training=summary,
        )


def _ending(summary: TrainingSummary, *, saving: bool) -> Finding:
    where = f"after {_step(summary, summary.last_step or 0)}{', during a checkpoint save' * saving}"
    status, code, told = {
        "exited": (Status.PASS, "TrainingCompleted", f"The job exited {where}."),
        "killed": (Status.FAIL, "TrainingKilled", f"The job was killed {where}."),
        "cancelled": (Status.UNKNOWN, "TrainingCancelled", f"The job was cancelled {where}."),
        None: (
            Status.UNKNOWN,
            "TrainingUnfinished",
            f"The log stops {where}, before the job ended.",
        ),
    }[summary.ending]
    return Finding(status=status, code=code, message=f"{told}{_speed(summary)}")


def _step(summary: TrainingSummary, step: int) -> str:
    return f"{'logged loss' if summary.steps_are_counted else 'step'} {step:,}"


def _speed(summary: TrainingSummary) -> str:
    goodput = summary.goodput
    if not goodput or not goodput.mean_step_seconds or summary.steps_are_counted:
        return ""
    rate = goodput.tflops_per_gpu
    at = f", at {format_number(rate)} TFLOP/s per GPU" if rate else ""
    return f" A step took {format_number(goodput.mean_step_seconds)} s{at}."


def _numerics(summary: TrainingSummary) -> Iterator[Finding]:
    diverged, bad_loss = summary.diverged_at, summary.non_finite_loss_at
    if diverged is not None and diverged != bad_loss:
        message = (
            f"Training diverged at {_step(summary, diverged)}: the gradients or the loss became "
            "NaN or infinite."
        )
        yield Finding(status=Status.FAIL, code="TrainingDiverged", message=message)
    elif diverged is not None:
        message = f"Training diverged at {_step(summary, diverged)}: the loss was NaN or infinite."
        yield Finding(status=Status.FAIL, code="NonFiniteLoss", message=message)
    elif bad_loss is not None:
        message = f"The loss was NaN or infinite at {_step(summary, bad_loss)}, which was skipped."
        yield Finding(status=Status.WARN, code="StepSkipped", message=message)


def _concerns(summary: TrainingSummary) -> Iterator[Finding]:
    yield from _numerics(summary)
    if slow := summary.slowdown:
        message = (
            f"Training slowed at {_step(summary, slow.step)}: each took "
            f"{format_number(slow.before_seconds)} s before it, and "
            f"{format_number(slow.after_seconds)} s from then on."
        )
        yield Finding(status=Status.WARN, code="TrainingSlowed", message=message)
    if not (goodput := summary.goodput):
        return
    if goodput.restarts:
        message = (
            f"The job restarted {counted(goodput.restarts, 'time')}, and lost "
            f"{counted(goodput.lost_steps, 'step')}."
        )
        yield Finding(status=Status.WARN, code="TrainingRestarted", message=message)
    # One step and a save are an excerpt, which says nothing of how often it saves.
    if goodput.steady_ratio < MINIMUM_GOODPUT and len(summary.steps) > 1:
        losses = {
            "stalls": goodput.stall_seconds,
            "checkpoint saves": goodput.checkpoint_seconds,
            "lost work": goodput.lost_work_seconds,
            "restarts": goodput.restart_seconds,
        }
        spent = ", ".join(f"{name} {format_duration(s)}" for name, s in losses.items() if s)
        message = (
            f"Goodput after start-up is {'' if summary.timestamped else 'at most '}"
            f"{goodput.steady_ratio:.3f}, under {MINIMUM_GOODPUT}: {spent}."
        )
        yield Finding(status=Status.WARN, code="LowGoodput", message=message)


KIND = LogKind("training", "a training log", 5, _Reader)
