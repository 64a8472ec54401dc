"""Decides the errors that one run of `dcgmi diag` leaves open, by a second run of their tests."""

from collections.abc import Iterator

from seatrial_catalog.readers.dcgm import DcgmReport, ErrorClass, OpenError, Subject
from seatrial_catalog.results.findings import Finding, Status

_NOT_REPEATED = "This may not repeat. Run this test again."


def without_retest(report: DcgmReport) -> list[Finding]:
    still_open = {error.finding for error in report.open_errors}
    return [
        _amended(finding, Status.UNKNOWN, _NOT_REPEATED) if finding in still_open else finding
        for finding in report.findings
    ]


def after_retest(first: DcgmReport, second: DcgmReport) -> list[Finding]:
    """The second run covers every GPU, so it can also show an error that the first did not."""
    in_first = {(error.subject, error.error_class) for error in first.open_errors}
    new = [one for one in second.open_errors if (one.subject, one.error_class) not in in_first]
    decided = [_decide(error, second) for error in first.open_errors]
    decided += [_decide(error, first) for error in new]
    # Why the second run could not decide matters only where something is left undecided.
    is_open = any(finding.status is Status.UNKNOWN for finding in decided)
    wanted = (Status.FAIL, Status.UNKNOWN) if is_open else (Status.FAIL,)
    added = (finding for finding in _settled(second) if finding.status in wanted)
    return list(dict.fromkeys([*decided, *_settled(first), *added]))


def _settled(report: DcgmReport) -> Iterator[Finding]:
    still_open = {error.finding for error in report.open_errors}
    return (finding for finding in report.findings if finding not in still_open)


def _decide(error: OpenError, other: DcgmReport) -> Finding:
    alike = [one for one in other.open_errors if _covers(error.subject, one.subject)]
    is_slow = error.error_class is ErrorClass.PERFORMANCE
    if is_slow and any(one.error_class is ErrorClass.PERFORMANCE for one in alike):
        return _amended(error.finding, Status.FAIL, "It happened in both runs of the test.")
    if not alike and error.subject in other.passes:
        return _amended(
            error.finding, Status.WARN, "The test ran twice, and passed the other time."
        )
    return _amended(
        error.finding, Status.UNKNOWN, "The test ran twice, and the result is still not clear."
    )


def _covers(subject: Subject, other: Subject) -> bool:
    return subject.test == other.test and subject.part in (None, other.part)


def _amended(finding: Finding, status: Status, sentence: str) -> Finding:
    return finding.model_copy(update={"status": status, "message": f"{finding.message} {sentence}"})
