"""All certifications: those that are running, and those that the journal remembers."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from seatrial_aggregator.agents.registry import UnknownNameError
from seatrial_aggregator.fleet.targets import select
from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.model.listings import NodesInNeed, RunSummary
from seatrial_aggregator.model.origin import POLICY_LABEL, REMAINING, Origin
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.records import Submitted
from seatrial_aggregator.model.state import RunState, replay
from seatrial_aggregator.report.build import build_report, summarise_run
from seatrial_aggregator.runs.driver import Driver, RunDependencies
from seatrial_aggregator.runs.remaining import narrowed, still_needed
from seatrial_aggregator.runs.run_log import log_ended, log_resumed, log_submitted
from seatrial_aggregator.runs.waiting import await_introductions
from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.library import Entry
from seatrial_catalog.entries.resolve import Rendered, render
from seatrial_catalog.entries.schedule import for_devices, for_features
from seatrial_catalog.entries.workload_run import WorkloadRun, WorkloadRunSpec, resolve_run
from seatrial_catalog.results.scheduling import KUBERNETES
from seatrial_catalog.spec.certification import Certification, CertificationSpec
from seatrial_common import documents
from seatrial_common.errors import InputError, suggest
from seatrial_common.names import natural_key

log = logging.getLogger(__name__)

_STORE_AGAIN_SECONDS = 1
MAX_QUEUED = 100
"""Runs that wait for nodes. Each keeps its targets in memory and in the journal."""


class QueueFullError(InputError):
    pass


class Manager:
    def __init__(self, dependencies: RunDependencies, catalog: Mapping[str, Entry]) -> None:
        self.catalog = catalog
        self.jobs = dependencies.jobs
        self.on_end: list[Callable[[RunState, RunSummary], None]] = []
        """Told of each run as it ends. They must not block."""
        self.pruned: set[str] = set()
        """Runs that are gone from the journal, and that their resources must not start again."""
        self._dependencies = dependencies
        self._fleet = dependencies.fleet
        self._journal = dependencies.journal
        self._summaries: dict[str, RunSummary | None] = {}
        self._active: dict[str, tuple[Driver, asyncio.Task[None]]] = {}
        self._unstored_reports: dict[str, str] = {}

    async def resume(self) -> None:
        interrupted = []
        self.pruned = await self._journal.pruned_runs()
        for name, summary in (await self._journal.runs()).items():
            self._summaries[name] = RunSummary.model_validate_json(summary) if summary else None
            if not summary:
                interrupted.append(replay(await self._journal.steps(name)))
        # Those that held their nodes get them back first.
        for state in sorted(interrupted, key=lambda state: not state.admitted):
            log_resumed(state)
            self._launch(state)

    async def suspend(self) -> None:
        """Stop the workers and leave the runs open, for the next start to resume."""
        if tasks := [task for _, task in self._active.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self._store_late_reports()

    async def run_forever(self) -> None:
        while True:
            await self._fleet.clock.sleep(_STORE_AGAIN_SECONDS)
            await self._store_late_reports()

    async def start(
        self,
        certification: Certification | WorkloadRun,
        *,
        name: str | None = None,
        title: str | None = None,
        origin: Origin | None = None,
        is_advisory: bool = False,
    ) -> Submitted:
        """A Kubernetes resource gives a `name` that is unique, and its own as the `title`."""
        spec, now = certification.spec, self._fleet.clock.now()
        plan = await asyncio.to_thread(self._plan, certification, origin)
        name = (
            name
            or certification.metadata.name
            or f"cert-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        )
        if self.knows(name):
            raise InputError(f"metadata.name: {name} exists already. Choose another with --name.")
        waited, absent = await self._await_introductions(plan)
        if self.knows(name):
            raise InputError(f"metadata.name: {name} was taken meanwhile. Choose another.")
        targets, now = self._targets(spec, absent), self._fleet.clock.now()
        # A long queue for one rack must not hold up a run on another.
        if self.is_queue_full() and not all(map(self._fleet.reservations.is_free, targets)):
            raise QueueFullError(
                f"{MAX_QUEUED} runs are waiting for nodes already, which is the limit. Try again "
                "later, or cancel some: seatrial certification list"
            )
        categories, needed_by = self._categories(plan, targets, absent), None
        if certification.metadata.annotations.get(REMAINING) == "true":
            categories, needed_by = narrowed(self._fleet, categories, targets)
            targets = tuple(filter(set().union(*needed_by).__contains__, targets))
        by_hand = POLICY_LABEL not in certification.metadata.labels
        named = spec.target.node_names if by_hand else ()
        submitted = Submitted(
            name=name,
            at=now,
            deadline=now + timedelta(seconds=plan.deadline),
            categories=tuple(categories),
            targets=targets[: spec.max_nodes],
            max_nodes=spec.max_nodes,
            beyond_cap=targets[spec.max_nodes :] if spec.max_nodes else (),
            topology_keys=spec.topology_keys,
            wait_for_idle=spec.wait_for_idle,
            wait_for_agents=plan.wait_for_agents and max(plan.wait_for_agents - waited, 0),
            wait_for_partners=plan.wait_for_partners,
            fallbacks=plan.fallbacks,
            is_advisory=is_advisory,
            title=title,
            origin=origin,
            scheduling=self._fleet.scheduler.scheduling,
            needed_by=needed_by,
            despite_maintenance=tuple(filter(self._fleet.why_in_maintenance, named)),
        )
        # A client that hangs up now must not leave a run that is journalled and never driven.
        self._summaries[name] = None
        await asyncio.shield(self._begin(submitted))
        return submitted

    async def remaining(self, document: str) -> tuple[tuple[str, ...], tuple[NodesInNeed, ...]]:
        """A certification's targets, and what a run of only what remains would ask of them."""
        wanted = await asyncio.to_thread(
            documents.read, document, Certification, source="the certification"
        )
        plan = await asyncio.to_thread(render, wanted, self.catalog)
        targets = self._targets(wanted.spec, set())
        needed = still_needed(self._fleet, self._categories(plan, targets, set()), targets)
        return targets, tuple(
            NodesInNeed(category=one.name, scale=one.scale, nodes=names) for one, names in needed
        )

    async def cancel(self, name: str) -> bool:
        self._require(name)
        if name not in self._active:
            return False
        self.request_cancel(name)
        await asyncio.wait([self._active[name][1]])
        return True

    def request_cancel(self, name: str, why: str | None = None) -> None:
        if name in self._active:
            self._active[name][0].cancel(why)

    def is_queue_full(self) -> bool:
        # By name, since a run that is ending has its summary while it is still listed as running.
        unfinished = {name for name, summary in self._summaries.items() if summary is None}
        return len(unfinished - {run.name for run in self.running() if run.admitted}) >= MAX_QUEUED

    def knows(self, name: str) -> bool:
        return name in self._summaries or name in self.pruned

    async def prune(self, name: str, *, remember: bool) -> None:
        await self._journal.prune_run(name, remember=remember)
        if remember:
            self.pruned.add(name)
        del self._summaries[name]
        self._unstored_reports.pop(name, None)

    async def forget_pruned(self, names: set[str]) -> None:
        await self._journal.forget_pruned(names)
        self.pruned -= names

    def progress(self, name: str) -> tuple[RunState, Progress | None] | None:
        """None once the run has ended."""
        driver, _ = self._active.get(name, (None, None))
        return (driver.state, driver.progress) if driver else None

    async def watch(self, name: str) -> AsyncIterator[Progress]:
        self._require(name)
        while name in self._active:
            driver, _ = self._active[name]
            progressed = driver.progressed
            if driver.progress:
                yield driver.progress
            await progressed.wait()

    async def report(self, name: str) -> str:
        self._require(name)
        if name in self._active:
            driver, _ = self._active[name]
            return await asyncio.to_thread(
                lambda: build_report(driver.stored_state, ended_at=None).json_text(indent=None)
            )
        report = self._unstored_reports.get(name) or await self._journal.report(name)
        if report is None:
            raise UnknownNameError(f"{name} has no report yet.")
        return report

    async def report_of_deleted(self, resource: str) -> str:
        """Of a Certification's last run, by its namespace and its own name or its run's."""
        for run in reversed(self.summaries()):
            namespace = (run.resource or "").partition("/")[0]
            if resource in (run.resource, f"{namespace}/{run.name}"):
                return await self.report(run.name)
        raise UnknownNameError("the aggregator has no run of that name either.")

    def summaries(self) -> list[RunSummary]:
        running = {name: summarise_run(driver.state) for name, (driver, _) in self._active.items()}
        return list(filter(None, (self._summaries | running).values()))

    def running(self) -> list[RunState]:
        return [driver.state for driver, _ in self._active.values()]

    def _require(self, name: str) -> None:
        if name in self.pruned:
            raise UnknownNameError(f"{name} has ended, and was pruned from the journal.")
        if name not in self._summaries:
            raise UnknownNameError(
                f"no certification is named {name!r}. {suggest(name, self._summaries)}"
            )

    def _plan(self, resource: Certification | WorkloadRun, origin: Origin | None) -> Rendered:
        if isinstance(resource, WorkloadRun):
            plan = resolve_run(resource)
        else:
            plan = render(resource, self.catalog)
        for category in (one for one in plan.categories if one.job):
            if not (origin and self.jobs):
                raise InputError(
                    f"{category.name} runs as Kubernetes Jobs, so it must be submitted through "
                    "a kubeconfig, to an aggregator in a cluster. Agents alone can run "
                    "training/transformer."
                )
            self.jobs.check(category, origin)
        return plan

    def _categories(
        self, plan: Rendered, targets: tuple[str, ...], absent: set[str]
    ) -> list[Category]:
        agents = self._fleet.registry.agents
        devices = {agents[node].about.device for node in targets if node in agents}
        features = self._fleet.features_of(node for node in targets if node not in absent)
        return for_devices(for_features(plan.categories, features), devices)

    async def _await_introductions(self, plan: Rendered) -> tuple[float, set[str]]:
        """For how long it waited, and whose agents never came.

        A resource in Kubernetes cannot wait to be started. Its run waits, with the Nodes known.
        """
        fleet, target = self._fleet, plan.target
        if not plan.wait_for_agents or fleet.scheduler.scheduling == KUBERNETES:
            return 0, set()
        began, listed = fleet.clock.monotonic(), fleet.scheduler.listings is not None
        names = select(target, fleet.labels(), fleet.scheduler) if listed else target.node_names
        await await_introductions(names, fleet, plan.wait_for_agents)
        return fleet.clock.monotonic() - began, set(names) - fleet.registry.agents.keys()

    def _targets(
        self, spec: CertificationSpec | WorkloadRunSpec, absent: set[str]
    ) -> tuple[str, ...]:
        """In topology order, so that a cap takes whole racks. No selector drops an absent node."""
        labels = {name: dict[str, str]() for name in absent} | self._fleet.labels()
        topology = self._fleet.topology
        if spec.topology_keys is not None:
            in_use = {key for own in labels.values() for key in own}
            for key in (key for key in spec.topology_keys if key not in in_use):
                raise InputError(f"spec.topologyKeys: no node has {key!r}. {suggest(key, in_use)}")
            topology = replace(topology, keys=spec.topology_keys)
        chosen = absent.union(select(spec.target, labels, self._fleet.scheduler))
        return tuple(sorted(chosen, key=lambda n: (topology.domains(n, labels[n]), natural_key(n))))

    async def _begin(self, submitted: Submitted) -> None:
        await self._store_late_reports()
        try:
            await self._fleet.save()
            await self._journal.begin_run(submitted.name, submitted.model_dump_json())
        except JournalError:
            del self._summaries[submitted.name]
            raise
        log_submitted(submitted)
        self._launch(RunState(submitted))

    def _launch(self, state: RunState) -> None:
        driver = Driver(state, self._dependencies)
        self._active[state.name] = driver, asyncio.create_task(self._drive(driver))

    async def _drive(self, driver: Driver) -> None:
        name = driver.state.name
        try:
            await driver.run()
        except Exception:
            log.exception("%s could not be concluded", name)
        try:
            await self._finish(driver.state)
        except Exception:
            log.exception("%s has no report. The next start will try again", name)
        finally:
            self._fleet.reservations.release(name)
            del self._active[name]
            driver.announce("ended")

    async def _finish(self, state: RunState) -> None:
        now = self._fleet.clock.now()
        report = await asyncio.to_thread(build_report, state, ended_at=now)
        # Indents would be half of a large fleet's report, and several copies of it are made.
        text = await asyncio.to_thread(report.json_text, indent=None)
        summary = summarise_run(state, report)
        await self._fleet.record(state, now)
        self._summaries[state.name] = summary
        for listener in self.on_end:
            listener(state, summary)
        log_ended(state.submitted, report)
        try:
            await self._store(state.name, text)
        except JournalError as error:
            log.error("%s: its report is only in memory until there is room: %s", state.name, error)
            self._unstored_reports[state.name] = text

    async def _store(self, name: str, report: str) -> None:
        await self._fleet.save()
        if summary := self._summaries.get(name):
            await self._journal.end_run(name, summary=summary.model_dump_json(), report=report)

    async def _store_late_reports(self) -> None:
        """Those that a full disk refused. A restart would otherwise reopen their runs."""
        with suppress(JournalError):
            for name, report in list(self._unstored_reports.items()):
                await self._store(name, report)
                self._unstored_reports.pop(name, None)
