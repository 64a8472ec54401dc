"""The output of `dcgmi diag -j`, judged by error id rather than by its Pass and Fail."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

from pydantic import ValidationError

from seatrial_catalog.readers.dcgm_document import (
    CONFIG,
    ISOLATE,
    MONITOR,
    RESET,
    DcgmDocument,
    DcgmError,
    DcgmResult,
    Test,
)
from seatrial_catalog.readers.json_text import json_objects, misshapen
from seatrial_catalog.readers.lines import excerpt, load_table, plain
from seatrial_catalog.readers.xids import xid_event
from seatrial_catalog.results.findings import Finding, Status, overall
from seatrial_catalog.results.parts import Part
from seatrial_common.errors import listed

_MAX_FINDINGS_PER_CODE = 128
_UNREACHABLE = re.compile(r"unable to establish a connection to the specified host:?\s*(\S{0,255})")
_THIS_MACHINE = re.compile(r"(?:localhost|127\.0\.0\.1)(?::\d+)?")
_BUSY = re.compile(r"already running|Return: \(-39\)")
_XID = re.compile(r"\bXID (\d{1,6})", re.IGNORECASE)
_EXIT_BUSY = 217
_INTERNAL = 16
_SKIPPED = ("skip", "not run")


class ErrorClass(StrEnum):
    """`data/dcgm_errors.yaml` says what each one means."""

    FAULT = "fault"
    PERFORMANCE = "performance"
    NOT_MEASURED = "not-measured"
    NOT_STARTED = "not-started"
    WARNING = "warning"

    @property
    def status(self) -> Status:
        return {self.FAULT: Status.FAIL, self.WARNING: Status.WARN}.get(self, Status.UNKNOWN)


_OPEN = (ErrorClass.PERFORMANCE, ErrorClass.NOT_STARTED)


class Subject(NamedTuple):
    """One test on one part, or on the node as a whole."""

    test: str
    part: Part | None


class OpenError(NamedTuple):
    """An error that a second run of its test could decide."""

    subject: Subject
    error_class: ErrorClass
    finding: Finding


@dataclass(frozen=True, slots=True)
class DcgmReport:
    findings: tuple[Finding, ...]
    """Never empty."""
    version: str | None = None
    passed: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    """The tests that dcgmi itself marked Fail, which includes its warnings."""
    runtime_error: str | None = None
    busy: bool = False
    """Another diagnostic was running, so a retry may succeed."""
    open_errors: tuple[OpenError, ...] = ()
    """Their findings are among `findings`, as unknown."""
    passes: frozenset[Subject] = frozenset()

    @property
    def tests_to_repeat(self) -> list[str]:
        """As `dcgmi diag -r` takes them."""
        tests = {error.subject.test for error in self.open_errors}
        return [name.replace(" ", "_") for name in _table()["namedTests"] if name in tests]


def read_dcgm(output: str, *, exit_status: int | None = None) -> DcgmReport:
    """Reads all that dcgmi printed. The exit status, where known, guards against lost output."""
    return judge_documents(*_documents(output), output=output, exit_status=exit_status)


def judge_documents(
    documents: list[DcgmDocument],
    unreadable: str | None,
    *,
    output: str,
    exit_status: int | None = None,
) -> DcgmReport:
    """`unreadable` says why there may have been more. `output` holds what dcgmi said besides."""
    diagnostics = [document.diagnostic for document in documents if document.diagnostic]
    tests = [t for each in diagnostics for group in each.test_categories for t in group.tests]
    runtime_error = next((each.runtime_error for each in diagnostics if each.runtime_error), None)
    busy = exit_status == _EXIT_BUSY or (not tests and bool(_BUSY.search(output)))
    outcomes = _outcomes(tests)
    judged = [each for document in documents for each in _judge(document)]
    findings = [finding for _, _, finding in judged]
    open_errors = [OpenError(*each) for each in judged if each[1] in _OPEN]
    passes = frozenset(_passes(tests))

    if busy:
        findings.append(_unknown("DcgmBusy", "DCGM is busy with another diagnostic."))
    elif runtime_error:
        message = f"The diagnostic did not complete: {excerpt(runtime_error, length=400)}"
        findings.append(_unknown("DcgmRuntimeError", message))
    elif unreadable:
        findings.append(_unknown("Unreadable", f"dcgmi's output cannot be read: {unreadable}."))
    elif not outcomes["pass"] and not findings:
        findings.append(_unknown("DcgmNoResults", "dcgmi reports no test that ran."))
    elif not findings and (exit_status or any(d.overall.lower() == "fail" for d in documents)):
        why = next((d.warning for d in documents if d.warning), f"exit status {exit_status}")
        message = f"dcgmi failed ({excerpt(why)}), though no test in its output did."
        findings.append(_unknown("DcgmRuntimeError", message))
    if outcomes["pass"]:
        message = f"Passed: {listed(outcomes['pass'], most=20)}."
        findings.append(Finding(status=Status.PASS, code="DcgmPassed", message=message))

    if unreachable := _UNREACHABLE.search(plain(output)):
        findings = _after_fallback(unreachable[1], findings)
        if not _THIS_MACHINE.fullmatch(unreachable[1]):
            elsewhere = {error.finding for error in open_errors}
            findings, passes = [one for one in findings if one not in elsewhere], frozenset()
    kept = _distinct(findings)
    versions = [d.metadata.version or d.version for d in documents]
    versions += [each.version for each in diagnostics]
    return DcgmReport(
        findings=kept,
        version=next(filter(None, versions), None),
        passed=outcomes["pass"],
        skipped=outcomes["skip"],
        failed=outcomes["fail"],
        runtime_error=runtime_error,
        busy=busy,
        open_errors=tuple(
            {one.finding: one for one in open_errors if one.finding in kept}.values()
        ),
        passes=passes,
    )


def name_of_test(printed: str) -> str:
    """The same in every release."""
    name = printed.lower().replace("_", " ")
    return str(_table()["printedNames"].get(name, name))


def _documents(output: str) -> tuple[list[DcgmDocument], str | None]:
    objects, unreadable = json_objects(output)
    documents = []
    for raw in objects:
        try:
            document = DcgmDocument.model_validate(raw)
        except ValidationError as error:
            unreadable = misshapen(error)
        else:
            documents += [document, *document.iterations]
    return documents, unreadable


def _outcomes(tests: list[Test]) -> dict[str, tuple[str, ...]]:
    statuses: dict[str, set[str]] = {}
    for test in tests:
        statuses.setdefault(test.name, set()).update(r.status.lower() for r in _results(test))
    return {
        "pass": tuple(name for name, seen in statuses.items() if seen == {"pass"}),
        "fail": tuple(name for name, seen in statuses.items() if "fail" in seen),
        "skip": tuple(name for name, seen in statuses.items() if seen.intersection(_SKIPPED)),
    }


def _results(test: Test) -> list[DcgmResult]:
    """A test's results, and what its summary adds to them."""
    summary = test.test_summary
    if summary is None:
        return test.results or [DcgmResult.model_construct()]
    known = [problem for result in test.results for problem in result.warnings]
    seen = {(problem.error_id, problem.text) for problem in known}
    news = [problem for problem in summary.warnings if (problem.error_id, problem.text) not in seen]
    echoed = summary.status in ("", *(result.status for result in test.results))
    if test.results and not news and (echoed or known):
        return test.results
    return [*test.results, summary.model_copy(update={"warnings": news})]


