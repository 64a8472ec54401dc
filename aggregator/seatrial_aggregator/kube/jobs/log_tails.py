"""Collects the ends of a failed Job's logs. A log goes with its pod, so this races the deletion."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from seatrial_aggregator.kube.job_objects.recorder import MARKER, MAX_LINE
from seatrial_aggregator.kube.jobs.group import Group
from seatrial_aggregator.kube.jobs.logs import PodLogs
from seatrial_aggregator.kube.jobs.states import PodState
from seatrial_catalog.protocol.trials import LOG_TAIL_BYTES

_MOST_PODS = 512
_BYTES_EACH = 256 << 10
_BYTES_IN_ALL = 16 << 20
_AT_ONCE = 4
"""Half of the turns, so that the log of the pod that failed never waits behind these."""
_MOST_SECONDS = 15
_PAUSE_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class PodTail:
    text: str
    packed_dumps: str | None = None

    @classmethod
    def of(cls, tail: str) -> "PodTail":
        """What follows the dumps is the pod's answer to being stopped, and explains nothing."""
        text, marker, rest = tail.partition(MARKER)
        packed, end, _ = rest.partition("\n")
        return cls(text, packed if marker and end else None)


class LogTails:
    def __init__(self, group: Group, logs: PodLogs, namespace: str, *, has_dumps: bool) -> None:
        """`has_dumps` says that each pod prints its ranks' dumps when it fails or is stopped."""
        self.tails: dict[int, PodTail] = {}
        """By the pod's index."""
        self._group, self._logs, self._namespace = group, logs, namespace
        self._has_dumps = has_dumps
        self._final: set[int] = set()
        self._is_being_stopped = False

    async def read_before_stopping(self) -> None:
        """Of what the pods print later only the dumps count, since we will have caused the rest."""
        await self._read_all()
        self._is_being_stopped = True

    async def follow(self) -> None:
        """While the pods are being stopped."""
        give_up = time.monotonic() + _MOST_SECONDS
        await self._read_all()
        while self._has_dumps and self._unfinished() and time.monotonic() < give_up:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._read_all()

    async def _read_all(self) -> None:
        pods, give_up = self._unfinished(), time.monotonic() + _MOST_SECONDS
        for first in range(0, len(pods), _AT_ONCE):
            if time.monotonic() < give_up:
                await asyncio.gather(*map(self._read, pods[first : first + _AT_ONCE]))

    def _unfinished(self) -> Sequence[PodState]:
        group = self._group
        indexes = list(dict.fromkeys([*group.lost, *sorted(group.pods)]))[:_MOST_PODS]
        return [group.pods[index] for index in indexes if index not in self._final]

    async def _read(self, pod: PodState) -> None:
        share = _BYTES_IN_ALL // min(self._group.size, _MOST_PODS)
        size = max(min(share, _BYTES_EACH), LOG_TAIL_BYTES) + MAX_LINE * self._has_dumps
        if text := await self._logs.tail(self._namespace, pod.name, size=size):
            tail = PodTail.of(text)
            if self._is_being_stopped:
                tail = replace(
                    self.tails.get(pod.index, PodTail("")), packed_dumps=tail.packed_dumps
                )
            self.tails[pod.index] = tail
        has_printed_dumps = (
            pod.index in self.tails and self.tails[pod.index].packed_dumps is not None
        )
        if (
            has_printed_dumps
            or not self._has_dumps
            or pod.ended
            or pod.gone
            or pod.started_at is None
        ):
            self._final.add(pod.index)


def without_dumps(tail: str) -> str:
    """The end of a log as a person would read it."""
    lines = (line for line in tail.splitlines(keepends=True) if MARKER not in line)
    return "".join(lines).encode()[-LOG_TAIL_BYTES:].decode(errors="ignore")
