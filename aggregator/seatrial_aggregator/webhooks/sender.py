"""Delivers one receiver's queue, oldest first and one message at a time."""

import asyncio
import logging
from contextlib import aclosing
from http import HTTPStatus

from seatrial_aggregator.webhooks.events import json_body
from seatrial_aggregator.webhooks.outbox import Message, Outbox, OutboxError
from seatrial_aggregator.webhooks.posting import Failure, Poster
from seatrial_aggregator.webhooks.settings import Receiver
from seatrial_aggregator.webhooks.slack import slack_body
from seatrial_common.clock import Clock
from seatrial_common.retrying import BackOff, LastProblem

log = logging.getLogger(__name__)

_MOST_EVENTS = {"json": 1000, "slack": 10_000}
_MOST_BYTES = {"json": 900_000, "slack": 10_000_000}
"""Of the events. JSON stays under the usual limit of 1 MB, and Slack gets only a summary."""
_LEAST_PAUSE_SECONDS = 1
"""Slack takes one message a second."""
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2, 300
_LONGEST_RETRY_AFTER_SECONDS = 3600


class Sender:
    def __init__(
        self, receiver: Receiver, cluster: str | None, outbox: Outbox, clock: Clock
    ) -> None:
        self.receiver, self.cluster = receiver, cluster
        self.problem = LastProblem()
        self.has_news = asyncio.Event()
        self._outbox, self._clock = outbox, clock
        self._most_events = _MOST_EVENTS[receiver.format]
        self._back_off = BackOff(first=_FIRST_RETRY_SECONDS, longest=_LONGEST_RETRY_SECONDS)

    async def run_forever(self) -> None:
        async with aclosing(Poster(self.receiver)) as poster:
            while True:
                self.has_news.clear()
                try:
                    message = await self._next_message()
                    failure = message and await self._deliver(message, poster)
                except OutboxError as error:
                    failure = Failure(str(error))
                except Exception as error:
                    # Its text may hold the URL, and one receiver must not stop the aggregator.
                    failure = Failure(f"an unexpected {type(error).__name__}")
                if failure:
                    await self._wait_after(failure)
                    continue
                await self._clock.sleep(_LEAST_PAUSE_SECONDS if message else 0)
                if not message:
                    await self.has_news.wait()
                if self.has_news.is_set():
                    await self._clock.sleep(self.receiver.group_wait)

    async def _next_message(self) -> Message | None:
        return await self._outbox.next_message(
            self.receiver.name,
            self._clock.now().timestamp(),
            most_events=self._most_events,
            most_bytes=_MOST_BYTES[self.receiver.format],
        )

    async def _deliver(self, message: Message, poster: Poster) -> Failure | None:
        name, render = (
            self.receiver.name,
            json_body if self.receiver.format == "json" else slack_body,
        )
        body = await asyncio.to_thread(render, message, self.cluster)
        failure = await poster.post(message.id, body, self._clock.now())
        if not failure:
            await self._outbox.delivered(name, message)
            if message.dropped:
                log.warning("webhook %s: %d events were dropped unsent", name, message.dropped)
            if self.problem.text:
                log.info("webhook %s: it accepts messages again", name)
            self.problem.clear()
            self._back_off.reset()
        elif failure.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and len(message.events) > 1:
            self._most_events = len(message.events) // 2
            await self._outbox.requeue(name)
            return None
        return failure

    async def _wait_after(self, failure: Failure) -> None:
        is_gone = failure.status == HTTPStatus.GONE
        if self.problem.is_new(failure.why):
            then = (
                "Correct its URL, or remove the receiver" if is_gone else "Seatrial will try again"
            )
            log.warning("webhook %s: %s. %s.", self.receiver.name, failure.why, then)
        if is_gone:
            # The convention for "send no more". New settings get a new sender.
            await asyncio.Future()
        asked = min(failure.retry_after, _LONGEST_RETRY_AFTER_SECONDS)
        await self._clock.sleep(max(_LEAST_PAUSE_SECONDS, self._back_off.failed(), asked))
