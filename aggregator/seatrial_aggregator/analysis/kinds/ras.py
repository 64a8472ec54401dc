"""The status that NCCL's RAS gives, as text or JSON."""

from collections.abc import Iterator

from seatrial_aggregator.analysis.reading import Capture, LogExpectations, LogKind, ParsedLog
from seatrial_catalog.readers.jobs.ras import RasProblem, RasReport, read_ras_json, read_ras_text
from seatrial_catalog.readers.json_text import MAX_CHARACTERS
from seatrial_catalog.results.findings import Finding, Status
from seatrial_common.errors import counted, listed

_TEXT = (
    "Communicators...",
    "(total)   per node",
    "Communicator ranks have",
    "Missing communicator data",
)
_JSON = ('"communicators_count"', '"collective_counts"', '"missing_ranks"')
_TROUBLES = {
    RasProblem.DEAD: (Status.FAIL, "RasDead", "DEAD: processes have not answered for a minute"),
    RasProblem.UNRESPONSIVE: (Status.FAIL, "RasIncomplete", "INCOMPLETE: processes do not answer"),
    RasProblem.ERROR: (Status.FAIL, "RasError", "ERROR: ranks report an error in a communicator"),
    RasProblem.COUNTS: (
        Status.WARN,
        "RasMismatch",
        "MISMATCH: the ranks have launched different numbers of collectives",
    ),
    RasProblem.STATES: (
        Status.WARN,
        "RasStatusMismatch",
        "MISMATCH: some ranks are starting, ending or have left a communicator",
    ),
    RasProblem.SLOW_ANSWER: (Status.WARN, "RasTimeout", "TIMEOUT: some answers came too late"),
}


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._text = Capture(*_TEXT)
        self._json = Capture(*_JSON)

    def feed(self, block: str) -> None:
        self._text.feed(block)
        self._json.feed(block)

    def result(self) -> ParsedLog | None:
        problem = None
        if text := self._json.text():
            reports, problem = read_ras_json(text)
        elif text := self._text.text():
            reports = read_ras_text(text)
        else:
            return None
        findings = list(_findings(reports[-1])) if reports else []
        if problem or len(text) > MAX_CHARACTERS or not (reports and reports[-1].complete):
            message = f"NCCL's status was not read to its end: {problem or 'it is cut off'}."
            findings.append(Finding(status=Status.UNKNOWN, code="RasCutOff", message=message))
        return ParsedLog(findings or [_quiet(reports[-1])], ras=reports)


def _findings(report: RasReport) -> Iterator[Finding]:
    for trouble, processes in report.troubles.items():
        status, code, told = _TROUBLES[trouble]
        named = sorted(report.behind if trouble is RasProblem.COUNTS else processes)
        who = listed((f"{process.pid} on {process.host}" for process in named), most=4)
        label = "Processes behind" if trouble is RasProblem.COUNTS else "Processes"
        yield Finding(
            status=status, code=code, message=f"{told}. {label}: {who}." if who else f"{told}."
        )


def _quiet(report: RasReport) -> Finding:
    if not report.communicators:
        message = "NCCL reported no communicator."
        return Finding(status=Status.UNKNOWN, code="RasEmpty", message=message)
    message = (
        f"All {counted(report.size, 'rank')} answer, with equal counts of collectives. A job that "
        "hangs on a dead link can look the same."
    )
    return Finding(status=Status.PASS, code="RasRunning", message=message)


KIND = LogKind("ras", "the output of ncclras", 8, _Reader)
