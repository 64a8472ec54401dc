"""The output of gpu-burn, which exits 0 whatever it finds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from seatrial_catalog.readers.gpu.siblings import status_of, usual_rate
from seatrial_catalog.readers.lines import excerpt
from seatrial_catalog.readers.senders import RECORD, ToolLines
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.part_findings import NODE, PartFindings
from seatrial_common.errors import counted

_STARTS = ("Using compare file: ", "Run length not specified in the command line")
_LISTED = r"GPU (\d{1,3}): (.{1,100}) \(UUID: "
_PERCENT = r"(\d{1,3}\.\d)%\s+proc'd:"
_TESTED = r"Tested (\d{1,3}) GPUs:$"
_BURNING = r"Burning for \d+ seconds"
BURN_LINES = ToolLines(
    markers=("proc'd:", " (UUID: GPU-", " GPUs:\n", "Burning for "),
    opening=re.compile("|".join([_LISTED, _PERCENT, _TESTED, _BURNING, *_STARTS])),
    redrawn="proc'd:",
)
_START = re.compile("|".join([_BURNING, *_STARTS]))
_GPU = re.compile(_LISTED)
_SUMMARY = re.compile(_TESTED)
_PROGRESS = re.compile(rf"{_PERCENT}([^e]{{1,4000}})errors:([^t]{{1,4000}})temps:([-\d C/]*)")
_WORK = re.compile(r"(-?\d{1,12})K?\s*(?:\((\d{1,12}|\S{1,20}) Gflop/s\))?")
_ERRORS = re.compile(r"(-?\d{1,12})\s*(\(DIED!\))?")
_DEGREES = re.compile(r"(\d{1,3}) C|--")
_VERDICT = re.compile(r"GPU (\d{1,3}): (OK|FAULTY)$")
_DEVICE = re.compile(r"Initialized device (\d{1,3}) ")
_CRASH = "Failure during compute"
_TROUBLE = re.compile(
    rf"{_CRASH}|Couldn't init|No clients are alive|terminate called|No CUDA devices"
)
_MEMORY_ERROR = re.compile(r"uncorrectable ECC|ECC_UNCORRECTABLE")
_MOST_GPUS = 64
_NEARLY_ALL = 90
"""Percent of the run. The last line is printed when a GPU reports, which may be a little early."""
_STALL_PERCENT, _STALL_REPORTS = 30, 5
"""A GPU has stopped if it was silent for this much of the run, and each other reported so often."""
_HOTTER, _HOT = 15, 80
"""Degrees. In an air-cooled server the rear GPUs run some ten above the front ones."""


@dataclass(slots=True)
class BurnedGpu:
    products: int = 0
    """The matrix products that it has computed."""
    wrong: int = 0
    """The most wrong values on one line. gpu-burn restarts the count as it goes."""
    died: bool = False
    verdict: str | None = None
    hottest: int | None = None
    reports: int = 0
    rate_sum: float = 0
    reported_at: tuple[float, int] = (0, 0)
    """The percent of the run, and the reports of all GPUs, when its work last rose."""

    @property
    def gflops(self) -> float | None:
        return self.rate_sum / max(self.reports - 1, 1) if self.rate_sum else None

    def report(self, products: int, gflops: float) -> None:
        self.products, self.reports = products, self.reports + 1
        # The first rate includes the time to start, so the second replaces it.
        self.rate_sum = gflops + (self.rate_sum if self.reports > 2 else 0)


@dataclass(slots=True)
class BurnRun:
    has_started: bool = False
    """A list of GPUs alone is `nvidia-smi -L`."""
    models: dict[int, str] = field(default_factory=dict)
    devices: set[int] = field(default_factory=set)
    gpus: dict[int, BurnedGpu] = field(default_factory=dict)
    percent: float | None = None
    reports: int = 0
    tested: int | None = None
    trouble: str | None = None
    has_crashed: bool = False
    has_memory_error: bool = False

    def number(self, column: int) -> int:
        """With -i, the only column is the GPU that was chosen."""
        return min(self.devices) if len(self.gpus) == len(self.devices) == 1 else column


class BurnParser:
    """Takes one sender's lines."""

    def __init__(self) -> None:
        self.size = 0
        self._runs = [BurnRun()]

    def runs(self) -> list[BurnRun]:
        return [run for run in self._runs if run.has_started]

    def feed(self, line: str) -> None:
        text, run = line.strip(), self._runs[-1]
        has_ended = run.tested is not None
        if progress := _PROGRESS.match(text):
            percent = float(progress[1])
            self._progress(self._run(anew=has_ended or percent < (run.percent or 0)), progress)
        elif _START.match(text):
            # Each worker prints these again as it exits, so they start no run in mid-run.
            self._run(anew=has_ended).has_started = True
        elif gpu := _GPU.match(text):
            self._run(anew=has_ended or run.percent is not None).models[int(gpu[1])] = gpu[2]
            self.size += 1
        elif summary := _SUMMARY.match(text):
            run = self._run(anew=has_ended)
            run.has_started, run.tested = True, int(summary[1])
        elif (verdict := _VERDICT.match(text)) and has_ended:
            self._gpu(run, int(verdict[1])).verdict = verdict[2]
        elif device := _DEVICE.match(text):
            run.devices.add(int(device[1]))
        elif _TROUBLE.match(text):
            run.trouble = run.trouble or excerpt(text)
            run.has_crashed |= text.startswith(_CRASH)
            run.has_memory_error |= bool(_MEMORY_ERROR.search(text))

    def _run(self, *, anew: bool) -> BurnRun:
        if anew:
            self._runs.append(BurnRun())
            self.size += RECORD
        return self._runs[-1]

    def _gpu(self, run: BurnRun, column: int) -> BurnedGpu:
        if column not in run.gpus:
            run.gpus[column] = BurnedGpu()
            self.size += RECORD
        return run.gpus[column]

    def _progress(self, run: BurnRun, line: re.Match[str]) -> None:
        run.has_started, run.percent = True, float(line[1])
        work, errors = _WORK.findall(line[2])[:_MOST_GPUS], _ERRORS.findall(line[3])[:_MOST_GPUS]
        if len(work) != len(errors):
            return
        for column, ((done, rate), (wrong, died)) in enumerate(zip(work, errors, strict=True)):
            gpu = self._gpu(run, column)
            # A dead worker's error count is whatever was left in a variable.
            if died or int(done) < 0:
                gpu.died = True
                continue
            gpu.wrong = max(gpu.wrong, abs(int(wrong)))
            if int(done) > gpu.products:
                gpu.report(int(done), float(rate) if rate.isdecimal() else 0)
                run.reports += 1
                gpu.reported_at = run.percent, run.reports
        for column, degrees in enumerate(_DEGREES.findall(line[4])[: len(work)]):
            if degrees:
                run.gpus[column].hottest = max(run.gpus[column].hottest or 0, int(degrees))


