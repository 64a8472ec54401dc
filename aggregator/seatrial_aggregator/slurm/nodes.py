"""What Slurm says of its nodes."""

import re
from dataclasses import dataclass

from seatrial_aggregator.slurm.commands import SlurmError, run
from seatrial_aggregator.topology.hostlist import Expander

# A reason is free text, and may hold any ordinary separator.
_NEXT_FIELD, _NEXT_ROW = "\x1f", "\x1e"
_FIELDS = (
    f"NodeList:{_NEXT_FIELD},StateComplete:{_NEXT_FIELD},Gres:{_NEXT_FIELD},Reason:{_NEXT_ROW}"
)
_GPU_GRES = re.compile(r"(?:^|,)gpu:")
_RESERVATION = re.compile(
    r"^ReservationName=(\S+) .*? Nodes=(\S+) .*? Flags=(\S*) .* State=ACTIVE\b", re.MULTILINE
)


@dataclass(frozen=True)
class SlurmNode:
    states: frozenset[str]
    """Its base state and its flags, such as `idle` and `drain`."""
    has_gpus: bool = False
    """Whether Slurm hands out GPUs on it."""
    reason: str = ""

    @property
    def has_jobs(self) -> bool:
        return not self.states.isdisjoint({"allocated", "mixed", "completing"})

    @property
    def is_rebooting(self) -> bool:
        return any(state.startswith("reboot") for state in self.states)

    @property
    def is_reserved(self) -> bool:
        return "reserved" in self.states


async def read_nodes(node_list: str | None = None) -> dict[str, SlurmNode]:
    """Those that are in a partition."""
    only = [f"--nodes={node_list}"] if node_list else []
    return parse_nodes(await run("sinfo", "--all", "--noheader", f"--Format={_FIELDS}", *only))


def parse_nodes(listing: str) -> dict[str, SlurmNode]:
    *rows, rest = listing.split(_NEXT_ROW)
    fields = [row.lstrip().split(_NEXT_FIELD, 3) for row in rows]
    if rest.strip() or any(len(row) != 4 for row in fields):
        raise SlurmError(f"cannot read what sinfo printed: {listing!r:.80}")
    nodes, expand = dict[str, SlurmNode](), Expander()
    for names, states, gres, reason in fields:
        node = SlurmNode(
            frozenset(states.strip().lower().split("+")),
            has_gpus=bool(_GPU_GRES.search(gres)),
            reason="" if reason.strip() == "none" else reason.strip(),
        )
        nodes |= dict.fromkeys(expand(names.strip()), node)
    return nodes


def reservation_names(listing: str) -> list[str]:
    return [name for name, _, _ in _RESERVATION.findall(listing)]


def reserved_for_jobs(listing: str, *, own_prefix: str) -> set[str]:
    """From `scontrol --oneliner show reservation`. One for maintenance is meant for testing."""
    expand = Expander()
    return {
        node
        for name, nodes, flags in _RESERVATION.findall(listing)
        if not name.startswith(own_prefix) and "MAINT" not in flags.split(",") and nodes != "(null)"
        for node in expand(nodes)
    }
