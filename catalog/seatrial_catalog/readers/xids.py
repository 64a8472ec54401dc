"""Reads the NVIDIA drivers' Xid and SXid lines, by the classes in `data/xids.yaml`."""

import re
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

from seatrial_catalog.readers.kernel_events import PCI_ADDRESS, KernelEvent, Repeated
from seatrial_catalog.readers.lines import excerpt, load_table
from seatrial_catalog.results.findings import NodeAction, Status

CLEAN_UP, RECOVERY = 45, 154

_XID = re.compile(rf"(S?Xid)\s+\((?:PCI:)?({PCI_ADDRESS})[^)]{{0,64}}\):\s+(\d{{1,6}}),")
_XID_START = re.compile(r"NVRM:\s+Xid\b|nvswitch\d*:\s+SXid\b")
_CAUSE = re.compile(r"caused by previous Xid (\d{1,6})")
_SEVERITY = re.compile(r"\b(Non-?fatal|Fatal)\b(?:\s+XC\d\s+i(\d))?")
_NEW_ACTION = re.compile(r"\bto 0x([0-9a-fA-F]{1,8}) \(([^)]{0,64})\)")
_NVLINK5 = range(144, 151)
_NO_ACTION = 0


class RecoveryAction(NamedTuple):
    need: str
    """It follows the words "it needs"."""
    status: Status
    remedy: NodeAction
    advice: str


def recovery_action(number: int) -> RecoveryAction:
    unlisted = {"need": f"recovery action {number}", "remedy": NodeAction.GPU_RESET}
    row = _table()["recoveryActions"].get(number, unlisted)
    status, remedy = Status(row.get("status", "fail")), NodeAction(row.get("remedy", "none"))
    return RecoveryAction(row["need"], status, remedy, row.get("advice", ""))


def match_xid(text: str) -> KernelEvent | None:
    found = _XID.search(text)
    if found is None:
        start = _XID_START.search(text)
        if start is None:
            return None
        reading = f"An Xid line is cut off or garbled: {excerpt(text[start.start() :])}"
        return KernelEvent("XidUnreadable", None, Status.UNKNOWN, reading)
    address, number, detail = found[2], int(found[3]), text[found.end() :]
    if found[1] == "SXid":
        return _switch_event(number, address, detail.strip())
    event = xid_event(number, address)
    if number in _NVLINK5:
        return _with_stated_severity(event, detail)
    if number == RECOVERY:
        return _with_new_action(event, detail)
    if number == CLEAN_UP and (named := _CAUSE.search(detail)):
        cause = xid_event(int(named[1]), address)
        reading = f"Xid 45: clean-up after {cause.reading}"
        return replace(
            event, status=cause.status, remedy=cause.remedy, reading=reading, cause=cause
        )
    return event


def _switch_event(number: int, address: str, detail: str) -> KernelEvent | None:
    if detail.startswith(("Severity", "Data")):
        return None
    severity = "fatal" if detail.startswith("Fatal") else "non-fatal"
    row = _table()["sxids"][severity]
    # Too short to have said `Fatal`, so it may have been about to.
    status = Status.UNKNOWN if len(detail) < len("Fatal") else Status(row["status"])
    reading = f"SXid {number}: {excerpt(detail)}"
    remedy = NodeAction(row.get("remedy", "none"))
    return KernelEvent(f"SXid{number}", address, status, reading, remedy, device="NVSwitch")


def _with_stated_severity(event: KernelEvent, detail: str) -> KernelEvent:
    stated = _SEVERITY.search(detail)
    if stated is None:
        reading = f"{event.reading}, on a line that does not say whether it was fatal"
        return replace(event, status=Status.UNKNOWN, reading=reading)
    if stated[1] == "Fatal":
        reading = f"{event.reading}, fatal"
        event = replace(event, status=Status.FAIL, remedy=NodeAction.GPU_RESET, reading=reading)
    else:
        event = replace(event, reading=f"{event.reading}, not fatal")
    return event.as_injected("injected as a test") if stated[2] == "1" else event


def _with_new_action(event: KernelEvent, detail: str) -> KernelEvent:
    new = _NEW_ACTION.search(detail)
    if new is None:
        return event
    action = int(new[1], 16)
    if action == _NO_ACTION:
        reading = "Xid 154: the GPU needs no recovery action any more"
        return replace(event, status=Status.PASS, remedy=NodeAction.NONE, reading=reading)
    _, status, remedy, advice = recovery_action(action)
    reading = f"{event.reading}: {new[2]}"
    return replace(event, status=status, remedy=remedy, advice=advice, reading=reading)


@lru_cache(maxsize=512)  # A storm repeats a few events.
def xid_event(number: int, address: str | None) -> KernelEvent:
    """An Xid as its class alone reads it."""
    row, meaning = _classes().get(number) or (_table()["unlisted"], "an uncommon GPU error")
    return KernelEvent(
        code=f"Xid{number}",
        pci_address=address,
        status=Status(row["status"]),
        reading=f"Xid {number}: {meaning}",
        remedy=NodeAction(row.get("remedy", "none")),
        advice=row.get("advice", ""),
        repeated=Repeated(2, Status(row["repeated"])) if "repeated" in row else None,
    )


@cache
def _table() -> Any:
    return load_table("xids")


@cache
def _classes() -> dict[int, tuple[dict[str, str], str]]:
    classes: dict[int, tuple[dict[str, str], str]] = {}
    for row in _table()["classes"]:
        classes |= {number: (row, meaning) for number, meaning in row.get("xids", {}).items()}
        for meaning, numbers in row.get("alike", {}).items():
            classes |= dict.fromkeys(numbers, (row, meaning))
    return classes
