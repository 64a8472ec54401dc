"""The nodes to train on: the largest certified group, in topology order. And those to keep off."""

from collections.abc import Iterator

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.text.headline import measured_on, released, training_groups
from seatrial_common.errors import counted
from seatrial_common.names import check_node_name


def hosts(report: Report) -> list[str]:
    """Nothing but names, since not every launcher takes a comment."""
    return list(filter(_is_a_host_name, _largest(report)))


def hosts_to_avoid(report: Report) -> list[str]:
    """All that did not pass, and those that did but are behind a fault or still owe a retest."""
    usable = set(released(report))
    if any(fault.kind != "node" for fault in report.faults):
        usable &= {name for group in report.verdict.certified_groups for name in group}
    borrowed = set(report.borrowed_nodes or ()).difference(report.failed_nodes)
    names = (name for group in report.topology for name in group.nodes if name not in borrowed)
    return [name for name in names if name not in usable and _is_a_host_name(name)]


def hosts_to_exclude(report: Report) -> list[str]:
    """What must be left out so that any job on the rest crosses no fabric fault.

    That adds the nodes that a fault separates from the largest group, though they may be good for
    a job of their own.
    """
    avoided = set(hosts_to_avoid(report))
    if report.verdict.fabric:
        avoided.update(set(report.verdict.passed).difference(_largest(report)))
    names = (name for group in report.topology for name in group.nodes)
    return [name for name in names if name in avoided and _is_a_host_name(name)]


def caveats(report: Report) -> Iterator[str]:
    """What the file cannot say for itself."""
    group, listed = _largest(report), hosts(report)
    if not group:
        yield "No group of nodes is certified for use, so the list is empty."
        return
    if set(report.devices) - {"gpu"}:
        yield f"These results are not from GPUs: {measured_on(report)}."
    if odd := len(group) - len(listed):
        yield f"Left out: {counted(odd, 'name')} that cannot be a host name."
    if held := len(report.not_released_nodes or ()):
        yield f"Left out: {counted(held, 'node')} with an earlier fault to retest."
    if others := len(released(report)) - len(group):
        yield f"Left out: {counted(others, 'node')} that passed, but not as part of this group."


def _largest(report: Report) -> tuple[str, ...]:
    return next(iter(training_groups(report)), ())


def _is_a_host_name(name: str) -> bool:
    """A name from a log can be anything, and a launcher hands each line to ssh."""
    try:
        return bool(check_node_name(name))
    except ValueError:
        return False
