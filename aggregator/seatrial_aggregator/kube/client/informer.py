"""A local copy of one kind of object, with only the fields that its user needs."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import aclosing
from http import HTTPStatus
from typing import Generic, TypeVar

from seatrial_aggregator.kube.client.api import Api, ApiError, Json
from seatrial_common.retrying import BackOff, LastProblem

log = logging.getLogger(__name__)

T = TypeVar("T")

_OUTAGES = (0, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)
_TRIES_FROM_ONE_PLACE = 4
"""A server that was restored from a backup answers a version from its future with 504."""


class Informer(Generic[T]):
    """`keep` reduces an object, or drops it with None, so unrelated ones cost no memory."""

    def __init__(
        self,
        api: Api,
        path: str,
        keep: Callable[[Json], T | None],
        on_change: Callable[[T | None, T | None], None] = lambda old, new: None,
        **selectors: str,
    ) -> None:
        self.items: dict[str, T] = {}
        """By `namespace/name`, or by name alone."""
        self.synced = asyncio.Event()
        self._api = api
        self._path = path
        self._keep = keep
        self._on_change = on_change
        self._selectors = selectors
        self._version: str | None = None

    async def follow(self) -> None:
        back_off, problem = BackOff(first=0.25, longest=8), LastProblem()
        while True:
            try:
                await (self._watch(self._version) if self._version else self._list())
                back_off.reset()
                problem.clear()
            except ApiError as error:
                # After an outage the version is still valid, and a new list would add to the load.
                may_pass = error.is_transient and back_off.failures < _TRIES_FROM_ONE_PLACE
                if error.status not in _OUTAGES and not may_pass:
                    self._version = None
                if error.status != HTTPStatus.GONE and problem.is_new(error):
                    log.warning("watching %s: %s", self._path, error)
                await asyncio.sleep(back_off.failed())

    async def _list(self) -> None:
        listed, version = {}, None
        async for page in self._api.pages(self._path, **self._selectors):
            version = page["metadata"]["resourceVersion"]
            for item in page["items"]:
                if (kept := self._keep(item)) is not None:
                    listed[_key(item)] = kept
        for key in self.items.keys() | listed.keys():
            self._set(key, listed.get(key))
        self._version = version
        self.synced.set()

    async def _watch(self, version: str) -> None:
        async with aclosing(self._api.watch(self._path, version, **self._selectors)) as events:
            async for event in events:
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    raise ApiError(item.get("code", HTTPStatus.GONE), item.get("message", ""))
                if kind != "BOOKMARK":
                    self._set(_key(item), None if kind == "DELETED" else self._keep(item))
                self._version = item["metadata"]["resourceVersion"]
        # A proxy, or a server that is shutting down, may end every watch at once.
        await asyncio.sleep(random.uniform(0.25, 0.75))

    def _set(self, key: str, new: T | None) -> None:
        if (old := self.items.get(key)) != new:
            if new is None:
                del self.items[key]
            else:
                self.items[key] = new
            self._on_change(old, new)


def _key(item: Json) -> str:
    metadata = item["metadata"]
    return "/".join(filter(None, [metadata.get("namespace"), metadata["name"]]))
