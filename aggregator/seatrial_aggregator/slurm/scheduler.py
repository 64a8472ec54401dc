"""A Slurm cluster's nodes and jobs, and the reservations that keep jobs off nodes under test."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from math import inf
from typing import NamedTuple

from seatrial_aggregator.fleet.scheduler import Listing, Scheduler
from seatrial_aggregator.slurm.commands import SlurmError, poll, run
from seatrial_aggregator.slurm.nodes import (
    SlurmNode,
    read_nodes,
    reservation_names,
    reserved_for_jobs,
)
from seatrial_aggregator.topology.hostlist import host_ranges
from seatrial_catalog.results.scheduling import SLURM
from seatrial_common.clock import Clock

_POLL_SECONDS = 5
_PREFIX = "seatrial-"
_RESERVED_MINUTES, _RENEW_SECONDS = 15, 120
"""Long enough for a restart. If the aggregator dies, the nodes are free again after this."""
_TRUSTED_SECONDS = 600
"""For how long a reservation that cannot be renewed still counts."""
_STALE_SECONDS = 60
_REFUSED = re.compile("Invalid user id|[Pp]ermission denied")
_NO_RIGHTS = ". Run the aggregator as SlurmUser, or as a Slurm operator."
_NOT_IN_SLURM = "no partition of Slurm has it. Give its agent its NodeName as --node-name."
_LISTINGS = {has: Listing({}, has_gpus=has, has_device_plugins=False) for has in (False, True)}


def listings_of(nodes: Mapping[str, SlurmNode]) -> dict[str, Listing]:
    return {name: _LISTINGS[node.has_gpus] for name, node in nodes.items()}


class _Reservation(NamedTuple):
    nodes: frozenset[str]
    renewed_at: float


class SlurmScheduler(Scheduler):
    scheduling = SLURM
    can_hold_busy_nodes = True

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.nodes: Mapping[str, SlurmNode] = {}
        self._clock, self._read_at = clock, clock.monotonic()
        self._listings: dict[str, Listing] = {}
        self._reserved_by_others: set[str] = set()
        self._runs_in_slurm: list[str] = []
        self._reservations: dict[str, _Reservation] = {}
        self._reading, self._reserving = asyncio.Lock(), asyncio.Lock()

    @property
    def listings(self) -> Mapping[str, Listing]:
        return self._listings

    def tenant_on(self, node: str) -> str | None:
        if node in self.nodes and self.nodes[node].has_jobs:
            return "a Slurm job is using it"
        return "it is in a Slurm reservation" if node in self._reserved_by_others else None

    def why_busy(self, node: str) -> str | None:
        if self._clock.monotonic() - self._read_at > _STALE_SECONDS:
            return "Slurm does not answer, so a job may be using it"
        is_rebooting = node in self.nodes and self.nodes[node].is_rebooting
        return self.tenant_on(node) or ("Slurm is about to reboot it" if is_rebooting else None)

    def why_no_agent(self, node: str) -> str | None:
        return (
            "Slurm has it down"
            if node in self.nodes and "down" in self.nodes[node].states
            else None
        )

    async def refresh(self) -> None:
        # One at a time, or an older answer could replace a newer one.
        async with self._reading:
            nodes, listing = await read_nodes(), ""
            if any(node.is_reserved for node in nodes.values()):
                listing = await run("scontrol", "--oneliner", "show", "reservation")
            self._reserved_by_others = reserved_for_jobs(listing, own_prefix=_PREFIX)
            ours = (name for name in reservation_names(listing) if name.startswith(_PREFIX))
            self._runs_in_slurm = [name.removeprefix(_PREFIX) for name in ours]
            self.nodes, self._read_at = nodes, self._clock.monotonic()
        if (listings := listings_of(nodes)) != self._listings:
            self._listings = listings
            self.on_devices()
        for name in {name for held in self._reservations.values() for name in held.nodes}:
            if why := self.why_busy(name):
                self.on_busy(name, why)

    async def look_again(self) -> None:
        with suppress(SlurmError):
            await self.refresh()

    async def follow(self, has_ended: Callable[[str], bool]) -> None:
        async def turn() -> None:
            await self.refresh()
            async with self._reserving:
                for name, held in list(self._reservations.items()):
                    await self._reserve(name, held.nodes)
                for name in filter(has_ended, self._runs_in_slurm):
                    await self._delete(name)

        await poll(turn, _POLL_SECONDS, self._clock)

    async def hold(self, run: str, nodes: Collection[str], until: datetime) -> dict[str, str]:
        """A job that got there first is not refused here. Afterwards, its node reads as busy."""
        known = frozenset(self.nodes.keys() & nodes)
        problems = {name: _NOT_IN_SLURM for name in nodes if name not in known}
        try:
            async with self._reserving:
                await (self._reserve(run, known) if known else self._delete(run))
        except SlurmError as error:
            held = self._reservations.get(run)
            age = self._clock.monotonic() - held.renewed_at if held else inf
            still_held = held.nodes if held and age < _TRUSTED_SECONDS else frozenset()
            advice = _NO_RIGHTS if _REFUSED.search(str(error)) else ""
            why = f"jobs cannot be kept off it: {error}{advice}"
            return problems | dict.fromkeys(known - still_held, why)
        return problems

    async def release(self, run: str) -> None:
        async with self._reserving:
            await self._delete(run)

    async def _reserve(self, name: str, nodes: frozenset[str]) -> None:
        held, now = self._reservations.get(name), self._clock.monotonic()
        is_fresh = held and held.nodes == nodes and now - held.renewed_at < _RENEW_SECONDS
        if is_fresh and all(self.nodes[node].is_reserved for node in nodes & self.nodes.keys()):
            return
        which = f"reservationname={_PREFIX}{name}"
        what = f"nodes={host_ranges(nodes)}", f"endtime=now+{_RESERVED_MINUTES}minutes"
        try:
            await run("scontrol", "update", which, *what)
        except SlurmError:
            terms = "starttime=now", "users=root", "flags=ignore_jobs,overlap"
            await run("scontrol", "create", "reservation", which, *what, *terms)
        # Only a look from after the reservation shows every job that may still be there.
        await self.refresh()
        self._reservations[name] = _Reservation(nodes, now)

    async def _delete(self, name: str) -> None:
        """There may be none, or one from before a restart. One that stays is tried again."""
        self._reservations.pop(name, None)
        with suppress(SlurmError):
            await run("scontrol", "delete", f"reservationname={_PREFIX}{name}")
