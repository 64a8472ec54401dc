"""One category's part of the report."""

from collections.abc import Mapping
from typing import Any

from seatrial_aggregator.diagnosis.explain import why_bad
from seatrial_aggregator.model.records import (
    Conclusion,
    FindingsByNode,
    Judgement,
    Member,
    TrialRecord,
)
from seatrial_aggregator.model.report import (
    CategoryReport,
    DiagnoseSummary,
    FailedGroup,
    GroupBandwidth,
    NodeFinding,
    TrialReport,
)
from seatrial_aggregator.model.state import CategoryState, Judged
from seatrial_aggregator.report import measurements, training
from seatrial_aggregator.report.burn_in import burn_in
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.faults import TrialRef
from seatrial_catalog.results.verdict import Result, Verdict
from seatrial_catalog.spec.certification import Scale
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH, RDMA_BANDWIDTH
from seatrial_common.units import format_duration, format_number

STATUS_OF_RESULT = {
    Result.PASSED: "Succeeded",
    Result.FAILED: "Failed",
    Result.INCOMPLETE: "Incomplete",
}
_BANDWIDTHS = (BUS_BANDWIDTH, RDMA_BANDWIDTH)


def unfinished(category: Category, state: CategoryState | None, verdict: Verdict) -> CategoryReport:
    unjudged = Judgement(good=None)
    rounds = state.rounds if state else ()
    return CategoryReport(
        **_heading(category),
        status="Running" if state else "Pending",
        jobs=sum(map(len, rounds)),
        verdict=verdict,
        rounds=tuple(tuple(_trial(record, unjudged) for record in records) for records in rounds),
    )


def finished(
    state: CategoryState, conclusion: Conclusion, members: Mapping[str, Member]
) -> CategoryReport:
    assert state.ended_at
    category, verdict = state.category, conclusion.verdict
    rounds = [
        list(zip(records, judgements, strict=True))
        for records, judgements in zip(state.rounds, conclusion.judgements, strict=True)
    ]
    trials = [pair for pairs in rounds for pair in pairs]
    failed_groups = tuple(
        _failed_group(r, *rounds[r.round][r.trial]) for r in conclusion.failed_groups
    )
    direct = (r.path.gpu_direct for r, _ in trials if r.path and r.path.gpu_direct is not None)
    seconds = max((state.ended_at - state.began_at).total_seconds(), 0)
    return CategoryReport.model_validate(
        {
            **_heading(category),
            "status": status_of(state),
            "unmet_thresholds": conclusion.unmet_thresholds or None,
            "failure_reason": verdict.setup_error,
            "runtime": format_duration(seconds),
            "runtime_seconds": round(seconds, 3),
            "jobs": len(trials),
            "transport": sorted({r.transport for r, _ in trials if r.transport}) or None,
            "gpu_direct": min(direct, default=None),
            "measurements": measurements.measurements(category, trials, members),
            "bandwidth": measurements.sweep(trials) or None,
            "group_bandwidth": _group_bandwidth(category, rounds) or None,
            "training": training.training(category, rounds),
            "burn_in": burn_in(category, rounds, members),
            "domains": training.domains(category, rounds, members) or None,
            "failed_groups": failed_groups,
            "diagnose": _diagnose(len(rounds), verdict)
            if category.scale is Scale.DIAGNOSE
            else None,
            "verdict": verdict,
            "rounds": [[_trial(*pair) for pair in pairs] for pairs in rounds],
        }
    )


def status_of(state: CategoryState) -> str:
    """A category has not failed for a node that failed its probes before, and never ran it."""
    if not (conclusion := state.conclusion):
        return "InProgress"
    verdict = conclusion.verdict
    if conclusion.failed or verdict.fabric:
        return "Failed"
    if state.category.needs and not (state.rounds or verdict.untested or verdict.undecided):
        return "Succeeded"  # It turned out to apply to none of the nodes.
    own = (node for node in verdict.failed if node.category or node.name in state.findings)
    if verdict.failed and state.category.runs_trials and not any(own):
        return "Incomplete"
    return STATUS_OF_RESULT[verdict.result]


