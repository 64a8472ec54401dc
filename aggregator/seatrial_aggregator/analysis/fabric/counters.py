"""The findings of ibqueryerrors and perfquery, placed by any listing of links that is at hand."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from seatrial_aggregator.analysis.fabric import links
from seatrial_aggregator.analysis.fabric.excerpts import Excerpts, unreadable
from seatrial_aggregator.analysis.reading import ParsedLog
from seatrial_aggregator.topology.ib_layout import Layout, host_and_nic, switch_name
from seatrial_catalog.readers.ib_errors import ALL_PORTS, ErrorSurvey, PortErrors
from seatrial_catalog.readers.ib_links import End, read_iblinkinfo, read_ibnetdiscover
from seatrial_catalog.readers.port_counters import judge_totals
from seatrial_catalog.results.faults import SwitchPort
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_common.errors import counted, listed

_MOST_MIB = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class CounterLog(ParsedLog):
    survey: ErrorSurvey
    placed: ParsedLog
    """The part of the log that depends on which listings are known."""
    layouts: Sequence[Layout] = ()


class CounterReader:
    def __init__(self, read: Callable[[str], ErrorSurvey | None], *markers: str) -> None:
        self._read, self._excerpts = read, Excerpts(*markers, most_mib=_MOST_MIB)
        self._links = Excerpts('"S-', " - SW ", "] ==(", most_mib=links.MOST_MIB)

    def feed(self, block: str) -> None:
        self._excerpts.feed(block)
        self._links.feed(block)

    def result(self) -> ParsedLog | None:
        return self._excerpts.read(self._parse)

    def _parse(self, text: str) -> CounterLog | None:
        if not (survey := self._read(text)):
            return None
        cabling = self._links.text()
        layouts = list(map(Layout, read_ibnetdiscover(cabling) or read_iblinkinfo(cabling)))
        placed = judge_ports(survey, layouts)
        return CounterLog(
            findings=[*placed.findings, *_overall(survey)],
            details=placed.details,
            hosts=placed.hosts,
            survey=survey,
            placed=placed,
            layouts=layouts,
        )


def judge_ports(survey: ErrorSurvey, layouts: Sequence[Layout]) -> ParsedLog:
    findings, hosts, places = [], defaultdict(list), _Places(layouts)
    rows: list[JsonValue] = []
    for port in survey.ports:
        if not (found := list(judge_totals(port.totals, None))):
            continue
        at, is_switch = places.of(port)
        label, entity = _named(port, at, is_switch)
        host = (
            (at.node, at.nic) if at else None if is_switch else host_and_nic(port.description or "")
        )
        node, nic = host or (None, None)
        for finding in found:
            # A sum over a whole switch points at no link.
            status = Status.WARN if port.port == ALL_PORTS else finding.status
            told = {"status": status, "message": f"{label}: {finding.message}"}
            findings.append(finding.model_copy(update=told | {"entity": entity}))
            if node:
                part = Part(type=PartType.NIC, value=nic) if nic else None
                hosts[node].append(finding.model_copy(update=told | {"entity": part}))
        place = at.model_dump(mode="json") if at else {"node": node, "nic": nic}
        rows.append({**place, "lid": port.lid, "counters": {**port.totals}})
    return ParsedLog(findings, {"portErrors": rows}, hosts=dict(hosts))


class _Places:
    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._listings = len(layouts)
        self._known: dict[object, list[tuple[Layout, str]]] = defaultdict(list)
        for layout in layouts:
            for key, one in layout.listing.devices.items():
                for name in (("guid", one.guid), ("lid", one.lid), ("name", one.description)):
                    if name[1]:
                        self._known[name].append((layout, key))

    def of(self, port: PortErrors) -> tuple[SwitchPort | None, bool]:
        """The cable's switch port, and whether the counters are that port's or the adapter's."""
        for name in (("guid", port.guid), ("lid", port.lid), ("name", port.description)):
            known = self._known.get(name, [])
            if len(known) > self._listings:
                continue
            # Each subnet has its own LIDs, and switches from the factory share a description.
            devices = {layout.listing.devices[key].description for layout, key in known}
            if len(devices) == 1 and len({id(layout) for layout, _ in known}) == len(known):
                for layout, key in known:
                    if key in layout.names:
                        cable = layout.cables.get((layout.names[key], port.port))
                        bare = SwitchPort(switch=layout.names[key], port=port.port)
                        return cable.at if cable else bare, True
                    link = layout.listing.links.get(End(key, port.port))
                    if link and link.far and link.far.device in layout.names:
                        cable = layout.cables.get((layout.names[link.far.device], link.far.port))
                        return cable.at if cable else None, False
        return _as_printed(port), port.is_switch


def _as_printed(port: PortErrors) -> SwitchPort | None:
    own = port.description or "", port.port
    if not port.is_switch and not port.far:
        return None
    (switch, number), far = (own, port.far) if port.is_switch or not port.far else (port.far, own)
    name = switch_name(switch)
    if port.is_switch and (" " in name or not name):
        name = f"{name} 0x{port.guid or 0:016x}".strip()  # Many have the factory's description.
    if not far:
        return SwitchPort(switch=name, port=number)
    host = host_and_nic(far[0])
    if host and host[1]:
        return SwitchPort(switch=name, port=number, node=host[0], nic=host[1], peer_port=far[1])
    return SwitchPort(switch=name, port=number, peer=switch_name(far[0]), peer_port=far[1])


def _named(port: PortErrors, at: SwitchPort | None, is_switch: bool) -> tuple[str, Part]:
    if at and port.port == ALL_PORTS:
        return f"All ports of {at.switch} together", Part(type="Switch", value=at.switch)
    if at:
        label = at.label if is_switch else f"{at.label}, as counted by the adapter"
        return label, Part(type=links.SWITCH_PORT, value=f"{at.switch}/{at.port}")
    device = port.description or (f"LID {port.lid}" if port.lid else "The device")
    return f"{device} port {port.port}", Part(type="Port", value=f"{device}/{port.port}")


def _overall(survey: ErrorSurvey) -> Iterator[Finding]:
    if not survey.is_whole:
        yield unreadable("The output is cut off or filtered, or it has no error counters.")
    if survey.unanswered or survey.failures:
        who = listed(dict.fromkeys(map(switch_name, survey.unanswered)))
        message = f"Some counters were not read, because a device did not answer: {who}."
        if not who:
            message = (
                f"Queries that got no answer: {survey.failures:,}. Add 2>&1 to see the devices."
            )
        yield Finding(status=Status.UNKNOWN, code="NoAnswer", message=message)
    if survey.suppressed:
        message = f"The tool was told to leave out {listed(survey.suppressed)}."
        yield Finding(status=Status.WARN, code="CountersLeftOut", message=message)
    if survey.checked:
        message = f"The error counters of {counted(survey.checked, 'port')} were read."
        yield Finding(status=Status.PASS, code="CountersRead", message=message)
