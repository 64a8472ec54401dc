"""Picks out the files that explain one job's failure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from seatrial_aggregator.analysis.files import File
from seatrial_catalog.readers.host_names import short_name
from seatrial_catalog.readers.job_story import JobFiles
from seatrial_catalog.readers.jobs.dumps import Dump
from seatrial_catalog.readers.jobs.log import JobLog
from seatrial_catalog.results.scheduling import ANY_SLURM_JOB, Scheduling

_MOST_NAME_PARTS = 12
_SLURM_OUTPUT = re.compile(r"\bslurm-\d+(?:_\d+)?\.(?:out|err)\b")


def job_files(files: Sequence[File]) -> JobFiles:
    logs = list(_logs(files))
    hosts = {key: host for _, log in logs for key, host in log.placement.hosts.items()}
    findings = [
        one.model_copy(update={"file": file.path, "host": one.host or _host_in(file.path, hosts)})
        for file in files
        for one in file.reading.timed
    ]
    return JobFiles(
        logs=logs,
        dumps=_latest_dumps(files),
        ras=[report for file in files for report in file.reading.ras],
        training=[file.reading.training for file in files if file.reading.training],
        findings=findings,
    )


def scheduling_of(files: Sequence[File]) -> Scheduling | None:
    """Slurm shows in its own lines, and in the name that it gives a job's output."""
    logged = (file.reading.job and file.reading.job.from_slurm for file in files)
    named = (_SLURM_OUTPUT.search(file.path) for file in files)
    return ANY_SLURM_JOB if any(logged) or any(named) else None


def _logs(files: Sequence[File]) -> Iterator[tuple[str, JobLog]]:
    """Other tools print tracebacks and NCCL's errors too, and nccl-tests has its own verdict."""
    kinds = {file.kind for file in files}
    job_kinds: set[str | None] = {"training"}
    if not any(file.reading.runs for file in files):
        job_kinds.add("nccl")
    if kinds & {"training", "flight-recorder", "ras"}:
        job_kinds |= {None, "ras"}
    for file in files:
        if (log := file.reading.job) and not file.reading.runs:
            yield file.path, log if file.kind in job_kinds else replace(log, reports=[])


def _host_in(path: str, hosts: dict[str, str]) -> str:
    """dmesg names no host, but its file is usually named for one, as in dmesg-gpu-07.log."""
    for name in reversed(re.split("[/:]", path)):
        parts = re.split("([-_.])", name)[: 2 * _MOST_NAME_PARTS]
        spans = (
            "".join(parts[start : start + length])
            for length in range(len(parts), 0, -2)
            for start in range(0, len(parts) - length + 1, 2)
        )
        if host := next((hosts[key] for s in spans if (key := short_name(s)) in hosts), None):
            return host
    return ""


def _latest_dumps(files: Sequence[File]) -> dict[int, Dump]:
    """Folders that share a rank hold different runs. Others may be the hosts of one."""
    folders: dict[str, dict[int, Dump]] = defaultdict(dict)
    for file in files:
        if (dump := file.reading.dump) and dump.rank is not None:
            own = folders[re.sub("[^/:]*$", "", file.path)]
            own[dump.rank] = max(dump, own.get(dump.rank, dump), key=_time)
    runs: list[dict[int, Dump]] = [{}]
    for dumps in folders.values():
        if not runs[-1].keys().isdisjoint(dumps):
            runs.append({})
        runs[-1] |= dumps
    return max(runs, key=lambda run: max(map(_time, run.values()), default=0))


def _time(dump: Dump) -> float:
    return dump.at.timestamp() if dump.at else 0
