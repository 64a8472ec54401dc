"""NCCL's own log: which network it chose, and what its errors implicate."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from seatrial_catalog.readers.lines import excerpt, load_table, plain
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part

MAX_FINDINGS_PER_CODE = 16
_MAX_NAMES = 256
_MAX_HOSTS = 16_384

_NETWORK = re.compile(r"Using network ([A-Za-z][\w -]{0,40})$")
_CHANNEL = re.compile(r"([A-Za-z][\w -]{0,40})/\d+(?:\(\d+\))?(?:(/GDRDMA)|(?:/Shared)?$)")
_HCA = re.compile(r"\[\d+\]([\w.+-]{1,64}):\d+/(IB|RoCE)")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is ([A-Za-z]\w{0,31})")
_RDMA_OFF = re.compile(r"NCCL_IB_DISABLE set by environment to 1|NCCL_NET set by \w+ to Socket")
_REPORTER = re.compile(
    r"(?<![\w.-])([\w.-]{1,255})(?::\d+:\d+ \[-?\d+\]|: Test (?:NCCL|CUDA|HIP|timeout))"
)
_PEER = re.compile(r"(?:peer|onnect to) ([\w.:%-]{1,255})<\d+>")
_NIC = re.compile(r"\bhca ([\w.-]{1,64})|(?:on dev|NET/IB ?:) ([\w.-]{1,64}):(\d+)")
_SAYING = re.compile(r"NCCL WARN |(?=Test (?:NCCL|CUDA|HIP|timeout))")
_ALIASES = {"fastrak": "tcpxo", "gpudirecttcpx": "tcpx", "tcp": "socket"}
_TCP_PROVIDERS = frozenset({"tcp", "sockets", "net", "udp"})
"""Those of libfabric that use the kernel's network stack."""


@dataclass(frozen=True, slots=True)
class ErrorLine:
    host: str
    """Empty where the line names none."""
    is_launch_mistake: bool = False
    is_echo: bool = False


@dataclass(frozen=True, slots=True)
class NetworkChannel:
    host: str
    gpu_direct: bool


@dataclass(frozen=True, slots=True)
class TcpProvider:
    """NCCL's libfabric plugin found nothing better than TCP."""


@dataclass(frozen=True, slots=True)
class NcclLog:
    transport: str | None = None
    """`ib`, `roce`, `efa`, `socket` or another lower-case name. Any rank on TCP makes it TCP."""
    gdrdma: bool | None = None
    """Whether every network channel bypassed host memory. None if the log shows no channel."""
    any_gdrdma: bool = False
    hcas: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    rdma_disabled: bool = False
    """The user asked for TCP, so it was no fallback."""
    multi_node_nvlink: bool = False
    setup_error: Finding | None = None
    """An error that comes of the host's software or settings, and says nothing of its hardware."""
    nic_errors: frozenset[tuple[str, str]] = frozenset()
    """Each host that reported a failure on a NIC of its own, with that NIC."""
    local_errors: frozenset[str] = frozenset()
    """The hosts that reported an error which no other host can have caused."""
    gpu_direct: Mapping[str, bool] = field(default_factory=dict)
    """For each host with a network channel, whether any of them bypassed host memory."""
    tcp_provider: bool = False

    @property
    def only_nvlink(self) -> bool:
        """Multi-node NVLink joined the hosts, and no channel used the network."""
        return self.multi_node_nvlink and self.gdrdma is None


@dataclass(frozen=True, slots=True)
class _Rule:
    code: str
    text: str
    status: str
    message: str
    when: str = ""
    names_nic: bool = False
    aftermath: bool = False
    local: bool = False
    setup: bool = False
    launch: bool = False
    echo: bool = False


def read_nccl_log(lines: Iterable[str]) -> NcclLog:
    reader = NcclLogReader()
    for line in lines:
        reader.feed(plain(line))
    return reader.result()


