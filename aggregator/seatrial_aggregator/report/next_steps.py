"""The commands that an operator may run next, in the words of the cluster's scheduler."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.model.report_parts import NextStep, StepAction
from seatrial_aggregator.model.retest_command import Retest, nameable
from seatrial_aggregator.topology.hostlist import host_ranges
from seatrial_catalog.results.scheduling import CERTIFY
from seatrial_catalog.spec.certification import RETEST_CATEGORY, Scale

_COLLECTIVES = {
    name: f"communication/nccl-{name.replace('_', '-')}"
    for name in ("all_gather", "alltoall", "reduce_scatter", "sendrecv")
}
"""By nccl-tests' name. A fault that one collective shows, another may hide."""


class TakeOut(NamedTuple):
    step: NextStep
    nodes: list[str]
    fault_count: int


def for_failed_nodes(
    report: Report, category: str | None, nodes: Sequence[str], *, is_latched: bool
) -> list[NextStep]:
    out, again = take_out(report, nodes), retest(report, category, nodes)
    scheduling = report.scheduling
    if not scheduling or scheduling.scheduler != "slurm":
        return [*out, *[clear(nodes)] * is_latched, again]
    resume = _scontrol("resume", nodes)
    if scheduling.job:
        # No job can start on a drained node, and a job's agents leave nothing latched.
        return [*out, resume, again]
    return [*out, *[clear(nodes)] * is_latched, again, resume]


def take_out(report: Report, nodes: Sequence[str]) -> list[NextStep]:
    """The first step keeps new work off the nodes."""
    if not report.scheduling:
        return []
    if report.scheduling.scheduler == "slurm":
        return [_scontrol("drain", nodes, "reason=failed Seatrial")]
    names = _operands(nodes)
    return [
        _step("cordon", ["kubectl", "cordon"], names),
        _step("drain", ["kubectl", "drain"], ["--ignore-daemonsets", *names]),
    ]


def take_out_all(report: Report) -> TakeOut | None:
    """One command that keeps new work off the nodes of every fault that calls for it."""
    firsts = ((fault, step) for fault in report.faults for step in fault.next_steps[:1])
    if not (steps := [one for one in firsts if one[1].action in ("cordon", "drain")]):
        return None
    nodes, first = sorted(name for fault, _ in steps for name in fault.nodes), steps[0][1]
    if first.action == "drain":
        return TakeOut(take_out(report, nodes)[0], nodes, len(steps))
    # Its program may carry the flags that `aimed` added.
    step = _step("cordon", first.program or ["kubectl", "cordon"], _operands(nodes))
    return TakeOut(step, nodes, len(steps))


def clear(nodes: Sequence[str]) -> NextStep:
    """A probe's fault may be latched, and would fail the retest of a repaired node."""
    return _step("clear", ["seatrial", "nodes", "clear"], _operands(nodes))


def retest(
    report: Report, name: str | None, nodes: Sequence[str], *, of_group: bool = False
) -> NextStep:
    """Of the category `name`, as it ran. A group's is a diagnosis, which can name a part."""
    category, wanted = next((one for one in report.categories if one.name == name), None), Retest()
    if category and report.kind == "Certification":
        unmet = () if of_group else category.unmet_thresholds or ()
        narrows = of_group and category.test_scale is not Scale.INTRA_NODE
        wanted = Retest(
            category.name,
            Scale.DIAGNOSE if narrows else category.test_scale,
            {k: text for k, text in (category.thresholds or {}).items() if k not in unmet},
            category.options or {},
            report.topology_keys,
        )
    elif category and report.kind == "Analysis":
        wanted = Retest(_COLLECTIVES.get(category.variant.partition(" ")[0], RETEST_CATEGORY))
    if job := report.scheduling and report.scheduling.job:
        return NextStep(action="retest", command=wanted.command(nodes, job))
    return _step("retest", CERTIFY, wanted.arguments(nodes))


def whole_run(report: Report) -> Sequence[str]:
    borrowed = set(report.borrowed_nodes or ())
    return nameable(
        [name for group in report.topology for name in group.nodes if name not in borrowed]
    )


def aimed(step: NextStep, *, seatrial: Sequence[str], kubectl: Sequence[str]) -> NextStep:
    """With the flags by which its program reaches the cluster that was tested."""
    if not step.program:
        return step
    flags = kubectl if step.action in ("cordon", "drain") else seatrial
    return _step(step.action, [*step.program, *flags], step.arguments)


def _scontrol(action: StepAction, nodes: Sequence[str], *more: str) -> NextStep:
    words = ["scontrol", "update", f"nodename={host_ranges(nodes)}", f"state={action}", *more]
    return NextStep(action=action, command=shlex.join(words))


def _step(action: StepAction, program: Sequence[str], arguments: Sequence[str]) -> NextStep:
    command = shlex.join([*program, *arguments])
    return NextStep(
        action=action, command=command, program=tuple(program), arguments=tuple(arguments)
    )


def _operands(nodes: Sequence[str]) -> list[str]:
    """A host name from a log can be anything, and must not pass for an option."""
    return ["--", *nodes] if any(name.startswith("-") for name in nodes) else list(nodes)
