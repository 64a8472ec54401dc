"""A finished run as a resource's status and the ConfigMaps that it names. Pure."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Iterable, Sequence
from datetime import datetime

from seatrial_aggregator.kube.client import chunks
from seatrial_aggregator.kube.client.api import Json
from seatrial_aggregator.kube.client.names import WAITING_FOR_POOL
from seatrial_aggregator.kube.job_objects.devices import gpus_in_resources
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.records import Cause
from seatrial_aggregator.model.report import Report
from seatrial_aggregator.model.state import RunState
from seatrial_aggregator.report.category import status_of
from seatrial_catalog.entries.category import Category
from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.results.faults import FailedNode
from seatrial_catalog.results.verdict import OpenNode, Result
from seatrial_common.errors import counted, listed
from seatrial_common.text import printable

_READABLE_BYTES = 300 << 10
_ENCODED_BYTES = 700 << 10
_STATES = ("InProgress", "Succeeded", "Failed")


def timestamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def in_progress(run: RunState, progress: Progress | None) -> Json:
    begun = list(map(status_of, run.categories))
    statuses = begun + ["Pending"] * (len(run.submitted.categories) - len(begun))
    return {
        "run": run.name,
        "result": Result.RUNNING,
        "progress": printable(str(progress or "")),
        "progressDetail": progress and progress.model_dump(mode="json", exclude_none=True),
        "startTime": timestamp(run.submitted.at),
        "totalNodes": len(run.all_targets),
        "categoryStatuses": [
            dict(
                zip(
                    ("domain", "variant", "status"),
                    (*category.name.split("/"), status),
                    strict=True,
                )
            )
            for category, status in zip(run.planned, statuses, strict=True)
        ],
        "conditions": _conditions("InProgress", "Running", "", run.submitted.at),
    }


def noted(notes: Sequence[str]) -> Json:
    """To be merged into the status, where it stays."""
    return {"notes": list(notes)}


def detected(platform: Platform, category: Category) -> Json:
    """To be merged into a WorkloadRun's status."""
    asked = gpus_in_resources(category.job) if category.job else None
    usual = category.gpus_per_node or platform.gpus_per_node
    return {
        "detectedPlatform": platform.name,
        "detectedGPUArchitecture": platform.gpu_architecture,
        "resolvedGpusPerNode": usual if asked is None else asked,
    }


def refused(why: str, now: datetime, reason: str = "ValidationFailed") -> Json:
    conditions = _conditions("Failed", reason, why, now, invalid=True)
    return {
        "result": Result.INCOMPLETE,
        "conditions": conditions,
        "progress": printable(why)[:300],
        "completionTime": timestamp(now),
    }


def queued(since: datetime) -> Json:
    """The status of a resource that has no run yet."""
    why = "queued, because too many other runs are waiting for nodes"
    return {
        "result": Result.RUNNING,
        "conditions": _conditions("InProgress", "Queued", why, since),
        "progress": why,
    }


def waiting_for_pool(pool: str, namespace: str, since: datetime) -> Json:
    why = f"waiting for the aggregator of pool {pool}. See: kubectl -n {namespace} get pods"
    return {
        "result": Result.RUNNING,
        "conditions": _conditions("InProgress", WAITING_FOR_POOL, why, since),
        "progress": why,
    }


def cancelled_while_queued(now: datetime) -> Json:
    message = "it was cancelled before it began"
    return {
        "result": Result.INCOMPLETE,
        "conditions": _conditions("Failed", "Incomplete", message, now),
        "progress": message,
        "completionTime": timestamp(now),
    }


def broken(why: str, now: datetime) -> Json:
    message = f"the aggregator could not continue, and its log has the details: {why}"
    return {
        "result": Result.INCOMPLETE,
        "conditions": _conditions("Failed", "InternalError", message, now),
        "progress": printable(message)[:300],
        "completionTime": timestamp(now),
    }


def delayed(why: str) -> Json:
    """To be merged into the status that stands."""
    return {"progress": printable(f"delayed, and will try again: {why}")[:300]}


def unstored(status: Json, why: str) -> Json:
    """A finished run's status, without the ConfigMaps that could not be created."""

    def bare(part: Json) -> Json:
        return {key: value for key, value in part.items() if not key.endswith(("Ref", "Refs"))}

    return bare(status) | {
        "categoryStatuses": list(map(bare, status["categoryStatuses"])),
        "progress": printable(f"its results could not be stored: {why}")[:300],
    }


