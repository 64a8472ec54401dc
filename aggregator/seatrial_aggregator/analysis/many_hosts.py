"""One tool's output from many hosts, as pdsh or clush collects it.

Each host's part is judged alone. These checks need the whole file: a host that gave no result, and
a host that has less than the others.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from statistics import median_high

from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.readers.host_names import lines_by_prefix, short_name
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import NODE

_MOST_HOSTS = 20_000
_SAMPLE_CHARACTERS = 4096
_FAILURE = re.compile(
    r"^(?:pdsh@[\w.-]{1,255}|clush): ([\w.-]{1,255}): (?:\w{1,9} )?"
    r"(?:exited with exit code (\d{1,3})|(?:command|connect:?) time)",
    re.MULTILINE,
)
_SSH_FAILED = "255"


class MissingHosts:
    """Finds the hosts that were asked, and whose result is not in the file."""

    def __init__(self) -> None:
        self._is_prefixed: bool | None = None
        self._printed: set[str] = set()
        self._failed: set[str] = set()
        self._cut_off: set[str] = set()

    def feed(self, block: str) -> None:
        if self._is_prefixed is None:
            self._is_prefixed = bool(lines_by_prefix(block[:_SAMPLE_CHARACTERS]))
        if self._is_prefixed and len(self._printed) < _MOST_HOSTS:
            self._printed.update(lines_by_prefix(block))
        if ("pdsh@" in block or "clush: " in block) and len(self._failed) < _MOST_HOSTS:
            for host, status in _FAILURE.findall(block):
                self._failed.add(host)
                if status in ("", _SSH_FAILED):
                    self._cut_off.add(host)

    def findings(self, read: Iterable[str], *, every_host_reports: bool) -> list[Finding]:
        """`read` are the hosts with a result. A quiet kernel log gives none, and is no gap."""
        known = set(map(short_name, read))
        # Without pdsh the tool's own `Name:` lines start at the margin, and are not hosts.
        has_prefixes = every_host_reports and not known.isdisjoint(map(short_name, self._printed))
        asked = self._failed | (self._printed if has_prefixes else set())
        missing = self._cut_off | {host for host in asked if short_name(host) not in known}
        message = (
            f"The file has no whole result from {brief_ranges(missing)}. Read the errors in it, "
            "and run the command there again."
        )
        return [NODE.unknown("HostsMissing", message)] if missing else []


def below_the_rest(
    totals: Mapping[str, float], what: str, *, least_share: float = 1
) -> Iterator[tuple[str, Finding]]:
    """It may be another type of server, so such a host neither fails nor passes."""
    usual = median_high(totals.values()) if totals else 0
    for host, total in totals.items():
        if total < least_share * usual:
            message = (
                f"It has {total:,.0f} {what}, and the usual host in this file has {usual:,.0f}. "
                "If it is another type of server, analyze it alone."
            )
            yield host, NODE.unknown("BelowOtherHosts", message)