def _subjects(test: Test, result: DcgmResult) -> list[Subject]:
    parts = [Part(type=result.entity_group, value=entity) for entity in result.entities[:64]]
    return [Subject(name_of_test(test.name), part) for part in parts or (None,)]


def _passes(tests: list[Test]) -> Iterator[Subject]:
    for test in tests:
        results = _results(test)
        passed = [result for result in results if result.status.lower() == "pass"]
        yield from (subject for result in passed for subject in _subjects(test, result))
        if len(passed) == len(results):
            yield Subject(name_of_test(test.name), None)


def _judge(document: DcgmDocument) -> Iterator[tuple[Subject, ErrorClass, Finding]]:
    cards = document.device_ids
    unbridged = cards <= set(_table()["pcieCards"]) if cards else None
    for category in document.diagnostic.test_categories if document.diagnostic else ():
        for test in category.tests:
            for result in _results(test):
                for kind, code, text in _read_result(name_of_test(test.name), result, unbridged):
                    message = f"{excerpt(test.name)}: {text}"
                    finding = Finding(status=kind.status, code=code, message=message)
                    for subject in _subjects(test, result):
                        yield subject, kind, finding.model_copy(update={"entity": subject.part})


def _read_result(
    test: str, result: DcgmResult, unbridged: bool | None
) -> Iterator[tuple[ErrorClass, str, str]]:
    said, optional = result.status.lower(), _table()["optionalTests"].get(test)
    if said in _SKIPPED and optional != Status.PASS:
        hint = "" if optional else " On a GPU that DCGM does not list, set is_allowed=true."
        kind = ErrorClass.WARNING if optional else ErrorClass.NOT_MEASURED
        yield kind, "DcgmSkipped", f"skipped, so not measured.{hint}"
    elif said not in ("pass", "fail", "warn", *_SKIPPED):
        yield ErrorClass.NOT_MEASURED, "DcgmNoResults", "the output gives no known result for it."
    blank = [DcgmError.model_construct()] if said in ("fail", "warn") else []
    for problem in result.warnings or blank:
        error_id = problem.error_id or _table()["testErrors"].get(test)
        kind, code, advice = _classify(error_id, problem, failed=said == "fail")
        if error_id == _table()["nvlinkDown"] and unbridged:
            kind, advice = ErrorClass.WARNING, "That is normal if these PCIe cards have no bridge."
        elif error_id == _table()["nvlinkDown"] and unbridged is None:
            advice = "The output names no model. Ignore this if they are PCIe cards with no bridge."
        if said in _SKIPPED and optional and kind is not ErrorClass.FAULT:
            continue
        text = excerpt(problem.text, length=400) or f"marked {said}, with no reason given."
        label = f"(error {problem.error_id})" if problem.error_id else ""
        yield kind, code, " ".join(filter(None, [text, label, advice]))


