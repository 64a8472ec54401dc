"""An analysis of logs, as text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from seatrial_aggregator.analysis.as_report import as_report
from seatrial_aggregator.analysis.files import File
from seatrial_aggregator.analysis.judgement import FailedHost, LoggedFault
from seatrial_aggregator.analysis.report import Analysis
from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.text.report import report_lines
from seatrial_aggregator.report.text.training import goodput_lines
from seatrial_aggregator.report.text.verdict import finding_lines
from seatrial_aggregator.topology.domains import common_domain
from seatrial_catalog.readers.job_story import story_lines
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.verdict import Verdict
from seatrial_common.errors import counted
from seatrial_common.layout import paragraph

_MOST_FILES = 30
_MOST_FILES_BESIDE_A_VERDICT = 4
_MOST_FINDINGS = 40
_MOST_EVIDENCE = 3
_MOST_CITED = 8
_WORST_FIRST = list(reversed(Status))
_OUTCOME = {Status.FAIL: "FAILED", Status.UNKNOWN: "INCOMPLETE"}


def analysis_lines(analysis: Analysis, *, name: str) -> Iterator[str]:
    folder = _shared_folder(analysis) if _adds_to_story(analysis) else ""
    if analysis.job:
        yield from [*story_lines(analysis.job), ""]
    if analysis.verdict and _adds_to_story(analysis):
        report = readable_report(analysis, name=name)
        yield from report_lines(report.model_copy(update={"job": None}))
        yield ""
        if folder:
            yield from [*paragraph(f"The files below are in {folder}"), ""]
        if evidence := list(_evidence_lines(analysis.verdict, folder)):
            yield from [*evidence, ""]
    files = list(analysis.files)
    brief = len(files) > (_MOST_FILES_BESIDE_A_VERDICT if analysis.job else _MOST_FILES)
    if brief:
        files = [file for file in files if file.status is not Status.PASS]
        files.sort(key=lambda file: _WORST_FIRST.index(file.status))
        del files[
            _MOST_FILES_BESIDE_A_VERDICT if analysis.verdict or analysis.job else _MOST_FILES :
        ]
    for file in files:
        yield from _file_lines(file, folder, brief=brief)
        yield ""
    counts = Counter(file.status for file in analysis.files)
    tally = ", ".join(f"{counts[status]} {status}" for status in _WORST_FIRST if counts[status])
    hidden = len(analysis.files) - len(files)
    if hidden:
        yield f"Not shown: {counted(hidden, 'file')}. -o json lists all."
    otherwise = "WARNING" if analysis.job else "PASSED"
    yield f"{_OUTCOME.get(analysis.status, otherwise)}. Files: {tally}."


def _adds_to_story(analysis: Analysis) -> bool:
    """A job's files test no node, so their verdict may say no more than the story has."""
    verdict, job = analysis.verdict, analysis.job
    if not verdict or not job:
        return bool(verdict)
    others = {node.name for node in verdict.failed}.difference(job.faulty_nodes)
    return bool(analysis.series or verdict.fabric or others)


def readable_report(analysis: Analysis, *, name: str) -> Report:
    """Its notes and trials name each log without the folder that all of them share."""
    report, folder = as_report(analysis, name=name), _shared_folder(analysis)
    notes = tuple(note.replace(f" {folder}", " ") for note in report.verdict.notes)
    categories = []
    for category in report.categories:
        rounds = tuple(
            tuple(
                replace(trial, message=(trial.message or "").removeprefix(folder))
                for trial in trials
            )
            for trials in category.rounds
        )
        categories.append(category.model_copy(update={"rounds": rounds}))
    verdict = report.verdict.model_copy(update={"notes": notes})
    return report.model_copy(update={"verdict": verdict, "categories": tuple(categories)})


def _shared_folder(analysis: Analysis) -> str:
    """With its last slash."""
    shared = common_domain([tuple(file.path.split("/")[:-1]) for file in analysis.files])
    return "".join(f"{part}/" for part in shared)


def _file_lines(file: File, folder: str, *, brief: bool) -> Iterator[str]:
    transport = f" over {file.reading.transport}" if file.reading.transport else ""
    kind = f" ({file.kind}{transport})" if file.kind else ""
    yield f"{file.path.removeprefix(folder)}{kind}: {file.status}"
    findings = [f for f in file.reading.findings if not brief or f.status is not Status.PASS]
    findings.sort(key=lambda each: _WORST_FIRST.index(each.status))
    yield from finding_lines(findings[:_MOST_FINDINGS])
    if len(findings) > _MOST_FINDINGS:
        yield f"  and {len(findings) - _MOST_FINDINGS} more; -o json lists all."
    if (training := file.reading.training) and training.goodput:
        yield from goodput_lines(training.goodput, None, None)


def _evidence_lines(verdict: Verdict, folder: str) -> Iterator[str]:
    cited = [(node.name, node.files) for node in verdict.failed if isinstance(node, FailedHost)]
    cited += [
        (f"{fault.title[0].lower()}{fault.title[1:]}", fault.files)
        for fault in verdict.fabric
        if isinstance(fault, LoggedFault)
    ]
    for subject, paths in cited[:_MOST_CITED]:
        if paths:
            yield f"Evidence on {subject}"
            yield from (f"  {path.removeprefix(folder)}" for path in paths[:_MOST_EVIDENCE])
        if len(paths) > _MOST_EVIDENCE:
            yield f"  and {len(paths) - _MOST_EVIDENCE} more"
