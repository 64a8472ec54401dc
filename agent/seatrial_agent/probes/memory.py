"""What the probes remember of this boot, so that a restart of the agent forgets no fault."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field, ValidationError

from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import Fabric, Gpu
from seatrial_common.durable import replace_file
from seatrial_common.errors import InputError
from seatrial_common.model import Model
from seatrial_common.state_directory import refuse_if_newer

WINDOW_SECONDS = 3600
"""How long a counter's rise is held against a part."""
_BUCKET_SECONDS = 300
_MOST_CARDS = 256
"""Virtual functions come and go with pods."""

log = logging.getLogger(__name__)


class _Mutable(Model):
    model_config = ConfigDict(frozen=False)


class Counters(_Mutable):
    """Turns lifetime counters, which prove nothing, into their rise over the last hour."""

    last: dict[str, int] = {}
    rises: dict[str, dict[int, int]] = {}
    """By counter, then by the five minutes in which it rose."""

    def observe(self, part: str, values: Mapping[str, int], now: float) -> dict[str, int]:
        bucket = int(now // _BUCKET_SECONDS)
        oldest = bucket - WINDOW_SECONDS // _BUCKET_SECONDS
        risen = {}
        for name, value in values.items():
            key = f"{part} {name}"
            change = value - self.last.get(key, value)
            self.last[key] = value
            history = {at: rise for at, rise in self.rises.pop(key, {}).items() if at >= oldest}
            # A decrease is a reset, from which counting goes on.
            if change > 0:
                history[bucket] = history.get(bucket, 0) + change
            if history:
                self.rises[key] = history
                risen[name] = sum(history.values())
        return risen

    def forget(self, part: str) -> None:
        self.rises = {key: rise for key, rise in self.rises.items() if not key.startswith(part)}

    def rebase(self, part: str) -> None:
        """Do not count what has risen since the last reading."""
        self.last = {key: value for key, value in self.last.items() if not key.startswith(part)}


class LatchedRecord(Model):
    condition: str
    sequence: int
    text: str
    lines: int = 1


class LinkTrouble(_Mutable):
    """A link's finding, from its first bad reading until the link has been good for a while."""

    finding: Finding
    since: float
    """When it last turned bad or good."""
    readings: int = 1
    is_bad: bool = True
    is_confirmed: bool = False


class KernelMemory(_Mutable):
    cursor: int = -1
    """The sequence number of the last record judged."""
    records: list[LatchedRecord] = []
    awaiting_reset: dict[str, int] = {}
    """The cursor when the GPU at this address last needed a reset, or was seen to get one."""


class HostMemory(_Mutable):
    full_disks: list[str] = []
    down_since: dict[str, float] = {}
    """By path, since when it has not answered."""
    waiting: dict[str, tuple[str, str]] = {}
    """By path, a process that still waits for it and cannot be killed, and how far that got."""
    drives: dict[str, str] = {}
    """The NVMe drives seen, by PCI address."""
    uncorrected: dict[str, int] = {}
    """By DIMM, its count of errors at the last reading."""
    released: dict[str, int] = {}
    """The same, when an operator last cleared the node."""


class Lasting(_Mutable):
    """What a reboot must not erase, because a failed part may be missing after it."""

    mount_points: dict[str, str] = {}
    """By `--disk`, where its file system was mounted."""
    failed_disks: list[str] = []
    """The mount points of those that nobody named, and that broke."""
    failed_checks: list[str] = []
    """The site checks that failed, and have not passed since."""
    failed_dimms: list[str] = []
    """Those with an uncorrected error. A reboot resets their counters, and repairs nothing."""


class Memory(_Mutable):
    schema_version: Literal[1] = 1
    boot_id: str
    gpus: dict[str, Gpu] = {}
    """Every GPU seen, by PCI address, since one that is lost no longer says who it is."""
    hangs: dict[str, int] = {}
    """By GPU, or for the driver, how many sweeps in a row have had no answer."""
    driver: str | None = None
    """The last version that worked. If it then goes away, that is taken for an upgrade."""
    paused_at: float | None = None
    gpus_started_at: float = 0
    """When they were last reset, or their driver loaded. Every time here counts from the boot."""
    ports_started_at: float = 0
    cards_started_at: dict[str, float] = {}
    """By PCI address, when the kernel log shows that a NIC was loaded or reset."""
    ports_are_gone: bool = False
    links: list[LinkTrouble] = []
    places: dict[str, str] = {}
    """Where each of `ports` sits, in words, since one that is gone no longer says."""
    fabric: Fabric | None = None
    ports: dict[str, float] = {}
    """The fabric ports seen active, and at what rate, which tells a failed one from a spare."""
    earlier_ports: list[str] = []
    """Those of the boot before. A repair may leave so many unplugged that it looks deliberate."""
    was_cleared: bool = False
    """Whether an operator has cleared the node in this boot."""
    most_parts: dict[str, int] = {}
    """By type of part, the most that were there at once."""
    counters: Counters = Field(default_factory=Counters)
    kernel: KernelMemory = Field(default_factory=KernelMemory)
    host: HostMemory = Field(default_factory=HostMemory)
    lasting: Lasting = Field(default_factory=Lasting)

    def count(self, kind: str, parts: int) -> int:
        self.most_parts[kind] = max(self.most_parts.get(kind, 0), parts)
        return self.most_parts[kind]

    def note_card_start(self, address: str, at: float) -> None:
        self.cards_started_at.pop(address, None)
        recent = list(self.cards_started_at.items())[-_MOST_CARDS:]
        self.cards_started_at = dict(recent) | {address: at}

    def release(self) -> None:
        """Forget every fault and part, but not how far the log and the counters were read."""
        self.gpus, self.hangs, self.fabric, self.ports = {}, {}, None, {}
        self.most_parts, self.counters.rises, self.earlier_ports = {}, {}, []
        self.links = [link for link in self.links if link.is_bad]
        self.kernel.records, self.kernel.awaiting_reset = [], {}
        self.host.drives, self.host.full_disks = {}, []
        self.host.released = dict(self.host.uncorrected)
        self.lasting, self.was_cleared = Lasting(), True

    def for_next_boot(self, boot_id: str) -> "Memory":
        ports = max(list(self.ports), self.earlier_ports, key=len)
        # No probe can tell whether the DIMM was replaced, so only an operator releases these.
        records = [
            one.model_copy(update={"sequence": -1})
            for one in self.kernel.records
            if one.condition.partition(" ")[0] == "MemoryUncorrected"
        ]
        kernel = KernelMemory(records=records)
        return Memory(boot_id=boot_id, earlier_ports=ports, lasting=self.lasting, kernel=kernel)


class MemoryFile:
    """It changes often, so it is written without fsync, and a crash of the machine may damage it.

    The little that must outlast a reboot changes rarely, and also goes to a backup with fsync.
    """

    def __init__(self, state_dir: Path | None, boot_id: str) -> None:
        self._path = state_dir / "probes.json" if state_dir else None
        self.memory = self._load(boot_id) or Memory(boot_id=boot_id)
        self._saved = ""
        self._backed_up: str | None = None
        self.trouble: str | None = None

    def _load(self, boot_id: str) -> Memory | None:
        if self._path is None:
            return None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            content = self._path.read_bytes()
            refuse_if_newer(self._path, content, known=1)
            memory = Memory.model_validate_json(content)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{self._path}: cannot keep state there: {error.strerror}.") from None
        except ValidationError:
            # The kernel log is then read again from its start, which finds its faults again.
            log.warning("%s is damaged, and will be written again.", self._path)
            with suppress(OSError, ValidationError):
                backup = Memory.model_validate_json(_backup_of(self._path).read_bytes())
                return backup.for_next_boot(boot_id)
            return None
        return memory if memory.boot_id == boot_id else memory.for_next_boot(boot_id)

    def save(self) -> None:
        if self._path is None or (content := self.memory.model_dump_json()) == self._saved:
            return
        draft = self._path.with_suffix(".tmp")
        try:
            draft.write_text(content, encoding="utf-8")
            draft.replace(self._path)
            self._back_up(_backup_of(self._path))
        except OSError as error:
            self.trouble = f"Cannot write {self._path}: {error.strerror}."
        else:
            self._saved, self.trouble = content, None

    def _back_up(self, path: Path) -> None:
        kept = self.memory.for_next_boot("")
        if (content := kept.model_dump_json()) == self._backed_up:
            return
        if kept == Memory(boot_id=""):
            path.unlink(missing_ok=True)
        else:
            replace_file(path, content)
        self._backed_up = content


def _backup_of(path: Path) -> Path:
    return path.with_name("probes-backup.json")
