"""Opens the fleet's state from the journal, and migrates what journal format 2 held.

Format 2 kept a node's results in its row of `nodes`, with neither what a pass proved nor what a
failure expected, and open fabric faults only in the metrics cache. The runs that the journal still
has give the rest.
"""

import asyncio
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from seatrial_aggregator.agents.remote_agent import Introduction
from seatrial_aggregator.fleet.outcomes import NodeOutcome, outcomes_of
from seatrial_aggregator.fleet.state import FleetState, NodeResults, SharedState, stored
from seatrial_aggregator.journal import Journal
from seatrial_aggregator.model.check_results import PASS_LIFETIME, CheckResult, after_change
from seatrial_aggregator.model.conditions import Check, RetestConditions
from seatrial_aggregator.model.fabric_faults import FaultSite, OpenFabricFault, fault_id
from seatrial_aggregator.model.listings import RunSummary
from seatrial_aggregator.model.retest_command import Retest
from seatrial_aggregator.model.state import replay
from seatrial_catalog.results.faults import FabricFault, FabricKind, Groups, Reason
from seatrial_catalog.results.parts import Part
from seatrial_catalog.spec.certification import Scale
from seatrial_common.errors import counted
from seatrial_common.model import Model

log = logging.getLogger(__name__)

METRICS_CACHE = "metrics-cache.jsonl"


async def open_state(journal: Journal, *, pass_lifetime: timedelta = PASS_LIFETIME) -> FleetState:
    nodes, shared = await journal.results()
    if shared is None:
        await _migrate(journal)
        nodes, shared = await journal.results()
        assert shared
    # Nodes that passed the same runs share one copy.
    read = cache(NodeResults.model_validate_json)
    return FleetState(
        journal,
        {name: read(text) for name, text in nodes.items()},
        SharedState.model_validate_json(shared),
        pass_lifetime=pass_lifetime,
    )


class _Format2Node(Model):
    about: Introduction
    standings: tuple[CheckResult, ...] = ()
    open_terms: tuple[RetestConditions, ...] = ()


class _CachedFault(Model):
    kind: FabricKind
    rail: int | None = None
    domains: tuple[str, ...] = ()
    sides: Groups
    category: str
    device: str
    saturated: bool
    at: datetime


class _CacheHeading(Model):
    faults: tuple[_CachedFault, ...] = ()


async def _migrate(journal: Journal) -> None:
    """In one transaction at the end, so a crash only means doing it again."""
    old = list(map(_Format2Node.model_validate_json, await journal.nodes()))
    runs = await journal.runs()
    ended = (RunSummary.model_validate_json(text) for text in runs.values() if text)
    ends = {run.name: run.ended_at for run in ended if run.ended_at}
    if ends:
        log.info("reading %s, to upgrade the fleet's state", counted(len(ends), "run"))
    # Only its fabric faults and references are kept. The nodes' rows know of clears and reboots.
    cached = _cached_faults(journal.path.with_name(METRICS_CACHE), ends)
    replayed = FleetState(journal, {}, SharedState(fabric_faults=cached))
    wanted = {(n.about.node, r.certification, r.check) for n in old for r in n.standings}
    outcomes: dict[tuple[str, str, Check], NodeOutcome] = {}
    for name in sorted(ends, key=ends.__getitem__):
        run = await asyncio.to_thread(replay, await journal.steps(name))
        found = await asyncio.to_thread(outcomes_of, run, ends[name], replayed.fabric_faults, {})
        replayed.record(run, found, {})
        for node, outcome in (item for one in found for item in one.nodes.items()):
            if (key := (node, name, outcome.result.check)) in wanted:
                outcomes[key] = outcome
    replayed.keep_faults_among({node.about.node for node in old})
    shared = SharedState(fabric_faults=replayed.fabric_faults, references=replayed.references)
    blocked = replayed.blocked()
    nodes = {
        one.about.node: stored(_upgraded(one, outcomes, blocked.get(one.about.node)))
        for one in old
        if one.standings
    }
    await journal.save_results(nodes, shared=stored(shared))


def _upgraded(
    node: _Format2Node,
    outcomes: Mapping[tuple[str, str, Check], NodeOutcome],
    behind: OpenFabricFault | None,
) -> NodeResults:
    results, conditions = [], {one.check: one for one in node.open_terms}
    for old in node.standings:
        new = outcomes.get((node.about.node, old.certification, old.check))
        update = _from_names(old)
        if new and new.result.status == old.status:
            update |= {key: getattr(new.result, key) for key in ("proves", "load", "gap", "retest")}
            if new.conditions:
                earlier = conditions.get(old.check, new.conditions)
                conditions[old.check] = earlier.joined(new.conditions)
        results.append(old.model_copy(update=update))
    if behind:
        results = list(after_change(results, behind.expiry, only_across_nodes=True))
    return NodeResults(results=tuple(results), conditions=tuple(conditions.values()))


def _from_names(old: CheckResult) -> dict[str, object]:
    """All that there is to go by once its run has been pruned."""
    if old.status == "passed":
        domain = old.category.partition("/")[0]
        is_collective = domain == "communication" and old.scale is not Scale.INTRA_NODE
        return {
            "proves": "network" if is_collective else None if domain == "diagnostics" else "load"
        }
    # A probe's failure was worded as its findings, each with its code first.
    by_probe = old.reason is Reason.HARDWARE_FAILURE
    return {
        "parts": old.components and tuple(map(Part.named, old.components)),
        "codes": tuple(re.findall(r"^\w+", old.message)) if by_probe else None,
    }


def _cached_faults(path: Path, ends: Mapping[str, datetime]) -> tuple[OpenFabricFault, ...]:
    """Those of pruned runs. The others are found again as their runs are read."""
    heading = _CacheHeading()
    with suppress(OSError, ValueError), path.open("rb") as file:
        heading = _CacheHeading.model_validate_json(file.readline())
    faults: list[OpenFabricFault] = []
    for new in (_opened(one) for one in heading.faults if one.at not in ends.values()):
        same = [old for old in faults if old.fault.is_same_as(new.fault)]
        faults = [old for old in faults if old not in same] + [
            same[0].seen_again(new) if same else new
        ]
    return tuple(faults)


def _opened(old: _CachedFault) -> OpenFabricFault:
    # Only a run that loaded the uplink in full closed it, which is every node at once.
    load = len(old.sides[0]) if old.kind == "uplink" and old.saturated else 1
    site = FaultSite(sides=old.sides, load=load)
    fault = FabricFault(
        kind=old.kind,
        domains=old.domains or None,
        rail=old.rail,
        nodes=site.nodes if old.kind == "path" else None,
        sides=old.sides if old.kind == "boundary" else None,
        among=site.nodes if old.kind == "unlocated" else None,
        category=old.category,
        seen="The run that found it has been pruned.",
    )
    return OpenFabricFault(
        id=fault_id(fault, site),
        fault=fault,
        site=site,
        conditions=(RetestConditions(category=old.category, scale=Scale.DIAGNOSE),),
        device=old.device,
        saturated=old.saturated,
        certification="",
        at=old.at,
        retest=Retest(old.category).command(fault.nodes or ()),
    )
