"""Runs a round's trials as Kubernetes Jobs, in the namespace of the resource that asked."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from pathlib import Path

from seatrial_aggregator.agents.remote_agent import AgentGoneError
from seatrial_aggregator.evidence.readings import Launched
from seatrial_aggregator.fleet.fleet import PROBE_TIMEOUT, Fleet
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, retry_transient
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.kube.job_objects.launch import Launch, object_name
from seatrial_aggregator.kube.job_objects.placement import tolerated
from seatrial_aggregator.kube.job_objects.render import API_VERSIONS, compute_domain, path_of
from seatrial_aggregator.kube.jobs.logs import PodLogs
from seatrial_aggregator.kube.jobs.meter import Meter, profiles_for
from seatrial_aggregator.kube.jobs.nodes import Nodes
from seatrial_aggregator.kube.jobs.trial import JobContext, JobTrial
from seatrial_aggregator.kube.jobs.workspace import (
    CLAIM,
    DOMAIN,
    JOB,
    Workspace,
    how_to_grant,
    may_launch_in,
)
from seatrial_aggregator.model.origin import Origin
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.records import Sidelined, Submitted
from seatrial_aggregator.runs.launcher import Order
from seatrial_catalog.entries.category import Category
from seatrial_catalog.hardware.platforms.library import load_platforms
from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.readers.goodput.profiles import load_log_profiles
from seatrial_catalog.results.verdict import OpenCause
from seatrial_catalog.spec.certification import Scale, Taint, Target
from seatrial_catalog.spec.workloads import Workload
from seatrial_common.background import running
from seatrial_common.errors import InputError, counted

log = logging.getLogger(__name__)

_TERMINATION_SECONDS = 120
_SHUTDOWN_SECONDS = 5
_MOST_CANDIDATES = 2000
"""Each is named in every pod's node affinity."""
_SET_BY_KUBERNETES = "node.kubernetes.io/"
"""Such a taint says that a node is unreachable, or short of memory or disk."""
_CALLS_AT_ONCE = 16


class KubernetesJobs:
    def __init__(
        self,
        api: Api,
        home: str,
        fleet: Fleet,
        scheduler: KubernetesScheduler,
        catalog_dirs: Sequence[Path],
    ) -> None:
        """`home` is the aggregator's own namespace."""
        # A round may have thousands of Jobs, and agents must not wait behind them to connect.
        self.api = api.lane(_CALLS_AT_ONCE)
        self.home, self.fleet, self.scheduler = home, fleet, scheduler
        self.began = datetime.now(UTC)
        self.logs = PodLogs(api)
        self.log_profiles = load_log_profiles(catalog_dirs)
        self._platforms = load_platforms(catalog_dirs)

    def check(self, category: Category, origin: Origin) -> None:
        assert category.job
        if self._is_out_of_bounds(origin):
            raise InputError(
                f"metadata.namespace: {category.name} starts pods, which Seatrial never does in "
                f"{origin.namespace}, where they could be privileged. Use another namespace."
            )
        profiles_for(category.job, self.log_profiles)

    async def require_rights(self, origin: Origin) -> None:
        # There, no binding would help, and `check` says why.
        if self._is_out_of_bounds(origin):
            return
        if not await may_launch_in(self.api, origin.namespace):
            raise InputError(self._how_to_grant(origin))

    def workspace(self, run: str, origin: Origin) -> Workspace:
        return Workspace(self.api, run, origin, how_to_grant=self._how_to_grant(origin))

    async def offers_compute_domains(self, origin: Origin) -> bool:
        workspace = self.workspace(origin.uid, origin)
        launch = Launch(
            name=workspace.domain,
            namespace=origin.namespace,
            owner=workspace.owner,
            labels={names.RUN_LABEL: workspace.label},
            compute_domain=workspace.domain,
        )
        domain = compute_domain(launch)
        try:
            await retry_transient(
                partial(self.api.call, "POST", path_of(domain), domain, {"dryRun": "All"})
            )
        except ApiError as error:
            return error.status == HTTPStatus.CONFLICT
        return not self._is_out_of_bounds(origin)

    def _is_out_of_bounds(self, origin: Origin) -> bool:
        """Every pool's namespace admits privileged pods, for its agents."""
        ours = {self.home, *(pool.namespace for pool in self.scheduler.pools.by_name.values())}
        return origin.namespace in ours or origin.namespace.startswith("kube-")

    def _how_to_grant(self, origin: Origin) -> str:
        # The home release has the binding's plain name.
        pools = self.scheduler.pools
        own = (one.name for one in pools.declared if one.namespace == self.home != pools.home)
        return how_to_grant(origin.namespace, home=self.home, pool=next(own, None))

    def launcher(self, run: Submitted, announce: Callable[[str], None]) -> "JobLauncher":
        return JobLauncher(self, run, announce)

    def platform_of(self, nodes: Iterable[str]) -> Platform:
        return self.nodes().platform_of(nodes)

    def nodes(self) -> Nodes:
        return Nodes(self.fleet, self.scheduler, self._platforms)


