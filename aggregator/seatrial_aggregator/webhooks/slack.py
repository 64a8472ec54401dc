"""A message as a Slack incoming webhook takes it: a short text, with similar events together.

Markup is off and Slack's three control characters are escaped, so that no text from a node can
mention a channel or make a link.
"""

import html
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_aggregator.webhooks.events import Fault, WebhookEvent, label
from seatrial_aggregator.webhooks.outbox import Message
from seatrial_common.errors import counted, listed
from seatrial_common.text import printable

LONGEST_TEXT = 3800
"""Slack splits a message at 4,000 characters."""
_LONGEST_LINE = 400
_ROOM_FOR_THE_END = 150
_FAULTS_OF_A_RUN = 3
_COUNTED = {
    "fault.opened": ("fault", "opened"),
    "fault.updated": ("fault", "updated"),
    "fault.closed": ("fault", "closed"),
    "run.ended": ("run", "ended"),
}


def slack_body(message: Message, cluster: str | None) -> bytes:
    events = [WebhookEvent.model_validate_json(one) for one in message.events]
    text, left_out = _escaped(_heading(events, cluster)), 0
    if message.dropped:
        text += f"\nDropped before they could be sent: {counted(message.dropped, 'event')}."
    for group in _grouped(events):
        paragraph = "\n".join(map(_escaped, _lines(group)))
        if left_out or len(text) + len(paragraph) > LONGEST_TEXT - _ROOM_FOR_THE_END:
            left_out += len(group)
        else:
            text += f"\n\n{paragraph}"
    if left_out:
        text += f"\n\nAnd {counted(left_out, 'more event')}. For all of them: seatrial status"
    body = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return json.dumps({"text": f"{text}\n\n{message.id}"} | body).encode()


def _heading(events: Sequence[WebhookEvent], cluster: str | None) -> str:
    counts = Counter(one.type for one in events)
    said = [
        f"{counted(count, noun)} {verb}"
        for type_, count in counts.items()
        if type_ in _COUNTED
        for noun, verb in [_COUNTED[type_]]
    ]
    devices = sorted({device for one in events for device in one.devices})
    sender = f"Seatrial, {cluster}" if cluster else "Seatrial"
    return f"{sender}: {', '.join(said)}{label(devices)}" if said else sender


def _grouped(events: Sequence[WebhookEvent]) -> list[list[WebhookEvent]]:
    """A fault that closes and opens again is shown in that order, so its last line is true."""
    groups: dict[object, list[WebhookEvent]] = defaultdict(list)
    closed, open_ = (
        {one.fault.id for one in events if one.fault and (one.type == "fault.closed") is is_closed}
        for is_closed in (True, False)
    )
    both = closed & open_
    for event in events:
        fault = event.fault and event.fault.id not in both and event.fault.node
        alike = fault and (event.type, event.devices, event.readiness, fault.code, fault.remedy)
        groups[alike or event.id].append(event)
    return list(groups.values())


def _lines(group: Sequence[WebhookEvent]) -> Iterator[str]:
    first, faults = group[0], [one.fault for one in group if one.fault]
    is_closed = first.type == "fault.closed"
    if len(group) == 1:
        yield first.summary
    else:
        nodes = [one.node.node for one in faults if one.node]
        what = f"{counted(len(group), 'fault')} on {brief_ranges(set(nodes))}"
        yield f"{_COUNTED[first.type][1].capitalize()}: {what}{label(first.devices)}"
        yield listed((one.title for one in faults), most=12)
    if first.readiness:
        yield f"Readiness now: {first.readiness}"
    if faults and not is_closed:
        yield from _details(faults[0], is_example=len(group) > 1)
    if run := first.run:
        yield from filter(None, [None if run.faults else run.failure_reason])
        for fault in run.faults[:_FAULTS_OF_A_RUN]:
            yield f"- {fault.title}: {fault.evidence}"
        if run.total_faults > _FAULTS_OF_A_RUN:
            yield f"- and {run.total_faults - _FAULTS_OF_A_RUN:,} more"


def _details(fault: Fault, *, is_example: bool) -> Iterator[str]:
    yield f"On {fault.title}: {fault.evidence}" if is_example else fault.evidence
    if at := fault.node:
        place = [
            "/".join(at.domains),
            at.pci_address and f"PCI {at.pci_address}",
            None if at.rail is None else f"rail {at.rail}",
            at.serial and f"serial {at.serial}",
            *(f"{port.switch} port {port.port}" for port in at.switch_ports or ()),
        ]
        if any(place):
            yield f"Where: {', '.join(filter(None, place))}"
    if fault.repair:
        yield fault.repair
    for command in fault.commands:
        # Half of a command must not be offered.
        if len(_escaped(command)) < _LONGEST_LINE - 20:
            yield f"Then run: {command}"


def _escaped(line: str) -> str:
    escaped = html.escape(printable(line), quote=False)
    if len(escaped) <= _LONGEST_LINE:
        return escaped
    kept = escaped[:_LONGEST_LINE]
    return f"{kept.rpartition('&')[0] if '&' in kept[-4:] else kept}..."
