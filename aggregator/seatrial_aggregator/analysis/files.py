"""Reads one file as whatever kinds its content shows it to be."""

import io
from dataclasses import dataclass, replace
from typing import IO

from seatrial_aggregator.analysis.blocks import text_blocks
from seatrial_aggregator.analysis.kinds import all_kinds, job_log
from seatrial_aggregator.analysis.kinds.flight_recorder import KIND as DUMP
from seatrial_aggregator.analysis.kinds.flight_recorder import is_dump, read_whole
from seatrial_aggregator.analysis.many_hosts import MissingHosts
from seatrial_aggregator.analysis.reading import LogExpectations, ParsedLog
from seatrial_aggregator.analysis.sources import Source, UnreadableError
from seatrial_catalog.readers.jobs.dumps import rank_in
from seatrial_catalog.results.findings import Finding, Status, overall


@dataclass(frozen=True, slots=True)
class File:
    path: str
    kind: str | None
    reading: ParsedLog
    fingerprint: int = 0
    """The same for copies of a file, which must not count as evidence twice."""

    @property
    def status(self) -> Status:
        return overall(self.reading.findings)


def read_file(source: Source, expectations: LogExpectations) -> File:
    path = source.path.encode(errors="backslashreplace").decode()
    if isinstance(source.content, UnreadableError):
        return File(path, None, ParsedLog([_unknown("Unreadable", str(source.content))]))
    content = source.content
    try:
        # Dumps come by the thousand and may be binary, so they skip the readers of text.
        if isinstance(content, io.BufferedReader) and is_dump(content.peek()):
            return _with_rank(File(path, DUMP.name, read_whole(content)))
    except UnreadableError as error:
        return File(path, None, ParsedLog([_unknown("Unreadable", str(error))]))
    return _with_rank(_read_text(path, content, expectations))


def _read_text(path: str, content: IO[bytes], expectations: LogExpectations) -> File:
    readers = [(kind.name, kind.reader(expectations)) for kind in all_kinds()]
    fingerprint, trouble, missing = 0, [], MissingHosts()
    try:
        for block in text_blocks(content):
            fingerprint = hash((fingerprint, block))
            missing.feed(block)
            for _, reader in readers:
                reader.feed(block)
    except UnreadableError as error:
        # What came before the damage still counts against the hardware, though never for it.
        trouble.append(_unknown("Unreadable", str(error)))

    readings = [(name, reading) for name, reader in readers if (reading := reader.result())]
    job = next((reading.job for _, reading in readings if reading.job), None)
    if job and any(one.training and one.training.ending == "exited" for _, one in readings):
        job = job.after_success()
        readings = [each for each in readings if not each[1].job]
        readings += [(job_log.KIND.name, job_log.parsed(job))] if job.reports else []
    known = [(name, reading) for name, reading in readings if not reading.last_resort]
    if not (readings := known or [each for each in readings if each[1].findings]):
        *others, last = (kind.description for kind in all_kinds())
        kinds = f"{', '.join(others)} and {last}"
        unrecognised = _unknown(
            "Unrecognised", f"Seatrial does not know this kind of file. It reads {kinds}."
        )
        return File(path, None, ParsedLog(trouble or [unrecognised], job=job))
    (kind, main), *rest = readings
    findings = [*trouble, *main.findings]
    hosts = {host: list(found) for host, found in main.hosts.items()}
    for _, other in [] if main.private else rest:
        # NCCL's own log inside a training job's is not expected to hold nccl-tests results.
        troubles = (f for f in other.findings if f.status is not Status.PASS)
        findings += [finding for finding in troubles if finding.code != "NoResults"]
        main = replace(
            main,
            transport=main.transport or other.transport,
            ras=main.ras or other.ras,
            timed=[*main.timed, *other.timed],
        )
        for host, found in other.hosts.items():
            hosts.setdefault(host, []).extend(found)
    if not (main.runs or main.training or main.job or main.private):
        findings += missing.findings(hosts, every_host_reports=main.every_host_reports)
    main = replace(main, findings=findings, hosts=hosts, job=None if main.private else job)
    return File(path, kind, main, fingerprint)


def _with_rank(file: File) -> File:
    if not (dump := file.reading.dump):
        return file
    rank, findings = rank_in(file.path), list(file.reading.findings)
    if rank is None:
        why = "A dump does not record its rank. End the file's name with it, as in trace_12."
        findings.append(_unknown("RankUnknown", why))
    details = {"rank": rank, **file.reading.details}
    reading = replace(
        file.reading, findings=findings, details=details, dump=replace(dump, rank=rank)
    )
    return replace(file, reading=reading)


def _unknown(code: str, message: str) -> Finding:
    return Finding(status=Status.UNKNOWN, code=code, message=message)