class JobLauncher:
    def __init__(self, cluster: KubernetesJobs, run: Submitted, announce: Callable[[str], None]):
        assert run.origin
        self._cluster, self._run, self._origin, self._announce = cluster, run, run.origin, announce
        self._workspace = cluster.workspace(run.name, run.origin)
        self._nodes = cluster.nodes()
        self._context = JobContext(self._workspace, cluster.logs, self._nodes, run.deadline)
        self._trials: Sequence[JobTrial] = ()
        self._watches: list[asyncio.Task[None]] = []
        self._candidates: Sequence[str] = ()
        self._used: set[str] = set()
        self._round_is_open = self._has_domain = False
        self._queued = any(one.job and one.job.is_queued for one in run.categories)
        self._diagnoses = any(one.scale is Scale.DIAGNOSE for one in run.categories)
        # What a user's own workload saved and printed is theirs, until they delete the resource.
        self._keeps = run.is_workload_run and not self._diagnoses
        self._key = f"{run.origin.namespace}/{self._workspace.label}"
        if not run.is_unpinned:
            cluster.scheduler.own_jobs[self._key] = frozenset(run.targets)

    @property
    def why_queued(self) -> str | None:
        reasons = Counter(filter(None, (trial.why_queued for trial in self._trials)))
        return next((reason for reason, _ in reasons.most_common(1)), None)

    def tenants_on(self, nodes: Iterable[str]) -> dict[str, str]:
        return {name: why for name in nodes if (why := self._why_left_alone(name))}

    async def reserve(self, nodes: Sequence[str]) -> dict[str, str]:
        """The Jobs ask for the GPUs themselves, so an earlier category's placeholders must go."""
        self._candidates = nodes
        return await self._cluster.scheduler.vacate(self._run.name, nodes)

    async def prepare(
        self, workloads: dict[str, Workload], trials: Sequence[Trial]
    ) -> list[Sidelined]:
        try:
            await self._clear(keep=[DOMAIN, *[CLAIM] * self._keeps])
        except ApiError as error:
            why = self._workspace.explain(error)
            return [Sidelined(setup_errors=dict.fromkeys(self._candidates, why))]
        unseen = [name for name in workloads if name not in self._used]
        busy = await asyncio.gather(*map(self._unscheduled_tenant_on, unseen))
        pairs = zip(unseen, busy, strict=True)
        reasons = {name: f"busy: {who}" for name, who in pairs if who}
        return [Sidelined(reasons=reasons, cause=OpenCause.BUSY)]

    async def run_round(self, orders: Sequence[Order]) -> AsyncIterator[tuple[Order, Launched]]:
        self._round_is_open = True
        self._used.update(name for order in orders for name in order.trial.nodes)
        hostnames = self._nodes.hostnames()
        trials = self._trials = [self._trial(order, hostnames) for order in orders]
        progress = self._announce_phases(orders[0].id.round, trials)
        async with running(progress), asyncio.TaskGroup() as group:
            tasks = list(map(group.create_task, map(self._run_trial, orders, trials)))
        await self._tidy(keep=[DOMAIN, *[CLAIM, JOB] * self._keeps])
        for order, task in zip(orders, tasks, strict=True):
            yield order, task.result()

    async def drain(self) -> None:
        await self._tidy(keep=[CLAIM] * self._keeps)

    async def close(self) -> None:
        try:
            if self._round_is_open:
                # The aggregator is stopping. Whatever this misses, the resumed run deletes.
                await self._sweep_briefly(keep=[CLAIM, DOMAIN])
            elif self._has_domain:
                await self._tidy(keep=[CLAIM, JOB] * self._keeps)
            elif self._run.at < self._cluster.began:
                # Only the aggregator that began the run knew whether it had made a ComputeDomain.
                await self._sweep_briefly(keep=API_VERSIONS.keys() - {DOMAIN})
        finally:
            self._cluster.scheduler.own_jobs.pop(self._key, None)
            for watch in self._watches:
                watch.cancel()
            await asyncio.gather(*self._watches, return_exceptions=True)

    def _why_left_alone(self, node: str) -> str | None:
        if maintenance := self._nodes.under_maintenance([node]).get(node):
            return f"busy: {maintenance}"
        if why := self._cluster.scheduler.why_not_ours(node):
            return f"busy: {why}"
        # A queue, or a scheduler that picks the nodes, may make room or wait for it.
        if self._queued or self._run.is_unpinned:
            return None
        if tenant := self._cluster.scheduler.tenant_on(node):
            return f"busy: {tenant}"
        allowed = tolerated(self._selected_taints([node]), pinned=True)
        for taint in self._nodes.taints_on(node):
            if not any(one.selects(taint) for one in allowed):
                return (
                    f"it has the taint {taint.key}. To run there, add it to target.taintSelectors."
                )
        return None

    def _selected_taints(self, nodes: Iterable[str]) -> tuple[Taint, ...]:
        """A Certification tests a quarantined node as it is, in Jobs as in the agents."""
        if self._run.is_workload_run:
            return self._origin.tolerated
        found = (taint for name in nodes for taint in self._nodes.taints_on(name))
        lasting = (taint for taint in found if not taint.key.startswith(_SET_BY_KUBERNETES))
        return (*self._origin.tolerated, *dict.fromkeys(lasting))

    def _trial(self, order: Order, hostnames: Mapping[str, str]) -> JobTrial:
        job, nodes, at = order.category.job, order.trial.nodes, order.id
        assert job
        unpinned, stem = job.placement == "Unpinned", self._origin.name
        place = self._origin.uid, at.category, at.round, at.index
        name = object_name(stem, secrets.token_hex())
        candidates = (
            self._similar_to(nodes[0])[: max(_MOST_CANDIDATES, len(nodes))] if unpinned else ()
        )
        claims_domain = order.category.imex == "compute-domain"
        self._has_domain |= claims_domain
        launch = Launch(
            name=name,
            namespace=self._origin.namespace,
            nodes=() if unpinned else nodes,
            count=len(nodes),
            target=Target(
                node_names=tuple(candidates), taint_selectors=self._selected_taints(nodes)
            ),
            hostnames=hostnames,
            owner=self._workspace.owner,
            labels={names.RUN_LABEL: self._workspace.label},
            gpus_per_node=order.category.gpus_per_node,
            mnnvl=order.mnnvl,
            may_add_ipc_lock=not self._run.is_workload_run,
            compute_domain=self._workspace.domain if claims_domain else None,
            # The same after the aggregator has restarted, so that the workload can resume.
            checkpoint_claim=object_name(stem, *place) if self._keeps else name,
        )
        new_meter = partial(Meter, job, profiles_for(job, self._cluster.log_profiles))
        # In a diagnosis the verdict over many jobs says more than any one job's story.
        tells_story = self._run.is_workload_run and order.category.scale is not Scale.DIAGNOSE
        return JobTrial(job, launch, nodes, new_meter, self._context, tells_story=tells_story)

    def _similar_to(self, node: str) -> list[str]:
        """The pods ask for one kind of node's devices."""
        agents = self._cluster.fleet.registry.agents
        healths = {name: agents[name].health for name in self._candidates if name in agents}
        kinds = {name: health and health.inventory.hardware for name, health in healths.items()}
        return [name for name, kind in kinds.items() if kind == kinds.get(node)] or [node]

    async def _run_trial(self, order: Order, trial: JobTrial) -> Launched:
        job = order.category.job
        assert job
        # In a diagnosis the failure is the evidence, and a restart would hide it.
        diagnosing = order.category.scale is Scale.DIAGNOSE
        launched = await trial.run(
            seconds=order.recipe.timeout,
            max_restarts=job.checkpoint.max_restarts if job.checkpoint and not diagnosing else 0,
        )
        return self._unless_a_node_was_lost(launched)

    def _unless_a_node_was_lost(self, launched: Launched) -> Launched:
        """A node that is rebooted or cut off crashes its partners, and that is no evidence."""
        agents = self._cluster.fleet.registry.agents
        culprit, result = next(iter(launched.results.items()))
        lost = [
            name for name in launched.results if not (name in agents and agents[name].is_connected)
        ]
        if not lost or result.ending not in (Ending.FAILED, Ending.TIMEOUT):
            return launched
        message = f"{result.message}, and the agent of {lost[0]} was lost meanwhile"
        result = result.model_copy(update={"ending": Ending.LOST, "message": message})
        return replace(launched, results={**launched.results, culprit: result})

    async def _unscheduled_tenant_on(self, name: str) -> str | None:
        """A process that Kubernetes knows nothing of, and so would start our pod beside."""
        agent = self._cluster.fleet.registry.agents.get(name)
        if not (agent and agent.health and agent.health.busy) or self._cluster.scheduler.tenant_on(
            name
        ):
            return None
        try:
            return (await agent.probe(within=PROBE_TIMEOUT)).busy
        except AgentGoneError:
            return agent.health.busy

    async def _announce_phases(self, number: int, trials: Sequence[JobTrial]) -> None:
        last = ""
        while True:
            phases = Counter(trial.phase for trial in trials)
            parts = [f"{counted(count, 'job')} {phase}" for phase, count in sorted(phases.items())]
            if restarts := sum(trial.restarts for trial in trials):
                parts.append(counted(restarts, "restart"))
            if requeues := sum(trial.requeues for trial in trials):
                parts.append(counted(requeues, "eviction"))
            news = [f"round {number + 1}: {', '.join(parts)}", self.why_queued]
            if (progress := "; ".join(filter(None, news))) != last:
                self._announce(last := progress)
            await asyncio.sleep(0.5)

    async def _sweep_briefly(self, *, keep: Collection[str]) -> None:
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await self._workspace.sweep(keep=keep)

    async def _tidy(self, *, keep: Collection[str]) -> None:
        try:
            await self._clear(keep=keep)
        except ApiError as error:
            log.warning("%s: its objects will go only with the resource: %s", self._run.name, error)
        self._round_is_open = False

    async def _clear(self, *, keep: Collection[str]) -> None:
        """Returns once no pod of the run is at work, even one of an earlier aggregator's."""
        await self._workspace.sweep(keep=keep)
        groups = self._workspace.groups
        if not self._watches:
            self._watches = [asyncio.create_task(m.follow()) for m in (groups.pods, groups.jobs)]
        give_up = time.monotonic() + _TERMINATION_SECONDS
        while not groups.are_idle:
            if time.monotonic() > give_up:
                log.warning("%s: some of its pods have not ended", self._run.name)
                groups.abandon_pods()
                break
            await asyncio.sleep(0.1)
        groups.clear()
