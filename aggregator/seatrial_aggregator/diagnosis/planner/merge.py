"""Joins the verdicts of pools. A node that was tried over NVLink too must pass both ways."""

from collections.abc import Sequence

from seatrial_catalog.results.faults import FailedNode, distinct
from seatrial_catalog.results.parts import NVLINK
from seatrial_catalog.results.verdict import UnloadedUplinks, Verdict, worst_of_each_tier


def merge(over_nvlink: Sequence[Verdict], over_network: Sequence[Verdict]) -> Verdict:
    verdicts = [*over_network, *over_nvlink]
    network_passed = dict.fromkeys(name for verdict in over_network for name in verdict.passed)
    failed = {node.name: node for verdict in over_network for node in verdict.failed}
    for node in (node for verdict in over_nvlink for node in verdict.failed):
        failed.setdefault(node.name, _nvlink_only(node) if node.name in network_passed else node)
    undecided = {
        node.name: node
        for verdict in verdicts
        for node in verdict.undecided
        if node.name not in failed
    }
    untested = {
        node.name: node
        for verdict in verdicts
        for node in verdict.untested
        if node.name not in failed and node.name not in undecided
    }
    for name in (*failed, *undecided, *untested):
        network_passed.pop(name, None)
    unloaded = _joined([one for verdict in verdicts if (one := verdict.unloaded_uplinks)])
    notes = [unloaded.message] if unloaded else []
    return Verdict(
        passed=tuple(network_passed),
        failed=tuple(failed.values()),
        undecided=tuple(undecided.values()),
        untested=tuple(untested.values()),
        certified_groups=tuple(
            group
            for verdict in over_network
            for group in verdict.certified_groups
            if all(name in network_passed for name in group)
        ),
        # Several hardware classes can find the same fault of a rack that they share.
        fabric=distinct(fault for verdict in verdicts for fault in verdict.fabric),
        unloaded_uplinks=unloaded,
        oversubscribed=worst_of_each_tier(tier for v in verdicts for tier in v.oversubscribed),
        noise=max((v.noise for v in verdicts if v.noise), default=None),
        setup_error=next((v.setup_error for v in verdicts if v.setup_error), None),
        notes=(*notes, *dict.fromkeys(note for verdict in verdicts for note in verdict.notes)),
    )


def _nvlink_only(node: FailedNode) -> FailedNode:
    seen = f"Runs well with MNNVL off, so the fault is in NVLink. {node.seen}"
    return node.model_copy(update={"parts": (NVLINK,), "seen": seen})


def _joined(each: Sequence[UnloadedUplinks]) -> UnloadedUplinks | None:
    domains = tuple(dict.fromkeys(domain for one in each for domain in one.domains))
    return UnloadedUplinks(cause=each[0].cause, domains=domains) if each else None