def judge_burn(run: BurnRun) -> list[Finding]:
    findings = [*_wrong_results(run), *_deaths(run), *_speeds(run), *_heat(run), *_extent(run)]
    if all(each.status is Status.WARN for each in findings):
        message = f"{counted(len(run.gpus), 'GPU')} ran to the end with no wrong result."
        findings.append(NODE.ok("BurnCompleted", message))
    return findings


def _part(run: BurnRun, column: int) -> tuple[PartFindings, str]:
    return PartFindings.of("GPU", str(run.number(column))), f"GPU {run.number(column)}"


def _wrong_results(run: BurnRun) -> Iterator[Finding]:
    for column, gpu in run.gpus.items():
        # The summary also calls a GPU faulty when its worker could not start.
        if gpu.wrong or (gpu.verdict == "FAULTY" and not gpu.died):
            part, name = _part(run, column)
            count = f", at least {gpu.wrong:,} of them" if gpu.wrong else ""
            yield part.fail("WrongResults", f"{name} computed wrong values{count}. Replace it.")


def _deaths(run: BurnRun) -> Iterator[Finding]:
    said = f" gpu-burn said: {run.trouble}" if run.trouble else ""
    dead = {column: gpu for column, gpu in run.gpus.items() if gpu.died}
    if run.has_memory_error:
        yield NODE.fail("EccUncorrected", "A GPU had an uncorrectable memory error. Reset it.")
    if len(dead) == len(run.gpus) > 1:
        # One lost GPU can take the others with it, and so can whoever ends the job.
        is_fault = run.has_crashed and any(gpu.products for gpu in dead.values())
        message = f"The workers of all {len(dead)} GPUs died. Read the kernel log.{said}"
        yield NODE.finding(Status.FAIL if is_fault else Status.UNKNOWN, "BurnDied", message)
        return
    for column, gpu in dead.items():
        part, name = _part(run, column)
        if gpu.products and (run.has_crashed or len(run.gpus) > 1):
            yield part.fail("BurnDied", f"{name} died under load. Read the kernel log.{said}")
        else:
            message = f"{name} was not tested to the end. Check that nothing else uses it.{said}"
            yield part.unknown("BurnDied", message)
    if run.trouble and not dead:
        yield NODE.unknown("BurnAborted", f"It did not run properly.{said}")


