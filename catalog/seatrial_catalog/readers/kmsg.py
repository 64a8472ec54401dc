"""Hardware faults in a kernel log, whatever dmesg, journald or syslog put before them.

`match` reads one line alone. `KernelLog` folds a stream of lines into one finding for each
condition of each device, in bounded memory.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from seatrial_catalog.readers import kernel_messages
from seatrial_catalog.readers.kernel_events import PCI_ADDRESS, PCIE, KernelEvent
from seatrial_catalog.readers.lines import plain
from seatrial_catalog.readers.xids import CLEAN_UP, RECOVERY, match_xid, xid_event
from seatrial_catalog.results.findings import Finding, NodeAction, Status

MAX_CONDITIONS = 512
"""Past this many only failures are kept, up to as many again."""

_ANNOUNCEMENT = re.compile(rf"The NVIDIA GPU\s+({PCI_ADDRESS})")
# /dev/kmsg and `dmesg -r` give the priority, of which 8 and up is not the kernel's; `-x` names it.
_FROM_USER_SPACE = re.compile(
    r"<?(?:[89]|[1-9]\d{1,3})(?:,\d+,\d+,[^;]{0,64};|>\[)|user\s*:\w+\s*:"
)
_RANK = {status: rank for rank, status in enumerate(Status)}
_SAID_BETTER_BY = {"GpuLost": "Xid79", "GpuDriverFailed": "Xid119"}
_FATAL_PCIE, _NON_FATAL_PCIE = "PcieFatalError", "PcieUncorrectedErrors"
_RECOVERY_FAILED = re.compile(r"can't recover|recovery failed")
"""The kernel says so after a non-fatal error too, of any device whose driver has no handler."""
_RSYSLOG_REPEATS = re.compile(r"message repeated (\d{1,9}) times: \[")

Condition = tuple[str, str]
"""A code and a PCI address. Only a NIC's has its function, since each starts and fails alone."""


@cache
def markers() -> tuple[str, ...]:
    """Text with none of these has no line that matters, however long it is."""
    return "Xid", *kernel_messages.markers()


def marked_lines(block: str) -> Iterator[str]:
    if present := [marker for marker in markers() if marker in block]:
        pattern = re.compile("|".join(map(re.escape, present)))
        yield from filter(pattern.search, block.split("\n"))


def match(text: str) -> KernelEvent | None:
    """The event on one line or in one /dev/kmsg record, if there is any."""
    text = plain(text)
    event = match_xid(text) if "Xid" in text else kernel_messages.match_message(text)
    if event and _FROM_USER_SPACE.match(text):
        return (
            event.as_injected("written from user space, not by the driver")
            if event.reading
            else None
        )
    return event


def is_announcement(text: str) -> bool:
    """A lost GPU's message names it two lines before it says what happened."""
    return "The NVIDIA GPU" in text


def condition_of(event: KernelEvent) -> Condition:
    address = (event.pci_address or "").lower()
    return event.code, address if event.code.startswith("Nic") else address.partition(".")[0]


