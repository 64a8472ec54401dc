"""The policy's runs as Certification resources, which users list and read like their own."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from seatrial_aggregator.journal import JournalError
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_aggregator.model.origin import POLICY_LABEL
from seatrial_aggregator.policy.runner import RunnerError, certification
from seatrial_aggregator.runs.manager import Manager
from seatrial_catalog.spec.certification import CertificationSpec
from seatrial_common.units import DURATIONS_AS_TEXT

log = logging.getLogger(__name__)


_TIDY_SECONDS = 900
_KEEP_WITHOUT_A_RUN = timedelta(days=7)
"""One that was refused, or whose journal was lost."""


class ResourceRunner:
    def __init__(self, api: Api, *, namespace: str) -> None:
        self._api = api
        self._path = names.certifications(namespace)

    async def start(self, name: str, spec: Json, *, trigger: str) -> None:
        labels = {"app.kubernetes.io/managed-by": "seatrial", POLICY_LABEL: trigger}
        parsed = CertificationSpec.model_validate(spec)
        spec = parsed.model_dump(mode="json", exclude_unset=True, context=DURATIONS_AS_TEXT)
        try:
            await self._api.create(
                self._path, certification({"name": name, "labels": labels}, spec)
            )
        except ApiError as error:
            raise _explained(error) from None

    async def is_running(self, name: str) -> bool:
        try:
            found = await self._api.find(f"{self._path}/{name}")
        except ApiError as error:
            # Without the permissions it was never created, and must not be waited for.
            if error.status == HTTPStatus.FORBIDDEN:
                return False
            raise _explained(error) from None
        return bool(found and "completionTime" not in found.get("status", {}))


async def tidy_forever(api: Api, manager: Manager, *, namespace: str) -> None:
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        try:
            await tidy(api, manager, namespace=namespace, now=datetime.now(UTC))
        except (ApiError, JournalError) as error:
            log.warning("tidying up after pruned runs: %s", error)


async def tidy(api: Api, manager: Manager, *, namespace: str, now: datetime) -> None:
    """Delete the policy's resources with their runs, and forget pruned runs that have none."""
    path, pruned = names.certifications(namespace), set(manager.pruned)
    for item in [one async for one in api.items(path, labelSelector=POLICY_LABEL)]:
        status = item.get("status", {})
        if ended := status.get("completionTime"):
            run, is_old = (
                status.get("run", ""),
                now - datetime.fromisoformat(ended) > _KEEP_WITHOUT_A_RUN,
            )
            if run in pruned or (is_old and not manager.knows(run)):
                await api.delete(f"{path}/{item['metadata']['name']}")
    if pruned:
        alive = {
            run
            for kind in ("Certification", "WorkloadRun")
            for run in await _runs(api, kind, namespace)
        }
        await manager.forget_pruned(pruned - alive)


async def _runs(api: Api, kind: str, home: str) -> list[str]:
    try:
        return [names.run_of(one, home=home) async for one in api.items(names.resources(kind))]
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return []
        raise


def _explained(error: ApiError) -> RunnerError:
    advice = ". Install the policy component." if error.status == HTTPStatus.FORBIDDEN else ""
    return RunnerError(f"{error}{advice}")
