"""The nodes to train on: the largest certified group, in topology order. And those to keep off."""

from collections.abc import Iterator

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.text.headline import measured_on, training_groups
from seatrial_common.errors import counted
from seatrial_common.names import check_node_name


def hosts(report: Report) -> list[str]:
    """Nothing but names, since not every launcher takes a comment."""
    return list(filter(_is_a_host_name, _largest(report)))


def hosts_to_avoid(report: Report) -> list[str]:
    """All that did not pass, and those that did but are behind a fault or still owe a retest."""
    usable = set(report.verdict.passed).difference(report.not_released_nodes or ())
    if any(fault.kind != "node" for fault in report.faults):
        usable &= {name for group in report.verdict.certified_groups for name in group}
    borrowed = set(report.borrowed_nodes or ()).difference(report.failed_nodes)
    names = (name for group in report.topology for name in group.nodes if name not in borrowed)
    return [name for name in names if name not in usable and _is_a_host_name(name)]


def caveats(report: Report) -> Iterator[str]:
    """What the file cannot say for itself."""
    group, listed = _largest(report), hosts(report)
    if not group:
        yield "No group of nodes was certified, so the list is empty."
        return
    if set(report.devices) - {"gpu"}:
        yield f"These results are not from GPUs: {measured_on(report)}."
    if odd := len(group) - len(listed):
        yield f"Left out: {counted(odd, 'name')} that no host can have."
    if others := len(report.verdict.passed) - len(group):
        yield f"Left out: {counted(others, 'node')} that passed outside this group."


def _largest(report: Report) -> tuple[str, ...]:
    return next(iter(training_groups(report)), ())


def _is_a_host_name(name: str) -> bool:
    """A name from a log can be anything, and a launcher hands each line to ssh."""
    try:
        return bool(check_node_name(name))
    except ValueError:
        return False
