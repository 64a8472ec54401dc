"""A run's report, from its state alone."""

from datetime import datetime
from itertools import zip_longest

from seatrial_aggregator.model.listings import RunSummary
from seatrial_aggregator.model.report import CategoryReport, FailedNodeDetail, Report
from seatrial_aggregator.model.state import RunState, join_findings
from seatrial_aggregator.report import category as categories
from seatrial_aggregator.report.digest import complete, inventories, lay_out
from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.unused_options import notes_on
from seatrial_catalog.readers.jobs.model import JobStory
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.scheduling import KUBERNETES
from seatrial_catalog.results.verdict import OpenNode, Result, Verdict, merge


def build_report(run: RunState, *, ended_at: datetime | None) -> Report:
    members, submitted = run.members, run.submitted
    why = run.stopped or "the run has not finished"
    waiting = Verdict(untested=tuple(OpenNode(name=name, message=why) for name in run.all_targets))
    needed_by = (set(names) for names in submitted.needed_by or ())
    own = [
        Verdict(untested=tuple(one for one in waiting.untested if one.name in names))
        for names in needed_by
    ]
    parts = tuple(
        categories.finished(state, state.conclusion, members)
        if state and state.conclusion
        else categories.unfinished(category, state, left or waiting)
        for category, state, left in zip_longest(submitted.categories, run.categories, own)
    )
    verdict = _with_every_part(_for_one_certificate(run.planned, parts))
    verdict = verdict.model_copy(update={"notes": (*verdict.notes, *_notes_on_options(run))})
    probed = [run.admitted.findings] if run.admitted else []
    findings = join_findings([*probed, *(state.findings for state in run.categories)])
    places = {name: (one.domains, one.inventory.hardware) for name, one in members.items()}
    report = Report(
        kind=submitted.origin.kind if submitted.origin else "Certification",
        name=submitted.title or run.name,
        result=_result(verdict, parts) if ended_at else Result.RUNNING,
        failure_reason=run.stopped or verdict.setup_error,
        devices=tuple(sorted({member.device for member in members.values()})),
        platform=", ".join(sorted({m.platform for m in members.values() if m.platform})) or None,
        scheduling=submitted.scheduling or (KUBERNETES if submitted.origin else None),
        gpu=", ".join(sorted({member.inventory.hardware for member in members.values()})),
        total_nodes=len(run.all_targets),
        borrowed_nodes=tuple(name for name, member in members.items() if member.borrowed) or None,
        not_released_nodes=_not_released(run, verdict) or None,
        started_at=submitted.at,
        ended_at=ended_at,
        runtime_seconds=round((ended_at - submitted.at).total_seconds(), 3) if ended_at else None,
        failed_nodes=tuple(node.name for node in verdict.failed),
        failed_node_details=tuple(
            FailedNodeDetail(name=node.name, reason=node.reason, message=node.message)
            for node in verdict.failed
        ),
        verdict=verdict,
        job=_story(run),
        topology_keys=submitted.topology_keys,
        topology=lay_out([*run.all_targets, *members], places),
        inventory=inventories(members, verdict, findings) or None,
        findings=categories.by_node(findings),
        categories=parts,
    )
    return complete(report)


def _story(run: RunState) -> JobStory | None:
    """Of the first job that failed, or else the first that was stopped or slowed."""
    records = (record for state in run.categories for one in state.rounds for record in one)
    stories = (record.story for record in records if record.story)
    return max(stories, key=lambda story: list(Status).index(story.status), default=None)


def _not_released(run: RunState, verdict: Verdict) -> tuple[str, ...]:
    owed = {n for one in run.categories if one.conclusion for n in one.conclusion.not_released}
    for check in run.admitted.open_checks if run.admitted else ():
        if check.status == "failed" and not any(map(check.is_retested_by, run.planned)):
            owed.update(check.nodes)
    return tuple(filter(owed.__contains__, verdict.passed))


def summarise_run(run: RunState, report: Report | None = None) -> RunSummary:
    """`report` is the run's final one, once it has ended."""
    origin = None if run.submitted.is_workload_run else run.submitted.origin
    return RunSummary(
        name=run.name,
        result=report.result if report else Result.RUNNING,
        started_at=run.submitted.at,
        ended_at=report and report.ended_at,
        categories=tuple(category.name for category in run.planned),
        total_nodes=len(run.all_targets),
        passed=report and len(report.verdict.passed),
        failed=report and len(report.verdict.failed),
        resource=f"{origin.namespace}/{origin.name}" if origin else None,
    )


def _notes_on_options(run: RunState) -> tuple[str, ...]:
    """Only once a category has begun is it known whether its trials are Jobs."""
    return notes_on(run.planned)


def _for_one_certificate(
    asked: tuple[Category, ...], parts: tuple[CategoryReport, ...]
) -> list[Verdict]:
    """A category that only runs small groups splits no larger one, unless its fabric is faulty."""
    verdicts = [part.verdict for part in parts]
    small = [c.small_groups and not v.fabric for c, v in zip(asked, verdicts, strict=True)]
    if all(is_small or not v.certified_groups for is_small, v in zip(small, verdicts, strict=True)):
        return verdicts
    return [
        verdict.model_copy(update={"certified_groups": ()}) if is_small else verdict
        for is_small, verdict in zip(small, verdicts, strict=True)
    ]


def _with_every_part(verdicts: list[Verdict]) -> Verdict:
    """One verdict, in which a node's first fault does not hide a part that failed later."""
    whole = merge(verdicts)
    failed = {node.name: node for node in whole.failed}
    for later in (node for verdict in verdicts for node in verdict.failed):
        first = failed[later.name]
        if more := [part for part in later.parts if part not in first.parts]:
            also = f"Also {', '.join(part.name for part in more)}: {later.seen}"
            ports = dict.fromkeys([*(first.switch_ports or ()), *(later.switch_ports or ())])
            failed[later.name] = first.model_copy(
                update={
                    "parts": (*first.parts, *more),
                    "seen": f"{first.seen} {also}",
                    "switch_ports": tuple(ports) or None,
                }
            )
    return whole.model_copy(update={"failed": tuple(failed.values())})


def _result(verdict: Verdict, parts: tuple[CategoryReport, ...]) -> Result:
    return Result.FAILED if any(part.status == "Failed" for part in parts) else verdict.result
