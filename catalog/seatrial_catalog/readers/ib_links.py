"""The links of an InfiniBand fabric, as ibnetdiscover and iblinkinfo list them.

Both tools list each cable from both of its ends. That is how a listing is known to be whole.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

LANE_GBPS = {
    "SDR": 2.5,
    "DDR": 5,
    "QDR": 10,
    "FDR10": 10,
    "FDR": 14,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}
"""As ibstat counts them, without the bits that the encoding adds."""

_ID = r'"([SHR]-[0-9a-fA-F]{1,16})"'
_RECORD = re.compile(rf'\b(?:Switch|Ca|Rt)\s++\d++\s++{_ID}\s++#\s++"([^"]{{0,128}})"')
_PORT = re.compile(
    rf"\[(\d{{1,3}})\](?:\[ext \d++\])?+(?:\(\w{{1,16}}\))?+\s*+{_ID}\[(\d{{1,3}})\]"
    r'[^"]{0,128}"([^"]{0,128})"'
)
_END = r"(SW|CA)\s++(\d{1,5})\s++(\d{1,3})\s++0x([0-9a-fA-F]{1,16})"
_LISTED = re.compile(rf"\b{_END}([^(]{{1,32}})- {_END}\s++\( '([^']*+)' - '([^']*+)' \)")
DISCOVERED = re.compile(f"{_RECORD.pattern}|{_LISTED.pattern}")
_LID = re.compile(r"\blid (\d{1,5})")
_RATE = re.compile(r"\b(\d{1,2})x ?(FDR10|[A-Z]DR)\b")
_ORIGIN = re.compile(r"Initiated from node ([0-9a-fA-F]{16})")
_NO_ANSWER = re.compile(r"DR path slid \d++; dlid \d++; (0(?:,\d{1,3}){0,63})")
_GAVE_UP = re.compile(r"iberror: |ibpanic: |discover failed")

_HEADING = re.compile(r"\b(?:Switch:? 0x([0-9a-fA-F]{16})|CA:|Router:) (.{0,128}):$")
LINK_LINE = re.compile(
    r'(?:0x(?P<guid>[0-9a-fA-F]{16})\s++"(?P<name>[^"]{0,128})"\s++)?'
    r"\b(?P<lid>\d{1,5})\s++(?P<port>\d{1,3})\[[ \d]{0,3}\]\s++==\((?P<link>[^=]{1,120})==>"
    r"(?:\s++(?:0x\w{16}\s++)?(?P<far_lid>\d{1,5})\s++(?P<far_port>\d{1,3})\[[ \d]{0,3}\]"
    r'\s++"(?P<far>[^"]{0,128})"|\s++(?:\[ *+\] ""|"Port not available"))'
)
_STATES = re.compile(r"(\w++)/\s*+([\w ]++)\)")
_WIDTH = re.compile(r"\s*+(\d{1,2})X")
_SPEED = re.compile(r"(\d{1,3}(?:\.\d{1,6})?) Gbps")
_LIKE_A_SWITCH = re.compile(r"MF\d++;|Quantum|Switch|Infiniscale", re.IGNORECASE)
_MOST_ADAPTER_PORTS = 2
_MAX_LISTINGS = 100


class End(NamedTuple):
    device: str
    port: int


@dataclass(slots=True)
class FabricDevice:
    description: str
    is_switch: bool
    guid: int | None = None
    lid: int | None = None


@dataclass(frozen=True, slots=True)
class Link:
    """As one of its ends sees it."""

    far: End | None
    width: int | None = None
    lane_gbps: float | None = None
    state: str = "Active"
    physical_state: str = "LinkUp"
    best_lane_gbps: float | None = None
    """What both ends support, where iblinkinfo says that it is more."""

    @property
    def gbps(self) -> float | None:
        return self.width * self.lane_gbps if self.width and self.lane_gbps else None


@dataclass(slots=True)
class Listing:
    devices: dict[str, FabricDevice] = field(default_factory=dict)
    links: dict[End, Link] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)
    """Devices that are cabled, and whose own side of the cable is not in the listing."""
    origin: str | None = None
    unanswered: list[tuple[int, ...]] = field(default_factory=list)
    """The ports by which each query that failed left the origin, and each switch after it."""
    garbled: bool = False
    is_port_list: bool = False


def read_ibnetdiscover(text: str) -> list[Listing]:
    """Its default form, and the port list of `-p`. Each run of the tool is a listing."""
    listings, current = [Listing()], None
    recorded: set[str] = set()
    for line in text.split("\n"):
        listing = listings[-1]
        if current and (port := _PORT.search(line)):
            far = _identity(port[2])
            listing.devices.setdefault(far, FabricDevice(port[4], far[0] == "S", int(far[2:], 16)))
            link = Link(End(far, int(port[3])), *_rate(line[port.end() :]))
            listing.links[End(current, int(port[1]))] = link
        elif record := _RECORD.search(line):
            current = _identity(record[1])
            if current in recorded:
                listing, recorded = _next(listings), set()
            recorded.add(current)
            lid = _LID.search(line, record.end())
            listing.devices[current] = FabricDevice(
                record[2], current[0] == "S", int(current[2:], 16), int(lid[1]) if lid else None
            )
        elif cable := _LISTED.search(line):
            _add_listed(cable, listings)
        elif origin := _ORIGIN.search(line):
            listing.origin = listing.origin or origin[1].lower()
        else:
            _note_trouble(line, listing)
    for listing in listings:
        _check_whole(listing, list(listing.devices))
    return [listing for listing in listings if listing.devices]


def read_iblinkinfo(text: str) -> list[Listing]:
    """Its default form, the lines of `-l`, and listings of the switches alone."""
    listings, heading = [Listing()], None
    for line in text.split("\n"):
        if "==(" not in line:
            if found := _HEADING.search(line.rstrip()):
                heading = found
            else:
                _note_trouble(line, listings[-1])
        elif "Link info:" not in line:
            row = LINK_LINE.search(line)
            if row and row["guid"]:
                name = row["name"].strip()
                device = FabricDevice(name, bool(_LIKE_A_SWITCH.search(name)), int(row["guid"], 16))
            elif row and heading:
                guid = int(heading[1], 16) if heading[1] else None
                device = FabricDevice(heading[2].strip(), guid is not None, guid)
            else:
                listings[-1].garbled = True
                continue
            _add_row(row, device, listings)
    for listing in listings:
        _settle_kinds(listing)
    return [listing for listing in listings if listing.links or (listing.garbled and heading)]


def nominal_lane_gbps(signalling_gbps: float) -> float | None:
    return max((rate for rate in LANE_GBPS.values() if rate <= signalling_gbps), default=None)


def _identity(printed: str) -> str:
    return printed[:2] + printed[2:].lower()


def _rate(text: str) -> tuple[int | None, float | None]:
    found = _RATE.search(text)
    return (int(found[1]), LANE_GBPS.get(found[2])) if found else (None, None)


def _next(listings: list[Listing]) -> Listing:
    if len(listings) < _MAX_LISTINGS:
        listings.append(Listing())
    else:
        listings[-1].garbled = True
    return listings[-1]


def _add_listed(cable: re.Match[str], listings: list[Listing]) -> None:
    ends, devices = [], {}
    for at, description in ((1, cable[10]), (6, cable[11])):
        kind, lid, port, guid = cable.group(at, at + 1, at + 2, at + 3)
        ends.append(End(_identity(f"{'S' if kind == 'SW' else 'H'}-{guid}"), int(port)))
        devices[ends[-1].device] = FabricDevice(description, kind == "SW", int(guid, 16), int(lid))
    listing = _next(listings) if ends[0] in listings[-1].links else listings[-1]
    listing.devices |= devices
    listing.is_port_list = True
    listing.links[ends[0]] = Link(ends[1], *_rate(cable[5]))


def _add_row(row: re.Match[str], device: FabricDevice, listings: list[Listing]) -> None:
    # The far end of a row has no GUID, so a device goes by its LID and description.
    device.lid = int(row["lid"])
    near = End(f"{device.lid} {device.description}", int(row["port"]))
    listing = _next(listings) if near in listings[-1].links else listings[-1]
    listing.devices[near.device] = device
    far = None
    if row["far_lid"]:
        name, lid = row["far"].strip(), int(row["far_lid"])
        far = End(f"{lid} {name}", int(row["far_port"]))
        listing.devices.setdefault(
            far.device, FabricDevice(name, bool(_LIKE_A_SWITCH.search(name)), lid=lid)
        )
    if not (states := _STATES.search(row["link"])):
        listing.garbled = True
        return
    width, speed = _WIDTH.match(row["link"]), _SPEED.search(row["link"])
    best = _SPEED.search(row.string, row.end())
    listing.links[near] = Link(
        far,
        int(width[1]) if width else None,
        nominal_lane_gbps(float(speed[1])) if speed else None,
        state=states[1],
        physical_state=states[2].strip(),
        best_lane_gbps=nominal_lane_gbps(float(best[1])) if best else None,
    )


def _settle_kinds(listing: Listing) -> None:
    """A row does not say what kind of device it is about. An adapter has few ports."""
    ends = {*listing.links, *(link.far for link in listing.links.values() if link.far)}
    for device, ports in Counter(end.device for end in ends).items():
        listing.devices[device].is_switch |= ports > _MOST_ADAPTER_PORTS
    lists_adapters = any(not listing.devices[end.device].is_switch for end in listing.links)
    devices = listing.devices.items()
    _check_whole(listing, [key for key, one in devices if one.is_switch or lists_adapters])


def _check_whole(listing: Listing, due: list[str]) -> None:
    listing.unlisted = sorted(set(_one_sided(listing)).intersection(due))


def _one_sided(listing: Listing) -> Iterator[str]:
    for link in listing.links.values():
        if link.far and link.far not in listing.links:
            yield link.far.device


def _note_trouble(line: str, listing: Listing) -> None:
    if path := _NO_ANSWER.search(line):
        listing.unanswered.append(tuple(map(int, path[1].split(",")))[1:])
    elif _GAVE_UP.search(line):
        listing.garbled = True
