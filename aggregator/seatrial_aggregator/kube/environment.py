"""The aggregator's place in a Kubernetes cluster."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.history.answers import Answers
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, connect
from seatrial_aggregator.kube.client.credentials import load_credentials
from seatrial_aggregator.kube.client.lease import Lease
from seatrial_aggregator.kube.client_requests import ClientRequests
from seatrial_aggregator.kube.cluster.objects import dra_prefix
from seatrial_aggregator.kube.cluster.placeholders import Placeholders
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.kube.controller import Controller
from seatrial_aggregator.kube.identity import TokenReviews, current_authority
from seatrial_aggregator.kube.jobs.launcher import KubernetesJobs
from seatrial_aggregator.kube.node_status import NodeStatusWriter
from seatrial_aggregator.kube.policy_runs import ResourceRunner, tidy_forever
from seatrial_aggregator.kube.publisher import Publisher
from seatrial_aggregator.model.listings import CategoryList, summarise_suites
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.security.certificates import Authority
from seatrial_common.background import running
from seatrial_common.errors import InputError
from seatrial_common.retrying import BackOff, LastProblem

log = logging.getLogger(__name__)

T = TypeVar("T")

_RESTART_SECONDS = 10
"""Time for unfinished Certifications to start again, where the journal was lost with the pod."""


@dataclass(frozen=True)
class InCluster:
    api: Api
    namespace: str
    scheduler: KubernetesScheduler
    placeholders: Placeholders
    lease: Lease
    publishes_readiness: bool = False
    trusted: Sequence[str] = ()
    cabling: None = None

    @property
    def tls_names(self) -> tuple[str, ...]:
        service = f"{names.AGGREGATOR}.{self.namespace}"
        return names.AGGREGATOR, service, f"{service}.svc", f"{service}.svc.cluster.local"

    def identifier(self) -> TokenReviews:
        return TokenReviews(self.api, namespace=self.namespace)

    async def authority(self) -> Authority:
        return await _until_it_works(lambda: current_authority(self.api, self.namespace))

    def runner(self, manager: Manager) -> ResourceRunner:
        return ResourceRunner(self.api, namespace=self.namespace)

    def jobs(self, fleet: Fleet, catalog_dirs: Sequence[Path]) -> KubernetesJobs:
        return KubernetesJobs(self.api, self.namespace, fleet, self.scheduler, catalog_dirs)

    def duties(
        self, fleet: Fleet, manager: Manager, history: HistoryRecorder
    ) -> list[Coroutine[Any, Any, None]]:
        scheduler, home = self.scheduler, self.scheduler.pools.home
        control = partial(
            Controller, self.api, manager, namespace=self.namespace, scheduler=scheduler
        )
        controller, workload_runs = control(trusted=(home, *self.trusted)), control("WorkloadRun")
        catalog = CategoryList.of(manager.catalog.values(), summarise_suites(manager.catalog))
        answers = Answers(fleet, manager, history)
        publisher = Publisher(self.api, fleet, manager, answers, catalog, scheduler, self.lease)
        clients = ClientRequests(
            self.api, fleet, manager, history, answers, namespace=self.namespace
        )
        return [
            controller.informer.follow(),
            controller.reconcile_forever(),
            workload_runs.informer.follow(),
            workload_runs.reconcile_forever(),
            self._release_ended_runs(manager, controller.informer.synced),
            publisher.publish_fleet_forever(),
            *([publisher.publish_pools_forever()] if home == self.namespace else []),
            clients.requests.follow(),
            clients.answer_forever(),
            tidy_forever(self.api, manager, namespace=self.namespace),
            *(
                [NodeStatusWriter(self.api, fleet, scheduler.unassigned).publish_forever()]
                if self.publishes_readiness
                else []
            ),
        ]

    async def _release_ended_runs(self, manager: Manager, listed: asyncio.Event) -> None:
        await listed.wait()
        await asyncio.sleep(_RESTART_SECONDS)
        self.placeholders.keep_only(run.name for run in manager.running())


@asynccontextmanager
async def in_cluster(
    *,
    namespace: str,
    pod: str,
    placeholder_image: str,
    publishes_readiness: bool = False,
    trusted: Sequence[str] = (),
    home: str | None = None,
    lease_seconds: int = 60,
) -> AsyncIterator[InCluster]:
    """Begins once this aggregator holds the Lease and knows every node and tenant."""
    if not (credentials := load_credentials()):
        raise InputError(
            "--kubernetes: this is no pod, and there is no kubeconfig. Set KUBECONFIG."
        )
    async with (
        connect(credentials) as api,
        Lease(api, namespace=namespace, holder=pod, seconds=lease_seconds).held() as lease,
    ):
        dra = await _until_it_works(lambda: dra_prefix(api))
        placeholders = Placeholders(api, namespace=namespace, image=placeholder_image, dra=dra)
        scheduler = KubernetesScheduler(api, placeholders, namespace=namespace, dra=dra, home=home)
        async with running(
            placeholders.run_forever(), *(informer.follow() for informer in scheduler.informers)
        ):
            for informer in scheduler.informers:
                await informer.synced.wait()
            try:
                yield InCluster(
                    api, namespace, scheduler, placeholders, lease, publishes_readiness, trusted
                )
            finally:
                await placeholders.close()


async def _until_it_works(attempt: Callable[[], Awaitable[T]]) -> T:
    """Retries through an outage, and until permissions that were just applied take effect."""
    back_off, problem = BackOff(first=1, longest=4), LastProblem()
    while True:
        try:
            return await attempt()
        except ApiError as error:
            if problem.is_new(error):
                log.warning("%s", error)
        await asyncio.sleep(back_off.failed())
