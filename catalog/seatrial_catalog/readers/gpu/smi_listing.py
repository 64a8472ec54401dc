"""What `nvidia-smi -q` printed, as text or XML, alone or inside an nvidia-bug-report log."""

import re
from dataclasses import dataclass, field
from functools import cache
from xml.parsers import expat

from seatrial_catalog.readers.gpu.facts import NvlinkState, NvmlError
from seatrial_catalog.readers.lines import load_table
from seatrial_catalog.readers.senders import RECORD, ToolLines

REPORT_START, _REPORT_END = "Start of NVIDIA bug report log", "End of NVIDIA bug report log"
_XML_ROOT = "<nvidia_smi_log>"
_NO_DRIVER = "NVIDIA-SMI has failed because it couldn"
_NO_NVML = "Failed to initialize NVML: "
_NO_HANDLE = "Unable to determine the device handle for "
_ADDRESS = r"([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d)"

SMI_LINES = ToolLines(
    markers=(
        "Attached GPUs",
        "<gpu id=",
        "nvidia_smi_log>",
        "NVIDIA bug report log",
        " (UUID: GPU-",
        _NO_DRIVER,
        _NO_NVML,
        _NO_HANDLE,
    ),
    opening=re.compile(
        rf"={{1,20}}NVSMI LOG|Attached GPUs\s+: \d|{_XML_ROOT}|{REPORT_START}"
        rf"|<\?xml(?=.*{_XML_ROOT})|(?P<quoted>{_NO_DRIVER}|{_NO_NVML}|{_NO_HANDLE})"
    ),
)
_GPU = re.compile(rf"GPU {_ADDRESS}")
_LOST = re.compile(rf"{_NO_HANDLE}(?i:GPU) ?(?:\d+: )?{_ADDRESS}?:? ?(.*)")
_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu {_ADDRESS}")
_LINKS_OF = re.compile(r"GPU \d+: .{1,100} \(UUID: (GPU-[\w-]+)\)")
_LINK = re.compile(r"Link (\d\d?): (?:(<inactive>)|[\d.]+ GB/s|<?(?i:sleep)>?)")
_NO_LINKS = "NVML: Unable to retrieve NVLink information as all links are"
_UNAME = re.compile(r"uname: +Linux ([A-Za-z0-9][\w.-]{0,254}) ")
_MAX_DEPTH, _MAX_VALUE = 8, 100
_MOST_GPUS = 64
"""Of one host. It bounds the search for a GPU that is named again."""
_ERRORS = {
    "gpu is lost": NvmlError.GPU_IS_LOST,
    "gpu requires reset": NvmlError.RESET_REQUIRED,
    "insufficient external power": NvmlError.INSUFFICIENT_POWER,
    "insufficient permissions": NvmlError.NO_PERMISSION,
    "driver not loaded": NvmlError.DRIVER_NOT_LOADED,
    "driver/library version mismatch": NvmlError.VERSION_MISMATCH,
}
_FATAL = (NvmlError.GPU_IS_LOST, NvmlError.RESET_REQUIRED, NvmlError.INSUFFICIENT_POWER)


@dataclass(slots=True)
class ListedGpu:
    address: str | None
    values: dict[str, str] = field(default_factory=dict)
    """By their names in `data/nvidia_smi.yaml`."""
    error: NvmlError | None = None
    inforom_corrupt: bool = False
    links: dict[int, NvlinkState] | None = None
    """From `nvidia-smi nvlink --status`, which a bug report also runs."""

    def note(self, place: str, value: str) -> None:
        if (error := error_named(value)) in _FATAL:
            self.error = error
        name = _names().get(place.lower())
        # The XML can give one value under two names, of which only one applies.
        if name and self.values.get(name, "N/A") == "N/A":
            self.values[name] = value[:_MAX_VALUE]


@dataclass(slots=True)
class SmiListing:
    host: str | None = None
    driver: str | None = None
    attached: int | None = None
    gpus: list[ListedGpu] = field(default_factory=list)
    error: NvmlError | None = None
    """Why nvidia-smi could not start."""
    is_cut: bool = False


def error_named(text: str) -> NvmlError | None:
    return _ERRORS.get(text[:_MAX_VALUE].strip("[]").partition(".")[0].lower())


