"""Supervises a node's part in a training trial: ends it when it stalls, and restarts it.

Nodes do not tell each other to restart. When one loses a rank, the others crash or stall for want
of it, so each agent decides alike, and the new ranks wait for each other at the rendezvous.
"""

import asyncio
import math
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.executor import SetupError
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.training_watch import TrainingWatch
from seatrial_catalog.protocol.secondary_errors import is_an_echo
from seatrial_catalog.protocol.trials import Ending, FailureLog, NodeResult
from seatrial_catalog.readers.goodput.stalls import Stall
from seatrial_catalog.spec.training import Training

_POLL_SECONDS = 0.1
_AT_ABOUT_THE_SAME_TIME = 0.5
"""All agents give a stall up within this many seconds, and the first brings the others down."""
_HOW_A_STALL_ENDS = (Ending.TIMEOUT, Ending.FAILED, Ending.CANCELLED)
_MOST_NAMED = 3

RunRanks = Callable[[Sequence[RankJob], TrialDeadline], Awaitable[NodeResult]]


class _AttemptDeadline(TrialDeadline):
    """Ends with the trial's deadline, and can be cut without it."""

    def __init__(self, trial: TrialDeadline) -> None:
        super().__init__(timeout=math.inf, lease_until=math.inf)
        self._trial = trial

    @property
    def until(self) -> float:
        return 0 if self._cut else self._trial.until

    @property
    def why_it_ended(self) -> tuple[Ending, str]:
        return self._trial.why_it_ended if self._trial.has_ended or not self._cut else self._cut

    async def wait(self) -> None:
        either = [asyncio.create_task(wait()) for wait in (super().wait, self._trial.wait)]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in either:
                task.cancel()


async def train(
    training: Training,
    jobs: Sequence[RankJob],
    deadline: TrialDeadline,
    run: RunRanks,
    *,
    scratch: Path | None,
) -> NodeResult:
    async with _trial_folder(scratch) as folder:
        watch = TrainingWatch(training, folder, [job.component for job in jobs])
        shared = {"folder": folder, "train_until": time.monotonic() + 60 * training.exit_minutes}
        interruptions = []
        for attempt in range(training.max_restarts + 1):
            watch.begin(attempt)
            orders = [job.model_copy(update=shared | {"attempt": attempt}) for job in jobs]
            result, stall = await _attempt(run, orders, _AttemptDeadline(deadline), watch)
            if result.ending in (Ending.COMPLETED, Ending.CORRUPT):
                break
            # A rank that crashed was running until then, whatever its last sign of life says.
            cut_short = stall or result.ending in (Ending.CANCELLED, Ending.TIMEOUT)
            holders = watch.name_who_held_it_up(stalled=bool(stall)) if cut_short else []
            result = _stalled(result, stall, holders) if stall else result
            watch.interrupted()
            broke = stall or result.ending is Ending.FAILED
            if not (broke and watch.has_checkpoint) or watch.has_finished or deadline.has_ended:
                break
            if attempt == training.max_restarts:
                told = f"{result.message.rstrip('.')}, with no restart left"
                result = result.model_copy(update={"message": told})
            elif holders or not (stall or is_an_echo(result)):
                interruptions.append(result.message)
        completed = result.ending is Ending.COMPLETED
        goodput = await asyncio.to_thread(watch.goodput, completed=completed)
    return result.model_copy(update={"goodput": goodput, "training": watch.account(interruptions)})


async def _attempt(
    run: RunRanks, jobs: Sequence[RankJob], deadline: TrialDeadline, watch: TrainingWatch
) -> tuple[NodeResult, Stall | None]:
    running, stall = asyncio.ensure_future(run(jobs, deadline)), None
    try:
        while not (await asyncio.wait([running], timeout=_POLL_SECONDS))[0]:
            # Killed ranks can take seconds to let go of their GPUs. That is no pause or stall.
            if not stall and not deadline.has_ended:
                watch.catch_up()
                watch.look_for_life()
                if stall := watch.stall():
                    deadline.cut(Ending.TIMEOUT, stall.message)
    except BaseException:
        deadline.cut(Ending.INCONCLUSIVE, "its agent had an internal error")
        await asyncio.wait([running])
        raise
    watch.catch_up()
    result = running.result()
    if result.ending is Ending.CANCELLED or (result.ending is Ending.FAILED and is_an_echo(result)):
        stall = stall or watch.stall(within=_AT_ABOUT_THE_SAME_TIME)
    # An ending that says nothing of hardware, such as an expired lease, is not made a fault.
    return result, stall if result.ending in _HOW_A_STALL_ENDS else None


def _stalled(result: NodeResult, stall: Stall, holders: Sequence[str]) -> NodeResult:
    tail = result.failure_log.tail if result.failure_log else None
    message = "; ".join([f"training stalled: {stall.message}", *holders[:_MOST_NAMED]])
    log = FailureLog(reason="WorkloadStalled", tail=tail)
    return result.model_copy(
        update={"ending": Ending.TIMEOUT, "message": message, "failure_log": log}
    )


def _new_folder(scratch: Path | None) -> Path:
    try:
        if scratch:
            scratch.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="trial-", dir=scratch)).absolute()
    except OSError as error:
        raise SetupError(f"it cannot write in the agent's --state directory: {error}") from None


@asynccontextmanager
async def _trial_folder(scratch: Path | None) -> AsyncIterator[Path]:
    folder = _new_folder(scratch)
    try:
        yield folder
    finally:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
