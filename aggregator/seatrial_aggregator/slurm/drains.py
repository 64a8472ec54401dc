"""Drains nodes, and resumes only those that were drained here.

The reason that Slurm keeps is the only record, so no lost file strands a node. It ends with a
checksum of its text. An administrator who edits it, or drains the node anew, has taken it over.
"""

import re
import zlib
from collections.abc import Sequence
from enum import StrEnum

from seatrial_aggregator.slurm.commands import run
from seatrial_aggregator.slurm.nodes import SlurmNode
from seatrial_catalog.results.events import NodeFault
from seatrial_common.layout import shortened

_LONGEST_TEXT = 240
# `scontrol reboot` adds its progress to the reason.
_MARKED = re.compile(r"((seatrial(?: check)?): .*) \[([0-9a-f]{8})\](?: : reboot [a-z ]+)*")


class Drainer(StrEnum):
    AGGREGATOR = "seatrial"
    HEALTH_CHECK = "seatrial check"

    def reason_for(self, faults: Sequence[NodeFault]) -> str:
        first, *others = faults
        more = f" (and {len(others)} more)" if others else ""
        text = (
            f"{self}: {shortened(_plain(f'{first.summary}{more}: {first.message}'), _LONGEST_TEXT)}"
        )
        return f"{text} [{_checksum(text)}]"

    def was_for(self, node: SlurmNode, fault: NodeFault) -> bool:
        start = f"{self}: {_plain(fault.summary)}"
        return node.reason.startswith((f"{start}:", f"{start} (and "))

    def may_drain(self, node: SlurmNode) -> bool:
        """The aggregator knows of more faults than the health check, and so takes over from it."""
        if not node.reason and node.states.isdisjoint({"drain", "down", "fail"}):
            return True
        return drained_by(node) in (self, Drainer.HEALTH_CHECK)

    def would_drain(self, node: SlurmNode, faults: Sequence[NodeFault]) -> bool:
        return self.may_drain(node) and not node.reason.startswith(self.reason_for(faults))

    async def drain(self, name: str, node: SlurmNode, faults: Sequence[NodeFault]) -> bool:
        """Whether that changed anything."""
        if not self.would_drain(node, faults):
            return False
        reason = self.reason_for(faults)
        await run("scontrol", "update", f"nodename={name}", "state=drain", f"reason={reason}")
        return True


def drained_by(node: SlurmNode) -> Drainer | None:
    found = _MARKED.fullmatch(node.reason)
    is_ours = found and found[3] == _checksum(found[1]) and "drain" in node.states
    return Drainer(found[2]) if found and is_ours else None


async def undrain(name: str) -> None:
    """Unlike `resume`, this leaves a node that is also down as it is."""
    await run("scontrol", "update", f"nodename={name}", "state=undrain")


def _plain(text: str) -> str:
    """scontrol would drop quotes, and sinfo shows one line."""
    return " ".join(re.sub(r"""[^ -~]|["']""", " ", text).split())


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
