"""The result of an analysis, and its public JSON."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seatrial_aggregator.analysis.fabric_joins import join_fabric_files, with_switch_ports
from seatrial_aggregator.analysis.files import File, read_file
from seatrial_aggregator.analysis.job import job_files, scheduling_of
from seatrial_aggregator.analysis.judgement import JudgedSeries, judge, judge_series
from seatrial_aggregator.analysis.reading import LogExpectations
from seatrial_aggregator.analysis.sources import sources
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_catalog.readers.job_story import JobStory, story_of
from seatrial_catalog.readers.nccl_runs import Run
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.scheduling import Scheduling
from seatrial_catalog.results.verdict import Result, Verdict

SCHEMA_VERSION = 1
_STATUS_OF = {Result.PASSED: Status.PASS, Result.FAILED: Status.FAIL}


@dataclass(frozen=True, slots=True)
class Analysis:
    files: Sequence[File]
    verdict: Verdict | None
    series: Sequence[JudgedSeries] = ()
    topology: Cabling | None = None
    job: JobStory | None = None
    scheduling: Scheduling | None = None

    @property
    def status(self) -> Status:
        """The worst of the files, the job and the verdict."""
        statuses = [file.status for file in self.files]
        if self.job:
            statuses.append(self.job.status)
        if self.verdict:
            statuses.append(_STATUS_OF.get(self.verdict.result, Status.UNKNOWN))
        return max(statuses, key=list(Status).index, default=Status.UNKNOWN)

    def to_json(self) -> dict[str, Any]:
        return {
            "schemaVersion": SCHEMA_VERSION,
            "status": self.status.value,
            **({"job": self.job.model_dump(mode="json", exclude_none=True)} if self.job else {}),
            "files": [_file_json(file) for file in self.files],
            "verdict": self.verdict and _verdict_json(self.verdict),
        }


def analyze(
    paths: Iterable[Path],
    *,
    expectations: LogExpectations | None = None,
    topology: Cabling | None = None,
) -> Analysis:
    files = read_files(paths, expectations or LogExpectations())
    return conclude(files, topology, scheduling_of(files))


def read_files(paths: Iterable[Path], expectations: LogExpectations) -> list[File]:
    return [read_file(source, expectations) for source in sources(paths)]


def conclude(
    files: Sequence[File], topology: Cabling | None = None, scheduling: Scheduling | None = None
) -> Analysis:
    files = join_fabric_files(files, topology)
    series, job = judge_series(files, topology), story_of(job_files(files), scheduling=scheduling)
    verdict = with_switch_ports(judge(files, series, topology, job), topology)
    return Analysis(files, verdict, series, topology, job, scheduling)


def _file_json(file: File) -> dict[str, Any]:
    reading = file.reading
    return {
        "path": file.path,
        "kind": file.kind,
        "status": file.status.value,
        "transport": reading.transport,
        **reading.details,
        "findings": [finding.model_dump(mode="json") for finding in reading.findings],
        "runs": [_run_json(run) for run in reading.runs],
        **({"training": reading.training.model_dump(mode="json")} if reading.training else {}),
    }


def _run_json(run: Run) -> dict[str, Any]:
    largest = run.largest
    return {
        "collective": run.collective,
        "ranks": run.ranks,
        "hosts": [host.name for host in run.hosts],
        "rows": run.row_count,
        "maxSizeBytes": largest and largest.size_bytes,
        "busBandwidthGBps": run.bus_gbps,
        "inPlaceBusBandwidthGBps": largest and _finite(largest.in_place.bus_gbps),
        "averageBusBandwidthGBps": _finite(run.average_bus_gbps),
        "wrong": run.wrong,
        "maxError": _finite(run.max_deviation),
        "outOfBounds": run.out_of_bounds,
        "complete": run.complete,
        "failedHosts": list(run.failed_hosts),
    }


def _verdict_json(verdict: Verdict) -> dict[str, Any]:
    # Logs have no rounds for `evidence` to point into; `files` stands in for it.
    without_evidence = {"__all__": {"evidence"}}
    return verdict.model_dump(
        mode="json",
        exclude_none=True,
        exclude={"failed": without_evidence, "fabric": without_evidence},
        serialize_as_any=True,
    )


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
