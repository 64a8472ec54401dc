"""The Lease that keeps two aggregators from acting at once."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Self

from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_common.background import ServiceError, running
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

STARTING = "it is still starting"
_LONGEST_BETWEEN_RENEWALS = 10
"""However long the Lease is, since clients tell from its last renewal that the holder is alive."""


class Lease:
    """No clocks are compared. A lease expires once we have seen it unchanged for its duration.

    The holder gives up at three quarters of that, so it has stopped before another can start.
    """

    def __init__(self, api: Api, *, namespace: str, holder: str, seconds: int = 60) -> None:
        self._api = api.lane(1)
        self._collection = names.leases(namespace)
        self._holder = holder
        self._seconds = seconds
        self._seen: Json | None = None
        self._seen_at = 0.0
        self._renewed_at = 0.0
        self._out_of_date: str | None = STARTING
        self._renew_now = asyncio.Event()

    def set_out_of_date(self, why: str | None) -> None:
        """Tell clients why they must not rely on the published ConfigMaps, or that they may."""
        if why != self._out_of_date:
            self._out_of_date = why
            self._renew_now.set()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[Self]:
        """Wait for the Lease. If it is then lost, the context ends with a ServiceError."""
        last = LastProblem()
        while problem := await self._try_to_hold():
            if last.is_new(problem):
                log.info("waiting for the Lease: %s", problem)
            await asyncio.sleep(min(self._seconds / 60, 1))
        try:
            async with running(self._renew()):
                yield self
        finally:
            # So that the next aggregator need not wait it out.
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(5):
                    await self._give_up()

    async def _renew(self) -> None:
        problem = None
        while True:
            pause = min(self._seconds / (60 if problem else 6), _LONGEST_BETWEEN_RENEWALS)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._renew_now.wait()
            self._renew_now.clear()
            try:
                async with asyncio.timeout(
                    self._renewed_at + self._seconds * 0.75 - time.monotonic()
                ):
                    problem = await self._try_to_hold()
            except TimeoutError:
                raise ServiceError(f"lost the Lease: {problem or 'no answer'}") from None
            if problem and self._is_anothers(self._seen):
                raise ServiceError(f"lost the Lease: {problem}")

    async def _try_to_hold(self) -> str | None:
        """Take or renew the Lease. Returns the reason if that fails."""
        asked_at = time.monotonic()
        try:
            lease = await self._api.find(f"{self._collection}/{names.AGGREGATOR}")
            # Deleting the Lease does not stop its holder, so the last one seen still counts.
            if lease and lease != self._seen:
                self._seen, self._seen_at = lease, time.monotonic()
            if (last := self._seen) and self._is_anothers(last):
                duration = last["spec"].get("leaseDurationSeconds", self._seconds)
                if time.monotonic() - self._seen_at < duration:
                    return f"{last['spec']['holderIdentity']} holds it"
            self._seen = await self._write(lease, self._holder)
        except ApiError as error:
            return str(error)
        self._renewed_at = asked_at
        return None

    async def _give_up(self) -> None:
        lease = await self._api.find(f"{self._collection}/{names.AGGREGATOR}")
        if lease and not self._is_anothers(lease):
            await self._write(lease, None)

    def _is_anothers(self, lease: Json | None) -> bool:
        return (lease or {}).get("spec", {}).get("holderIdentity") not in (None, "", self._holder)

    async def _write(self, lease: Json | None, holder: str | None) -> Json:
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": self._seconds,
            # Always six digits, which isoformat() does not promise and the API insists on.
            "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        }
        metadata: Json = lease["metadata"] if lease else {"name": names.AGGREGATOR}
        notes = metadata.get("annotations", {}) | {names.OUT_OF_DATE: self._out_of_date}
        annotations = {key: text for key, text in notes.items() if text is not None}
        body = {"metadata": metadata | {"annotations": annotations}, "spec": spec}
        return await (self._api.save if lease else self._api.create)(self._collection, body)