def by_node(findings: FindingsByNode) -> tuple[NodeFinding, ...]:
    return tuple(
        NodeFinding(node=node, **dict(finding)) for node in findings for finding in findings[node]
    )


def _heading(category: Category) -> dict[str, Any]:
    domain, _, variant = category.name.partition("/")
    recipe = category.gpu or category.cpu
    return {
        "domain": domain,
        "variant": variant,
        "test_scale": category.scale,
        "nodes_per_job": category.nodes_per_job if category.spans_nodes else 1,
        "mnnvl": {True: "Enabled", False: "Disabled", None: None}[category.enable_mnnvl],
        "env": sorted(recipe.workload.env) or None if recipe else None,
        "thresholds": category.thresholds or None,
        "baseline": category.baseline and category.baseline.name,
        "options": category.options or None,
    }


def _trial(record: TrialRecord, judgement: Judgement) -> TrialReport:
    expected = next((e for e in judgement.expectations if e.metric in _BANDWIDTHS), None)
    is_bad = judgement.good is False
    rail = record.rail_record if is_bad else None
    rises = {
        name: telling
        for name, own in record.counter_rises.items()
        if (telling := tuple(rise for rise in own if is_bad or rise.significant))
    }
    return TrialReport(
        nodes=record.nodes,
        rail=record.rail,
        mnnvl=record.mnnvl,
        outcome=record.outcome,
        passed=judgement.good,
        message=why_bad(record, judgement) if is_bad else record.message or None,
        bus_gbps=next(filter(None, map(record.reading, _BANDWIDTHS)), None),
        expected_gbps=expected.value if expected else None,
        judge=expected.judge if expected else None,
        missed_thresholds=record.missed or None,
        readings=None if record.timings else record.readings or None,
        clues=by_node(record.clues) or None,
        goodput=training.goodput_if_notable(record),
        stragglers=record.stragglers or None,
        samples_gbps=(rail.samples or None) if rail else None,
        sent_gbps=rail.sent if rail else None,
        latency_seconds=(rail.latency_seconds or None) if rail else None,
        counter_rises=rises or None,
        path=record.path if is_bad or record.rail is None else None,
        hang=record.hang,
        wrong_data=record.wrong_data or None,
        pair_rates=record.pair_rates if is_bad else None,
        host_memory_gbps=record.rail_record.from_host_memory if record.rail_record else None,
        start_seconds=record.start_seconds and round(record.start_seconds, 4),
        runtime_seconds=round(record.seconds, 3),
    )


def _group_name(ref: TrialRef) -> str:
    return f"round-{ref.round}-trial-{ref.trial}"


def _failed_group(ref: TrialRef, record: TrialRecord, judgement: Judgement) -> FailedGroup:
    return FailedGroup(
        name=_group_name(ref),
        node_count=len(record.nodes),
        nodes=record.nodes,
        outcome=record.outcome,
        message=record.message.rstrip(". ") or None,
        reason=why_bad(record, judgement),
        missed_thresholds=record.missed or None,
        failure_log=record.failure_log,
    )


def _group_bandwidth(category: Category, rounds: list[list[Judged]]) -> tuple[GroupBandwidth, ...]:
    """Each fixed group's last reading. A diagnosis has no fixed groups."""
    latest = {}
    for number, pairs in enumerate(rounds if category.scale is not Scale.DIAGNOSE else ()):
        for place, (record, judgement) in enumerate(pairs):
            if gbps := record.reading(BUS_BANDWIDTH):
                latest[record.nodes] = GroupBandwidth(
                    group_name=_group_name(TrialRef(round=number, trial=place)),
                    nodes=record.nodes,
                    bus_bw=f"{format_number(gbps)} GB/s",
                    bus_gbps=gbps,
                    below_min=judgement.good is False and record.outcome == "completed",
                    failed=judgement.good is False,
                )
    return tuple(latest.values())


def _diagnose(rounds: int, verdict: Verdict) -> DiagnoseSummary:
    return DiagnoseSummary(
        stage="complete",
        rounds=rounds,
        healthy_count=len(verdict.passed),
        suspect_count=len(verdict.failed) + len(verdict.undecided),
        confirmed_faulty=tuple(node.name for node in verdict.failed),
    )
