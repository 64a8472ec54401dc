"""What must hold after every run, whatever went wrong during it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Report = dict[str, Any]

_MEASURED = ("nodes", "outcome", "busBandwidthGBps", "runtimeSeconds")


@dataclass(frozen=True)
class Outcome:
    fault: str
    result: str
    mid_run: bool
    """Whether the run was still going when the fault struck."""
    broken: tuple[str, ...]


def broken_by(report: Report, *, seen: Report, nodes: set[str]) -> Iterator[str]:
    """`seen` is the report as a client had it when the fault struck."""
    verdict = report["verdict"]
    if report["result"] not in ("PASSED", "INCOMPLETE") or verdict["failed"] or verdict["fabric"]:
        yield f"healthy hardware was blamed: {report['result']} {verdict}"
    accounted = [
        *verdict["passed"],
        *(n["name"] for n in verdict["undecided"] + verdict["untested"]),
    ]
    if sorted(accounted) != sorted(nodes - {node["name"] for node in verdict["failed"]}):
        yield f"not every node is accounted for once: {verdict}"
    rounds = _rounds(report)
    if rounds[: len(_rounds(seen))] != _rounds(seen):
        yield "a result that a client had seen was lost or changed"
    measured = {n for trials in rounds for t in trials if t["busBandwidthGBps"] for n in t["nodes"]}
    if unmeasured := set(verdict["passed"]) - measured:
        yield f"passed with no measurement: {sorted(unmeasured)}"


def _rounds(report: Report) -> list[list[dict[str, Any]]]:
    return [
        [{key: trial.get(key) for key in _MEASURED} for trial in trials]
        for category in report["categories"]
        for trials in category["rounds"]
    ]
