"""A report as CSV: a row for each node, then one for each fault that is no node's."""

import csv
import io
from collections.abc import Iterator
from itertools import chain

from seatrial_aggregator.model.report import FailedGroup, Report, TrialReport
from seatrial_aggregator.report.text import headline
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.findings import Status
from seatrial_common.text import printable

COLUMNS = (
    "kind name status reason parts category certifiedGroup domains hardware message likelyCause "
    "missedThresholds devices run"
).split()
"""Public. Add at the end."""

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_LONGEST_CELL = 32_000
"""Excel holds 32,767 characters."""

_STATUSES = {Status.FAIL: "failed", Status.UNKNOWN: "undecided", Status.WARN: "warning"}

_Row = dict[str, str]


def render_csv(report: Report) -> str:
    shared = {"devices": " ".join(report.devices), "run": report.name}
    text = io.StringIO()
    # Quoting every cell keeps a semicolon from starting a new one where that is the separator.
    writer = csv.DictWriter(text, COLUMNS, quoting=csv.QUOTE_ALL, lineterminator="\n")
    text.write(",".join(COLUMNS) + "\n")
    for row in (*_node_rows(report), *_fault_rows(report), *_job_rows(report), *_file_rows(report)):
        writer.writerow({column: safe_cell(value) for column, value in (row | shared).items()})
    return text.getvalue()


def _node_rows(report: Report) -> Iterator[_Row]:
    verdict = report.verdict
    causes = {n: f.likely_cause for f in report.faults if f.kind == "node" for n in f.nodes}
    rows: dict[str, _Row] = {name: {"status": "passed"} for name in verdict.passed}
    for status, nodes in (("undecided", verdict.undecided), ("untested", verdict.untested)):
        rows |= {node.name: {"status": status, "message": node.message} for node in nodes}
    for name in filter(rows.__contains__, report.not_released_nodes or ()):
        rows[name]["message"] = "Do not use it yet. This run did not retest its earlier fault."
    missed = _missed(report)
    for node in verdict.failed:
        rows[node.name] = {
            "status": "failed",
            "reason": node.reason,
            "parts": ", ".join(node.components),
            "category": node.category or "",
            "message": node.message,
            "likelyCause": causes.get(node.name, ""),
        }
    for number, group in enumerate(headline.training_groups(report), 1):
        for name in filter(rows.__contains__, group):
            rows[name]["certifiedGroup"] = str(number)
    for rack in report.topology:
        place = {"kind": "node", "domains": "/".join(rack.domains), "hardware": rack.hardware}
        for name in filter(rows.__contains__, rack.nodes):
            own = missed.get(name, []) if rows[name]["status"] != "passed" else []
            yield place | rows[name] | {"name": name, "missedThresholds": "; ".join(own)}


def _fault_rows(report: Report) -> Iterator[_Row]:
    for fault in (fault for fault in report.faults if fault.kind != "node"):
        yield {
            "kind": fault.kind,
            "name": fault.title,
            "status": "untested" if fault.kind == "setup" else "failed",
            "parts": brief_ranges(fault.nodes, width=_LONGEST_CELL // 2),
            "category": fault.category or "",
            "message": " ".join(filter(None, [fault.evidence, fault.repair])),
            "likelyCause": fault.likely_cause,
            "missedThresholds": "; ".join(headline.misses(fault.missed_thresholds)),
        }


def _job_rows(report: Report) -> Iterator[_Row]:
    if job := report.job:
        yield {
            "kind": "job",
            "name": report.name,
            "status": _STATUSES[job.status],
            "reason": job.cause,
            "parts": brief_ranges(job.nodes, width=_LONGEST_CELL // 2),
            "message": " ".join([job.message, *(step.message for step in job.next_steps)]),
        }


def _file_rows(report: Report) -> Iterator[_Row]:
    """What an analysis found in each log, which may name no host at all."""
    for finding in report.findings if report.kind == "Analysis" else ():
        yield {
            "kind": "finding",
            "name": finding.node,
            "status": _STATUSES[finding.status],
            "reason": finding.code,
            "parts": finding.entity.value if finding.entity else "",
            "message": finding.message,
        }


def _missed(report: Report) -> dict[str, list[str]]:
    """By node, what it last missed. Reports once gave this only for failed groups."""
    ran: list[FailedGroup | TrialReport] = []
    for category in report.categories:
        ran += category.failed_groups
        ran += chain.from_iterable(category.rounds)
    return {
        name: missed
        for one in ran
        if (missed := headline.misses(one.missed_thresholds))
        for name in one.nodes
    }


def safe_cell(value: str) -> str:
    """A leading apostrophe makes a spreadsheet show a formula and not run it."""
    text = printable(value)[:_LONGEST_CELL]
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