class SmiParser:
    """Takes one sender's lines."""

    def __init__(self) -> None:
        self.size = 0
        self._listings: list[SmiListing] = []
        self._report: SmiListing | None = None
        """The bug report that has begun and not ended. All that it holds is one listing."""
        self._gpu: ListedGpu | None = None
        self._linked: ListedGpu | None = None
        self._margin = 0
        self._sections: list[tuple[int, str]] = []
        self._xml: _XmlParser | None = None

    def listings(self) -> list[SmiListing]:
        return self._listings

    def feed(self, line: str) -> None:
        text = line.lstrip()
        if _XML_ROOT in text:
            # Reading starts after any DOCTYPE, so no entity is ever declared or fetched.
            self._xml = _XmlParser(self._begin())
            text = text[text.index(_XML_ROOT) :]
        if self._xml:
            before = self._xml.size
            is_open = self._xml.feed(text)
            self.size += self._xml.size - before
            self._xml = self._xml if is_open else None
            if text.startswith("<"):
                return
        indent = len(line.expandtabs()) - len(text.expandtabs())
        if self._gpu and indent > self._margin:
            self._read_value(self._gpu, indent, text)
        elif gpu := _GPU.fullmatch(text):
            self._gpu, self._margin, self._sections = self._add(_short(gpu[1])), indent, []
        elif not (self._read_heading(text) or self._read_error(text)):
            self._read_report(text)

    def _read_value(self, gpu: ListedGpu, indent: int, text: str) -> None:
        name, _, value = text.partition(":")
        while self._sections and self._sections[-1][0] >= indent:
            self._sections.pop()
        if len(self._sections) < _MAX_DEPTH:
            self._sections.append((indent, name[:_MAX_VALUE].strip()))
            before = len(gpu.values)
            gpu.note("/".join(name for _, name in self._sections), value.strip())
            self.size += len(gpu.values) - before

    def _read_heading(self, text: str) -> bool:
        name, _, value = (part.strip() for part in text.partition(":"))
        if name.strip("=") == "NVSMI LOG":
            self._begin()
        elif name in ("Driver Version", "KMD Version") and self._listings:
            self._listings[-1].driver = self._listings[-1].driver or value[:_MAX_VALUE]
        elif name == "Attached GPUs" and (count := _count(value)) is not None:
            is_new = not self._listings or self._listings[-1].attached is not None
            (self._begin() if is_new else self._listings[-1]).attached = count
        elif name == "Attached Units" and not self._report and self._listings:
            # `-q -u` has the same banner, and is about enclosures.
            if self._listings[-1].attached is None and not self._listings[-1].gpus:
                self._listings.pop()
        else:
            return False
        return True

    def _read_error(self, text: str) -> bool:
        if text.startswith(_NO_DRIVER):
            self._begin().error = NvmlError.DRIVER_NOT_LOADED
        elif text.startswith(_NO_NVML):
            self._begin().error = error_named(text.removeprefix(_NO_NVML)) or NvmlError.UNKNOWN
        elif lost := _LOST.match(text):
            gpu = self._add(lost[1] and _short(lost[1]))
            is_unknown = lost[2].startswith("Unknown Error")
            otherwise = NvmlError.UNKNOWN if is_unknown else NvmlError.NOT_SUPPORTED
            gpu.error, self._gpu = error_named(lost[2]) or otherwise, None
        elif corrupt := _INFOROM.match(text):
            self._add(_short(corrupt[1])).inforom_corrupt = True
        else:
            return False
        return True

    def _read_report(self, text: str) -> None:
        if text.startswith(REPORT_START):
            self._report = None
            self._report = self._begin()
            self._report.is_cut = True
        elif text.startswith(_REPORT_END) and self._report:
            self._report.is_cut, self._report = False, None
        elif self._report and (uname := _UNAME.match(text)):
            self._report.host = self._report.host or uname[1]
        elif self._listings and (named := _LINKS_OF.fullmatch(text)):
            gpus = self._listings[-1].gpus[-_MOST_GPUS:]
            self._linked = next((g for g in gpus if g.values.get("uuid") == named[1]), None)
            self._gpu = None
        elif self._linked and (link := _LINK.fullmatch(text)):
            state = NvlinkState.DOWN if link[2] else NvlinkState.ACTIVE
            self._linked.links = (self._linked.links or {}) | {int(link[1]): state}
            self.size += 1
        elif self._linked and text.startswith(_NO_LINKS):
            self._linked.links = {}
        elif text.startswith("____") or (self._gpu and "last_section" in self._gpu.values):
            self._gpu = self._linked = None

    def _begin(self) -> SmiListing:
        self._gpu = self._linked = self._xml = None
        if self._report:
            return self._report
        self._listings.append(SmiListing())
        self.size += RECORD
        return self._listings[-1]

    def _add(self, address: str | None) -> ListedGpu:
        gpus = (self._listings[-1] if self._listings else self._begin()).gpus
        for gpu in gpus[-_MOST_GPUS:]:
            if gpu.address == address:
                return gpu
        gpus.append(ListedGpu(address))
        self.size += RECORD
        return gpus[-1]


class _XmlParser:
    def __init__(self, listing: SmiListing) -> None:
        self.size = 0
        self._listing, self._was_cut = listing, listing.is_cut
        listing.is_cut = True
        self._path: list[str] = []
        self._text = ""
        self._has_ended = False
        self._expat = expat.ParserCreate()
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._characters

    def feed(self, text: str) -> bool:
        """Whether the document goes on."""
        # nvidia-smi does not escape a process's name, and lists thousands of clocks.
        if text.startswith(("<process_name>", "<supported_graphics")) and text.count("</") == 1:
            return True
        try:
            self._expat.Parse(f"{text}\n".encode(errors="replace"))
        except (expat.ExpatError, RecursionError):
            return False
        return not self._has_ended

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._path) > _MAX_DEPTH * 2:
            raise RecursionError
        self._path.append(name)
        self._text = ""
        if self._path[1:] == ["gpu"]:
            address = re.fullmatch(_ADDRESS, attributes.get("id", ""))
            self._listing.gpus.append(ListedGpu(_short(address[1]) if address else None))
            self.size += 3 * RECORD

    def _characters(self, text: str) -> None:
        self._text = (self._text + text).lstrip()[:_MAX_VALUE]

    def _end(self, _: str) -> None:
        value, self._text = self._text.strip(), ""
        match self._path[1:]:
            case []:
                self._has_ended, self._listing.is_cut = True, self._was_cut
            case ["driver_version" | "kmd_version"]:
                self._listing.driver = value
            case ["attached_gpus"]:
                self._listing.attached = _count(value)
            case ["gpu", *place]:
                self._listing.gpus[-1].note("/".join(place), value)
        self._path.pop()


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,4}", text) else None


def _short(address: str) -> str:
    """As the kernel and the probes write it."""
    domain, _, rest = address.lower().partition(":")
    return f"{int(domain, 16):04x}:{rest}"


@cache
def _names() -> dict[str, str]:
    fields = load_table("nvidia_smi")["fields"]
    return {place.lower(): name for name, places in fields.items() for place in places}
