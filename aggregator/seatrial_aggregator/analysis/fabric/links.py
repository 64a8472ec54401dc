"""The findings of a listing of InfiniBand links."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from seatrial_aggregator.analysis.fabric.excerpts import Excerpts, unreadable
from seatrial_aggregator.analysis.reading import LogExpectations, ParsedLog
from seatrial_aggregator.topology.files import MAX_BYTES
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_aggregator.topology.ib_faults import LinkFault, LinkProblem, find_faults
from seatrial_aggregator.topology.ib_layout import Layout, switch_name
from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.readers.ib_links import Listing
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_common.errors import counted, listed

SWITCH_PORT = "SwitchPort"
MOST_MIB = MAX_BYTES >> 20
DISCOVERED_MARKERS = ('"S-', '"H-', " - SW ", "DR path slid")
LINK_INFO_MARKERS = ("] ==(", "DR path slid")


@dataclass(frozen=True, slots=True)
class LinkLog(ParsedLog):
    layouts: Sequence[Layout] = ()


class LinkReader:
    def __init__(
        self, read: Callable[[str], list[Listing]], markers: Sequence[str], known: LogExpectations
    ) -> None:
        self._read, self._expected = read, known.ports
        self._excerpts = Excerpts(*markers, most_mib=MOST_MIB)

    def feed(self, block: str) -> None:
        self._excerpts.feed(block)

    def result(self) -> ParsedLog | None:
        return self._excerpts.read(self._parse)

    def _parse(self, text: str) -> LinkLog | None:
        layouts = [Layout(listing) for listing in self._read(text)]
        if not layouts:
            return None
        findings: list[Finding] = []
        faults: dict[LinkFault, None] = {}
        for layout in layouts:
            found = find_faults(layout, self._expected)
            faults |= dict.fromkeys(found)
            findings += _overall(layout, found, self._expected)
        hosts = defaultdict(list)
        for fault in faults:
            if fault.node:
                nic = Part(type=PartType.NIC, value=fault.nic) if fault.nic else None
                hosts[fault.node].append(_finding(fault).model_copy(update={"entity": nic}))
        return LinkLog(
            findings=[*map(_finding, faults), *dict.fromkeys(findings)],
            details={"linkFaults": list(map(_as_json, faults))},
            hosts=dict(hosts),
            layouts=layouts,
        )


def _overall(
    layout: Layout, faults: Sequence[LinkFault], expected: ExpectedPorts | None
) -> Iterator[Finding]:
    listing, cables = layout.listing, layout.cables.values()
    if listing.unlisted:
        names = listed(switch_name(listing.devices[key].description) for key in listing.unlisted)
        yield unreadable(
            f"The listing is cut off or filtered: it has only one end of the cables of {names}. "
            "Missing and miscabled links were not looked for."
        )
    elif listing.garbled:
        yield unreadable("The listing is cut off or garbled, or the tool stopped with an error.")
    elif not cables:
        yield unreadable("It lists no link to a switch.")
    if unrated := [cable.at.label for cable in cables if not cable.link.gbps]:
        yield unreadable(f"The rate of these links could not be read: {listed(unrated, most=3)}.")
    if listing.unanswered and all(fault.problem is not LinkProblem.SILENT for fault in faults):
        routes = (",".join(map(str, (0, *route))) for route in dict.fromkeys(listing.unanswered))
        message = (
            f"The devices at the end of these directed routes did not answer: {listed(routes)}."
        )
        yield Finding(status=Status.UNKNOWN, code=LinkProblem.SILENT.value, message=message)
    if expected and not (listing.unlisted or listing.garbled):
        blamed = {fault.node for fault in faults if fault.problem is LinkProblem.MISSING}
        blamed.update(host for fault in faults for host in fault.cut_off)
        counts = {host: len(ports) for host, ports in layout.nics.items() if host not in blamed}
        least = min(max(counts.values(), default=0), expected.count // 2 + 1)
        if short := [host for host, count in counts.items() if least <= count < expected.count]:
            message = f"{brief_ranges(short)}: fewer than {expected.count} links to this fabric."
            yield Finding(status=Status.FAIL, code="TooFewPorts", message=message)
    count = sum(0.5 if cable.to_switch else 1 for cable in cables)
    message = (
        f"Links read: {count:,.0f}. Switches: {len(layout.names):,}. "
        f"They serve {counted(len(layout.nics), 'named host')}."
    )
    yield Finding(status=Status.PASS, code="LinksRead", message=message)


def _finding(fault: LinkFault) -> Finding:
    entity = None
    if fault.switch and fault.port:
        entity = Part(type=SWITCH_PORT, value=f"{fault.switch}/{fault.port}")
    elif fault.switch:
        entity = Part(type="Switch", value=fault.switch)
    status = Status.FAIL if fault.is_certain else Status.WARN
    return Finding(status=status, code=fault.problem.value, entity=entity, message=_words(fault))


def _words(fault: LinkFault) -> str:
    near = f"{fault.switch} port {fault.port}" if fault.port else fault.switch
    far = " ".join(filter(None, [fault.node, fault.nic, fault.peer]))
    far += f" port {fault.peer_port}" if fault.peer and fault.peer_port else ""
    subject = f"The link from {near}" + (f" to {far}" if far else "")
    doubt = "" if fault.is_certain else " The fabric may have been built that way."
    link = fault.link
    if fault.problem is LinkProblem.SLOW and link:
        return (
            f"{subject} runs at {link.gbps:g} of {fault.expected_gbps:g} Gb/s ({link.width}X at "
            f"{link.lane_gbps:g} Gb/s a lane).{doubt} Check the cable and both transceivers."
        )
    if fault.problem is LinkProblem.NOT_ACTIVE and link:
        part = "subnet manager" if link.physical_state == "LinkUp" else "cable and transceivers"
        return f"{subject} is not active ({link.state}, {link.physical_state}). Check the {part}."
    if fault.problem is LinkProblem.SILENT:
        return (
            f"{subject} is up, but the device at its other end did not answer. Check that device."
        )
    if fault.problem is LinkProblem.MISCABLED:
        if fault.belongs_on:
            return f"{subject} is miscabled: similar cables go to {fault.belongs_on}.{doubt}"
        return f"{subject} is not part of the pattern that the other switches follow.{doubt}"
    if fault.problem is LinkProblem.SWITCH_MISSING:
        name = f" By the names of the others, it is {fault.switch}." if fault.switch else ""
        ports = listed((at.label for at in fault.free_above), most=4)
        return (
            f"The switch that serves {fault.nic} of {brief_ranges(fault.cut_off)} is not listed: "
            f"it is off, is disconnected or did not answer.{name}{doubt} "
            "Check its power and its uplinks" + (f", which may be on {ports}." if ports else ".")
        )
    if not near:
        return f"{far} lacks a link that similar hosts have.{doubt} Check its cables and NICs."
    peers = "hosts" if fault.node else "switches"
    return f"{subject} is missing: similar {peers} have one.{doubt} Check the cable and both ends."


def _as_json(fault: LinkFault) -> JsonValue:
    return {
        "code": fault.problem.value,
        "switch": fault.switch,
        "port": fault.port,
        "node": fault.node,
        "nic": fault.nic,
        "peer": fault.peer,
        "peerPort": fault.peer_port,
        "rateGbps": fault.link.gbps if fault.link else None,
        "expectedGbps": fault.expected_gbps,
        "belongsOn": fault.belongs_on,
        "cutOff": list(fault.cut_off),
    }