def _speeds(run: BurnRun) -> Iterator[Finding]:
    alive = {column: gpu for column, gpu in run.gpus.items() if not gpu.died}
    rates = {n: g.gflops for n, g in alive.items() if g.gflops and (run.tested or g.reports > 1)}
    usual = usual_rate(rates.values()) if len(set(run.models.values())) < 2 else None
    for column, gpu in alive.items() if run.percent is not None else ():
        (part, name), (percent, reports) = _part(run, column), gpu.reported_at
        since = (run.reports - reports) / max(len(run.gpus) - 1, 1)
        if (run.percent or 0) - percent > _STALL_PERCENT and since >= _STALL_REPORTS:
            message = f"{name} did no work after {percent:g}% of the run, while others went on."
            yield part.fail("BurnStalled", f"{message} Read the kernel log.")
        elif not gpu.products and run.tested is not None:
            yield part.unknown("BurnNoWork", f"{name} finished no work. Run gpu-burn for longer.")
        elif usual and (rate := rates.get(column)) and status_of(rate, usual) is not Status.PASS:
            message = f"{name} ran at {rate:,.0f} Gflop/s, and others at {usual:,.0f}."
            advice = "Check its cooling and power limit, and that nothing else used it."
            yield part.finding(status_of(rate, usual), "GpuSlow", f"{message} {advice}")


def _heat(run: BurnRun) -> Iterator[Finding]:
    # The temperatures are of the host's GPUs in turn, whichever of them were tested.
    if run.models and (len(run.models) != len(run.gpus) or len(set(run.models.values())) > 1):
        return
    hottest = {column: gpu.hottest for column, gpu in run.gpus.items() if gpu.hottest}
    for column, degrees in hottest.items():
        others = [value for other, value in hottest.items() if other != column]
        if others and degrees >= max(_HOT, median(others) + _HOTTER):
            part, name = _part(run, column)
            message = f"{name} reached {degrees} C, and the others about {median(others):.0f} C."
            yield part.warn("GpuRunningHot", f"{message} Check its cooling.")


def _extent(run: BurnRun) -> Iterator[Finding]:
    verdicts = sum(gpu.verdict is not None for gpu in run.gpus.values())
    is_summed_up = bool(verdicts) and run.tested == verdicts == len(run.gpus)
    if not is_summed_up or (run.percent is not None and run.percent < _NEARLY_ALL):
        where = "before any result" if run.percent is None else f"at {run.percent:g}% of the run"
        yield NODE.unknown(
            "BurnIncomplete", f"The output stops {where}, or its summary is cut off."
        )
    elif run.percent is None:
        message = "The file has only the summary, which says OK even for a GPU that did no work."
        yield NODE.unknown("BurnIncomplete", f"{message} Save the whole output.")
