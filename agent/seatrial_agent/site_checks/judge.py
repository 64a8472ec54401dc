"""What one run of a site check says about the node. Pure."""

import os
import re
from typing import NamedTuple

from seatrial_agent.site_checks.runner import ProgramRun, Stop
from seatrial_agent.site_checks.supervisor import MOST_OUTPUT_BYTES, MOST_PROCESSES
from seatrial_catalog.readers.nagios import read_plugin_output
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.part_findings import PartFindings
from seatrial_catalog.results.parts import PartType
from seatrial_catalog.spec.site_checks import SiteCheck, SiteMetric
from seatrial_common.errors import listed
from seatrial_common.text import printable
from seatrial_common.units import format_duration, format_size

_LONGEST_QUOTE = 300
_EXITS = {0: Status.PASS, 1: Status.WARN, 2: Status.FAIL}
_BROKE = re.compile(
    r"^Traceback \(most recent call"
    r"|^[^:\n]+: (?:-c: |eval: )?(?:line )?\d+: (?:[^\n]*: )?(?:"
    r"(?:command )?not found$|unbound variable|parameter not set|[Ss]yntax error"
    r"|[Bb]ad substitution|Illegal number|integer (?:expression )?expected"
    r"|unary operator expected|unexpected operator)"
    r"|^(?:chroot|env|nsenter|timeout): failed to (?:run command|execute)"
    r"|: error while loading shared libraries: ",
    re.MULTILINE,
)
"""What Python, bash, dash and the loader print when a line of a script could not do its work. A
shell then goes on, and takes a tool that is missing for a node that is healthy, or faulty."""
_CODES = {
    Status.PASS: "SiteCheckPassed",
    Status.WARN: "SiteCheckWarned",
    Status.FAIL: "SiteCheckFailed",
    Status.UNKNOWN: "SiteCheckUnknown",
}


class CheckOutcome(NamedTuple):
    finding: Finding
    metrics: dict[str, float]


def about(check: SiteCheck) -> PartFindings:
    return PartFindings.of(PartType.CHECK, check.name)


def without_root(check: SiteCheck, status: Status) -> CheckOutcome:
    message = "It needs root, and was not run."
    return CheckOutcome(about(check).finding(status, "SiteCheckSkipped", message), {})


def judge(check: SiteCheck, run: ProgramRun) -> CheckOutcome:
    if run.stop is not Stop.EXITED:
        code = "SiteCheckCutOff" if run.stop is not Stop.NOT_STARTED else _CODES[Status.UNKNOWN]
        return CheckOutcome(about(check).unknown(code, _why_stopped(check, run)), {})
    summary, values = read_plugin_output(run.output)
    read = ((one.name, values.get(one.label or one.name)) for one in check.metrics)
    metrics = {name: value for name, value in read if value is not None}
    status, message = _decide(check, run, _quoted(summary), metrics)
    if check.advice and status in (Status.WARN, Status.FAIL):
        message += f" {printable(check.advice)}"
    finding = about(check).finding(status, _CODES[status], message)
    return CheckOutcome(finding, {} if status is Status.UNKNOWN else metrics)


def _decide(
    check: SiteCheck, run: ProgramRun, summary: str, metrics: dict[str, float]
) -> tuple[Status, str]:
    ended = f"It was killed by signal {-run.code}." if run.code < 0 else f"It exited {run.code}."
    complaint = _quoted(run.errors.strip().rpartition("\n")[2])
    status = _EXITS.get(run.code, Status.UNKNOWN)
    if status is Status.UNKNOWN:
        return status, " ".join(filter(None, [ended, summary or complaint]))
    if broke := _BROKE.search(run.errors):
        line = run.errors[run.errors.rfind("\n", 0, broke.start()) + 1 :].partition("\n")[0]
        why = complaint if line.startswith("Traceback") else _quoted(line)
        return Status.UNKNOWN, f"{ended} Its script has an error, so it has no result. {why}"
    # A script that breaks in another way exits 1 or 2, or 0 if it goes on.
    if not summary and (complaint or status is Status.WARN):
        return (
            Status.UNKNOWN,
            f"{ended} It printed no result, so it may be broken. {complaint}".strip(),
        )
    if status is Status.FAIL:
        return status, summary or ended
    if misses := [miss for one in check.metrics if (miss := _miss(one, metrics.get(one.name)))]:
        return Status.FAIL, " ".join(misses)
    if absent := [one.label or one.name for one in check.metrics if one.name not in metrics]:
        return Status.UNKNOWN, f"It printed no number for {printable(listed(absent))} after a |."
    return status, summary or ended


def _miss(metric: SiteMetric, value: float | None) -> str | None:
    if value is not None and metric.min is not None and value < metric.min:
        return f"{metric.name} is {value:.10g}, expected at least {metric.min:.10g}."
    if value is not None and metric.max is not None and value > metric.max:
        return f"{metric.name} is {value:.10g}, expected at most {metric.max:.10g}."
    return None


def _why_stopped(check: SiteCheck, run: ProgramRun) -> str:
    if run.stop is Stop.NOT_STARTED:
        return f"Its program could not be started: {os.strerror(run.code)}."
    if run.stop is Stop.STUCK:
        return "It was not started, because its last run is stuck. Look for a hung mount or device."
    did = {
        Stop.TIMED_OUT: f"gave no result within {format_duration(check.seconds)}",
        Stop.FLOODED: f"printed more than {format_size(MOST_OUTPUT_BYTES)}",
        Stop.FORKED: f"ran more than {MOST_PROCESSES} processes",
        Stop.LEFT_PROCESSES: "left processes running when it exited",
        Stop.UNSUPERVISED: "lost the process that supervises it",
    }
    return f"It {did[run.stop]}, and was stopped."


def _quoted(text: str) -> str:
    shown = printable(text[:_LONGEST_QUOTE].strip())
    return shown if not shown or shown[-1] in ".!?" else f"{shown}."
