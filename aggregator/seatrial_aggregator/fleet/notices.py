"""The maintenance windows and silences that are in force. `FleetState` stores them."""

import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from seatrial_aggregator.agents.registry import UnknownNameError
from seatrial_aggregator.model.notices import MaintenanceWindow, Silence, SilenceNotice, silence_of
from seatrial_aggregator.model.requests import AddSilence, NewNotice
from seatrial_catalog.results.parts import Part
from seatrial_common.errors import InputError, suggest

LONGEST = timedelta(days=365)
MOST_SILENCES = 200
"""Each is listed on every node that it applies to."""


@dataclass(frozen=True)
class Notices:
    maintenance: tuple[MaintenanceWindow, ...] = ()
    silences: tuple[Silence, ...] = ()

    def maintenance_of(self, node: str) -> MaintenanceWindow | None:
        return self.in_maintenance.get(node)

    @cached_property
    def in_maintenance(self) -> dict[str, MaintenanceWindow]:
        return {node: window for window in self.maintenance for node in window.nodes}

    def silences_of(self, node: str | None) -> tuple[Silence, ...]:
        """With no node, as for a fabric fault, only those for the whole fleet."""
        return self._of_fleet + self._by_node.get(node or "", ())

    def silence_of(
        self, node: str | None, code: str, part: Part | None = None
    ) -> SilenceNotice | None:
        return silence_of(self.silences_of(node), code, part)

    def with_maintenance(
        self, nodes: Collection[str], asked: NewNotice, now: datetime
    ) -> "Notices":
        """It takes the place of any that these nodes are in."""
        window = MaintenanceWindow(nodes=tuple(nodes), **_notice_fields(asked, now))
        return replace(self, maintenance=(*self._windows_without(nodes), window))

    def without_maintenance(self, nodes: Collection[str]) -> "Notices":
        return replace(self, maintenance=tuple(self._windows_without(nodes)))

    def with_silence(self, nodes: Collection[str], asked: AddSilence, now: datetime) -> "Notices":
        if len(self.silences) >= MOST_SILENCES:
            raise InputError(
                f"there are {MOST_SILENCES} silences already, which is the limit. Remove some, "
                "or give one silence several nodes."
            )
        silence = Silence(
            id=f"silence-{secrets.token_hex(4)}",
            code=asked.code,
            part=asked.part,
            nodes=tuple(nodes),
            **_notice_fields(asked, now),
        )
        return replace(self, silences=(*self.silences, silence))

    def without_silence(self, id_: str) -> "Notices":
        by_id = {one.id: one for one in self.silences}
        if not by_id.pop(id_, None):
            raise UnknownNameError(f"no silence is named {id_!r:.80}. {suggest(id_, by_id)}")
        return replace(self, silences=tuple(by_id.values()))

    def without_node(self, node: str) -> "Notices":
        """A silence goes with its last node, since one with none is for all."""
        silences = (
            one.model_copy(update={"nodes": tuple(name for name in one.nodes if name != node)})
            for one in self.silences
            if one.nodes != (node,)
        )
        return Notices(tuple(self._windows_without([node])), tuple(silences))

    def at(self, now: datetime) -> "Notices":
        """Itself, unless one has ended."""
        if all(one.until > now for one in (*self.maintenance, *self.silences)):
            return self
        return Notices(
            tuple(one for one in self.maintenance if one.until > now),
            tuple(one for one in self.silences if one.until > now),
        )

    def _windows_without(self, nodes: Collection[str]) -> Iterator[MaintenanceWindow]:
        leaving = set(nodes)
        for window in self.maintenance:
            if rest := tuple(name for name in window.nodes if name not in leaving):
                yield window.model_copy(update={"nodes": rest})

    @cached_property
    def _of_fleet(self) -> tuple[Silence, ...]:
        return tuple(one for one in self.silences if not one.nodes)

    @cached_property
    def _by_node(self) -> dict[str, tuple[Silence, ...]]:
        by_node: dict[str, tuple[Silence, ...]] = {}
        for one in self.silences:
            for name in one.nodes:
                by_node[name] = (*by_node.get(name, ()), one)
        return by_node


def _notice_fields(asked: NewNotice, now: datetime) -> dict[str, Any]:
    if (asked.seconds is None) == (asked.until is None):
        raise InputError("say when it ends, with either --for or --until.")
    length = asked.until - now if asked.until else timedelta(seconds=asked.seconds or 0)
    if length <= timedelta():
        raise InputError(f"--until: that time is in the past. It is {now:%Y-%m-%d %H:%M} UTC now.")
    if length > LONGEST:
        raise InputError(f"it may last {LONGEST.days} days at most. Give an earlier end.")
    return {"reason": asked.reason, "author": asked.author, "since": now, "until": now + length}
