"""What receivers are told. It is public JSON, and a stored format: add to it, and change nothing.

It leaves the site, so text that a workload may have printed loses its credentials on the way in.
"""

import json
import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field

from seatrial_aggregator.model.listings import FabricFaultSummary, RunSummary
from seatrial_aggregator.model.open_faults import OpenNodeFault
from seatrial_aggregator.model.report import Report
from seatrial_aggregator.model.report_parts import FaultKind
from seatrial_aggregator.report import next_steps
from seatrial_aggregator.report.bundle.secrets import redact
from seatrial_aggregator.report.text import headline
from seatrial_aggregator.webhooks.outbox import Message
from seatrial_aggregator.webhooks.settings import EventType
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.model import Model

LONGEST_TEXT = 1000
MOST_NODES = 256
"""That one event names. A spine's fault concerns the whole fleet."""
MOST_FAULTS_OF_A_RUN = 10


class Fault(Model):
    id: str
    """The same when it opens and when it closes, and if it returns."""
    title: str
    evidence: str
    repair: str | None = None
    commands: tuple[str, ...] = ()
    """To run after the repair."""
    total_nodes: int = 1
    node: OpenNodeFault | None = None
    fabric: FabricFaultSummary | None = None


class FaultOfRun(Model):
    kind: FaultKind
    title: str
    evidence: str
    repair: str | None = None


class EndedRun(RunSummary):
    kind: str
    undecided: int
    untested: int
    failure_reason: str | None = None
    faults: tuple[FaultOfRun, ...] = ()
    total_faults: int = 0


class WebhookEvent(Model):
    id: str = Field(default_factory=lambda: f"evt_{secrets.token_hex(12)}")
    type: EventType | Literal["receiver.added"]
    timestamp: datetime
    summary: str
    devices: tuple[str, ...] = ()
    fault: Fault | None = None
    readiness: str | None = None
    """The node's, as its fault closed. It may have others, or still need a pass."""
    run: EndedRun | None = None

    def stored(self) -> str:
        return self.model_dump_json(exclude_none=True)


def node_fault(id_: str, fault: OpenNodeFault) -> Fault:
    evidence = _outgoing(fault.evidence)
    clear = [next_steps.clear([fault.node]).command] * fault.needs_clear
    return Fault(
        id=id_,
        title=fault.title[:LONGEST_TEXT],
        evidence=evidence,
        repair=_advice(fault.remedy),
        commands=(*clear, fault.retest),
        node=fault.model_copy(update={"evidence": evidence, "silence": None, "maintenance": None}),
    )


def fabric_fault(fault: FabricFaultSummary) -> Fault:
    evidence = _outgoing(fault.evidence)
    bounded = {
        "nodes": fault.nodes[:MOST_NODES],
        "sides": fault.sides if len(fault.nodes) <= MOST_NODES else None,
        "switch_ports": fault.switch_ports and fault.switch_ports[:MOST_NODES],
        "evidence": evidence,
        "message": _outgoing(fault.message),
        "silence": None,
    }
    return Fault(
        id=fault.id,
        title=fault.title,
        evidence=evidence,
        repair=_advice(fault.remedy),
        commands=(fault.retest,),
        total_nodes=len(fault.nodes),
        fabric=fault.model_copy(update=bounded),
    )


def opened(
    fault: Fault, devices: Sequence[str], now: datetime, *, again: bool = False
) -> WebhookEvent:
    """`again` is for a part that is open already, and has now failed in another way."""
    return WebhookEvent(
        type="fault.updated" if again else "fault.opened",
        timestamp=now,
        summary=f"{'New evidence' if again else 'Fault'}: {fault.title}{label(devices)}",
        devices=tuple(devices),
        fault=fault,
    )


def closed(opening: WebhookEvent, readiness: str | None, now: datetime) -> WebhookEvent:
    assert opening.fault
    return WebhookEvent(
        type="fault.closed",
        timestamp=now,
        summary=f"Closed: {opening.fault.title}{label(opening.devices)}",
        devices=opening.devices,
        fault=opening.fault,
        readiness=readiness,
    )


def run_ended(run: RunSummary, report: Report) -> WebhookEvent:
    assert run.ended_at
    faults = (
        FaultOfRun(
            kind=one.kind, title=one.title, evidence=_outgoing(one.evidence), repair=one.repair
        )
        for one in report.faults[:MOST_FAULTS_OF_A_RUN]
    )
    outcome = f"{headline.title(report)}: {run.result}. {headline.tally(report)}"
    return WebhookEvent(
        type="run.ended",
        timestamp=run.ended_at,
        summary=outcome + label(report.devices),
        devices=report.devices,
        run=EndedRun(
            **dict(run),
            kind=report.kind,
            undecided=len(report.verdict.undecided),
            untested=len(report.verdict.untested),
            failure_reason=report.failure_reason and _outgoing(report.failure_reason),
            faults=tuple(faults),
            total_faults=len(report.faults),
        ),
    )


def receiver_added(name: str, now: datetime) -> WebhookEvent:
    """So that an operator sees at once that the URL and the key work."""
    summary = f"Seatrial will post here, as the receiver {name}"
    return WebhookEvent(type="receiver.added", timestamp=now, summary=summary)


def label(devices: Sequence[str]) -> str:
    said = [headline.DEVICES[one] for one in devices if one in ("cpu", "simulated")]
    return f" ({'; '.join(said)})" if said else ""


def json_body(message: Message, cluster: str | None) -> bytes:
    events = [json.loads(one) for one in message.events]
    data = {"dropped": message.dropped, "events": events}
    body = {
        "schemaVersion": 1,
        "type": "seatrial.events",
        "timestamp": events[-1]["timestamp"],
        "data": {"cluster": cluster} | data if cluster else data,
    }
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


def _advice(remedy: Remedy | None) -> str | None:
    return remedy and f"{remedy.advice}."


def _outgoing(text: str) -> str:
    return redact(text[: 10 * LONGEST_TEXT])[:LONGEST_TEXT]
