"""What a training log showed, and where the run's wall time went. This is public JSON."""

from enum import StrEnum
from typing import Literal

from seatrial_common.model import Model

MINIMUM_GOODPUT = 0.95
"""The catalog's floor for `Goodput.steady_ratio`."""

JobEnding = Literal["exited", "killed", "cancelled"]


class Activity(StrEnum):
    PRODUCTIVE = "productive"
    STARTUP = "startup"
    STALL = "stall"
    CHECKPOINT = "checkpoint"
    LOST_WORK = "lostWork"
    RESTART = "restart"


class Segment(Model):
    activity: Activity
    start_seconds: float
    """Since the run began."""
    seconds: float


class Goodput(Model):
    """The six parts after `wall_seconds` add up to it."""

    ratio: float
    """Productive time over wall time."""
    steady_ratio: float
    """The same without the first start-up, so it does not depend on how long a test runs."""
    nvcre_ratio: float
    """By NVCRE's formula, which counts start-up and stalls as progress."""
    wall_seconds: float
    productive_seconds: float
    startup_seconds: float = 0
    stall_seconds: float = 0
    checkpoint_seconds: float = 0
    lost_work_seconds: float = 0
    restart_seconds: float = 0
    restarts: int = 0
    checkpoints: int = 0
    steps: int = 0
    """Those that were kept. A step that was lost and run again counts once."""
    lost_steps: int = 0
    mean_step_seconds: float | None = None
    """With stalls, without checkpoint saves and warm-up."""
    tflops_per_gpu: float | None = None
    timeline: tuple[Segment, ...] = ()
    """In order and without gaps. In a long run the briefest segments are drawn over."""

    @property
    def breakdown(self) -> dict[Activity, float]:
        return {
            Activity.PRODUCTIVE: self.productive_seconds,
            Activity.STARTUP: self.startup_seconds,
            Activity.STALL: self.stall_seconds,
            Activity.CHECKPOINT: self.checkpoint_seconds,
            Activity.LOST_WORK: self.lost_work_seconds,
            Activity.RESTART: self.restart_seconds,
        }


class LoggedStep(Model):
    """None is what the line does not show, or shows as NaN."""

    step: int
    step_time_seconds: float | None = None
    loss: float | None = None
    tflops_per_gpu: float | None = None
    tokens_per_second_per_gpu: float | None = None
    mfu_percent: float | None = None


class Slowdown(Model):
    """Steps became slower and stayed so, with no more work in each."""

    step: int
    """The first slow step that was logged."""
    before_seconds: float
    after_seconds: float


class TrainingSummary(Model):
    framework: str
    ending: JobEnding | None = None
    """None where the log stops while the job still runs."""
    step_lines: int = 0
    """With those that several ranks print."""
    steps: tuple[LoggedStep, ...] = ()
    """The latest of a long run."""
    last_step: int | None = None
    """The last that the log shows, in a progress bar too."""
    steps_are_counted: bool = False
    """The log does not number its steps, so each step here is a count of its loss lines."""
    non_finite_loss_at: int | None = None
    """The first step whose loss was NaN or infinite."""
    diverged_at: int | None = None
    """The first step whose loss or grad norm was not finite, and that was not merely skipped."""
    slowdown: Slowdown | None = None
    checkpoints_started: int = 0
    checkpoints_finished: int = 0
    checkpoint_seconds: float | None = None
    """The total that the log itself states."""
    timestamped: bool = False
    """If not, time is the sum of what the lines state, and goodput is an upper bound."""
    goodput: Goodput | None = None
