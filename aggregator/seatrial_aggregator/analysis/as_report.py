"""An analysis as a report, so that logs from elsewhere can be printed in every format.

Each series of similar runs is a category, and its runs are the trials of a single round.
"""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import PurePosixPath
from statistics import median
from typing import TypeVar

from seatrial_aggregator.analysis.judgement import JudgedSeries, as_case, as_trials
from seatrial_aggregator.analysis.report import Analysis
from seatrial_aggregator.analysis.series import Sample
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.model.planning import Outcome, TrialResult
from seatrial_aggregator.model.report import (
    CategoryReport,
    FailedNodeDetail,
    Measurement,
    NodeFinding,
    Report,
    SizeBandwidth,
    TrialReport,
)
from seatrial_aggregator.model.report_parts import TrainingReport
from seatrial_aggregator.report.digest import complete, judged_nodes, lay_out
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_aggregator.topology.domains import common_domain
from seatrial_catalog.results.faults import FabricFault, FailedNode, Judge, TrialRef
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.verdict import Result, Verdict
from seatrial_catalog.spec.certification import Scale
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from seatrial_common.units import format_number, format_size

_RESULTS = {Status.FAIL: Result.FAILED, Status.UNKNOWN: Result.INCOMPLETE}
_STATUSES = {Result.PASSED: "Succeeded", Result.FAILED: "Failed", Result.INCOMPLETE: "Incomplete"}

_Cited = TypeVar("_Cited", FailedNode, FabricFault)


def as_report(analysis: Analysis, *, name: str = "logs") -> Report:
    categories = tuple(_category(series, analysis.topology) for series in analysis.series)
    verdict = _with_evidence(analysis.verdict or Verdict(), categories)
    hardware = {
        host.name: host.gpu
        for series in analysis.series
        for sample in series.samples
        for host in sample.run.hosts
    }
    names = {*judged_nodes(verdict), *hardware}
    places = {
        name: (place[0] if place else (), hardware.get(name, ""))
        for name in names
        for place in [analysis.topology and analysis.topology.place(name)]
    }
    report = Report(
        kind="Analysis",
        name=name,
        result=_RESULTS.get(analysis.status, Result.PASSED),
        devices=("gpu",),
        gpu=", ".join(sorted(set(hardware.values()))),
        total_nodes=len(names),
        started_at=datetime.now(UTC),
        failed_nodes=tuple(node.name for node in verdict.failed),
        failed_node_details=tuple(
            FailedNodeDetail(name=node.name, reason=node.reason, message=node.message)
            for node in verdict.failed
        ),
        verdict=verdict,
        job=analysis.job,
        scheduling=analysis.scheduling,
        topology=lay_out(names, places),
        findings=tuple(_findings(analysis)),
        categories=(*categories, *_trained(analysis)),
    )
    return complete(report)


def _findings(analysis: Analysis) -> Iterator[NodeFinding]:
    """A finding that is about no one host goes under its file's name."""
    shared = common_domain([tuple(file.path.split("/")[:-1]) for file in analysis.files])
    for file in analysis.files:
        about = {host: found for host, found in file.reading.hosts.items() if found}
        whole = {file.path.split("/", len(shared))[-1]: file.reading.findings}
        told = {finding.message for found in about.values() for finding in found}
        between_switches = [
            one
            for one in file.reading.findings
            if one.entity and one.entity.type in ("Switch", "SwitchPort")
            if one.message not in told
        ]
        if about and between_switches:
            about[next(iter(whole))] = between_switches
        for subject, findings in (about or whole).items():
            for finding in findings:
                if finding.status is not Status.PASS:
                    yield NodeFinding(node=subject, **dict(finding))


def _category(series: JudgedSeries, topology: Cabling | None) -> CategoryReport:
    nodes, usable = as_trials(series.samples, topology)
    expectations = as_case(nodes, usable).observations()
    measured = Counter(sample.run.hosts[0].gpu for sample, result in usable if result.bus_gbps)
    trials = tuple(
        _trial(sample, result, expected, has_peers=measured[sample.run.hosts[0].gpu] > 1)
        for (sample, result), [expected] in zip(usable, expectations, strict=True)
    )
    ran = list(zip((sample for sample, _ in usable), trials, strict=True))
    trials += tuple(_stopped(series.samples, {id(sample) for sample, _ in usable}))
    return CategoryReport.model_validate(
        {
            "domain": "logs",
            "variant": str(series.shape),
            "status": _STATUSES[series.verdict.result],
            "test_scale": Scale.DIAGNOSE if series.shape.hosts > 1 else Scale.INTRA_NODE,
            "nodes_per_job": series.shape.hosts,
            "jobs": len(trials),
            "transport": sorted({s.file.reading.transport or "" for s, _ in ran} - {""}) or None,
            "measurements": tuple(_measurements(ran)),
            "bandwidth": _sweep(ran) or None,
            "verdict": series.verdict,
            "rounds": [trials] if trials else [],
        }
    )


