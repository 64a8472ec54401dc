"""One call of `seatrial slurm check`: probe this node, keep its faults, and drain or resume it."""

import asyncio
import fcntl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from seatrial_agent.events.ledger import Ledger, StoredLedger
from seatrial_agent.events.store import LedgerFile
from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.probes.source import ProbeOutcome
from seatrial_aggregator.slurm.commands import SlurmError
from seatrial_aggregator.slurm.drains import Drainer, DrainReason, undrain
from seatrial_aggregator.slurm.nodes import SlurmNode, read_nodes
from seatrial_catalog.results.events import Check, NodeFault
from seatrial_catalog.results.finding_codes import MAY_BE_THE_LEAF
from seatrial_catalog.results.findings import Finding, Status, overall
from seatrial_catalog.results.health import NodeHealth
from seatrial_catalog.results.part_findings import NODE
from seatrial_common.clock import SYSTEM_CLOCK
from seatrial_common.state_directory import open_lock

_US = Drainer.HEALTH_CHECK
_LOCK_POLL_SECONDS = 0.05
_SET_UP = ("DriverNotLoaded", "DriverMismatch", "WrongGpuModel")
"""No part is at fault, so they are never events. Yet every job that lands here would fail."""
_NO_GPU = ("NoGpu", "NvmlMissing")


class Change(StrEnum):
    NONE = "none"
    DRAINED = "drained"
    STILL_DRAINED = "still-drained"
    NOT_PROVEN = "not-proven"
    RESUMED = "resumed"
    LEFT_TO_ANOTHER = "left-to-another"
    NO_GPU = "no-gpu"
    MAY_BE_THE_SWITCH = "may-be-the-switch"


@dataclass(frozen=True)
class NodeCheck:
    health: NodeHealth | None
    """None if the deadline came first."""
    faults: Sequence[NodeFault] = ()
    """Those found now, and earlier ones that nothing has shown to be repaired."""
    repaired: Sequence[NodeFault] = ()
    """Those that evidence has released. With a lost state, there are none."""
    is_cleared: bool = False

    @property
    def findings(self) -> list[Finding]:
        late = NODE.unknown("CheckTimedOut", "The probes did not finish within --deadline.")
        found = list(self.health.findings) if self.health else [late]
        listed = {one.code for one in found if one.status is Status.FAIL}
        return found + [
            Finding(status=Status.FAIL, code=one.code, entity=one.entity, message=_earlier(one))
            for one in self.faults
            if one.code not in listed
        ]

    @property
    def status(self) -> Status:
        return overall(self.findings)

    def faults_to_drain_for(self, *, ports: bool) -> list[NodeFault]:
        """A dead leaf switch takes a port from every node of its rack, and no node can see that."""
        return [one for one in self.faults if ports or one.code not in MAY_BE_THE_LEAF]

    def has_gpus(self, node: SlurmNode | None) -> bool:
        """A node that has lost them all still has them in gres.conf, or in an open fault."""
        if self.health and self.health.inventory.gpus:
            return True
        if any(fault.entity and fault.entity.type == "GPU" for fault in self.faults):
            return True
        found_none = any(finding.code in _NO_GPU for finding in self.findings)
        return bool(node and node.has_gpus) and not found_none


async def check_node(
    name: str, settings: ProbeSettings, *, seconds: float, clear: bool
) -> NodeCheck:
    assert settings.state_dir
    give_up = asyncio.get_running_loop().time() + seconds
    try:
        async with asyncio.timeout_at(give_up), _locked(settings.state_dir):
            return await _probe(name, settings, give_up, clear=clear)
    except TimeoutError:
        return NodeCheck(None)


async def _probe(name: str, settings: ProbeSettings, give_up: float, *, clear: bool) -> NodeCheck:
    assert settings.state_dir
    monitor, file = open_monitor(settings), LedgerFile(settings.state_dir)
    ledger = Ledger(file.load(), node=name, device=settings.device)
    if clear:
        health = await monitor.clear()
    else:
        # A link that is still in doubt at the end is read again by the next call.
        spare = (give_up - asyncio.get_running_loop().time()) / 2
        health = await monitor.confirmed_sweep(within=spare)
    now = SYSTEM_CLOCK.now()
    # A call with other flags may have a probe off, which says nothing of that probe's faults.
    unread = {one.check: ProbeOutcome((), could_read=False) for one in ledger.standing}
    ledger.take_probes({**unread, **monitor.outcomes}, health.inventory, now, by_operator=clear)
    is_saved = await file.save(StoredLedger(sequence=ledger.sequence, entries=ledger.entries))
    has_settled = SYSTEM_CLOCK.monotonic() >= settings.settle_seconds
    set_up = [
        NodeFault(check=Check.GPU, code=one.code, message=one.message, found_at=now)
        for one in health.findings
        if one.status is Status.FAIL and one.code in _SET_UP and has_settled
    ]
    repaired: list[NodeFault] = [one for one in ledger.entries if is_saved and one.cleared_by]
    if health.inventory.gpus:
        repaired += [
            NodeFault(check=Check.GPU, code=one, message="", found_at=now) for one in _SET_UP
        ]
    return NodeCheck(health, [*ledger.standing, *set_up], repaired, is_cleared=clear)


async def drain_or_resume(name: str, check: NodeCheck, faults: Sequence[NodeFault]) -> Change:
    """`faults` are those of the check's that are a reason to drain."""
    if not (node := (await read_nodes(name)).get(name)):
        raise SlurmError(f"no partition of Slurm has {name}. Give its NodeName as --node-name.")
    reason = DrainReason.on(node)
    ours = reason if reason and reason.drainer is _US else None
    if check.faults and not check.has_gpus(node):
        return Change.NO_GPU
    if faults and not _US.may_drain(node):
        return Change.LEFT_TO_ANOTHER
    if faults:
        await _US.drain(name, node, faults)
        return Change.STILL_DRAINED if ours else Change.DRAINED
    if not ours:
        return Change.MAY_BE_THE_SWITCH if check.faults else Change.NONE
    if check.faults or check.status not in (Status.PASS, Status.WARN):
        return Change.STILL_DRAINED
    if not (check.is_cleared or any(map(ours.is_for, check.repaired))):
        return Change.NOT_PROVEN
    await undrain(name)
    return Change.RESUMED


@asynccontextmanager
async def _locked(state: Path) -> AsyncIterator[None]:
    """The health check and several jobs' prologs may all start at once."""
    with open_lock(state, service="check") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(_LOCK_POLL_SECONDS)
        yield


def _earlier(fault: NodeFault) -> str:
    return (
        f"Found on {fault.found_at:%Y-%m-%d}: {fault.message} Nothing has shown it to be repaired. "
        "After a repair, run this check once with --clear."
    )
