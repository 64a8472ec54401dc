"""The output of `ibstat`, `ibstatus` or `ibv_devinfo`, from one host or from many."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from seatrial_aggregator.analysis.many_hosts import below_the_rest
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog, about
from seatrial_catalog.readers.ibstat import IbstatListing, IbstatReader
from seatrial_catalog.readers.port_lines import MARKERS
from seatrial_catalog.results.findings import Finding, Status, overall


class _Reader:
    def __init__(self, expectations: LogExpectations) -> None:
        self._reader = IbstatReader(expectations.ports)
        self._has_expectation = expectations.ports is not None
        self._was_marked = False

    def feed(self, block: str) -> None:
        # The last lines of a port may be all that the next block has of the listing.
        follows, self._was_marked = self._was_marked, any(marker in block for marker in MARKERS)
        if follows or self._was_marked:
            for line in block.split("\n"):
                self._reader.feed(line.rstrip())

    def result(self) -> ParsedLog | None:
        listings = self._reader.result()
        if not listings:
            return None
        findings = []
        hosts: dict[str, list[Finding]] = defaultdict(list)
        for number, listing in enumerate(listings, 1):
            label = listing.host or f"Listing {number}"
            findings += about(label if len(listings) > 1 else None, listing.findings)
            if listing.host:
                hosts[listing.host] += listing.findings
        for host, finding in () if self._has_expectation else _below_the_rest(listings):
            findings += about(host, [finding])
            hosts[host].append(finding)
        return ParsedLog(
            findings=findings,
            details={"ports": [port for listing in listings for port in _ports(listing)]},
            hosts=dict(hosts),
            every_host_reports=True,
        )


def _below_the_rest(listings: Sequence[IbstatListing]) -> Iterator[tuple[str, Finding]]:
    """Four ports of eight, or all at half speed, look healthy until other hosts are beside them."""
    sound = [one for one in listings if overall(one.findings) in (Status.PASS, Status.WARN)]
    rates = {one.host: one.fabric_gbps for one in sound if one.host}
    if all(rates.values()):
        return below_the_rest(rates, "Gb/s of active fabric ports")
    counts = {one.host: sum(port.active for port in one.ports) for one in sound if one.host}
    return below_the_rest(counts, "active ports")


def _ports(listing: IbstatListing) -> list[JsonValue]:
    return [
        {
            "host": listing.host,
            "name": port.name,
            "linkLayer": port.link_layer,
            "state": port.state,
            "physicalState": port.physical_state,
            "rateGbps": port.rate_gbps,
        }
        for port in listing.ports
    ]


KIND = LogKind("ibstat", "a listing of ports", 40, _Reader)
