"""What a run waits for before it admits its nodes, each for as long as its spec allows."""

from collections.abc import Callable, Collection
from datetime import timedelta

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.model.check_results import can_lend
from seatrial_aggregator.model.records import Submitted
from seatrial_aggregator.runs.borrowing import idle_peers
from seatrial_catalog.results.finding_codes import LINKS
from seatrial_catalog.results.findings import Finding, Status
from seatrial_common.errors import counted

_POLL_SECONDS, _INTRODUCTION_POLL_SECONDS = 0.5, 0.1
_QUIET_SECONDS = 20
"""Agents that were started before the aggregator may take this long to dial again."""
_PARTNER_POLL_SECONDS, _AGENT_POLL_SECONDS = 5, 2
"""Each look judges the whole fleet."""
_STARTING = {"GpuProbePaused", "DriverNotLoaded", "GpusNotAllocatable", "RdmaNotAllocatable"}


async def await_introductions(names: Collection[str], fleet: Fleet, seconds: float) -> None:
    """Until a node's agent has reported, a run cannot know what applies to it.

    With no names, nothing says how many will come, so this waits until no more do.
    """
    registry, clock = fleet.registry, fleet.clock
    give_up, strangers = clock.monotonic() + seconds, set(names)
    while (now := clock.monotonic()) < give_up:
        is_complete = names or (registry.agents and now > registry.last_joined_at + _QUIET_SECONDS)
        awaited = (strangers if names else registry.agents.keys()) - registry.given_up
        strangers = {name for name in awaited if not fleet.observed(name).hardware}
        if is_complete and not strangers:
            break
        await clock.sleep(_INTRODUCTION_POLL_SECONDS)
    registry.give_up_on(strangers - registry.agents.keys())


async def await_agents(run: Submitted, fleet: Fleet, announce: Callable[[str], None]) -> None:
    """Also for their links to train, their leaves to come back and their device plugins."""
    give_up, last = run.at + timedelta(seconds=run.wait_for_agents or 0), None
    while fleet.clock.now() < give_up:
        found = await fleet.findings(run.targets)
        awaited = (name for name in run.targets if name not in fleet.registry.given_up)
        late = sum(name not in found or any(map(_is_starting, found[name])) for name in awaited)
        if not late:
            return
        if (progress := f"waiting for {counted(late, 'node')} to start") != last:
            announce(last := progress)
        await fleet.clock.sleep(_AGENT_POLL_SECONDS)


def _is_starting(finding: Finding) -> bool:
    return finding.code in _STARTING or (finding.code in LINKS and finding.status is Status.UNKNOWN)


async def await_idle(run: Submitted, fleet: Fleet, announce: Callable[[str], None]) -> None:
    """Wait for busy nodes, as long as the spec allows, holding each as it falls idle."""
    give_up, last = run.at + timedelta(seconds=run.wait_for_idle or 0), None
    while fleet.clock.now() < give_up and (busy := set(filter(fleet.why_busy, run.targets))):
        if (progress := _waiting_for(busy, fleet)) != last:
            announce(last := progress)
        # A placeholder would hold GPUs for a user's workload outside its namespace's quota.
        if not run.is_workload_run:
            passed_over = set() if fleet.scheduler.can_hold_busy_nodes else busy
            wanted = (fleet.registry.agents.keys() & run.targets) - passed_over
            await fleet.scheduler.hold(run.name, wanted, run.deadline)
        await fleet.clock.sleep(_POLL_SECONDS)


def _waiting_for(busy: set[str], fleet: Fleet) -> str:
    counts = {
        "tenants to leave": sum(bool(fleet.tenant_on(name)) for name in busy),
        "maintenance to end on": sum(bool(fleet.scheduler.maintenance_on(name)) for name in busy),
    }
    waits = (f"for {what} {counted(count, 'node')}" for what, count in counts.items() if count)
    return f"waiting {', and '.join(waits)}"


async def await_partners(run: Submitted, fleet: Fleet, announce: Callable[[str], None]) -> None:
    """For a lone target, and only while a node that could partner it is merely in use."""
    give_up = fleet.clock.now() + timedelta(seconds=run.wait_for_partners or 0)
    is_lone = len(run.targets) == 1 and any(one.spans_nodes for one in run.categories)
    while is_lone and fleet.clock.now() < give_up:
        partners = _proven_partners(run.targets[0], fleet)
        if not partners or any(peer.name in partners for peer in await idle_peers(run, fleet)):
            return
        announce("waiting for a node that has passed to become idle")
        await fleet.clock.sleep(_PARTNER_POLL_SECONDS)


def _proven_partners(target: str, fleet: Fleet) -> set[str]:
    def kind(name: str) -> object:
        return fleet.observed(name).hardware, fleet.topology.zone(name, fleet.labels_of(name))

    wanted = kind(target)
    return {
        name
        for name, held in fleet.state.results().items()
        if name != target and can_lend(held, to_groups=True) and kind(name) == wanted
        if not fleet.why_in_maintenance(name)
    }
