"""The ports that `ibstat`, `ibstatus` or `ibv_devinfo` lists, and whether the fabric's are up.

The listing does not say which ports are the fabric's, and a port that is down gives a false rate.
With no expectation there are no peers to ask either, as an agent has. So ports are grouped by
adapter type and link layer, and the group with most capacity is held to a plausible count.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.readers.line_tags import Tag, tag_of
from seatrial_catalog.readers.lines import excerpt
from seatrial_catalog.readers.port_lines import ABORT, NO_RATE, read_line
from seatrial_catalog.readers.ports import (
    PortLink,
    Selection,
    all_active,
    fabric_kind,
    judge_count,
    judge_link,
    select_expected,
    usual_rate,
)
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Fabric
from seatrial_common.errors import listed

MAX_PORTS = 20_000
_FULL_SET = 8
"""One port for each GPU. With this many up, the other ports of their kind may be spares."""
_PLAUSIBLE_COUNTS = (1, 2, 4)
_KINDS: dict[str, Fabric] = {"InfiniBand": "ib", "Ethernet": "roce", "Unknown": "efa"}
_LAYERS = {"IB": "InfiniBand", "Unspecified": "Unknown"}

_RATE = re.compile(r"\d{1,5}(?:\.\d)?")


class IbstatPort(PortLink):
    card: str
    link_layer: str


@dataclass(frozen=True, slots=True)
class IbstatListing:
    """One host's ports."""

    host: str | None
    """Known when pdsh or clush put it before each line."""
    ports: tuple[IbstatPort, ...]
    findings: tuple[Finding, ...]

    @property
    def fabric_gbps(self) -> float:
        """Over the active ports that seem to be the fabric's. A port with no rate adds nothing."""
        return sum(port.working_gbps for port in _fabric_ports(self.ports)) if self.ports else 0


@dataclass(slots=True)
class _Adapter:
    fields: dict[str, str] = field(default_factory=dict)
    ports: dict[str, dict[str, str]] = field(default_factory=dict)


class IbstatReader:
    """Takes `plain` lines one at a time, in bounded memory."""

    def __init__(self, expected: ExpectedPorts | None = None) -> None:
        self._expected = expected
        self._listings: list[tuple[Tag, dict[str, _Adapter]]] = []
        self._current: dict[Tag, dict[str, _Adapter]] = {}
        self._aborts: dict[Tag, str] = {}
        self._size = 0

    def feed(self, line: str) -> None:
        if self._size > MAX_PORTS:
            return
        if abort := ABORT.search(line):
            self._aborts.setdefault(tag_of(line, abort.start()), excerpt(abort[0]))
            self._size += 1
        elif found := read_line(line):
            tag = tag_of(line, found.start)
            if found.adapter:
                self._begin(tag, found.adapter, found.port)
            if adapters := self._current.get(tag):
                adapter = next(reversed(adapters.values()))
                if found.port:
                    self._size += bool(adapter.ports)
                    adapter.ports[found.port] = {}
                fields = next(reversed(adapter.ports.values()), adapter.fields)
                for key, value in found.fields.items():
                    fields.setdefault(key, value)

    def _begin(self, tag: Tag, name: str, port: str | None) -> None:
        adapters = self._current.get(tag)
        last = next(reversed(adapters or {}), None)
        if adapters and port and name == last and port not in adapters[name].ports:
            return  # ibstatus names the adapter again for each port.
        if adapters is None or name in adapters:
            adapters = self._current[tag] = {}
            self._listings.append((tag, adapters))
        adapters[name] = _Adapter()
        self._size += 1

    def result(self) -> list[IbstatListing]:
        listings = []
        # Other programs can print the weaker signs of an abort, so those alone are no listing.
        unlisted = [
            tag
            for tag, line in self._aborts.items()
            if tag not in self._current and (self._listings or "IB device" in line)
        ]
        for tag, adapters in [*self._listings, *((tag, {}) for tag in unlisted)]:
            ports, unreadable = _ports(adapters)
            findings = _judge(ports, self._expected)
            gaps = []
            if abort := self._aborts.get(tag):
                gaps.append(_unknown("ListingAborted", f"Not every adapter was listed: {abort}"))
            if unreadable or self._size > MAX_PORTS:
                why = f"cut off or garbled at {listed(unreadable)}" if unreadable else "too long"
                gaps.append(_unknown("Unreadable", f"The listing is {why}."))
            if gaps:
                # Ports may be missing from the file, and not from the host.
                findings = [*gaps, *(finding for finding in findings if finding.entity)]
            listings.append(IbstatListing(tag.host, tuple(ports), tuple(findings)))
        return listings


