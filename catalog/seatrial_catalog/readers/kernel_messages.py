"""Reads a line of a kernel log by the rules in `data/kernel_messages.yaml`."""

import re
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from seatrial_catalog.readers.kernel_events import PCIE, KernelEvent, Repeated
from seatrial_catalog.readers.lines import excerpt, load_table
from seatrial_catalog.results.findings import NodeAction, Status

_FUNCTION = r"\b[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
# A time of day after a year has the same form, but never follows a name and a space.
_ADDRESS = re.compile(rf"(?:[a-zA-Z_5]\s+|PCI:)({_FUNCTION})")
_SOURCE = re.compile(rf"received(?::| from) ({_FUNCTION})")
_DRIVER = re.compile(rf"\b(nvidia|mlx5_core|efa|nvidia-nvswitch) {_FUNCTION}")
_DEVICES = {"nvidia": "GPU", "mlx5_core": "NIC", "efa": "NIC", "nvidia-nvswitch": "NVSwitch"}
_COMMAND_LINE = re.compile(r"[Cc]ommand line: |; COMMAND=")
"""The kernel's or sudo's, which may hold any words."""
_LONGEST_LINE = 1024
"""The kernel's own limit."""


class _Group(NamedTuple):
    markers: tuple[str, ...]
    rules: tuple[tuple[re.Pattern[str], KernelEvent], ...]


def markers() -> tuple[str, ...]:
    return tuple(marker for group in _groups() for marker in group.markers)


def match_message(text: str) -> KernelEvent | None:
    text = text[:_LONGEST_LINE]
    if _COMMAND_LINE.search(text):
        return None
    for group in _groups():
        for pattern, event in group.rules if any(one in text for one in group.markers) else ():
            if found := pattern.search(text):
                detail = found.groupdict().get("detail")
                reading = f"{event.reading}: {excerpt(detail)}" if detail else event.reading
                return _placed(replace(event, reading=reading), text)
    return None


def _placed(event: KernelEvent, text: str) -> KernelEvent:
    if not event.device:
        return event
    # A root port reports on behalf of the device that sent it the error.
    if event.device == PCIE and (source := _SOURCE.search(text)):
        return replace(event, pci_address=source[1])
    driver = _DRIVER.search(text) if event.device == PCIE else None
    address = _ADDRESS.search(text)
    return replace(
        event,
        pci_address=address[1] if address else None,
        device=_DEVICES[driver[1]] if driver else event.device,
    )


@cache
def _groups() -> tuple[_Group, ...]:
    return tuple(
        _Group(
            tuple(group["markers"]),
            tuple(_rule(row, group.get("device", "")) for row in group["rules"]),
        )
        for group in load_table("kernel_messages")
    )


def _rule(row: dict[str, Any], device: str) -> tuple[re.Pattern[str], KernelEvent]:
    repeated = row.get("repeated")
    event = KernelEvent(
        code=row["code"],
        pci_address=None,
        status=Status(row["status"]),
        reading=row.get("reading", ""),
        remedy=NodeAction(row.get("remedy", "none")),
        device=device,
        advice=row.get("advice", ""),
        repeated=repeated and Repeated(repeated["lines"], Status(repeated["status"])),
        is_quiet=True,
        ends=tuple(row.get("ends", ())),
        forgiven=row.get("forgiven"),
        starts=row.get("starts"),
    )
    # YAML folds the line break after an alternative into a space.
    return re.compile(row["match"].replace("| ", "|")), event
