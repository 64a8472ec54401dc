"""Runs a workload's ranks as an agent does: forked from a real fork server."""

import asyncio
from unittest.mock import Mock

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.workers.client import ForkClient
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.stall_watch import StallLimits
from seatrial_agent.workers.summary import summarise
from seatrial_agent.workers.supervision import stall_limits
from seatrial_catalog.protocol.trials import Assignment, Ending, Rendezvous, TrialId
from seatrial_catalog.results.health import Gpu
from seatrial_catalog.spec.workloads import Workload
from tests.support.needs import ROOT
from tests.support.ports import free_port
from tests.support.sysfs import gpu_address

GPUS = tuple(
    Gpu(index=i, uuid=f"GPU-5ea7{i:04x}-0000-4000-8000", pci_address=gpu_address(i), product="H100")
    for i in range(2)
)


def job(ranks=1, *, timeout=120, env=None, program=None, **workload):
    assignment = Assignment(
        id=TrialId(),
        workload=Workload.model_validate(workload),
        timeout=timeout,
        local_ranks=ranks,
        world_size=ranks,
        rendezvous=Rendezvous(address="127.0.0.1", port=free_port()),
    )
    return RankJob(
        assignment=assignment,
        device="gpu" if program else "cpu",
        gpus=GPUS if program else (),
        env={"GLOO_SOCKET_IFNAME": "lo", **(env or {})},
        program=program and str(program),
    )


class Ranks:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._forks = ForkClient(idle_seconds=600)

    def run(self, module, first, *, cancel_when=None):
        """The node's result. `cancel_when` is a blocking call, after which the trial is cut."""
        return self._runner.run(self._run(module, first, cancel_when))

    def run_faulty(self, fault, first, *, rank=0):
        env = first.env | {"FAULT": fault, "FAULTY_RANK": str(rank)}
        return self.run("tests.agent.workloads.faulty", first.model_copy(update={"env": env}))

    def close(self):
        self._runner.run(self._forks.close())
        self._runner.close()

    async def _run(self, module, first, cancel_when):
        with self._monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(ROOT), prepend=":")
            await self._forks.load(module, first.device)
        count = 1 if first.program else first.assignment.local_ranks
        jobs = [first.model_copy(update={"local_rank": rank}) for rank in range(count)]
        # Beyond the job's own timeout, so that a stalled test machine cannot decide who is first.
        deadline = TrialDeadline(timeout=150, lease_until=float("inf"))
        limits = stall_limits(first) and StallLimits(start=150, step=150)
        trial = asyncio.create_task(self._forks.run(module, jobs, deadline, Mock(), limits=limits))
        if cancel_when:
            await asyncio.to_thread(cancel_when)
            deadline.cut(Ending.CANCELLED, "cancelled")
        ended = await trial
        return summarise(ended.ranks, cut_short=deadline.why_it_ended if ended.expired else None)
