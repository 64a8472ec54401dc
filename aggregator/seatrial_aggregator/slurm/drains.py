"""Drains nodes, and resumes only those that Seatrial drained.

The drain's reason in Slurm is the only record, so a lost file cannot leave a node drained for ever.
`DrainReason` is the one place that writes it and reads it back.
"""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from seatrial_aggregator.slurm.commands import run
from seatrial_aggregator.slurm.nodes import SlurmNode
from seatrial_catalog.results.events import NodeFault
from seatrial_common.layout import shortened

_LONGEST_TEXT = 240
# `scontrol reboot` adds its progress to the reason.
_REASON = re.compile(
    r"(?P<written>(?P<drainer>seatrial(?: check)?): (?P<text>.*) \[(?P<fault>\w{8})-\w{8}\])"
    r"(?: : reboot [a-z ]+)*"
)


class Drainer(StrEnum):
    AGGREGATOR = "seatrial"
    HEALTH_CHECK = "seatrial check"

    def may_drain(self, node: SlurmNode) -> bool:
        """The aggregator knows of more faults than the health check, and so takes over from it."""
        if not node.reason and node.states.isdisjoint({"drain", "down", "fail"}):
            return True
        return drained_by(node) in (self, Drainer.HEALTH_CHECK)

    def would_drain(self, node: SlurmNode, faults: Sequence[NodeFault]) -> bool:
        return self.may_drain(node) and DrainReason.on(node) != DrainReason.of(self, faults)

    async def drain(self, name: str, node: SlurmNode, faults: Sequence[NodeFault]) -> bool:
        """Returns whether that changed anything."""
        if not self.would_drain(node, faults):
            return False
        reason = DrainReason.of(self, faults)
        await run("scontrol", "update", f"nodename={name}", "state=drain", f"reason={reason}")
        return True


@dataclass(frozen=True)
class DrainReason:
    """Written as `DRAINER: TEXT [FAULT-CHECKSUM]`.

    The checksum covers the rest, so an administrator who edits the reason takes the drain over.
    """

    drainer: Drainer
    text: str
    """For people only."""
    fault_id: str
    """Of the first fault."""

    @classmethod
    def of(cls, drainer: Drainer, faults: Sequence[NodeFault]) -> Self:
        first, *others = faults
        more = f" (and {len(others)} more)" if others else ""
        text = shortened(_plain(f"{first.summary}{more}: {first.message}"), _LONGEST_TEXT)
        return cls(drainer, text, _fault_id(first))

    @classmethod
    def on(cls, node: SlurmNode) -> Self | None:
        """None if the node is not drained, or if someone else wrote or edited the reason."""
        if "drain" not in node.states or not (found := _REASON.fullmatch(node.reason)):
            return None
        reason = cls(Drainer(found["drainer"]), found["text"], found["fault"])
        return reason if str(reason) == found["written"] else None

    def is_for(self, fault: NodeFault) -> bool:
        return self.fault_id == _fault_id(fault)

    def __str__(self) -> str:
        start = f"{self.drainer}: {self.text} [{self.fault_id}"
        return f"{start}-{_checksum(start)}]"


def drained_by(node: SlurmNode) -> Drainer | None:
    reason = DrainReason.on(node)
    return reason.drainer if reason else None


async def undrain(name: str) -> None:
    """Unlike `resume`, this leaves a node that is also down as it is."""
    await run("scontrol", "update", f"nodename={name}", "state=undrain")


def _fault_id(fault: NodeFault) -> str:
    part = f"{fault.entity.type} {fault.entity.value}" if fault.entity else ""
    return _checksum(f"{fault.check} {fault.code} {part}")


def _plain(text: str) -> str:
    """scontrol would drop quotes, and sinfo shows one line."""
    return " ".join(re.sub(r"""[^ -~]|["']""", " ", text).split())


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
