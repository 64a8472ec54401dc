"""Holds the kernel log's faults until a reboot, the reset that they call for, or an operator.

What is kept is the records themselves, so a later release judges them by its own tables.
"""

import re
from collections.abc import Mapping, Sequence

from seatrial_agent.probes.kernel.devices import PciDevice, placed, slot_of, within_share
from seatrial_agent.probes.kernel.records import KernelBatch, KernelRecord
from seatrial_agent.probes.memory import WINDOW_SECONDS, LatchedRecord, Memory
from seatrial_catalog.readers.gpu.facts import GpuReading
from seatrial_catalog.readers.kernel_events import KernelEvent
from seatrial_catalog.readers.kmsg import KernelLog, condition_of, is_announcement, match
from seatrial_catalog.results.findings import Finding, NodeAction, Status
from seatrial_catalog.results.part_findings import NODE
from seatrial_catalog.results.parts import Part

_RESET_DONE = re.compile(r"from 0x[146] \(.* to 0x0 \(")
_RECORDS_PER_CONDITION = 3
"""Enough to show, when they are read again, that a fault came back after it was forgiven."""
_LONGEST_TEXT = 1024


class KernelLatch:
    def __init__(self, memory: Memory, *, in_job: bool = False) -> None:
        self.share: Sequence[str] | None = None
        """The addresses of a job's GPUs, where the node has others."""
        self._in_job, self._is_refused = in_job, False
        self._memory, self._kept = memory, memory.kernel
        self._devices: dict[str, PciDevice] = {}
        self._counted_since = 0.0
        self._announcement: KernelRecord | None = None
        self._error: str | None = None
        self._lost_at: float | None = None
        self.replay()

    @property
    def faults(self) -> set[tuple[str, Part | None]]:
        return {(one.code, one.entity) for one, _ in self._found() if one.status is Status.FAIL}

    @property
    def cursor(self) -> int:
        return self._kept.cursor

    def note_devices(self, devices: dict[str, PciDevice]) -> None:
        """Earlier ones are kept, since a PCIe error may be about a device that has left the bus."""
        self._devices |= devices

    def replay(self) -> None:
        """Start again from the records that are kept."""
        self._log = KernelLog()
        for record in self._kept.records:
            self._log.feed(record.text, lines=record.lines)

    def take(self, batch: KernelBatch, now: float) -> bool:
        """Returns whether the findings may have changed."""
        changed = batch.error != self._error or (batch.lost and self._lost_at is None)
        self._error, self._is_refused = batch.error, batch.is_refused
        self._lost_at = now if batch.lost else self._lost_at
        if now - self._counted_since > WINDOW_SECONDS:
            self._counted_since = now
            self._log.forget_repeats()
        for record in batch.records:
            if record.sequence is not None:
                if record.sequence <= self._kept.cursor:
                    continue
                self._kept.cursor = record.sequence
            if event := self._log.feed(record.text):
                self._note_start(event, min(record.seconds, now))
                self._latch(event, record)
                changed = True
            elif is_announcement(record.text):
                self._announcement = record
            elif "Xid" in record.text and self._kept.records:
                self._note_repeat(record)
        return changed

    def await_good_reading(self, resets: Mapping[str, int]) -> None:
        """The GPUs at these addresses were reset, each when the log stood at that cursor."""
        self._kept.awaiting_reset |= resets

    def notice_resets(self, gpus: Sequence[GpuReading]) -> list[str]:
        """The GPUs that NVML shows to have been reset, whose faults up to then are released."""
        reset = []
        for gpu in gpus:
            if not gpu.answered or gpu.unread or not gpu.pci_address:
                continue
            if gpu.needs_reset:
                self._kept.awaiting_reset[gpu.pci_address] = self._kept.cursor
            elif gpu.pci_address in self._kept.awaiting_reset:
                self._release(gpu.pci_address, self._kept.awaiting_reset.pop(gpu.pci_address))
                reset.append(gpu.pci_address)
        return reset

    def findings(self, now: float, *, behind: bool) -> list[Finding]:
        findings = [*(finding for finding, _ in self._found()), *self._log.overflow()]
        if self._error and self._is_refused and self._in_job:
            message = f"Xids were not measured, since this user may not read {self._error}."
            findings.append(NODE.warn("KernelLogUnreadable", message))
        elif self._error:
            message = f"Xids were not checked: {self._error}. Run as root, or with CAP_SYSLOG."
            findings.append(NODE.unknown("KernelLogUnreadable", message))
        elif behind:
            message = "The kernel log grows faster than it can be read."
            findings.append(NODE.unknown("KernelLogBehind", message))
        elif all(finding.status in (Status.PASS, Status.WARN) for finding in findings):
            findings.append(NODE.ok("KernelLogClean", "The kernel log shows no open fault."))
        if self._lost_at is not None and now - self._lost_at > WINDOW_SECONDS:
            self._lost_at = None
        if self._lost_at is not None:
            message = "The kernel log overflowed in the last hour, so an Xid may have been missed."
            findings.append(NODE.warn("KernelLogOverrun", message))
        return findings

    def remedies(self) -> dict[tuple[str, Part | None], NodeAction]:
        return {(finding.code, finding.entity): remedy for finding, remedy in self._found()}

    def _found(self) -> list[tuple[Finding, NodeAction]]:
        """A port and the device behind it may both have logged one error."""
        events = (
            (within_share(placed(event, self._devices), self.share), lines)
            for event, lines in self._log.events()
        )
        by_severity = sorted(events, key=lambda pair: pair[0].status is Status.FAIL)
        found = [(event.finding(lines), event.remedy) for event, lines in by_severity]
        return list({(one[0].code, one[0].entity): one for one in found}.values())

    def _note_start(self, event: KernelEvent, at: float) -> None:
        memory = self._memory
        if event.starts == "gpus":
            memory.gpus_started_at = max(memory.gpus_started_at, at)
        elif event.starts == "ports" and event.pci_address:
            memory.note_card_start(event.pci_address.lower(), at)

    def _note_repeat(self, record: KernelRecord) -> None:
        """Date a repeated Xid anew, so that a reset which began earlier does not release it."""
        if (event := match(record.text)) and event.remedy is NodeAction.GPU_RESET:
            condition, now = _condition(event.cause or event), {"sequence": self._kept.cursor}
            self._kept.records = [
                one.model_copy(update=now) if one.condition == condition else one
                for one in self._kept.records
            ]

    def _latch(self, event: KernelEvent, record: KernelRecord) -> None:
        if event.starts and not event.ends:
            return
        condition = _condition(event)
        lines = [record]
        if event.code == "GpuLost" and self._announcement:
            lines, self._announcement = [self._announcement, record], None
        # As many lines as it took to reach its status, so that a replay reaches it too.
        count = self._log.lines_of(event) if event.is_quiet and event.repeated else 1
        self._kept.records += [
            LatchedRecord(
                condition=condition,
                sequence=self._kept.cursor,
                text=line.text[:_LONGEST_TEXT],
                lines=count,
            )
            for line in lines
        ]
        alike = [kept for kept in self._kept.records if kept.condition == condition]
        for outdated in alike[:-_RECORDS_PER_CONDITION]:
            self._kept.records.remove(outdated)
        if (
            event.status is Status.PASS
            and event.code == "Xid154"
            and _RESET_DONE.search(record.text)
        ):
            self._release(event.pci_address, self._kept.cursor)

    def _release(self, address: str | None, up_to: int) -> None:
        def remedied(record: LatchedRecord) -> bool:
            if record.sequence > up_to or not record.condition.endswith(f" {slot_of(address)}"):
                return False
            event = match(record.text)
            return event is not None and event.remedy is NodeAction.GPU_RESET

        kept = [record for record in self._kept.records if not remedied(record)]
        if len(kept) < len(self._kept.records):
            self._kept.records = kept
            self.replay()


def _condition(event: KernelEvent) -> str:
    code, address = condition_of(event)
    return f"{code} {address if '.' in address else slot_of(address)}"
