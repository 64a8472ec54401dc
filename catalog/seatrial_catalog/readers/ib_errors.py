"""The error counters that ibqueryerrors and perfquery print, under the names that sysfs has."""

import re
from dataclasses import dataclass, field

from seatrial_catalog.readers.ib_links import LINK_LINE
from seatrial_catalog.readers.line_tags import Tag, tag_of
from seatrial_catalog.readers.lines import excerpt
from seatrial_catalog.readers.port_counters import FLAPS

ALL_PORTS = 255
_NAMES = {
    "SymbolErrorCounter": "symbol_error",
    "SymbolErrors": "symbol_error",
    "LinkErrorRecoveryCounter": "link_error_recovery",
    "LinkRecovers": "link_error_recovery",
    "LinkDownedCounter": FLAPS,
    "LinkDowned": FLAPS,
    "PortRcvErrors": "port_rcv_errors",
    "RcvErrors": "port_rcv_errors",
    "PortXmitDiscards": "port_xmit_discards",
    "XmtDiscards": "port_xmit_discards",
    "LocalLinkIntegrityErrors": "local_link_integrity_errors",
    "LinkIntegrityErrors": "local_link_integrity_errors",
    "ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
    "ExcBufOverrunErrors": "excessive_buffer_overrun_errors",
}
"""Current and older names. The other counters tell of traffic and congestion, not of the link."""

_DEVICE = re.compile(r'Errors for (0x[0-9a-fA-F]{1,16} )?"([^"]{0,128})"')
_PORT = re.compile(r"GUID 0x([0-9a-fA-F]{1,16}) port (\d{1,3}|ALL):")
_COUNT = re.compile(r"\[(\w{1,40}) == (\d{1,20})(?: \([^)]{0,20}\))?\]")
_NODES = re.compile(r"Summary: (\d{1,9}) nodes checked")
_PORTS = re.compile(r"\b(\d{1,9}) ports checked, (\d{1,9}) ports have errors")
_FAILURES = re.compile(r"\b(\d{1,9}) PMA query failures")
_NO_ANSWER = re.compile(r"query failed on (.{1,128}?), (?:Lid|DR path)|(DR path slid [\d;, a-z]++)")
_SUPPRESSED = re.compile(r"## Suppressed:(.*)")
_QUERY = re.compile(
    r"# Port (?:extended )?counters: (?:Lid (\d{1,5})|DR path.{1,200}?) port (\d{1,3})"
)
_VALUE = re.compile(r"\b([A-Za-z]{1,40}):\.++(\d{1,20})$")
_GAVE_UP = re.compile(r"perfquery: iberror: .*")


@dataclass(slots=True)
class PortErrors:
    port: int
    totals: dict[str, int] = field(default_factory=dict)
    description: str | None = None
    is_switch: bool = False
    guid: int | None = None
    lid: int | None = None
    far: tuple[str, int] | None = None
    """The description and port of the other end, which `ibqueryerrors -r` gives."""


@dataclass(slots=True)
class ErrorSurvey:
    ports: list[PortErrors] = field(default_factory=list)
    checked: int = 0
    is_whole: bool = True
    unanswered: list[str] = field(default_factory=list)
    failures: int = 0
    suppressed: list[str] = field(default_factory=list)
    """Error counters that the tool was told to leave out."""


def read_ibqueryerrors(text: str) -> ErrorSurvey | None:
    survey, device = ErrorSurvey(), None
    seen, listed, promised, runs, totals = False, 0, 0, 0, 0
    for line in text.split("\n"):
        if found := _DEVICE.search(line):
            device, seen, survey.is_whole = found, True, False
        elif device and (found := _PORT.search(line)):
            port = ALL_PORTS if found[2] == "ALL" else int(found[2])
            counts = {_NAMES[key]: int(n) for key, n in _COUNT.findall(line) if key in _NAMES}
            survey.ports.append(
                PortErrors(port, counts, device[2], bool(device[1]), int(found[1], 16))
            )
            listed += port != ALL_PORTS
        elif survey.ports and "Link info:" in line:
            if (row := LINK_LINE.search(line)) and row["far_port"]:
                survey.ports[-1].far = row["far"].strip(), int(row["far_port"])
        elif _NODES.search(line):
            device, seen, runs = None, True, runs + 1
        elif found := _PORTS.search(line):
            survey.checked += int(found[1])
            survey.is_whole, promised, totals = True, promised + int(found[2]), totals + 1
        elif found := _FAILURES.search(line):
            survey.failures += int(found[1])
        elif found := _NO_ANSWER.search(line):
            survey.unanswered.append(excerpt(found[1] or found[2]))
        elif found := _SUPPRESSED.search(line):
            survey.suppressed += (name for name in found[1].split() if name in _NAMES)
    survey.is_whole &= listed == promised and runs == totals and survey.checked > 0
    # A switch's sum adds nothing where its ports are listed.
    itemised = {one.guid for one in survey.ports if one.port != ALL_PORTS}
    survey.ports = [p for p in survey.ports if p.port != ALL_PORTS or p.guid not in itemised]
    return survey if seen else None


def read_perfquery(text: str) -> ErrorSurvey | None:
    survey = ErrorSurvey()
    current: dict[Tag, PortErrors] = {}
    for line in text.split("\n"):
        if found := _QUERY.search(line):
            port = PortErrors(int(found[2]), lid=int(found[1]) if found[1] else None)
            current[tag_of(line, found.start())] = port
            survey.ports.append(port)
        elif (found := _VALUE.search(line.rstrip())) and found[1] in _NAMES:
            if open_port := current.get(tag_of(line, found.start())):
                open_port.totals[_NAMES[found[1]]] = int(found[2])
        elif found := _GAVE_UP.search(line):
            survey.unanswered.append(excerpt(found[0]))
    # On older adapters, -x gives traffic alone. That is harmless beside the port's usual counters.
    read = {(p.lid, p.port) for p in survey.ports if len(p.totals) == len(set(_NAMES.values()))}
    survey.checked = len(read)
    survey.is_whole = all((port.lid, port.port) in read for port in survey.ports)
    return survey if survey.ports or survey.unanswered else None