def _trained(analysis: Analysis) -> Iterator[CategoryReport]:
    """A category for each training log. Logs do not say which nodes trained."""
    for file in analysis.files:
        if (summary := file.reading.training) and (goodput := summary.goodput):
            training = TrainingReport(
                trial=TrialRef(round=0, trial=0),
                node_count=0,
                goodput=goodput,
                step_seconds=goodput.mean_step_seconds,
                tflops_per_gpu=goodput.tflops_per_gpu,
            )
            yield CategoryReport.model_validate(
                {
                    "domain": "logs",
                    "variant": f"{summary.framework} in {PurePosixPath(file.path).name}",
                    "status": _STATUSES[_RESULTS.get(file.status, Result.PASSED)],
                    "test_scale": Scale.FULL_SCALE,
                    "training": training,
                    "verdict": Verdict(),
                }
            )


def _trial(
    sample: Sample, result: TrialResult, expected: Observation, *, has_peers: bool
) -> TrialReport:
    """The planner compares a lone run with itself, which is no reference."""
    return TrialReport(
        nodes=result.trial.nodes,
        outcome=result.outcome,
        passed=expected.good,
        message=sample.file.path,
        bus_gbps=result.bus_gbps,
        expected_gbps=expected.expected if has_peers else None,
        judge=expected.judge if has_peers else Judge.NONE,
        runtime_seconds=0,
    )


def _stopped(samples: Sequence[Sample], with_result: Container[int]) -> Iterator[TrialReport]:
    """A run that stopped with no error is no evidence, but must not look as if it never ran."""
    for sample in samples:
        run = sample.run
        began = run.hosts and not run.launch_mistake and run.copies <= 1
        if began and not run.complete and id(sample) not in with_result:
            yield TrialReport(
                nodes=tuple(host.name for host in run.hosts),
                outcome=Outcome.TIMEOUT,
                message=sample.file.path,
                runtime_seconds=0,
            )


def _measurements(ran: Sequence[tuple[Sample, TrialReport]]) -> Iterator[Measurement]:
    for gpu in sorted({sample.run.hosts[0].gpu for sample, _ in ran}):
        alike = [(s.run, trial) for s, trial in ran if s.run.hosts[0].gpu == gpu and trial.bus_gbps]
        if not alike:
            continue
        run, _ = alike[0]
        values = [trial.bus_gbps or 0 for _, trial in alike]
        expected = [trial.expected_gbps for _, trial in alike if trial.expected_gbps]
        yield Measurement(
            metric=BUS_BANDWIDTH,
            hardware=gpu,
            nodes_per_trial=len(run.hosts),
            ranks_per_node=run.hosts[0].ranks,
            size_bytes=run.largest.size_bytes if run.largest else None,
            samples=len(values),
            trials=len(values),
            bad_trials=sum(trial.passed is False for _, trial in alike),
            lowest=min(values),
            median=median(values),
            highest=max(values),
            judge=Judge.PEERS if expected else Judge.NONE,
            expected=median(expected) if expected else None,
            source="peers only" if expected else "nothing to compare with: too few similar runs",
        )


def _sweep(ran: Sequence[tuple[Sample, TrialReport]]) -> tuple[SizeBandwidth, ...]:
    """The slowest run that was good, or else the slowest."""
    whole = [(s.run, t) for s, t in ran if s.run.rows and t.outcome is Outcome.COMPLETED]
    if not whole:
        return ()
    run, _ = min(whole, key=lambda pair: (not pair[1].passed, pair[1].bus_gbps or 0))
    by_size = {row.size_bytes: row.out_of_place for row in run.rows if row.size_bytes}
    return tuple(
        SizeBandwidth(
            size=format_size(size),
            alg_bw=f"{format_number(timing.alg_gbps)} GB/s",
            bus_bw=f"{format_number(timing.bus_gbps)} GB/s",
            samples=1,
            size_bytes=size,
            alg_gbps=timing.alg_gbps,
            bus_gbps=timing.bus_gbps,
        )
        for size, timing in sorted(by_size.items())
        if 0 <= timing.bus_gbps < float("inf")
    )


def _with_evidence(verdict: Verdict, categories: Sequence[CategoryReport]) -> Verdict:
    """Point each fault at the trials that came from the files it cites."""

    def cited(part: _Cited) -> _Cited:
        files = set(getattr(part, "files", ()))
        for category in categories:
            if category.rounds and part.category == category.name:
                evidence = tuple(
                    TrialRef(round=0, trial=place)
                    for place, trial in enumerate(category.rounds[0])
                    if trial.message in files
                )
                return part.model_copy(update={"evidence": evidence})
        return part

    return verdict.model_copy(
        update={
            "failed": tuple(map(cited, verdict.failed)),
            "fabric": tuple(map(cited, verdict.fabric)),
        }
    )
