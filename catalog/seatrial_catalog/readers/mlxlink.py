"""What `mlxlink` says of a port. Its text and its JSON have the same sections and field names."""

import re
from dataclasses import dataclass, field
from typing import Any

from seatrial_catalog.readers.ib_links import LANE_GBPS
from seatrial_catalog.readers.json_text import json_objects
from seatrial_catalog.readers.line_tags import Tag, tag_of
from seatrial_catalog.readers.lines import excerpt

OPERATION, COUNTERS = "Operational Info", "Physical Counters and BER Info"
MODULE, EYE = "Module Info", "EYE Opening Info"
MARKERS = (OPERATION, "Troubleshooting Info", COUNTERS)
RANGED = (
    "Temperature [C]",
    "Voltage [mV]",
    "Bias Current [mA]",
    "Rx Power Current [dBm]",
    "Tx Power Current [dBm]",
)
FLAGS = ("Module FW Fault", "DataPath FW Fault", "Tx Fault [per lane]", "Rx LOS [per lane]")
EYE_GRADES = ("Physical Grade", "Initial FOM", "Last FOM")
_KEYS = (
    *("State", "Physical state", "Speed", "Width", "Loopback Mode"),
    *("Enabled Link Speed", "Supported Cable Speed", "Status Opcode", "Recommendation"),
    *("Symbol Errors", "Symbol BER", "Effective Physical Errors", "Effective Physical BER"),
    *("Raw Physical BER", "Link Down Counter", "Link Error Recovery Counter", "Identifier"),
    *RANGED,
    *FLAGS,
    *EYE_GRADES,
)
# A key can be the end of a later one, such as `Module State`, so its first value is kept.
_FIELD = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, _KEYS))})(?: \(Ext\.\))?\s*+:\s++(\S.*)")
_SECTION = re.compile(rf"(?<![\w\"])({'|'.join((*MARKERS, MODULE, EYE))})$")
_COMMAND = re.compile(r"\b(?:mlx|mst)link\b.{0,200}?\s(?:-d|--device)[ =]([\w.:/-]{1,80})")
_ERROR = re.compile(r"(?<!\S)-E- .*")
_IN_JSON = re.compile(rf'"{OPERATION}"\s*+:')
_SPEED = re.compile(r"(?:IB-)?(FDR10|[A-Z]DR)|(\d{1,4})G", re.IGNORECASE)
_LANES = re.compile(r"(\d{1,2})[xX]")


@dataclass(slots=True)
class LinkReport:
    host: str | None = None
    device: str | None = None
    """Known only where the file has the command."""
    sections: set[str] = field(default_factory=set)
    fields: dict[str, str] = field(default_factory=dict)
    error: str | None = None

    @property
    def is_active(self) -> bool:
        return self.fields.get("State", "").casefold().startswith("active")

    @property
    def lanes(self) -> int | None:
        found = _LANES.match(self.fields.get("Width", ""))
        return int(found[1]) if found else None

    @property
    def gbps(self) -> float | None:
        return self._rate(_SPEED.match(self.fields.get("Speed", "")))

    @property
    def best_gbps(self) -> float | None:
        """The fastest that both the port and its cable allow."""
        port, cable = (
            {self._rate(speed) or 0 for speed in _SPEED.finditer(text.partition("(")[2])}
            for key in ("Enabled Link Speed", "Supported Cable Speed")
            for text in [self.fields.get(key, "")]
        )
        return max(port & cable, default=None)

    def _rate(self, speed: re.Match[str] | None) -> float | None:
        """InfiniBand names the speed of a lane, and Ethernet that of the link."""
        if speed and speed[2]:
            return float(speed[2])
        return (LANE_GBPS.get(speed[1].upper(), 0) * (self.lanes or 0) or None) if speed else None


def read_mlxlink(text: str) -> list[LinkReport]:
    return _from_json(text) if _IN_JSON.search(text) else _from_text(text)


def _from_text(text: str) -> list[LinkReport]:
    reports: list[LinkReport] = []
    current: dict[Tag, LinkReport] = {}
    device, errors = None, []
    for line in map(str.rstrip, text.split("\n")):
        if found := _SECTION.search(line):
            tag = tag_of(line, found.start())
            is_new = tag not in current or found[1] in current[tag].sections
            if is_new and found[1] in MARKERS:
                current[tag], device = LinkReport(tag.host, device), None
                reports.append(current[tag])
            if tag in current:
                current[tag].sections.add(found[1])
        elif found := _COMMAND.search(line):
            device = found[1]
        elif found := _ERROR.search(line):
            host = tag_of(line, found.start()).host
            errors.append(LinkReport(host, device, error=excerpt(found[0])))
            device = None
        elif (found := _FIELD.search(line)) and (
            report := current.get(tag_of(line, found.start()))
        ):
            report.fields.setdefault(found[1], excerpt(found[2]))
    return reports + errors if reports else []


def _from_json(text: str) -> list[LinkReport]:
    streams: dict[Tag, list[str]] = {}
    for line in text.split("\n"):
        tag = tag_of(line, len(line))
        streams.setdefault(tag, []).append(
            line.lstrip().removeprefix(tag.text) if tag.text else line
        )
    reports = []
    for tag, lines in streams.items():
        own = "\n".join(lines)
        if error := _ERROR.search(own):
            reports.append(LinkReport(tag.host, error=excerpt(error[0])))
        if "{" not in own:
            continue
        documents, trouble = json_objects(own)
        found = [
            _of_document(one, tag.host) for one in documents if "status" in one or "result" in one
        ]
        devices = _COMMAND.findall(own)
        for report, device in zip(
            found, devices if len(devices) == len(found) else (), strict=False
        ):
            report.device = device
        reports += found
        if trouble:
            reports.append(LinkReport(tag.host, error=trouble))
    return reports or [LinkReport(error="its JSON has a form that no known release prints")]


def _of_document(document: dict[str, Any], host: str | None) -> LinkReport:
    report, status = LinkReport(host), _mapping(document.get("status"))
    if status.get("code", 0) not in (0, "0"):
        report.error = excerpt(str(status.get("message")))
    for section, fields in _mapping(_mapping(document.get("result")).get("output")).items():
        if section in (*MARKERS, MODULE, EYE, "Supported Info"):
            report.sections.add(section)
            for key, value in _mapping(fields).items():
                lanes = _mapping(value).get("values", value)
                told = ",".join(map(str, lanes)) if isinstance(lanes, list) else str(lanes)
                report.fields.setdefault(key.removesuffix(" (Ext.)"), excerpt(told))
    return report


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
