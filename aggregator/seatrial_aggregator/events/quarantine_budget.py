"""The hold, which keeps one cause from quarantining much of the fleet. It does no I/O.

When many nodes fail in the same way at about the same time, the cause is more likely a threshold,
a driver or a switch than the nodes, and draining them would do more harm than the fault. Faults of
another cause, or of another hour, are not held for it.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from hashlib import blake2b
from heapq import nsmallest
from typing import NamedTuple

from seatrial_catalog.results.events import FaultKey

DEFAULT_SHARE = 0.2
WINDOW_SECONDS = 3600
"""A rollout reaches a fleet in about this long."""
VERDICT = "verdict"
"""The one cause of all failed checks that no finding lies behind."""

_SHARES_IN_A_WINDOW = 2
"""Of all causes together. At the default share, that stays under NVSentinel's breaker."""


class Claim(NamedTuple):
    """A fault's claim to be published. Times are POSIX seconds."""

    cause: str
    found_at: float
    published_at: float | None = None


class QuarantineBudget:
    def __init__(self, share: float = DEFAULT_SHARE, fleet_size: int = 0) -> None:
        self._share, self.fleet_size = Fraction(str(share)), fleet_size
        self.failing: dict[str, Mapping[FaultKey, Claim]] = {}
        """With a fault that its agent has reported, or that a verdict is about to give it."""
        self.waiting: set[str] = set()
        """With a fault that was refused, and none that was not."""
        self.out_since: dict[str, float] = {}
        self._admitted: dict[str, set[FaultKey]] = {}
        self._found_at: dict[str, list[float]] = defaultdict(list)
        """By cause, once for each node, in order."""

    @property
    def limit(self) -> int:
        """At least one, however small the fleet is."""
        return max(1, math.floor(self._share * self.fleet_size))

    def note(self, node: str, claims: Mapping[FaultKey, Claim]) -> None:
        """All of the node's faults."""
        for cause, at in _by_cause(self.failing.pop(node, {}).values()).items():
            del self._found_at[cause][bisect_left(self._found_at[cause], at)]
        for cause, at in _by_cause(claims.values()).items():
            insort(self._found_at[cause], at)
        published = {key: one.published_at for key, one in claims.items() if one.published_at}
        admitted = self._admitted.pop(node, set()).intersection(claims).union(published)
        since = self.out_since.pop(node, math.inf)
        if claims:
            self.failing[node] = claims
        if admitted:
            self._admitted[node], self.out_since[node] = admitted, min([since, *published.values()])
        if admitted or not claims:
            self.waiting.discard(node)

    def admits(self, node: str, key: FaultKey, now: float) -> bool:
        """A fault that has been admitted once stays admitted while it is open."""
        if key in self._admitted.get(node, ()) or self._has_room(
            node, self.failing[node][key], now
        ):
            self._admitted.setdefault(node, set()).add(key)
            self.out_since.setdefault(node, now)
            self.waiting.discard(node)
            return True
        if node not in self.out_since:
            self.waiting.add(node)
        return False

    def allowances(self, nodes: Collection[str], now: float) -> set[str]:
        """The nodes that may publish while the aggregator is away: as many as there is room for.

        They are always the same nodes, because one that is cut off keeps its permission.
        """
        if self._share == 1:
            return set(nodes)
        free = (node for node in nodes if node not in self.out_since)
        room = self.limit - self._lately_out(now)
        return set(nsmallest(room, free, key=lambda node: blake2b(node.encode()).digest()))

    def _has_room(self, node: str, claim: Claim, now: float) -> bool:
        times, at = self._found_at[claim.cause], claim.found_at
        alike = bisect_right(times, at + WINDOW_SECONDS) - bisect_left(times, at - WINDOW_SECONDS)
        if self._share == 1 or (node in self.out_since and claim.cause != VERDICT):
            return True
        if alike > self.limit or node in self.out_since:
            return alike <= self.limit
        # A threshold that is too strict may fail a few more nodes in each day's run.
        if claim.cause == VERDICT and len(self.out_since) > max(self.fleet_size / 2, self.limit):
            return False
        return self._lately_out(now) < _SHARES_IN_A_WINDOW * self.limit

    def _lately_out(self, now: float) -> int:
        return sum(now - since < WINDOW_SECONDS for since in self.out_since.values())


def _by_cause(claims: Iterable[Claim]) -> dict[str, float]:
    return {one.cause: one.found_at for one in sorted(claims, key=lambda one: one.found_at)}