class KernelLog:
    """The conditions that the lines fed so far leave open."""

    def __init__(self) -> None:
        self._open: dict[Condition, tuple[KernelEvent, int]] = {}
        self._announced: str | None = None
        self._devices: dict[str, str] = {}
        """The type of each address that a GPU's or a NIC's driver has logged under."""
        self._failing_port: str | None = None
        self._was_non_fatal = False
        self._behind: dict[str, str] = {}
        """For a PCIe port with a fatal error, a device that it cut off."""
        self._times_ended: Counter[Condition] = Counter()
        self._overflowed = False

    def feed(self, text: str, *, lines: int = 1) -> KernelEvent | None:
        """Take a line. Returns its event if that opens or ends a condition, or changes a status."""
        event = match(text)
        if event is None:
            if is_announcement(text) and (named := _ANNOUNCEMENT.search(plain(text))):
                self._announced = named[1]
            return None
        if event.code == "GpuLost" and event.pci_address is None:
            event, self._announced = replace(event, pci_address=self._announced), None
        if event.code == _FATAL_PCIE and self._was_non_fatal and _RECOVERY_FAILED.search(text):
            return None
        if event.code in (_FATAL_PCIE, _NON_FATAL_PCIE):
            self._was_non_fatal = event.code == _NON_FATAL_PCIE
        if repeats := _RSYSLOG_REPEATS.search(text):
            lines = int(repeats[1])
        self._note_device(event)
        if event.ends or event.starts:
            return replace(event, ends=self._end(event))
        if event.cause is None:
            return self._add(event, lines)
        # The cause may have scrolled out of the log. If it has not, it is not counted again.
        news = None if condition_of(event.cause) in self._open else self._add(event.cause, 1)
        clean_up = self._add(xid_event(CLEAN_UP, event.pci_address), lines)
        return news or clean_up

    def lines_of(self, event: KernelEvent) -> int:
        return self._open.get(condition_of(event), (event, 0))[1]

    def forget_repeats(self) -> None:
        """Count afresh towards a status that takes many lines, so that months do not add up."""
        for key, (event, _) in self._open.items():
            if event.is_quiet and event.repeated and event.status is not event.repeated.status:
                self._open[key] = event, 1

    def events(self) -> list[tuple[KernelEvent, int]]:
        """Each open condition in order of appearance, with the number of its lines."""
        return [
            (replace(event, device=self._devices.get(slot, PCIE)), lines)
            if event.device == PCIE
            else (event, lines)
            for (_, slot), (event, lines) in self._open.items()
            if not (event.is_quiet and event.status is Status.PASS) and not self._is_a_repeat(event)
        ]

    def findings(self) -> list[Finding]:
        """Empty for a log with no event, which only the caller can know to be a kernel log."""
        return [*(event.finding(count) for event, count in self.events()), *self.overflow()]

    def overflow(self) -> list[Finding]:
        message = f"More than {MAX_CONDITIONS} different events; only some are listed."
        finding = Finding(status=Status.UNKNOWN, code="TooManyEvents", message=message)
        return [finding] if self._overflowed else []

    def _is_a_repeat(self, event: KernelEvent) -> bool:
        """Whether another condition tells of the same fault, and says more."""
        code, slot = condition_of(event)
        if code == _FATAL_PCIE and slot in self._behind:
            return (code, self._behind[slot]) in self._open
        better = _SAID_BETTER_BY.get(code)
        if slot:
            other = self._open.get((better or "", slot))
            return other is not None and other[0].status is Status.FAIL
        return event.is_quiet and any(
            other_slot and other_code in (code, better) and other.status is Status.FAIL
            for (other_code, other_slot), (other, _) in self._open.items()
        )

    def _note_device(self, event: KernelEvent) -> None:
        code, slot = condition_of(event)
        if not slot or len(self._devices) + len(self._behind) > 2 * MAX_CONDITIONS:
            return
        if event.device != PCIE:
            self._devices[slot.partition(".")[0]] = event.device
        # Recovery goes from the port that saw the error to each device below it.
        if code == _FATAL_PCIE and event.device == PCIE:
            self._failing_port = slot
        elif code == _FATAL_PCIE and self._failing_port not in (None, slot):
            self._behind[self._failing_port or ""] = slot

    def _end(self, event: KernelEvent) -> tuple[str, ...]:
        """Returns the codes that it has ended."""
        own, ended = condition_of(event)[1], []
        for (code, slot), (known, lines) in self._open.items():
            may_end = (
                known.status is Status.FAIL and self._times_ended[code, slot] != known.forgiven
            )
            if code in event.ends and own in ("", slot) and may_end:
                reading = f"{known.reading}, and the driver has since started it again"
                over = replace(known, status=Status.WARN, remedy=NodeAction.NONE, reading=reading)
                self._open[code, slot] = over, lines
                self._times_ended[code, slot] += 1
                ended.append(code)
        return tuple(ended)

    def _add(self, event: KernelEvent, lines: int) -> KernelEvent | None:
        key = condition_of(event)
        known, count = self._open.get(key, (None, 0))
        most = MAX_CONDITIONS * (2 if event.status is Status.FAIL else 1)
        if not known and len(self._open) >= most:
            self._overflowed = True
            return None
        if event.repeated and count + lines >= event.repeated.lines:
            event = replace(event, status=event.repeated.status)
        # Xid 154 reports a state, so the driver's latest word stands. Otherwise the worst does.
        is_state = event.code == f"Xid{RECOVERY}" and event.status in (Status.PASS, Status.FAIL)
        changed = not known or (
            event != known if is_state else _RANK[event.status] > _RANK[known.status]
        )
        self._open[key] = (known if known and not changed else event, count + lines)
        return event if changed else None
