"""A certification's report, from its JSON to text."""

from collections import defaultdict
from collections.abc import Iterator

from seatrial.render.layout import paragraph, table
from seatrial.render.verdict import names, verdict_lines
from seatrial_aggregator.report.model import CategoryReport, FailedGroup, Measurement, Report
from seatrial_catalog.findings import Status
from seatrial_catalog.units import format_duration, format_number, format_size

_DEVICES = {
    "gpu": "measured on GPUs",
    "cpu": "measured on CPUs, not GPUs",
    "simulated": "SIMULATED hardware",
}
_MOST_GROUPS = 10
_LOG_LINES, _LOG_WIDTH = 5, 200


def report_lines(document: str | Report) -> Iterator[str]:
    report = Report.model_validate_json(document) if isinstance(document, str) else document
    verdict = report.verdict
    counts = {
        "passed": verdict.passed,
        "failed": verdict.failed,
        "undecided": verdict.undecided,
        "untested": verdict.untested,
    }
    tally = ", ".join(f"{len(nodes)} {state}" for state, nodes in counts.items() if nodes)
    facts = [
        f"Nodes: {tally or report.total_nodes}",
        *(_DEVICES[device] for device in report.devices),
    ]
    if report.runtime_seconds is not None:
        facts.append(f"took {format_duration(report.runtime_seconds)}")
    yield f"Certification {report.name}: {report.result}"
    yield from paragraph("; ".join(facts) + ".", hang=0)
    if report.failure_reason and report.failure_reason != verdict.setup_error:
        yield from paragraph(f"Stopped: {report.failure_reason}.")
    if report.borrowed_nodes:
        yield from paragraph(f"Borrowed as partners: {names(report.borrowed_nodes)}")
    yield ""
    yield from verdict_lines(verdict)
    yield from _warnings(report)
    for category in report.categories:
        yield ""
        yield from _category_lines(category)


def _warnings(report: Report) -> Iterator[str]:
    alike = defaultdict(list)
    for finding in report.findings:
        if finding.status is Status.WARN:
            alike[finding.code].append(finding)
    if alike:
        yield "Warnings"
    for findings in alike.values():
        nodes = list(dict.fromkeys(finding.node for finding in findings))
        example = f" (as on {findings[0].node})" if len(nodes) > 1 else ""
        yield from paragraph(f"{names(nodes)}{example}: {findings[0].summary}", indent=2)


def _category_lines(category: CategoryReport) -> Iterator[str]:
    yield f"{category.domain}/{category.variant}: {category.status}"
    if category.rounds:
        facts = [
            category.test_scale.value,
            f"rounds: {len(category.rounds)}",
            f"trials: {category.jobs}",
        ]
        facts += [f"transport: {', '.join(category.transport)}"] if category.transport else []
        yield from paragraph("; ".join(facts), indent=2)
    alike = defaultdict(list)
    for one in category.measurements:
        alike[one.metric, one.hardware, one.path].append(one)
    for measurements in alike.values():
        yield from _measurement_lines(measurements)
    for group in category.failed_groups[:_MOST_GROUPS]:
        yield from _failed_group_lines(group)
    if (more := len(category.failed_groups) - _MOST_GROUPS) > 0:
        yield f"  And {more} more failed groups; -o json has them all."


def _measurement_lines(measurements: list[Measurement]) -> Iterator[str]:
    first = measurements[0]
    size = f" at {format_size(first.size_bytes)}" if first.size_bytes else ""
    path = f", {first.path}" if first.path else ""
    yield from paragraph(f"{first.metric}{size} on {first.hardware}{path}", indent=2)
    rows = [
        (
            str(one.nodes_per_trial),
            str(one.samples),
            *map(format_number, (one.lowest, one.median, one.highest)),
            format_number(one.expected) if one.expected else "-",
            format_number(one.floor) if one.floor else "-",
            one.judge,
        )
        for one in measurements
    ]
    heading = ("NODES", "SAMPLES", "LOWEST", "MEDIAN", "HIGHEST", "EXPECTED", "FLOOR", "JUDGE")
    yield from table([heading, *rows], indent=4)
    for source in dict.fromkeys(one.source for one in measurements):
        yield from paragraph(f"Judged by: {source}", indent=4)


def _failed_group_lines(group: FailedGroup) -> Iterator[str]:
    yield from paragraph(f"Failed group {names(group.nodes)}: {group.reason}", indent=2)
    if not (log := group.failure_log):
        return
    code = f", exit code {log.exit_code}" if log.exit_code else ""
    yield f"    On {log.node_name}: {log.reason}{code}"
    for line in (log.tail or "").strip().splitlines()[-_LOG_LINES:]:
        yield f"    | {line[:_LOG_WIDTH]}"