def _classify(
    error_id: int | None, problem: DcgmError, *, failed: bool
) -> tuple[ErrorClass, str, str]:
    if row := _by_id().get(error_id or 0):
        return ErrorClass(row["class"]), row["code"], row.get("advice", "")
    if error_id == _table()["xidError"]:
        named = _XID.search(problem.text)
        kind = ErrorClass.NOT_MEASURED
        if named:
            is_fault = xid_event(int(named[1]), None).status is Status.FAIL
            kind = ErrorClass.FAULT if is_fault else ErrorClass.WARNING
        return kind, "DcgmXid", "See the kernel log."
    # Only an early 3.x, with no ids, or a release newer than the table gets this far.
    if problem.error_severity in (ISOLATE, RESET):
        return ErrorClass.FAULT, "DcgmTestFailed", ""
    if not failed:
        return ErrorClass.WARNING, "DcgmWarning", ""
    # DCGM gives the lowest severity also to errors that kept a test from running.
    if problem.error_severity in (MONITOR, CONFIG) or problem.error_category == _INTERNAL:
        return ErrorClass.NOT_MEASURED, "DcgmNotMeasured", ""
    return ErrorClass.FAULT, "DcgmTestFailed", ""


def _after_fallback(host: str, findings: list[Finding]) -> list[Finding]:
    cause = f"dcgmi could not connect to {host or 'its host'}"
    if _THIS_MACHINE.fullmatch(host):
        message = f"{cause}, and tested the same machine with an engine of its own."
        return [Finding(status=Status.WARN, code="DcgmHostUnreachable", message=message), *findings]
    message = f"{cause}, so any results are of the machine that it ran on"
    if overall(findings) is Status.FAIL:
        message += ", which failed"
    unmeasured = [finding for finding in findings if finding.status is Status.UNKNOWN]
    return [_unknown("DcgmHostUnreachable", f"{message}."), *unmeasured]


def _distinct(findings: list[Finding]) -> tuple[Finding, ...]:
    kept = []
    counts: Counter[tuple[str, Status]] = Counter()
    for finding in dict.fromkeys(findings):
        counts[finding.code, finding.status] += 1
        if counts[finding.code, finding.status] <= _MAX_FINDINGS_PER_CODE:
            kept.append(finding)
    return tuple(kept)


def _unknown(code: str, message: str) -> Finding:
    return Finding(status=Status.UNKNOWN, code=code, message=message)


@cache
def _table() -> Any:
    return load_table("dcgm_errors")


@cache
def _by_id() -> dict[int, dict[str, Any]]:
    return {error_id: row for row in _table()["errors"] for error_id in row["ids"]}
