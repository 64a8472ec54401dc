"""A report as JUnit XML: a suite for each category, and a case for each node and fault."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from seatrial_aggregator.model.report import CategoryReport, FailedGroup, Report
from seatrial_aggregator.model.report_parts import ReportedFault
from seatrial_aggregator.report.text import failure_log, headline
from seatrial_catalog.readers.jobs.words import story_lines
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.verdict import Result
from seatrial_common.text import printable

_NOT_XML = re.compile("[\ufffe\uffff]")


@dataclass(frozen=True)
class _Case:
    name: str
    ending: Literal["failure", "error"] | None = None
    """What was not measured is an error and not skipped, which CI would show as green."""
    type: str = ""
    message: str = ""
    lines: tuple[str, ...] = ()


def render_junit(report: Report) -> str:
    root = Element("testsuites", name=_text(headline.title(report)))
    suites = [_suite(root, report, "verdict", list(_overall(report)), None)]
    for category in report.categories:
        cases = list(_cases(report, category))
        suites.append(_suite(root, report, category.name, cases, category.runtime_seconds))
    for count in ("tests", "failures", "errors"):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in suites)))
    root.set("time", f"{report.runtime_seconds or 0:.3f}")
    indent(root)
    body = tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _overall(report: Report) -> Iterator[_Case]:
    """So that the file is green only if the run passed, whatever else is in it."""
    if report.result is Result.PASSED:
        yield _Case("result")
        return
    lines = [report.failure_reason] if report.failure_reason else []
    lines += story_lines(report.job) if report.job else ()
    lines += [line for fault in report.faults for line in _fault_lines(fault)]
    lines += [f"{f.hosts}: {f.example}" for f in report.folded_findings if f.status is Status.FAIL]
    message = f"{headline.tally(report)}; {headline.measured_on(report)}"
    failed = report.result is Result.FAILED
    yield _Case("result", "failure" if failed else "error", report.result, message, tuple(lines))


def _cases(report: Report, category: CategoryReport) -> Iterator[_Case]:
    verdict = category.verdict
    for fault in verdict.fabric:
        place = " ".join([fault.kind, *(fault.domains or fault.nodes or ())])
        rail = "" if fault.rail is None else f" rail {fault.rail}"
        yield _Case(f"fabric: {place}{rail}", "failure", fault.kind, fault.message)
    # A group that a retest cleared fails nothing, and one of a set-up error blames nothing.
    for group in category.failed_groups if category.status != "Succeeded" else ():
        ending: Literal["failure", "error"] = "failure" if category.status == "Failed" else "error"
        yield _Case(
            f"group: {group.name}", ending, "FailedGroup", group.reason, _group_lines(group)
        )
    for failed in verdict.failed:
        parts = (f"Parts: {', '.join(failed.components)}",) if failed.components else ()
        yield _Case(failed.name, "failure", failed.reason, failed.message, parts)
    for kind, nodes in (("Undecided", verdict.undecided), ("Untested", verdict.untested)):
        yield from (_Case(node.name, "error", kind, node.message) for node in nodes)
    yield from map(_Case, verdict.passed)


def _fault_lines(fault: ReportedFault) -> Iterator[str]:
    yield f"{headline.fault_title(fault)}: {fault.evidence}"
    yield from (f"  {miss}" for miss in headline.misses(fault.missed_thresholds))
    yield f"  Likely cause: {fault.likely_cause}"
    if fault.repair:
        yield f"  {fault.repair}"
    yield from (f"  {step.command}" for step in fault.next_steps)


def _group_lines(group: FailedGroup) -> tuple[str, ...]:
    lines = [f"Nodes: {', '.join(group.nodes)}", *headline.misses(group.missed_thresholds)]
    if log := group.failure_log:
        excerpt = failure_log.excerpt(log.tail or "")
        notice = [failure_log.NOTICE] * excerpt.truncated
        lines += [f"From {failure_log.ending(log)}", *notice, *excerpt.lines]
    return tuple(lines)


def _suite(
    root: Element, report: Report, name: str, cases: list[_Case], seconds: float | None
) -> Element:
    # CI pages show names and hide properties, so the name says when these are not GPUs.
    devices = [device for device in report.devices if device != "gpu"]
    name = _text(f"{name} [{', '.join(devices)}]" if devices else name)
    suite = SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(cases)),
        failures=str(sum(case.ending == "failure" for case in cases)),
        errors=str(sum(case.ending == "error" for case in cases)),
        skipped="0",
        time=f"{seconds or 0:.3f}",
    )
    if report.kind != "Analysis":
        suite.set("timestamp", f"{report.started_at:%Y-%m-%dT%H:%M:%S}")
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="devices", value=",".join(report.devices))
    for case in cases:
        element = SubElement(suite, "testcase", classname=name, name=_text(case.name))
        if case.ending:
            why = SubElement(element, case.ending, type=case.type, message=_text(case.message))
            why.text = "\n".join(map(_text, [case.message, *case.lines]))
    return suite


def _text(text: str) -> str:
    """XML cannot hold control characters at all, even as references."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], printable(text))
