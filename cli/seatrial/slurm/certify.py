"""Certifies the nodes of the job that this process is in, with services that end when it does."""

import asyncio
import signal
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from seatrial.slurm.agent_steps import AgentStep
from seatrial.slurm.task import JobAccess
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.security.certificates import certificate_path
from seatrial_aggregator.service import Aggregator, Settings, started
from seatrial_aggregator.slurm.allocation import Allocation, InJob, JobScheduler, has_timed_out
from seatrial_aggregator.slurm.commands import parse_topology, run
from seatrial_aggregator.slurm.nodes import read_nodes
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_aggregator.topology.labels import Topology
from seatrial_catalog.spec.certification import Certification
from seatrial_common.background import running
from seatrial_common.clock import SYSTEM_CLOCK
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import counted
from seatrial_common.private_folder import private_folder

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True, kw_only=True)
class JobCertification:
    allocation: Allocation
    certification: Certification
    agent_flags: Sequence[str]
    catalog_dirs: tuple[Path, ...]
    cabling: Cabling | None
    """In place of Slurm's topology."""
    on_progress: Callable[[Progress], None]

    async def run(self) -> tuple[str, bool]:
        """Returns the report, and whether a signal stopped the run."""
        stop = asyncio.Event()
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        job = self.allocation.as_job(self.agent_flags)
        scheduler = JobScheduler(job, self.allocation.gpus, await read_nodes())
        cabling = self.cabling or parse_topology(await run("scontrol", "show", "topology"))
        with private_folder() as state:
            settings = Settings(
                listen=Endpoint("0.0.0.0", 0),
                state=state,
                secure=True,
                catalog_dirs=self.catalog_dirs,
                topology=Topology(on_file=cabling),
                environment=lambda: nullcontext(InJob(state, SYSTEM_CLOCK, scheduler)),
            )
            async with (
                started(settings) as aggregator,
                self._agents(aggregator, scheduler, state, stop),
            ):
                return await self._certify(aggregator, stop), stop.is_set()

    async def _certify(self, aggregator: Aggregator, stop: asyncio.Event) -> str:
        manager, nodes = aggregator.manager, counted(len(self.allocation.gpus), "node")
        self.on_progress(Progress(doing=f"starting the agents on {nodes}"))
        name = (await manager.start(self.certification)).name
        if stop.is_set():
            manager.request_cancel(name, await self._why_stopped())
        async for progress in manager.watch(name):
            self.on_progress(progress)
        return await manager.report(name)

    async def _why_stopped(self) -> str | None:
        is_late = await has_timed_out(self.allocation.id)
        return "the Slurm job reached its time limit" if is_late else None

    @asynccontextmanager
    async def _agents(
        self, aggregator: Aggregator, scheduler: JobScheduler, state: Path, stop: asyncio.Event
    ) -> AsyncIterator[None]:
        def on_gone(reasons: Mapping[str, str]) -> None:
            scheduler.agent_errors.update(reasons)
            aggregator.fleet.registry.give_up_on(reasons)

        async def stop_steps() -> None:
            await asyncio.gather(*(step.stop() for step in steps))

        async def stop_on_signal() -> None:
            await stop.wait()
            why = await self._why_stopped()
            for state in aggregator.manager.running():
                aggregator.manager.request_cancel(state.name, why)
            await stop_steps()

        access = JobAccess(
            port=aggregator.address.port,
            certificate=certificate_path(state).read_text(),
            token_key=(state / "token.key").read_bytes().hex(),
            some_nodes=tuple(self.allocation.gpus)[:2],
        )
        steps = list(self._steps(scheduler, on_gone))
        async with running(stop_on_signal(), *(step.run(access) for step in steps)):
            try:
                yield
            finally:
                await stop_steps()

    def _steps(
        self, scheduler: JobScheduler, on_gone: Callable[[Mapping[str, str]], None]
    ) -> Iterator[AgentStep]:
        alike = defaultdict(list)
        for name, gpus in self.allocation.gpus.items():
            node = scheduler.nodes.get(name)
            if node and "down" in node.states:
                on_gone({name: "Slurm has it down"})  # srun would wait for it for ever.
            else:
                alike[gpus if gpus or not node or node.has_gpus else None].append(name)
        for count, nodes in alike.items():
            together = not count or self.allocation.gpu_option(count, len(nodes))
            for some in [nodes] if together else [[name] for name in nodes]:
                yield AgentStep(some, count, self.allocation, self.agent_flags, on_gone)
