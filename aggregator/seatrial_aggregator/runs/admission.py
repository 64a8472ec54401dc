"""The start of a run: probe every target afresh, and borrow partners for those that lack any."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping

from seatrial_aggregator.agents.remote_agent import AgentGoneError
from seatrial_aggregator.fleet.fleet import PROBE_TIMEOUT, Fleet
from seatrial_aggregator.model.records import Admitted, Member, Submitted
from seatrial_aggregator.model.state import join_findings
from seatrial_aggregator.runs.borrowing import borrow, borrow_for_each, member_of
from seatrial_aggregator.topology.domains import Domain
from seatrial_aggregator.topology.labels import Topology
from seatrial_catalog.results.faults import distinct
from seatrial_catalog.results.findings import Finding, Status, overall
from seatrial_catalog.results.health import NodeHealth

_PROBES_AT_ONCE = 1000
"""Reports that all arrive together wait in gRPC's buffers, and that memory is never returned."""
_SOUND = (Status.PASS, Status.WARN)


async def admit(run: Submitted, fleet: Fleet) -> Admitted:
    resting = in_maintenance(run, fleet, run.targets)
    await fleet.registry.await_return([name for name in run.targets if name not in resting])
    probed = await _probe_all(fleet, run.targets, resting)
    excluded = {n: why for n, why in zip(run.targets, probed, strict=True) if isinstance(why, str)}
    agents, topology = fleet.registry.agents, fleet.topology.with_keys(run.topology_keys)
    fleet.leaves.review()
    findings = dict(await fleet.findings(name for name in run.targets if name not in excluded))
    dead_leaves = []
    members, most_gpus = [], _most_gpus(fleet)
    for name, health in zip(run.targets, probed, strict=True):
        if isinstance(health, str):
            continue
        if name not in findings or name not in agents:
            excluded[name] = "its agent disconnected"
            continue
        is_faulty = any(finding.status is Status.FAIL for finding in findings[name])
        if not is_faulty and (leaves := fleet.leaves.suspects_of(name)):
            excluded[name] = f"it is behind a fabric fault: {leaves[0].title}"
            dead_leaves += leaves
            del findings[name]
            continue
        member = member_of(agents[name], health, topology, fleet)
        members.append(member.model_copy(update={"probed": bool(findings[name])}))
        findings[name] += _too_few_gpus(run, member, most_gpus)
    # A user's own program runs only where it was sent.
    partners = None
    if run.needed_by is not None:
        sound = {name for name, own in findings.items() if overall(own) in _SOUND}
        partners, borrowed = await borrow_for_each(run, fleet, members, sound)
        members += borrowed
    elif not run.is_workload_run and any(category.needs_peers for category in run.categories):
        members += await borrow(run, fleet, members)
    shared = {
        topology.domains(n, labels) for n, labels in fleet.labels().items() if fleet.tenant_on(n)
    }
    categories = {category.name for category in run.categories}
    hardware = {member.inventory.hardware for member in members}
    # A user's own program is held to nothing but its own thresholds.
    names = () if run.is_workload_run else [member.name for member in members]
    return Admitted(
        members=_noting_shared_cores(members, fleet),
        findings=join_findings([findings]),
        excluded=excluded,
        dead_leaves=distinct(dead_leaves),
        fabric_has_tenants=bool(shared),
        tenant_racks=() if () in shared else tuple(sorted(shared)),
        shared_racks=_shared_racks(fleet, topology, members),
        open_checks=fleet.state.open_checks(names),
        references=tuple(
            one
            for one in fleet.state.references
            if one.level.of.category in categories and one.level.of.hardware in hardware
        ),
        wiring=topology.on_file and topology.on_file.wiring_of(one.name for one in members),
        partners=partners,
    )


def in_maintenance(run: Submitted, fleet: Fleet, names: Iterable[str]) -> dict[str, str]:
    """Why the run must leave each of these nodes alone."""
    allowed = set(run.despite_maintenance)
    return {n: why for n in names if (why := fleet.why_in_maintenance(n)) and n not in allowed}


def cannot_be_reached(fleet: Fleet, names: tuple[str, ...]) -> dict[str, str]:
    """An agent beside the aggregator may offer 127.0.0.1, which would look like a dead link."""
    agents = [fleet.registry.agents[name] for name in names]
    local = [agent for agent in agents if agent.about.is_on_loopback]
    why = "other hosts cannot reach its loopback address. Start its agent with --address."
    return {agent.name: why for agent in local} if len(local) < len(agents) else {}


async def _probe_all(
    fleet: Fleet, names: tuple[str, ...], left_out: Mapping[str, str]
) -> list[NodeHealth | str]:
    waiting, answers = iter(names), {}

    async def take_turns() -> None:
        for name in waiting:
            answers[name] = left_out.get(name) or await _probe(fleet, name)

    await asyncio.gather(*(take_turns() for _ in names[:_PROBES_AT_ONCE]))
    return [answers[name] for name in names]


async def _probe(fleet: Fleet, name: str) -> NodeHealth | str:
    agent = fleet.registry.agents.get(name)
    if not agent or not agent.is_connected:
        return fleet.why_absent(name)
    try:
        return await agent.probe(within=PROBE_TIMEOUT)
    except AgentGoneError as error:
        return str(error)


def _noting_shared_cores(members: list[Member], fleet: Fleet) -> tuple[Member, ...]:
    agents = fleet.registry.agents
    machines = {m.name: agents[m.name].about.address for m in members if m.device == "cpu"}
    crowds = Counter(machines.values())
    sharing = {name for name, machine in machines.items() if crowds[machine] > 1}
    return tuple(
        member.model_copy(update={"shares_cores": True}) if member.name in sharing else member
        for member in members
    )


def _shared_racks(fleet: Fleet, topology: Topology, members: list[Member]) -> tuple[Domain, ...]:
    sizes = Counter(topology.domains(name, labels) for name, labels in fleet.labels().items())
    return tuple(sorted({one.domains for one in members if one.domains and sizes[one.domains] > 1}))


def _most_gpus(fleet: Fleet) -> Counter[str]:
    """For each GPU product, the most that any one node has."""
    most: Counter[str] = Counter()
    for agent in fleet.registry.agents.values():
        if agent.health and (gpus := agent.health.inventory.gpus):
            most[gpus[0].product] = max(most[gpus[0].product], len(gpus))
    return most


def _too_few_gpus(run: Submitted, member: Member, most: Counter[str]) -> tuple[Finding, ...]:
    wanted = max(category.gpus_per_node or 0 for category in run.categories)
    found = len(gpus := member.inventory.gpus)
    if member.inventory.share_of:
        return ()
    # With none, the probes have said why. If no similar node has enough, the mistake is the spec's.
    if member.device == "cpu" or not (0 < found < wanted <= most[gpus[0].product]):
        return ()
    message = f"{found} GPUs, and gpusPerNode asks for {wanted}."
    return (Finding(status=Status.FAIL, code="TooFewGpus", message=message),)
