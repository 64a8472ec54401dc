"""Drives one certification from its journalled state to its report."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from seatrial_aggregator.diagnosis.category import CategoryJudge
from seatrial_aggregator.diagnosis.roster import Roster, recipe_for
from seatrial_aggregator.evidence.readings import TrialReader
from seatrial_aggregator.evidence.round_cache import RoundCache
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.journal import Journal, JournalError
from seatrial_aggregator.model import records
from seatrial_aggregator.model.nvlink import lacks_imex
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.state import RunState
from seatrial_aggregator.runs.admission import admit, in_maintenance
from seatrial_aggregator.runs.agent_launcher import AgentLauncher
from seatrial_aggregator.runs.launcher import Jobs, JobsLauncher, Launcher, Order
from seatrial_aggregator.runs.platform_settings import PlatformSettings
from seatrial_aggregator.runs.run_log import log_step
from seatrial_aggregator.runs.waiting import await_agents, await_idle, await_partners
from seatrial_catalog.hardware.platforms.library import Platforms, load_platforms
from seatrial_catalog.hardware.profiles.library import Profiles
from seatrial_catalog.protocol.trials import Ending, NodeResult, TrialId
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.verdict import OpenCause
from seatrial_common.background import ServiceError
from seatrial_common.clock import Clock
from seatrial_common.units import format_duration

log = logging.getLogger(__name__)

_UNABLE = (Ending.BUSY, Ending.SETUP_ERROR)


@dataclass(frozen=True)
class RunDependencies:
    """What all runs share."""

    fleet: Fleet
    journal: Journal
    profiles: Profiles
    ports: Iterator[int]
    jobs: Jobs | None = None
    platforms: Platforms = field(default_factory=load_platforms)


class Driver:
    def __init__(self, state: RunState, dependencies: RunDependencies) -> None:
        self.state = state
        self.stored_state = state
        """As far as the journal has it. Clients see this one, as a restart cannot take it back."""
        self.progress: Progress | None = None
        self.progressed = asyncio.Event()
        self._fleet = dependencies.fleet
        self._journal = dependencies.journal
        self._profiles = dependencies.profiles
        self._platforms = PlatformSettings(dependencies.platforms)
        self._job_site = dependencies.jobs
        run = state.submitted
        self._agents = AgentLauncher(self._fleet, run, dependencies.ports)
        self._jobs: JobsLauncher | None = None
        if dependencies.jobs and run.origin:
            self._jobs = dependencies.jobs.launcher(run, self.announce)
        self._cancelled, self._why_cancelled = asyncio.Event(), ""
        self._journal_has_a_gap = False
        is_on_agents = state.current and not state.current.category.job
        self._interrupted = tuple(state.members) if is_on_agents else ()
        """The nodes that may still have workers from before a restart."""
        self._was_resumed = bool(is_on_agents)
        # Where the scheduler picks the nodes, it also keeps runs apart.
        held = () if run.is_unpinned else {*run.targets, *state.members}
        self._granted = self._fleet.reservations.request(state.name, held)

    @property
    def _launcher(self) -> Launcher:
        if not (self.state.current and self.state.current.category.job):
            return self._agents
        if not self._jobs:
            raise ServiceError("this run starts Jobs, which needs --kubernetes")
        return self._jobs

    def cancel(self, why: str | None = None) -> None:
        self._why_cancelled = self._why_cancelled or why or "the run was cancelled"
        self._cancelled.set()

    async def run(self) -> None:
        """Return once the run has ended and no worker is left.

        If cancelled, it can be resumed, and its nodes stay held until then.
        """
        suspended = False
        try:
            why = self.state.stopped or await self._work_until_stopped()
            if why:
                await self._record_or_carry_on(records.Stopped(why=why))
                self.announce(f"stopping: {why}")
                await self._agents.drain()
                await self._agents.stop_earlier_workers(self._interrupted)
                await self._await_displaced_workers()
                if self._jobs and any(one.category.job for one in self.state.categories):
                    await self._jobs.drain()
                if self.state.current:
                    judge = await asyncio.to_thread(CategoryJudge, self.state.latest_part)
                    await self._record_or_carry_on(await _concluded(judge, self._fleet.clock))
        except asyncio.CancelledError:
            suspended = True
            raise
        finally:
            for launcher in filter(None, (self._agents, self._jobs)):
                await launcher.close()
            if not suspended:
                await self._fleet.scheduler.release(self.state.name)

    def announce(self, news: Progress | str) -> None:
        progress = Progress(doing=news) if isinstance(news, str) else news
        log.debug("%s: %s", self.state.name, progress)
        self.progress = progress
        self.progressed.set()
        self.progressed = asyncio.Event()

    async def _work_until_stopped(self) -> str | None:
        submitted = self.state.submitted
        # The clock may have been set back since the run began.
        left = (submitted.deadline - max(self._fleet.clock.now(), submitted.at)).total_seconds()
        work = asyncio.create_task(self._work())
        cancel = asyncio.create_task(self._cancelled.wait())
        try:
            await asyncio.wait([work, cancel], timeout=left, return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            cancel.cancel()
            await asyncio.wait([work, cancel])
        if not work.cancelled():
            if error := work.exception():
                log.error("%s broke", submitted.name, exc_info=error)
                return f"the aggregator could not continue: {error}"
            return None
        if self._cancelled.is_set():
            return self._why_cancelled
        limit = format_duration((submitted.deadline - submitted.at).total_seconds())
        waiting = "" if self._granted.is_set() else " while other runs held its nodes"
        if queued := self._jobs and self._jobs.why_queued:
            waiting = f" while a Job was queued; {queued}"
        return f"the run's deadline of {limit} passed{waiting}"

    async def _work(self) -> None:
        if not self._granted.is_set():
            self.announce("waiting for nodes that other runs hold")
            await self._granted.wait()
        if self.state.admitted:
            self.announce("resuming")
            # Until an agent returns or its lease expires, it may be running the interrupted round.
            await self._fleet.registry.await_return(self.state.members)
        else:
            self.announce("probing the nodes")
            await self._fleet.scheduler.look_again()
            for wait in (await_agents, await_idle, await_partners):
                await wait(self.state.submitted, self._fleet, self.announce)
            await self._record(await admit(self.state.submitted, self._fleet))
        while self.state.current or len(self.state.categories) < len(
            self.state.submitted.categories
        ):
            if not self.state.current:
                await self._record(await self._beginning())
            await self._run_category()

    async def _beginning(self) -> records.CategoryBegan:
        origin, offered = self.state.submitted.origin, False
        needed = lacks_imex(self.state.next_category, self.state.members.values())
        if needed and origin and self._job_site:
            offered = await self._job_site.offers_compute_domains(origin)
        return records.CategoryBegan(at=self._fleet.clock.now(), compute_domains=offered)

    async def _run_category(self) -> None:
        assert self.state.current
        reader = TrialReader(self.state.current.category, self.state.members, self._profiles)
        roster, cache = await asyncio.to_thread(Roster, self.state.latest_part), RoundCache()
        while True:
            await self._note_new_faults()
            await self._note_reboots()
            if shared := await self._fleet.scheduler.shared_nodes() - self.state.current.shared:
                await self._record(records.NodesShared(nodes=tuple(sorted(shared))))
            judge = await asyncio.to_thread(CategoryJudge, self.state.latest_part, roster, cache)
            if not (trials := await asyncio.to_thread(judge.next_round)):
                break
            progress = await asyncio.to_thread(judge.progress, trials)
            available = judge.available
            del judge  # It holds every trial so far twice more, and the next one starts afresh.
            if await self._prepare(trials, available):
                await self._run_round(trials, roster, reader, progress)
        await self._agents.release_workers()
        await self._await_displaced_workers()
        await self._record(await _concluded(judge, self._fleet.clock))

    async def _note_new_faults(self) -> None:
        assert self.state.admitted
        assert self.state.current
        known, new = (self.state.admitted.findings, self.state.current.findings), {}
        self._fleet.leaves.review()
        for name in self.state.latest_part.members:
            # An unpinned run holds no node, so one may be deleted and forgotten meanwhile.
            agent = self._fleet.registry.agents.get(name)
            found = agent.health.findings if agent and agent.health else ()
            own = self._fleet.leaves.excusing(name, found)
            faults = tuple(finding for finding in own if finding.status is Status.FAIL)
            if faults and not any(f.status is Status.FAIL for k in known for f in k.get(name, ())):
                new[name] = faults
        if new:
            await self._record(records.FaultsSeen(findings=new))

    async def _note_reboots(self) -> None:
        """Only of nodes that this category has loaded. An idle one's reboot ends its pass."""
        assert self.state.current
        state, rebooted = self.state.current, {}
        for name in filter(self._has_another_boot, self.state.members):
            # Maintenance that the run made way for explains a reboot.
            if state.causes.get(name) not in (OpenCause.REBOOTED, OpenCause.BUSY):
                rebooted[name] = "it rebooted during the run. Read its kernel log from before."
        if rebooted:
            loaded = {name for each in state.rounds for record in each for name in record.nodes}
            rebooted = {name: why for name, why in rebooted.items() if name in loaded}
        await self._sideline(records.Sidelined(reasons=rebooted, cause=OpenCause.REBOOTED))

    def _has_another_boot(self, name: str) -> bool:
        before = self.state.members[name].inventory.boot_id
        now = self._fleet.observed(name).fingerprint.boot_id
        return bool(before and now and before != now)

    async def _await_displaced_workers(self) -> None:
        """Another machine may have taken a node's name at a restart, and cannot speak for it."""
        left = self._fleet.registry.seconds_of_earlier_leases
        if left and self._was_resumed and any(map(self._has_another_boot, self.state.members)):
            await self._fleet.clock.sleep(left)

    async def _prepare(self, trials: list[Trial], available: list[str]) -> bool:
        """Whether every node is ready. If not, the round is planned again without the others."""
        assert self.state.current
        category, members = self.state.current.category, self.state.members
        if await self._sideline(_busy(self._unavailable(available))):
            return False
        unheld = await self._launcher.reserve(available)
        if await self._sideline(records.Sidelined(setup_errors=unheld)):
            return False
        names = _nodes_of(trials)
        # A tenant may have got there just before the reservation. Loading workers would disturb it.
        if await self._sideline(_busy(self._launcher.tenants_on(available))):
            return False
        if not self.state.current.rounds:
            self.announce(
                f"{category.name}: {'preparing' if category.job else 'loading the workers'}"
            )
            names = available
        unready = await self._launcher.prepare(
            {name: recipe_for(category, members[name]).workload for name in names}, trials
        )
        return not any([await self._sideline(step) for step in unready])

    def _unavailable(self, names: list[str]) -> dict[str, str]:
        run = self.state.submitted
        return self._launcher.tenants_on(names) | in_maintenance(run, self._fleet, names)

    async def _sideline(self, step: records.Sidelined) -> bool:
        if not step.reasons and not step.setup_errors:
            return False
        await self._record(step)
        return True

    async def _run_round(
        self, trials: list[Trial], roster: Roster, reader: TrialReader, progress: Progress
    ) -> None:
        await self._journal.require_room()
        await self._record(records.RoundPlanned(trials=tuple(trials)))
        orders = await asyncio.to_thread(self._orders, trials, roster.ranks)
        # From this last look until dispatch nothing else runs, so no tenant's arrival is missed.
        if tenants := self._unavailable(_nodes_of(trials)):
            await self._sideline(_busy(tenants))
            return
        self._interrupted = ()
        self.announce(progress)
        # Each is read as it ends, so that little is left to do once the slowest has.
        read: dict[int, records.TrialRecord] = {}
        unable: dict[str, NodeResult] = {}
        async for order, launched in self._launcher.run_round(orders):
            read[order.index] = reader.read(order.as_run(launched), order.ranks_per_node, launched)
            for name, result in launched.results.items():
                if result.ending in _UNABLE:
                    unable[name] = result
        await self._record(records.RoundEnded(records=tuple(read[one.index] for one in orders)))
        await self._sideline(_sidelining(unable))

    def _orders(self, trials: list[Trial], ranks: Mapping[str, int]) -> list[Order]:
        current, members = self.state.current, self.state.members
        assert current
        category = current.category
        round_id = TrialId(
            run=self.state.name,
            category=len(self.state.categories) - 1,
            round=len(current.rounds),
            attempt=current.attempts,
            epoch=self._journal.epoch,
        )
        return [
            Order(
                round=round_id,
                index=index,
                category=category,
                trial=trial,
                recipe=(recipe := recipe_for(category, members[trial.nodes[0]])),
                ranks_per_node=1
                if trial.rail is not None
                else min(map(ranks.__getitem__, trial.nodes)),
                mnnvl=category.enable_mnnvl if trial.mnnvl is None else trial.mnnvl,
                platform_env=self._platforms.env(
                    [members[name] for name in trial.nodes], recipe.workload
                ),
            )
            for index, trial in enumerate(trials)
        ]

    async def _record(self, step: records.Step) -> None:
        self.state = self.state.after(step)
        log_step(self.state, step)
        # Any other step builds on the lost one, and could not be replayed without it.
        if self._journal_has_a_gap and not isinstance(step, records.Stopped):
            return
        try:
            await self._journal.append(self.state.name, records.as_stored(step))
        except JournalError:
            self._journal_has_a_gap = True
            raise
        if not self._journal_has_a_gap:
            self.stored_state = self.state

    async def _record_or_carry_on(self, step: records.Step) -> None:
        """A full disk must not keep a run from stopping its workers and saying what it found."""
        try:
            await self._record(step)
        except JournalError as error:
            log.error("%s: %s", self.state.name, error)


async def _concluded(judge: CategoryJudge, clock: Clock) -> records.CategoryEnded:
    conclusion = await asyncio.to_thread(judge.conclude)
    return records.CategoryEnded(at=clock.now(), conclusion=conclusion)


def _nodes_of(trials: list[Trial]) -> list[str]:
    return list({name: None for trial in trials for name in trial.nodes})


def _busy(reasons: dict[str, str]) -> records.Sidelined:
    return records.Sidelined(reasons=reasons, cause=OpenCause.BUSY)


def _sidelining(unable: Mapping[str, NodeResult]) -> records.Sidelined:
    results = unable.items()
    return records.Sidelined(
        reasons={n: f"busy: {r.message}" for n, r in results if r.ending is Ending.BUSY},
        setup_errors={n: r.message for n, r in results if r.ending is Ending.SETUP_ERROR},
        cause=OpenCause.BUSY,
    )
