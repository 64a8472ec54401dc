"""Keeps a link that is still training, or that was bad for a moment, from failing its node.

A link's fault is unknown during the settling time that follows a boot, a driver load or a reset,
and after that until it has stayed bad over several readings. One that has failed is unknown again
until it has stayed good as long, so a link that comes and goes is never released in between.
"""

from collections.abc import Iterator, Sequence
from math import inf

from seatrial_agent.probes.memory import LinkTrouble, Memory
from seatrial_catalog.results.finding_codes import LINKS, NVLINK
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.part_findings import device_of

_READINGS = 3
_PORT_SECONDS = 15
"""An NDR link that dropped once is back in about ten."""
_SLOW_SECONDS = 60
"""A fabric manager restarts, a NIC's driver reloads, and DHCP answers, in less."""
_PASSING = {"GpusHealthy", "PortsActive"}


class Settling:
    def __init__(self, memory: Memory, seconds: float) -> None:
        """With no `seconds` to settle, one reading decides."""
        self._memory, self._seconds = memory, seconds

    def is_starting(self, now: float, *, of_gpus: bool) -> bool:
        return self._seconds > 0 and now < self._settled_at(of_gpus=of_gpus)

    def next_reading(self, now: float) -> float:
        """In how many seconds another reading could decide something."""
        waits = (
            max(self._due_at(link) - now, self._lasts(link) / _READINGS)
            for link in self._memory.links
            if not (link.is_bad and link.is_confirmed)
        )
        return min(waits, default=inf)

    def is_confirming(self, now: float) -> bool:
        """Whether a few more readings will decide a link, with no settling time to wait out."""
        return any(
            not (link.is_bad and (link.is_confirmed or self._is_excused(link, now)))
            for link in self._memory.links
        )

    def judged(self, findings: Sequence[Finding], now: float, *, of_gpus: bool) -> list[Finding]:
        """`findings` are all those of the GPU probe, or of the network's."""
        if not self._seconds:
            return list(findings)
        bad = {_key(f): f for f in findings if f.status is Status.FAIL and f.code in LINKS}
        others = [link for link in self._memory.links if _is_of_gpus(link) is not of_gpus]
        own = {_key(one.finding): one for one in self._memory.links if one not in others}
        links = list(self._after(own, bad, now))
        self._memory.links = others + links
        rest = [f for f in findings if _key(f) not in bad and not (links and f.code in _PASSING)]
        if self.is_starting(now, of_gpus=of_gpus):
            # Half of the ports may be a choice, but this soon the rest may still come up.
            unknown = {"status": Status.UNKNOWN}
            rest = [
                f.model_copy(update=unknown) if f.code == "PortsOffProfile" else f for f in rest
            ]
        return [*rest, *(self._finding(link, now) for link in links)]

    def _after(
        self, known: dict[object, LinkTrouble], bad: dict[object, Finding], now: float
    ) -> Iterator[LinkTrouble]:
        for key in dict.fromkeys([*known, *bad]):
            link = known.get(key) or LinkTrouble(finding=bad[key], since=now, readings=0)
            if link.is_bad != (key in bad):
                link.is_bad, link.since, link.readings = key in bad, now, 0
            link.finding = bad.get(key, link.finding)
            link.readings = min(link.readings + 1, _READINGS)
            has_lasted = link.readings == _READINGS and now >= self._due_at(link)
            link.is_confirmed |= link.is_bad and has_lasted
            if link.is_bad or (link.is_confirmed and not has_lasted):
                yield link

    def _finding(self, link: LinkTrouble, now: float) -> Finding:
        if link.is_bad and link.is_confirmed:
            return link.finding
        if not link.is_bad:
            message = "The link has just recovered. It is checked again to see if it stays up."
        elif self._is_excused(link, now):
            message = "It may still be starting after a boot, a driver load or a reset."
        else:
            message = "This has only just happened, and is being checked again."
        message += f" If it lasts: {link.finding.message}" if link.is_bad else ""
        return link.finding.model_copy(update={"status": Status.UNKNOWN, "message": message})

    def _is_excused(self, link: LinkTrouble, now: float) -> bool:
        return now < self._excused_until(link)

    def _excused_until(self, link: LinkTrouble) -> float:
        """Bounded, or a card that resets again and again would excuse every link for ever."""
        return min(self._settled_at(of_gpus=_is_of_gpus(link)), link.since + 2 * self._seconds)

    def _due_at(self, link: LinkTrouble) -> float:
        return max(link.since + self._lasts(link), self._excused_until(link) if link.is_bad else 0)

    def _lasts(self, link: LinkTrouble) -> float:
        is_slow = _is_of_gpus(link) or link.finding.code in ("PortMissing", "RoceGidMissing")
        return min(_SLOW_SECONDS if is_slow else _PORT_SECONDS, self._seconds)

    def _settled_at(self, *, of_gpus: bool) -> float:
        memory = self._memory
        return (memory.gpus_started_at if of_gpus else memory.ports_started_at) + self._seconds


def _key(finding: Finding) -> object:
    """A second link that goes down does not start a GPU's wait again."""
    return finding.code, device_of(finding.entity)


def _is_of_gpus(link: LinkTrouble) -> bool:
    return link.finding.code in NVLINK
