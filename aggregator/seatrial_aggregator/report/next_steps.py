"""The commands that an operator may run next. Seatrial itself never cordons or drains."""

import shlex
from collections.abc import Sequence

from seatrial_aggregator.report.host_ranges import host_ranges
from seatrial_aggregator.report.model import CategoryReport
from seatrial_aggregator.report.summaries import NextStep
from seatrial_catalog.spec import RETEST_CATEGORY, Scale

_ONE_NODE = ("compute", "diagnostics")
"""Domains whose categories have no scale to choose."""


def take_out(nodes: Sequence[str]) -> list[NextStep]:
    names = _operands(nodes)
    drain = ["kubectl", "drain", "--ignore-daemonsets", *names]
    return [
        NextStep(action="cordon", command=shlex.join(["kubectl", "cordon", *names])),
        NextStep(action="drain", command=shlex.join(drain)),
    ]


def clear(nodes: Sequence[str]) -> NextStep:
    """A probe's fault may be latched, and would fail the retest of a repaired node."""
    if len(nodes) == 1:
        command = shlex.join(["seatrial", "nodes", "clear", *_operands(nodes)])
    else:
        command = f'for n in {shlex.join(nodes)}; do seatrial nodes clear -- "$n"; done'
    return NextStep(action="clear", command=command)


def retest(
    nodes: Sequence[str], category: CategoryReport | None, *, diagnose: bool = False
) -> NextStep:
    """Only the same category, scale and thresholds lift a failure. No nodes means all of them."""
    flags = []
    if category:
        if category.name != RETEST_CATEGORY:
            flags += ["--category", category.name]
        if diagnose:
            flags += ["--test-scale", Scale.DIAGNOSE]
        elif category.test_scale is not Scale.DIAGNOSE and category.domain not in _ONE_NODE:
            flags += ["--test-scale", category.test_scale]
        for metric, condition in (category.thresholds or {}).items():
            flags += ["--threshold", f"{metric}={condition}"]
    if nodes:
        flags += ["--nodes", host_ranges(nodes)]
    elif "--category" not in flags:
        flags = ["--category", RETEST_CATEGORY, *flags]
    command = shlex.join(["seatrial", "certification", "run", *flags])
    return NextStep(action="retest", command=command)


def _operands(nodes: Sequence[str]) -> list[str]:
    """A host name from a log can be anything, and must not pass for an option."""
    return ["--", *nodes] if any(name.startswith("-") for name in nodes) else list(nodes)