class NcclLogReader:
    """Takes `plain` lines one at a time, in bounded memory."""

    def __init__(self) -> None:
        self._networks: set[str] = set()
        self._providers: set[str] = set()
        self._link_layers: dict[str, str] = {}
        self._gdrdma: bool | None = None
        self._rdma_disabled = self._any_gdrdma = False
        self._saw_gids = self._saw_mnnvl = False
        self._findings: dict[Finding, _Rule] = {}
        self._nic_errors: set[tuple[str, str]] = set()
        self._local_errors: set[str] = set()
        self._gpu_direct: dict[str, bool] = {}
        self._per_code: Counter[str] = Counter()

    def feed(self, line: str) -> ErrorLine | NetworkChannel | TcpProvider | None:
        """Returns what the line reports, for a caller that must know which run it belongs to."""
        # NCCL also logs at INFO what it goes on to retry, in the same words as the final error.
        if "NCCL INFO" in line and "NCCL WARN" not in line and ": Test " not in line:
            self._saw_mnnvl = self._saw_mnnvl or "via P2P/MNNVL" in line
            if "NET" in line or "Using network" in line or "IB_DISABLE" in line:
                return self._read_info(line)
            return None
        if not _any_rule().search(line):
            return None
        for rule in _rules():
            if rule.text in line and re.search(rule.when, line):
                reporter = _REPORTER.search(line)
                host = reporter[1] if reporter else ""
                self._read_error(rule, line, host)
                is_error = rule.status == Status.FAIL or rule.launch
                return ErrorLine(host, rule.launch, rule.echo) if is_error else None
        return None

    def result(self) -> NcclLog:
        has_cause = any(
            rule.status == Status.FAIL and not rule.aftermath for rule in self._findings.values()
        )
        is_mislaunched = any(rule.launch for rule in self._findings.values())
        return NcclLog(
            transport=self._transport(),
            gdrdma=self._gdrdma,
            hcas=tuple(self._link_layers),
            findings=tuple(
                finding
                for finding, rule in self._findings.items()
                if not (rule.aftermath and has_cause) and not (rule.echo and is_mislaunched)
            ),
            rdma_disabled=self._rdma_disabled,
            any_gdrdma=self._any_gdrdma,
            multi_node_nvlink=self._saw_mnnvl,
            setup_error=next((one for one, rule in self._findings.items() if rule.setup), None),
            nic_errors=frozenset(self._nic_errors),
            local_errors=frozenset(self._local_errors),
            gpu_direct=dict(self._gpu_direct),
            tcp_provider=bool(self._providers & _TCP_PROVIDERS),
        )

    def _read_info(self, line: str) -> NetworkChannel | TcpProvider | None:
        if (start := line.find("via NET/")) >= 0:
            if channel := _CHANNEL.match(line, start + len("via NET/")):
                _remember(self._networks, channel[1])
                self._gdrdma = bool(channel[2]) and self._gdrdma is not False
                self._any_gdrdma |= bool(channel[2])
                seen = NetworkChannel(_logger(line), bool(channel[2]))
                note_channel(self._gpu_direct, seen)
                return seen
        elif network := _NETWORK.search(line):
            _remember(self._networks, network[1])
        elif provider := _PROVIDER.search(line):
            _remember(self._providers, provider[1].lower())
            return TcpProvider() if provider[1].lower() in _TCP_PROVIDERS else None
        elif "IB : Using" in line and len(self._link_layers) < _MAX_NAMES:
            for merged, layer in _HCA.findall(line):
                self._link_layers |= dict.fromkeys(map(_device, merged.split("+")), layer)
        elif _RDMA_OFF.search(line):
            self._rdma_disabled = True
        return None

    def _read_error(self, rule: _Rule, line: str, host: str) -> None:
        self._saw_gids = self._saw_gids or "localGid" in line
        if rule.local and host:
            _remember(self._local_errors, host)
        if self._per_code[rule.code] >= MAX_FINDINGS_PER_CODE:
            return
        peer, saying = _PEER.search(line), _SAYING.search(line)
        finding = Finding(
            status=Status(rule.status),
            code=rule.code,
            entity=_local_nic(line) if rule.names_nic else None,
            message=rule.message.format(
                host=host or "A rank",
                peer=peer[1] if peer else "a peer",
                line=excerpt(line[saying.end() if saying else line.index(rule.text) :]),
            ),
        )
        if finding not in self._findings:
            self._findings[finding] = rule
            self._per_code[rule.code] += 1
            if host and finding.entity and finding.status is Status.FAIL:
                self._nic_errors.add((host, finding.entity.value.partition("/")[0]))

    def _transport(self) -> str | None:
        names = {self._name(network) for network in self._networks}
        # NCCL 2.4 never says which network it chose, and lists sockets beside the real one.
        if not names and self._providers:
            names = {self._name("libfabric")}
        elif not names and self._link_layers:
            names = {self._name("ib")}
        return "socket" if "socket" in names else min(names, default=None)

    def _name(self, network: str) -> str:
        name = re.sub(r"[_ ]v\d+$", "", network.lower())
        if name in ("ib", "ibext", "gib", "nccl rdma plugin"):
            layers = Counter(self._link_layers.values())
            is_roce = layers["RoCE"] > layers["IB"] if layers else self._saw_gids
            return "roce" if is_roce else "ib"
        if "libfabric" in name or name == "ofi":
            on_tcp = self._providers & _TCP_PROVIDERS
            name = "socket" if on_tcp else min(self._providers, default="libfabric")
        return _ALIASES.get(name, name.replace(" ", "-"))


def note_channel(gpu_direct: dict[str, bool], channel: NetworkChannel) -> None:
    """A GPU far from its NIC rightly goes through host memory, so one channel clears its host."""
    if channel.host in gpu_direct or len(gpu_direct) < _MAX_HOSTS:
        gpu_direct[channel.host] = channel.gpu_direct or gpu_direct.get(channel.host, False)


def _logger(line: str) -> str:
    """The host of an INFO line. There are millions, so the search starts close to it."""
    end = line.rfind("NCCL INFO", 0, line.find("via NET/"))
    word = line.rfind(" ", 0, max(line.rfind(" [", 0, end), 0)) + 1
    found = _REPORTER.search(line, word, end)
    return found[1] if found else ""


def _remember(names: set[str], name: str) -> None:
    if len(names) < _MAX_NAMES:
        names.add(name)


def _device(name: str) -> str:
    """NCCL lists a ConnectX-8's Data Direct path under a name of its own."""
    return name.removesuffix("_dma")


def _local_nic(line: str) -> Part | None:
    named = _NIC.search(line)
    if named is None:
        return None
    if named[1]:
        return Part(type="NIC", value=_device(named[1]))
    return Part(type="NICPort", value=f"{_device(named[2])}/{named[3]}")


@cache
def _rules() -> tuple[_Rule, ...]:
    return tuple(_Rule(**row) for row in load_table("nccl_errors"))


@cache
def _any_rule() -> re.Pattern[str]:
    return re.compile("|".join(re.escape(rule.text) for rule in _rules()))
