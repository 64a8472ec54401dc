"""The aggregator's series, as pure functions of a snapshot."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from seatrial_aggregator.events.quarantine_budget import QuarantineBudget
from seatrial_aggregator.fleet.notices import Notices
from seatrial_aggregator.fleet.readiness import Readiness
from seatrial_aggregator.metrics.exposition import gauge
from seatrial_aggregator.metrics.readings import NodeReadings
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.fabric_faults import OpenFabricFault
from seatrial_aggregator.model.listings import RunSummary
from seatrial_aggregator.model.open_faults import OpenNodeFault
from seatrial_aggregator.model.state import RunState
from seatrial_aggregator.policy.loop import PolicyLoop
from seatrial_aggregator.webhooks.announcer import ReceiverState
from seatrial_aggregator.webhooks.fault_watch import is_quiet
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.verdict import Result
from seatrial_common.text import printable

MOST_FINDINGS = 8
"""Kinds of finding on one node."""
MOST_FAULTS = 16
"""Of one node: every GPU and every NIC."""
MOST_READING_NAMES = 32
MOST_RUNS = 100
LONGEST_TEXT = 200

_WORST_FIRST = (Status.FAIL, Status.UNKNOWN, Status.WARN)


class NodeState(NamedTuple):
    name: str
    device: str
    connected: bool
    findings: Sequence[Finding] | None
    results: Sequence[CheckResult]
    readiness: Readiness
    faults: Sequence[OpenNodeFault] = ()
    in_maintenance: bool = False
    is_behind_known_fault: bool | None = None
    """Whether the fabric fault that blocks it is silenced. None if none does."""

    @property
    def is_silenced(self) -> bool:
        """It is not ready, and only for reasons that an operator has silenced."""
        behind = [] if self.is_behind_known_fault is None else [self.is_behind_known_fault]
        reasons = [*(one.silence for one in self.faults), *behind]
        return self.readiness.state == "not-ready" and bool(reasons) and all(reasons)


def of_nodes(nodes: Sequence[NodeState], now: datetime) -> Iterator[str]:
    known = Counter(node.device for node in nodes)
    connected = Counter(node.device for node in nodes if node.connected)
    yield gauge(
        "agents_known",
        "Nodes that should have an agent: those that had one, and a cluster's GPU nodes.",
        "device",
        (((device,), count) for device, count in known.items()),
    )
    yield gauge(
        "agents_connected",
        "Agents that are connected.",
        "device",
        (((device,), connected[device]) for device in known),
    )
    away = Counter(node.device for node in nodes if node.in_maintenance and not node.connected)
    yield gauge(
        "agents_away_in_maintenance",
        "Agents that are not connected, of nodes that are in maintenance.",
        "device",
        (((device,), away[device]) for device in known),
    )
    yield gauge(
        "node_ready",
        "Whether the node is ready, by its probes and its certifications.",
        "node device state reason",
        (
            ((node.name, node.device, state, reason), state == "ready")
            for node in nodes
            for state, reason in [node.readiness[:2]]
        ),
    )
    yield gauge(
        "node_certification_age_seconds",
        "Time since a certification last passed or failed the node.",
        "node device",
        (
            ((node.name, node.device), max((now - max(times)).total_seconds(), 0))
            for node in nodes
            if (times := [one.at for one in node.results if one.status != "undecided"])
        ),
    )
    yield gauge(
        "node_findings",
        "Open findings of the node's probes, of its peers and of the health rules.",
        "node device status code",
        (
            ((node.name, node.device, *kind), count)
            for node in nodes
            for kind, count in _worst_findings(node.findings or ())
        ),
    )
    yield gauge(
        "node_fault",
        "A part that a probe or a run blames.",
        "node device part code silenced",
        (((node.name, node.device, *kind), 1) for node in nodes for kind in _parts(node.faults)),
    )
    yield gauge(
        "node_maintenance",
        "A node that an operator has put in maintenance.",
        "node device",
        (((node.name, node.device), 1) for node in nodes if node.in_maintenance),
    )
    yield gauge(
        "node_silenced",
        "A node that is not ready only for faults that are silenced.",
        "node device",
        (((node.name, node.device), 1) for node in nodes if node.is_silenced),
    )


def _parts(faults: Sequence[OpenNodeFault]) -> list[tuple[str, str, str]]:
    kinds = (
        (_text(one.part.name if one.part else ""), _text(one.code), str(bool(one.silence)).lower())
        for one in sorted(faults, key=lambda one: bool(one.silence))
    )
    return list(dict.fromkeys(kinds))[:MOST_FAULTS]


def of_readings(readings: Sequence[NodeReadings]) -> Iterator[str]:
    # The commonest, so that one node's odd names cannot crowd out the fleet's.
    names = Counter(name for one in readings for name in one.values)
    for name, _ in names.most_common(MOST_READING_NAMES):
        having = [one for one in readings if name in one.values]
        yield gauge(
            f"measured_{name}",
            "What the node's last certification measured.",
            "node device category scale",
            (
                ((one.node, one.device, one.category, one.scale), one.values[name][0])
                for one in having
            ),
        )
        if held := [one for one in having if one.values[name][1]]:
            yield gauge(
                f"expected_{name}",
                "What was expected of that measurement.",
                "node device category scale judge",
                (
                    ((one.node, one.device, one.category, one.scale, judge), expected)
                    for one in held
                    for _, expected, judge in [one.values[name]]
                    if expected
                ),
            )


def of_faults(faults: Sequence[OpenFabricFault], notices: Notices) -> Iterator[str]:
    yield gauge(
        "fabric_fault",
        "A fault that a run found in the fabric, and that no later run has cleared.",
        "device category kind place rail",
        {tuple(map(_text, _labels(fault))): 1 for fault in faults}.items(),
    )
    # Two faults can share their labels, and one's silence must not hide the other.
    loud = {_labels(fault)[2:] for fault in faults if not is_quiet(fault, notices)}
    yield gauge(
        "fabric_fault_silenced",
        "A fabric fault that is silenced, or whose nodes are all in maintenance.",
        "kind place rail",
        {tuple(map(_text, at)): 1 for f in faults if (at := _labels(f)[2:]) not in loud}.items(),
    )


def _labels(open_: OpenFabricFault) -> tuple[str, ...]:
    fault = open_.fault
    rail = "" if fault.rail is None else str(fault.rail)
    # No run has seen a dead leaf that only the probes show.
    category = open_.conditions[0].category if open_.conditions else ""
    return open_.device, category, fault.kind, open_.place, rail


def of_runs(summaries: Iterable[RunSummary], running: Sequence[RunState]) -> Iterator[str]:
    results = Counter(summary.result for summary in summaries)
    yield gauge(
        "certifications",
        "Certifications in the journal, by result.",
        "result",
        (((result.lower(),), results[result]) for result in Result),
    )
    shown = [
        ((run.name, ",".join(sorted({one.device for one in run.members.values()}))), run)
        for run in sorted(running, key=lambda run: not run.admitted)[:MOST_RUNS]
    ]
    for name, (meaning, measure) in _PROGRESS.items():
        series = ((labels, measure(run)) for labels, run in shown)
        yield gauge(f"run_{name}", meaning, "certification device", series)


_PROGRESS: dict[str, tuple[str, Callable[[RunState], float]]] = {
    "nodes": ("Nodes that the run targets.", lambda run: len(run.all_targets)),
    "categories": ("Categories that the run has.", lambda run: len(run.submitted.categories)),
    "categories_finished": (
        "Categories that the run has finished.",
        lambda run: sum(bool(state.conclusion) for state in run.categories),
    ),
    "rounds_finished": (
        "Rounds that the run has finished.",
        lambda run: sum(len(state.rounds) for state in run.categories),
    ),
    "trials_running": (
        "Trials in the run's present round.",
        lambda run: sum(len(state.in_flight) for state in run.categories),
    ),
}


def _worst_findings(findings: Iterable[Finding]) -> list[tuple[tuple[str, str], int]]:
    if not (open_ := [one for one in findings if one.status is not Status.PASS]):
        return []
    open_.sort(key=lambda one: _WORST_FIRST.index(one.status))
    return list(Counter((one.status.value, _text(one.code)) for one in open_).items())[
        :MOST_FINDINGS
    ]


def _text(from_a_node: str) -> str:
    return printable(from_a_node[:LONGEST_TEXT])


def of_hold(hold: QuarantineBudget) -> str:
    gauges = (
        ("failing_nodes", "Nodes with a fault, published or not.", len(hold.failing)),
        ("held_nodes", "Nodes whose faults are held back.", len(hold.waiting)),
        ("limit_nodes", "The most nodes that one cause may quarantine in an hour.", hold.limit),
    )
    return "".join(gauge(f"events_{name}", meaning, "", [((), n)]) for name, meaning, n in gauges)


def of_policy(policy: PolicyLoop | None) -> str:
    blocked, waiting = (policy.is_blocked, policy.waiting) if policy else (False, 0)
    gauges = (
        ("blocked", "Whether the policy's file is bad, or its runs are refused.", blocked),
        ("waiting_nodes", "Nodes that are due for a run of the policy.", waiting),
    )
    return "".join(gauge(f"policy_{name}", meaning, "", [((), n)]) for name, meaning, n in gauges)


def of_webhooks(receivers: Sequence[ReceiverState], *, is_blocked: bool) -> Iterator[str]:
    meaning = "Whether the webhooks' file is bad, or their queue cannot be written."
    yield gauge("webhooks_blocked", meaning, "", [((), is_blocked)])
    for name, (meaning, measure) in _OF_A_RECEIVER.items():
        series = (((one.name,), measure(one)) for one in receivers)
        yield gauge(f"webhook_{name}", meaning, "receiver", series)


_OF_A_RECEIVER: dict[str, tuple[str, Callable[[ReceiverState], float]]] = {
    "failing": ("Whether the last attempt to post to it failed.", lambda one: one.is_failing),
    "queued_events": ("Events that are queued for it.", lambda one: one.backlog.events),
    "dropped_events": (
        "Events that were dropped since the last message that it accepted.",
        lambda one: one.backlog.dropped,
    ),
}
