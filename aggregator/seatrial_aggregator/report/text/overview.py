"""A report's first screen: can I train, on which nodes, what is broken, and what to do next."""

import shlex
from collections.abc import Iterator

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.model.report_parts import ReportedFault
from seatrial_aggregator.report.next_steps import take_out_all
from seatrial_aggregator.report.text import headline, places
from seatrial_aggregator.topology.hostlist import brief_ranges, host_ranges
from seatrial_catalog.results.verdict import Result
from seatrial_common.errors import counted
from seatrial_common.layout import WIDTH, Tone, command, labelled, paragraph, shortened, toned
from seatrial_common.units import format_duration

_INDENT = 14
_MOST_GROUPS = 3
_MOST_FAULTS = 6
_MOST_COMMAND_LINES = 2
_TONES = {Result.PASSED: Tone.GOOD, Result.FAILED: Tone.BAD}


def overview_lines(report: Report) -> Iterator[str]:
    title = f"{headline.title(report)}: "
    yield toned(title + report.result, _TONES.get(report.result, Tone.UNSURE), start=len(title))
    facts = [headline.tally(report), headline.measured_on(report)]
    if report.runtime_seconds is not None:
        facts.append(f"took {format_duration(report.runtime_seconds)}")
    if len(line := "; ".join(facts) + ".") <= WIDTH:
        yield line
    else:
        yield from [*paragraph(f"{facts[0]};"), "; ".join(facts[1:]) + "."]
    if report.failure_reason and report.failure_reason != report.verdict.setup_error:
        yield from paragraph(f"Stopped: {shortened(report.failure_reason, 400).rstrip('.')}.")
    yield ""
    answers = {
        "Can I train?": _said(headline.can_train(report)),
        "On": list(_where(report)),
        "Not on": list(_not_yet(report)),
        "Borrowed": _said(brief_ranges(report.borrowed_nodes or ())),
        "Broken": list(_broken(report)),
        "Next": list(_next(report)),
    }
    for question, lines in answers.items():
        if lines:
            yield from labelled(question, lines)


def _said(text: str, *, hang: int = 0) -> list[str]:
    return paragraph(text, indent=_INDENT, hang=hang)


def _where(report: Report) -> Iterator[str]:
    groups = headline.training_groups(report)
    if not groups and (islands := headline.passed_islands(report)):
        for name, nodes in list(islands.items())[:_MOST_GROUPS]:
            yield from _nodes(f"{len(nodes):,} in island {name}", nodes)
        if (more := len(islands) - _MOST_GROUPS) > 0:
            yield from _said(f"and {counted(more, 'more island')}")
        return
    for group in groups[:_MOST_GROUPS]:
        yield from _nodes(f"{len(group):,} together" if len(group) > 1 else "1 node", group)
    if smaller := groups[_MOST_GROUPS:]:
        size = counted(sum(map(len, smaller)), "node")
        yield from _said(f"and {counted(len(smaller), 'more group')}, with {size}")
    told = {name for group in groups for name in group}.union(_behind_a_switch(report))
    if rest := tuple(name for name in headline.released(report) if name not in told):
        alone = ", but not as part of a group" if groups else ""
        yield from _nodes(f"{len(rest):,} passed{alone}", rest)


def _not_yet(report: Report) -> Iterator[str]:
    """The nodes that passed, and still must not be used."""
    reasons = {
        "behind a faulty switch": _behind_a_switch(report),
        "with an earlier fault to retest": report.not_released_nodes,
    }
    for why, names in reasons.items():
        if names:
            yield from _nodes(f"{counted(len(names), 'node')} {why}", names)


def _behind_a_switch(report: Report) -> tuple[str, ...]:
    behind = {name for fault in report.faults if fault.kind == "rail" for name in fault.nodes}
    behind.difference_update(*headline.training_groups(report))
    return tuple(filter(behind.__contains__, headline.released(report)))


def _nodes(what: str, names: tuple[str, ...]) -> list[str]:
    room = WIDTH - _INDENT - len(what) - 2
    whole = brief_ranges(names, width=room)
    ranges = whole if len(whole) <= room else brief_ranges(names, width=room - 15)
    return _said(f"{what}: {ranges}", hang=2)


def _broken(report: Report) -> Iterator[str]:
    for number, fault in enumerate(report.faults[:_MOST_FAULTS], 1):
        yield from _said(f"{number}. {_in_brief(report, fault)}", hang=3)
    if (more := len(report.faults) - _MOST_FAULTS) > 0:
        yield from _said(f"and {more:,} more")
    if not report.faults:
        unsure = report.verdict.undecided or report.verdict.untested
        if report.result is Result.RUNNING:
            yield from _said("Not known yet.")
        elif report.result is Result.FAILED:
            yield from _said("No node or link is blamed. What failed is listed below.")
        else:
            yield from _said(
                "Nothing so far, but some nodes have no result." if unsure else "Nothing."
            )


def _in_brief(report: Report, fault: ReportedFault) -> str:
    """Its title, and what was seen of it: `gpu-0413 mlx5_3: 24.1 GB/s, expected 48.7`."""
    first = (node for node in report.verdict.failed if fault.nodes[:1] == (node.name,))
    node = next(first, None) if fault.kind == "node" else None
    # One node's figure does not stand for the others.
    shortfall = None if node and fault.nodes[1:] else fault.shortfall
    seen = places.seen_in_brief(fault.symptom, shortfall, (node and node.codes) or ())
    return ": ".join(filter(None, [headline.fault_title(fault), seen]))


def _next(report: Report) -> Iterator[str]:
    verdict = report.verdict
    yield from _take_out(report)
    if report.faults:
        which = "it" if len(report.faults) == 1 else "each"
        unlocated = all(fault.kind == "group" for fault in report.faults)
        yield from _said(f"{'Retest' if unlocated else 'Repair and retest'} {which} as below.")
    if report.result is Result.RUNNING:
        yield from _said("Add --wait to wait for the result.")
    elif (count := len(verdict.undecided) + len(verdict.untested)) and not report.faults:
        yield from _said(
            f"See below why {counted(count, 'node')} did not pass, and then run again."
        )
    if headline.training_groups(report):
        is_slurm = report.scheduling and report.scheduling.scheduler == "slurm"
        listing, reader = ("nodelist", "srun") if is_slurm else ("hostfile", "your launcher")
        yield from _said(f"-o {listing} lists the largest group, for {reader}.")


def _take_out(report: Report) -> Iterator[str]:
    if not (take_out := take_out_all(report)):
        return
    step, failed = take_out.step, take_out.nodes
    count, lines = counted(len(failed), "failed node"), command(step.command, indent=_INDENT)
    many = f"{step.action.title()} the {count}; -o csv lists them."
    if report.scheduling and report.scheduling.job:
        option = shlex.quote(f"--exclude={host_ranges(failed)}")
        lines = _said(f"Give your jobs {option} and tell an administrator.")
        many = f"Keep your jobs off the {count}; -o exclude lists them."
    yield from lines if len(lines) <= _MOST_COMMAND_LINES else _said(many)