def _ports(adapters: dict[str, _Adapter]) -> tuple[list[IbstatPort], list[str]]:
    ports, unreadable = [], []
    for name, adapter in adapters.items():
        stated = adapter.fields.get("Number of ports", "")
        # `ibstat DEVICE` lists every port, so fewer than it has means that some were lost.
        if not adapter.ports or (stated.isdecimal() and int(stated) > len(adapter.ports)):
            unreadable.append(name)
        for number, fields in adapter.ports.items():
            rate, layer = _rate(fields), fields.get("Link layer", "")
            layer = _LAYERS.get(layer, layer)
            is_brief = NO_RATE in adapter.fields and "Verbose" not in adapter.fields
            has_link = rate is not None and "Physical state" in fields
            is_efa = layer == "Unknown" and NO_RATE in adapter.fields
            if not (layer in _KINDS and "State" in fields and (has_link or is_brief or is_efa)):
                unreadable.append(f"{name}/{number}")
                continue
            implied = None if fields["State"] == "Down" else "LinkUp"
            ports.append(
                IbstatPort(
                    device=name,
                    number=int(number),
                    kind=_KINDS[layer],
                    model=adapter.fields.get("CA type", ""),
                    card=adapter.fields.get("System image GUID", name),
                    link_layer=layer,
                    state=fields["State"],
                    physical_state=fields.get("Physical state", implied),
                    rate_gbps=rate,
                )
            )
    return ports, unreadable


def _rate(fields: dict[str, str]) -> float | None:
    parts = [fields["Rate"]] if "Rate" in fields else [fields.get(k, "") for k in ("Lanes", "Lane")]
    numbers = [float(found[0]) for part in parts if (found := _RATE.match(part))]
    return math.prod(numbers) if len(numbers) == len(parts) else None


def _judge(ports: Sequence[IbstatPort], expected: ExpectedPorts | None) -> list[Finding]:
    if not ports:
        return []
    if expected:
        kind, rate = fabric_kind(ports, expected), expected.gbps
        selection = select_expected([port for port in ports if port.kind == kind], expected)
    else:
        fabric = _without_uncabled_halves(_fabric_ports(ports))
        kind, rate = fabric[0].kind, _usual_rate(fabric)
        selection = _select_plausible(fabric, rate)
    members = selection.members
    findings = list(judge_count(kind, selection, expected))
    unrated = [port for port in members if port.active and port.rate_gbps is None]
    findings += (f for port in members if port not in unrated for f in judge_link(port, rate))
    if unrated and kind != "efa":
        # Only the user's expectation asks for what this form of the listing never shows.
        status = Status.UNKNOWN if expected else Status.PASS
        message = "This listing shows no rates, so a slow port would not be noticed. Add -v."
        findings.append(Finding(status=status, code="RatesNotListed", message=message))
    if any(finding.status is Status.FAIL for finding in findings):
        return findings
    if not expected and len(members) < _FULL_SET and len(members) not in _PLAUSIBLE_COUNTS:
        message = f"{len(members)} active ports is an unusual number: a NIC may be missing."
        return [*findings, _unknown("PortCountUnusual", f"{message} Give --expect-ports.")]
    return [*findings, all_active(members, expected)]


def _select_plausible(fabric: Sequence[IbstatPort], rate: float) -> Selection[IbstatPort]:
    members = [port for port in fabric if port.reaches(rate)]
    wanted = min(len(fabric), _FULL_SET)
    if len(members) in _PLAUSIBLE_COUNTS and wanted not in (*_PLAUSIBLE_COUNTS, _FULL_SET):
        wanted = len(members)  # Four rails and a spare is likelier than five rails.
    slow = [port for port in fabric if port.active and not port.reaches(rate)]
    # Cabled and not active is the surest sign. Slow ports may be storage NICs or NVSwitch bridges.
    stuck = [port for port in fabric if port.cabled and not port.active]
    down = [port for port in fabric if not port.cabled]
    doubtful, is_full = [], len(members) >= _FULL_SET
    for suspects in (stuck, down, slow):
        if len(members) < wanted:
            members += suspects
        elif suspects is not slow or not is_full:
            doubtful += suspects
    return Selection(members, doubtful)


def _fabric_ports(ports: Sequence[IbstatPort]) -> list[IbstatPort]:
    groups = defaultdict(list)
    for port in ports:
        groups[port.model, port.link_layer].append(port)
    fastest = max((port.working_gbps for port in ports if port.active), default=0) or 1
    has_infiniband = any(port.active and port.link_layer == "InfiniBand" for port in ports)

    def capacity(group: list[IbstatPort]) -> tuple[float, bool]:
        is_infiniband = group[0].link_layer == "InfiniBand"
        # A group that is all down may be the fabric, unless it is spare Ethernet beside one.
        assumed = 0 if has_infiniband and not is_infiniband else fastest
        return len(group) * (_usual_rate(group) or assumed), is_infiniband

    return max(groups.values(), key=capacity)


def _usual_rate(ports: Sequence[IbstatPort]) -> float:
    return usual_rate(port.working_gbps for port in ports if port.active)


def _without_uncabled_halves(ports: list[IbstatPort]) -> list[IbstatPort]:
    """Where no two-port card has a link on its second port, those ports were never cabled."""
    cards = defaultdict(list)
    for port in ports:
        cards[port.card].append(port)
    if any(len(pair) != 2 for pair in cards.values()):
        return ports
    pairs = [sorted(pair, key=lambda port: (len(port.name), port.name)) for pair in cards.values()]
    for used, spare in ((0, 1), (1, 0)):
        if all(pair[spare].physical_state in ("Polling", "Disabled", None) for pair in pairs):
            return [pair[used] for pair in pairs]
    return ports


def _unknown(code: str, message: str) -> Finding:
    return Finding(status=Status.UNKNOWN, code=code, message=message)
