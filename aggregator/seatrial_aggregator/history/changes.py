"""What `seatrial status --since` lists: changes to nodes, and changes to the fleet as a whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from seatrial_aggregator.fleet.notices import Notices
from seatrial_aggregator.fleet.state import FleetState
from seatrial_aggregator.history.entries import HistoryEntry
from seatrial_aggregator.model.conditions import Check
from seatrial_aggregator.model.listings import Change, ChangeKind
from seatrial_common.names import natural_key

_Event = tuple[ChangeKind, str, Iterable[str]]
_KINDS: dict[tuple[str, str | None], ChangeKind] = {
    ("verdict", "failed"): "failed",
    ("verdict", "undecided"): "undecided",
    ("raised", "fail"): "raised",
    ("raised", "warn"): "warned",
    ("gone", "fail"): "gone",
    ("change", None): "changed",
    ("cleared", None): "cleared",
}


class ChangeWatch:
    """Notices released failures, and changes to fabric faults, maintenance and silences."""

    def __init__(self, state: FleetState) -> None:
        self._state, self._notices = state, state.notices
        self._fabric = state.fabric_faults
        self._failed = {name: own for name in state.results() if (own := self._failures(name))}
        self._released: dict[str, list[str]] = defaultdict(list)
        state.on_change.append(self._note)

    def take(self, now: datetime) -> list[Change]:
        """All since the last call."""
        events = [*self._of_fabric(), *_of_notices(self._notices, self._state.notices)]
        events += [("released", category, names) for category, names in self._released.items()]
        self._notices, self._fabric = self._state.notices, self._state.fabric_faults
        self._released = defaultdict(list)
        return [
            Change(kind=kind, subject=subject, nodes=tuple(nodes), at=now)
            for kind, subject, nodes in events
        ]

    def _note(self, name: str) -> None:
        if before := self._failed.pop(name, None):
            for one in self._state.results_of(name):
                if one.status == "passed" and one.check in before:
                    self._released[one.category].append(name)
        if now := self._failures(name):
            self._failed[name] = now

    def _failures(self, name: str) -> set[Check]:
        return {one.check for one in self._state.results_of(name) if one.status == "failed"}

    def _of_fabric(self) -> Iterator[_Event]:
        old, new = (
            {one.id: one.fault.title for one in faults}
            for faults in (self._fabric, self._state.fabric_faults)
        )
        yield from (("fabric-closed", title, ()) for id_, title in old.items() if id_ not in new)
        yield from (("fabric-opened", title, ()) for id_, title in new.items() if id_ not in old)


def _of_notices(old: Notices, new: Notices) -> Iterator[_Event]:
    if old is new:
        return
    for window in old.maintenance:
        if ended := [name for name in window.nodes if name not in new.in_maintenance]:
            yield "maintenance-ended", window.reason, ended
    known = {(window.since, window.reason) for window in old.maintenance}
    for window in (one for one in new.maintenance if (one.since, one.reason) not in known):
        yield "maintenance-began", str(window), window.nodes
    before, after = ({one.id: one for one in each.silences} for each in (old, new))
    for one in (one for one in old.silences if one.id not in after):
        yield "silence-ended", one.code, one.nodes
    for one in (one for one in new.silences if one.id not in before):
        yield "silence-began", f"{one.code}: {one}", one.nodes


def folded(entries: Iterable[tuple[str, HistoryEntry]], log: Iterable[Change]) -> list[Change]:
    """Both come oldest first."""
    nodes: dict[tuple[ChangeKind, str], set[str]] = defaultdict(set)
    last: dict[tuple[ChangeKind, str], datetime] = {}
    told: set[object] = set()
    for name, entry in entries:
        # A node that fails one category of a suite often fails the rest for the same reason.
        is_news = not entry.certification or (name, entry.certification, entry.status) not in told
        told.add((name, entry.certification, entry.status))
        if is_news and (kind := _KINDS.get((entry.kind, entry.status))):
            key = kind, entry.category or entry.code or ""
            nodes[key].add(name)
            last[key] = entry.at
    for change in log:
        nodes[change.kind, change.subject].update(change.nodes)
        last[change.kind, change.subject] = change.at
    return [
        Change(kind=key[0], subject=key[1], nodes=tuple(sorted(nodes[key], key=natural_key)), at=at)
        for key, at in sorted(last.items(), key=lambda item: item[1])
    ]
