"""The output of `ibstat`, `ibstatus` or `ibv_devinfo`, from one host or from many."""

from pydantic import JsonValue

from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog, about
from seatrial_catalog.readers.ibstat import IbstatListing, IbstatReader
from seatrial_catalog.readers.port_lines import MARKERS


class _Reader:
    def __init__(self, expectations: LogExpectations) -> None:
        self._reader = IbstatReader(expectations.ports)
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
        for number, listing in enumerate(listings, 1):
            label = listing.host or f"Listing {number}"
            findings += about(label if len(listings) > 1 else None, listing.findings)
        return ParsedLog(
            findings=findings,
            details={"ports": [port for listing in listings for port in _ports(listing)]},
            hosts={listing.host: listing.findings for listing in listings if listing.host},
        )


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
