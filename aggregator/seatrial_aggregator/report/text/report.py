"""A report as text: the answers first, then each fault, then what was measured."""

from collections.abc import Iterator

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.text.categories import category_lines
from seatrial_aggregator.report.text.faults import fault_lines, open_lines
from seatrial_aggregator.report.text.overview import overview_lines
from seatrial_catalog.readers.jobs.words import story_lines


def report_lines(report: Report) -> Iterator[str]:
    yield from overview_lines(report)
    if report.job:
        yield from ["", *story_lines(report.job)]
    yield from fault_lines(report)
    yield from open_lines(report)
    for category in report.categories:
        yield ""
        yield from category_lines(category)
