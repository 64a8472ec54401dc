"""What the planner is given, and what it asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from seatrial_catalog.results.faults import Judge, Symptom


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    domains: tuple[str, ...] = ()
    """Where the node sits, from the outermost domain to the innermost."""
    hardware: str = ""
    zone: str = ""
    """Nodes of different zones, or of fabrics that are not joined, never share a trial."""
    rails: int = 0
    nics: tuple[str, ...] = ()
    """The name of each rail's NIC, where known."""
    mnnvl: str = ""
    """The multi-node NVLink domain that the node is part of, if any."""
    borrowed: bool = False
    """A peer that passed earlier and only partners the targets. It is in the verdict only if
    it did badly."""
    unavailable: str = ""
    """Why the node can take no more trials. Its earlier results still count."""

    @property
    def usable_rails(self) -> Sequence[int]:
        """Those that can be run alone. A GPU with no NIC keeps its number, and has no rail."""
        rails = range(self.rails if self.rails > 1 else 0)
        return [rail for rail in rails if self.nic(rail)] if "" in self.nics else rails

    def nic(self, rail: int) -> str:
        return self.nics[rail] if rail < len(self.nics) else f"rail-{rail}"


@dataclass(frozen=True, slots=True)
class Options:
    repeat_count: int = 1
    min_group_size: int = 2
    max_concurrent: int = 0
    """The most trials in one round; 0 sets no limit."""
    nodes_per_job: int = 1024
    floor_gbps: float | None = None
    """The least bus bandwidth of any healthy all-rail trial that brings no floor of its own."""
    saturate_uplinks: bool = True
    shared_domains: frozenset[tuple[str, ...]] = frozenset()
    """Those that hold a tenant. Their uplinks are spared, as all are without `saturate_uplinks`."""
    pair_advantage: float = 1.5
    """The most that a healthy pair's bus bandwidth may exceed a large group's, as a factor."""
    parallel_rails: bool = False
    """Whether a node may run a trial on each of its rails in one round."""
    rails_were_swept: bool = False
    """Whether every rail has just run well in other trials, so that only suspects need more."""
    measures_slow_nodes: bool = False
    """Whether a node that its rails have shown to be slow still runs once on all of them. Reports
    and metrics give that figure."""

    def spares(self, domain: tuple[str, ...]) -> bool:
        return not self.saturate_uplinks or domain in self.shared_domains


@dataclass(frozen=True, slots=True)
class Trial:
    nodes: tuple[str, ...]
    """In rank order."""
    rail: int | None = None
    mnnvl: bool | None = None
    """False turns multi-node NVLink off, so that the traffic crosses the NICs."""


class Outcome(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CORRUPT = "corrupt"
    NOT_RUN = "not-run"

    @property
    def symptom(self) -> Symptom:
        """Of a bad trial that ended this way."""
        return {
            Outcome.COMPLETED: Symptom.SLOW,
            Outcome.TIMEOUT: Symptom.HANGS,
            Outcome.CORRUPT: Symptom.WRONG_DATA,
        }.get(self, Symptom.CRASHES)


class ClueSource(StrEnum):
    COUNTERS = "counters"
    """The error counters of the port rose."""
    LOG = "log"
    HANG = "hang"
    """The other ranks of a hung trial had lost it, or were ahead of it."""
    OWN_CHECK = "own-check"
    """The part's own clock, its own check of its data, or its silence towards its own agent."""


@dataclass(frozen=True, slots=True)
class Clue:
    """Something other than its speed and outcome that says why a trial was bad."""

    node: str
    source: ClueSource
    part: str = ""

    @property
    def is_first_hand(self) -> bool:
        return self.source is ClueSource.OWN_CHECK


@dataclass(frozen=True, slots=True)
class TrialResult:
    trial: Trial
    outcome: Outcome
    bus_gbps: float | None = None
    floor_gbps: float | None = None
    """The catalog's floor for this hardware, collective and group size."""
    thresholds_met: bool | None = None
    """What the user's thresholds made of it. When set, it decides in place of peers and floor."""
    unit: str = "GB/s"
    """Of `bus_gbps`, for messages. Any speed will do in its place, where more is better."""
    floor_judge: Judge = Judge.FLOOR
    """Where `floor_gbps` comes from."""
    shortfall: str = "missed the thresholds"
    """What messages say that it did, where `thresholds_met` is false."""
    clues: tuple[Clue, ...] = ()


Rounds = Sequence[Sequence[TrialResult]]