def finished(run: str, document: str) -> tuple[Json, list[Json]]:
    """The status, and the ConfigMaps that must exist before it is written."""
    report = Report.model_validate_json(document)
    assert report.ended_at
    # A run that began again after a lost journal must not adopt the first attempt's ConfigMaps.
    attempt = f"{run}/{report.started_at.isoformat()}"
    config_maps = chunks.split(f"report-{_suffix(attempt)}", "report.json.gz", document)
    report_refs, categories = list(map(_reference, config_maps)), []
    for index, category in enumerate(report.categories):
        suffix = _suffix(f"{attempt}/{index}")
        failed = failed_nodes(suffix, category.verdict.failed)
        succeeded = succeeded_nodes(suffix, category.verdict.passed)
        config_maps += [failed, succeeded]
        categories.append(
            {
                "domain": category.domain,
                "variant": category.variant,
                "status": category.status,
                "failedNodesRef": _reference(failed),
                "succeededNodesRef": _reference(succeeded),
            }
        )
    verdict, summary = report.verdict, _summary(report)
    state = "Succeeded" if report.result is Result.PASSED else "Failed"
    reason = "FaultFound" if report.result is Result.FAILED else report.result.title()
    if trouble := _trouble(report):
        reason, why = trouble
        # The summary ends with a set-up error already.
        summary = summary if verdict.setup_error else f"{why}; {summary}"
    status = {
        "run": run,
        "result": report.result,
        "progress": printable(summary)[:300],
        "startTime": timestamp(report.started_at),
        "completionTime": timestamp(report.ended_at),
        "totalNodes": report.total_nodes,
        "passedNodes": len(verdict.passed),
        "failedNodes": len(verdict.failed),
        "undecidedNodes": len(verdict.undecided),
        "untestedNodes": len(verdict.untested),
        "fabricFaults": len(verdict.fabric),
        "reportRefs": report_refs,
        "categoryStatuses": categories,
        "conditions": _conditions(state, reason, summary, report.ended_at),
    }
    if report.kind == "WorkloadRun":
        status |= {key: categories[0][key] for key in ("failedNodesRef", "succeededNodesRef")}
    return status, config_maps


def _trouble(report: Report) -> tuple[str, str] | None:
    """The reason and the message of a workload that did not pass, where no part is to blame."""
    groups = [group for category in report.categories for group in category.failed_groups]
    if report.result is Result.PASSED or report.verdict.failed or report.verdict.fabric:
        return None
    for group in groups:
        if group.failure_log and group.failure_log.reason in tuple(Cause):
            if report.kind == "WorkloadRun" or group.failure_log.pod_name:
                return str(group.failure_log.reason), group.reason
        elif report.kind == "WorkloadRun" and report.result is Result.FAILED:
            return "ThresholdViolation" if group.missed_thresholds else Cause.ERROR, group.reason
    return None


def failed_nodes(suffix: str, failed: Sequence[FailedNode]) -> Json:
    """NVCRE's encoding, with a list that `kubectl get -o yaml` shows beside it."""
    nodes = sorted(failed, key=lambda node: (node.name, node.reason))
    # Shorten the messages, and never leave out a node. The report has them whole.
    for length in (None, 200, 60, 0):
        entries = [
            {"name": n.name, "reason": n.reason, "message": n.message[:length]} for n in nodes
        ]
        if len(encoded := chunks.compress(json.dumps(entries))) <= _ENCODED_BYTES:
            break
    lines = [" ".join([node.name, node.reason, *node.components]) for node in nodes]
    return _node_list(f"failed-nodes-{suffix}", "failed-nodes.json.gz", encoded, lines)


def succeeded_nodes(suffix: str, passed: Iterable[str]) -> Json:
    nodes = sorted(passed)
    encoded = chunks.compress(",".join(nodes))
    return _node_list(f"succeeded-nodes-{suffix}", "succeeded-nodes.csv.gz", encoded, nodes)


def _node_list(name: str, key: str, encoded: bytes, lines: Iterable[str]) -> Json:
    readable = "".join(f"{printable(line)}\n" for line in lines).encode()
    if len(readable) > _READABLE_BYTES:
        readable = (
            readable[:_READABLE_BYTES].rpartition(b"\n")[0]
            + f"\n# Cut short: see {key}.\n".encode()
        )
    return {
        "metadata": {"name": name},
        "data": {f"{key.partition('.')[0]}.txt": readable.decode()},
        "binaryData": {key: b64encode(encoded).decode()},
    }


def _suffix(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _reference(config_map: Json) -> Json:
    return {"kind": "ConfigMap", "name": config_map["metadata"]["name"]}


def _summary(report: Report) -> str:
    verdict = report.verdict
    parts = [f"{len(verdict.passed):,} of {counted(report.total_nodes, 'node')} passed"]
    groups: dict[str, Sequence[FailedNode | OpenNode]] = {
        "failed": verdict.failed,
        "undecided": verdict.undecided,
        "untested": verdict.untested,
    }
    parts += [
        f"{state}: {listed(n.name for n in nodes)}" for state, nodes in groups.items() if nodes
    ]
    if verdict.fabric:
        parts.append(f"fabric: {listed(fault.label for fault in verdict.fabric)}")
    parts += [f"on {device} hardware" for device in report.devices if device != "gpu"]
    return "; ".join(parts + ([report.failure_reason] if report.failure_reason else []))


def _conditions(
    state: str, reason: str, message: str, at: datetime, *, invalid: bool = False
) -> list[Json]:
    """As in NVCRE, exactly one of the three states holds."""
    holds = {kind: kind == state for kind in _STATES} | {"ValidationFailed": invalid}
    return [
        {
            "type": kind,
            "status": str(true),
            "reason": reason,
            "message": printable(message)[:1000] if true else "",
            "lastTransitionTime": timestamp(at),
        }
        for kind, true in holds.items()
    ]
