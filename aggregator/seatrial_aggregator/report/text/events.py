"""The ledger of faults as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from seatrial_catalog.results.events import Event
from seatrial_common.layout import paragraph

_ORDER = ("open", "held", "cleared")
_CLEARED = {
    "pass": "its check passed",
    "operator": "an operator cleared it",
    "superseded": "a later run blamed another part",
    "disabled": "its probe is off",
}
_HELD = (
    "A held fault is not sent to NVSentinel yet. Either too many nodes have faults at once, or "
    "the agent has not reached the aggregator."
)


def event_lines(events: Sequence[Event], *, trouble: str | None) -> Iterator[str]:
    if all(event.state == "cleared" for event in events):
        yield "No fault is open."
    for (node, device), own in groupby(events, key=lambda event: (event.node, event.device)):
        yield node if device == "gpu" else f"{node} ({device})"
        for event in sorted(own, key=lambda event: _ORDER.index(event.state)):
            yield from paragraph(f"{event.state:<8}{event.summary}", indent=2, hang=8)
            yield from paragraph(_history(event), indent=10, hang=0)
            if event.state != "cleared":
                yield from paragraph(event.message, indent=10, hang=0)
    if any(event.state == "held" for event in events):
        yield from paragraph(_HELD, hang=0)
    if trouble:
        yield from paragraph(f"Cannot publish to NVSentinel: {trouble}", hang=0)


def change_line(event: Event) -> str:
    why = _CLEARED[event.cleared_by] if event.cleared_by else event.message
    return f"{event.changed_at:%Y-%m-%d %H:%M:%S} {event.node} {event.state} {event.summary}: {why}"


def _history(event: Event) -> str:
    parts = [f"{event.check}, {event.changed_at:%Y-%m-%d %H:%M} UTC"]
    if event.cleared_by:
        parts.append(_CLEARED[event.cleared_by])
    if event.delivered is not None:
        parts.append("sent to NVSentinel" if event.delivered else "not yet sent to NVSentinel")
    return "; ".join(parts)
