"""What a trial's logs measure, over all its attempts."""

import math
import time
from collections.abc import Sequence

from seatrial_aggregator.kube.jobs.logs import Line
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading, SizeTiming
from seatrial_catalog.readers.goodput.events import CheckpointSaved
from seatrial_catalog.readers.goodput.model import TrainingSummary
from seatrial_catalog.readers.goodput.profiles import LogProfile, LogProfiles
from seatrial_catalog.readers.goodput.reader import TrainingLog
from seatrial_catalog.readers.goodput.stalls import Stall, StallRule
from seatrial_catalog.readers.lines import plain
from seatrial_catalog.readers.nccl_runs import NcclTests, Run
from seatrial_catalog.readers.nccl_tests import NcclTestsReader
from seatrial_catalog.spec.job import Job, Program
from seatrial_catalog.spec.workloads import ALG_BANDWIDTH, BUS_BANDWIDTH
from seatrial_common.errors import InputError

_LONGEST_INTERVAL = 10
"""A log that is read more rarely may be rotated away in between."""
_SHORTEST_INTERVAL = 0.2
_STEPS_TO_RECOGNISE = 3
_KEPT_ROWS = 400
_NO_EXIT = "it has finished training, and did not exit within startupStallTimeoutSeconds"


def profiles_for(job: Program, known: LogProfiles) -> list[LogProfile]:
    """Those that its log may be in. Raises InputError for a name that is none."""
    if not (wanted := job.goodput_measurement):
        return []
    if wanted.log_profile_ref:
        try:
            return [known.get(wanted.log_profile_ref, measures="goodput")]
        except InputError as error:
            raise InputError(f"spec.goodputMeasurement.logProfileRef: {error}") from None
    return [profile for profile in known.profiles if profile.measures == "goodput"]


class Meter:
    def __init__(self, job: Job, profiles: Sequence[LogProfile]) -> None:
        self._job = job
        self._candidates = [TrainingLog(profile, is_live=True) for profile in profiles]
        self._tables: dict[str, NcclTestsReader] = {}
        self._clock_ahead = -math.inf
        self.last_logging_pod: str | None = None
        asked = [
            m.sample_interval for m in (job.goodput_measurement, job.bandwidth_measurement) if m
        ]
        self.interval = max(min([_LONGEST_INTERVAL, *asked]), _SHORTEST_INTERVAL)
        self._stalls = StallRule(
            startup_seconds=job.startup_stall_timeout_seconds,
            grace_seconds=2 * max(asked, default=0),
        )

    @property
    def may_resume(self) -> bool:
        """Where the log is not read, only the workload knows whether it has a checkpoint."""
        log = self._training
        return not log or any(isinstance(event, CheckpointSaved) for event in log.events)

    def started(self, at: float) -> None:
        self._tables.clear()
        self._set_clock(at)
        for log in self._candidates:
            log.started(at)

    def interrupted(self) -> None:
        for log in self._candidates:
            if log.events:
                log.interrupted(self._now)

    def feed(self, line: Line) -> None:
        self._set_clock(line.at)
        self.last_logging_pod = line.pod
        self.feed_table(line)
        # A progress bar redraws itself without ending its line.
        for text in line.text.split("\r") if self._candidates else ():
            for log in self._candidates:
                log.feed(f"{line.stamp} {text}")
        if (best := self._training) and best.step_lines >= _STEPS_TO_RECOGNISE:
            self._candidates = [best]

    def feed_table(self, line: Line) -> None:
        if line.pod not in self._tables:
            self._tables[line.pod] = NcclTestsReader(keep_rows=_KEPT_ROWS)
        self._tables[line.pod].feed(plain(line.text))

    def stall(self, as_of: float) -> Stall | None:
        """`as_of` is on our monotonic clock. All that was logged by then must have been fed."""
        if not (log := self._training):
            return None
        now = as_of + self._clock_ahead
        if not (stall := self._stalls.check(log.events, now=now, saving=log.saving)):
            return None
        # After its last step a trainer evaluates, and waits for a save in the background to end.
        summary = log.summary()
        saves = summary.checkpoints_started > summary.checkpoints_finished
        if not saves and summary.ending != "exited":
            return stall
        overlong = self._stalls.check(log.events, now=now, saving=True)
        return overlong if saves else overlong and Stall("step", _NO_EXIT)

    def found_wrong_data(self) -> bool:
        tests = self._tests() if self._job.bandwidth_measurement else ()
        return any(run.corrupt for one in tests for run in one.runs)

    def summary(self) -> TrainingSummary | None:
        log = self._training
        return log.summary() if log and log.step_lines else None

    def of_failure(self, result: NodeResult) -> NodeResult:
        """The goodput so far still shows where the time went."""
        log = self._training
        return result.model_copy(update={"goodput": log and log.goodput()})

    def of_success(self) -> NodeResult:
        tests, log = self._tests(), self._training
        transports = {one.log.transport for one in tests if one.log.transport}
        result = NodeResult(
            ending=Ending.COMPLETED,
            transport="socket" if "socket" in transports else min(transports, default=None),
            goodput=log and log.goodput(),
        )
        if log and not result.goodput:
            why = "its log shows no training steps to measure. Check logProfileRef"
            return _ending(result, Ending.INCONCLUSIVE, why)
        if log and log.divergence.lasts:
            why = f"its loss or grad norm was not a number from step {log.divergence.step}"
            return _ending(result, Ending.FAILED, why)
        if self._job.bandwidth_measurement:
            return _with_bandwidth(result, [run for one in tests for run in one.runs])
        return result

    @property
    def _training(self) -> TrainingLog | None:
        return max(self._candidates, key=lambda log: log.step_lines, default=None)

    @property
    def _now(self) -> float:
        """On the pods' clocks, which may be far from ours: no later than they have shown it is."""
        return time.monotonic() + self._clock_ahead

    def _set_clock(self, at: float) -> None:
        self._clock_ahead = max(self._clock_ahead, at - time.monotonic())

    def _tests(self) -> list[NcclTests]:
        return [reader.result() for reader in self._tables.values()]


def _with_bandwidth(result: NodeResult, runs: Sequence[Run]) -> NodeResult:
    """That of the slowest run, so that no average hides it."""
    if any(run.corrupt for run in runs):
        return _ending(result, Ending.CORRUPT, "nccl-tests received wrong values")
    if not runs:
        return _ending(result, Ending.INCONCLUSIVE, "its log has no nccl-tests table to measure")
    if gap := next(filter(None, (run.shortfall for run in runs)), None):
        return _ending(result, Ending.INCONCLUSIVE, f"nccl-tests' table {gap}")
    slowest = min(runs, key=lambda run: run.bus_gbps or 0)
    assert slowest.largest
    top = slowest.largest.out_of_place
    rates = {row.size_bytes: row.out_of_place.alg_gbps for row in (*slowest.rows, slowest.largest)}
    timings = tuple(
        SizeTiming(size_bytes=size, seconds=size / gbps / 1e9)
        for size, gbps in sorted(rates.items())
        if size and 0 < gbps < math.inf
    )
    readings = (
        Reading(metric=BUS_BANDWIDTH, value=top.bus_gbps),
        Reading(metric=ALG_BANDWIDTH, value=top.alg_gbps),
    )
    update = {"timings": timings, "planned_sizes": len(timings), "readings": readings}
    return result.model_copy(update=update)


def _ending(result: NodeResult, ending: Ending, why: str) -> NodeResult:
    return result.model_copy(update={"ending": ending, "message": why})
