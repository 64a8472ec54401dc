"""The verdict: the public account of every node and of the fabric between them."""

from collections import defaultdict
from collections.abc import Container, Iterable
from enum import StrEnum
from typing import Literal, TypeVar

from seatrial_catalog.results.faults import FabricFault, FailedNode, Groups, distinct
from seatrial_common.errors import listed
from seatrial_common.model import Model


class Result(StrEnum):
    PASSED = "PASSED"
    FAILED = "FAILED"
    INCOMPLETE = "INCOMPLETE"
    RUNNING = "RUNNING"


class OpenCause(StrEnum):
    """Why a node neither passed nor failed, where it is more than a bad trial or a missing one."""

    BUSY = "busy"
    AGENT_LOST = "agent-lost"
    CUT_SHORT = "cut-short"
    REBOOTED = "rebooted"
    WRONG_DATA = "wrong-data"
    NO_REFERENCE = "no-reference"
    UNMET_THRESHOLD = "unmet-threshold"
    BELOW_EXPECTED = "below-expected"
    NOISY = "noisy"


class OpenNode(Model):
    """A node that neither passed nor failed, and why."""

    name: str
    message: str
    cause: OpenCause | None = None


class UnloadedUplinks(Model):
    """Uplinks whose capacity a run did not test."""

    cause: Literal["tenants", "saturate-uplinks", "max-concurrent"]
    domains: Groups
    """The path of each domain. Empty where the nodes have no labels."""

    @property
    def message(self) -> str:
        names = listed((domain[-1] for domain in self.domains), most=3)
        why = {
            "tenants": "to spare tenants. To load them, add --saturate-uplinks",
            "saturate-uplinks": "as saturateUplinks is off. To load them, add --saturate-uplinks",
            "max-concurrent": "as few trials ran at once. To load them, raise --max-concurrent",
        }
        return f"The uplinks{f' of {names}' if names else ''} were not loaded, {why[self.cause]}."


class Oversubscription(Model):
    """A tier that is slower under load everywhere alike. It was built so, and blames nobody."""

    level: int
    """1 is between the racks of a block, and 2 between blocks."""
    ratio: float
    """How many times slower loaded flows ran there than inside a rack."""

    @property
    def message(self) -> str:
        tiers = {1: "between racks", 2: "between blocks"}
        tier = tiers.get(self.level, f"{self.level} levels above the racks")
        return (
            f"The network {tier} is oversubscribed {self.ratio:.1f}:1. Under load, traffic there "
            f"ran at {1 / self.ratio:.0%} of its speed inside a rack. It is the same everywhere, "
            "so it is taken as the design and no part is blamed."
        )


def noise_message(noise: float) -> str:
    return (
        f"Speeds varied by about {noise:.0%} from trial to trial, which is too much to blame any "
        "part for being slow. Look for other traffic on the network or other work on the nodes, "
        "then run again."
    )


class Verdict(Model):
    passed: tuple[str, ...] = ()
    failed: tuple[FailedNode, ...] = ()
    undecided: tuple[OpenNode, ...] = ()
    untested: tuple[OpenNode, ...] = ()
    certified_groups: Groups = ()
    fabric: tuple[FabricFault, ...] = ()
    setup_error: str | None = None
    """Set when the workload could not run anywhere, which is no evidence against any node."""
    notes: tuple[str, ...] = ()
    """What else this verdict does not cover."""
    unloaded_uplinks: UnloadedUplinks | None = None
    oversubscribed: tuple[Oversubscription, ...] = ()
    noise: float | None = None
    """The spread of the speeds, as a fraction. Set only if it was too wide to blame by speed."""

    @property
    def remarks(self) -> tuple[str, ...]:
        """The notes, after what was measured of the fleet as a whole."""
        noisy = () if self.noise is None else (noise_message(self.noise),)
        return (*noisy, *(tier.message for tier in self.oversubscribed), *self.notes)

    @property
    def result(self) -> Result:
        if self.failed or self.fabric:
            return Result.FAILED
        if self.undecided or self.untested or self.setup_error or not self.passed:
            return Result.INCOMPLETE
        return Result.PASSED


def merge(verdicts: Iterable[Verdict]) -> Verdict:
    """One verdict from several. Each node takes its worst standing in those that name it.

    A group stays certified only as far as it ran together in every verdict that certifies any.
    """
    parts = list(verdicts)
    failed = _first_of_each(node for part in parts for node in part.failed)
    undecided = _first_of_each((node for part in parts for node in part.undecided), failed)
    untested = _first_of_each(
        (node for part in parts for node in part.untested), failed.keys() | undecided.keys()
    )
    passed = {name for part in parts for name in part.passed}.difference(
        failed, undecided, untested
    )
    return Verdict(
        passed=tuple(sorted(passed)),
        failed=tuple(failed[name] for name in sorted(failed)),
        undecided=tuple(undecided[name] for name in sorted(undecided)),
        untested=tuple(untested[name] for name in sorted(untested)),
        certified_groups=_common_groups([part.certified_groups for part in parts], passed),
        fabric=distinct(fault for part in parts for fault in part.fabric),
        setup_error=next((part.setup_error for part in parts if part.setup_error), None),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        unloaded_uplinks=next(filter(None, (part.unloaded_uplinks for part in parts)), None),
        oversubscribed=worst_of_each_tier(tier for part in parts for tier in part.oversubscribed),
        noise=max((part.noise for part in parts if part.noise is not None), default=None),
    )


def worst_of_each_tier(tiers: Iterable[Oversubscription]) -> tuple[Oversubscription, ...]:
    worst = {tier.level: tier for tier in sorted(tiers, key=lambda one: (one.level, one.ratio))}
    return tuple(worst.values())


_Named = TypeVar("_Named", FailedNode, OpenNode)


def _first_of_each(nodes: Iterable[_Named], settled: Container[str] = ()) -> dict[str, _Named]:
    first: dict[str, _Named] = {}
    for node in nodes:
        if node.name not in settled:
            first.setdefault(node.name, node)
    return first


def _common_groups(groupings: Iterable[Groups], passed: Container[str]) -> Groups:
    common: list[list[str]] | None = None
    for groups in filter(None, groupings):
        if common is None:
            common = [[name for name in group if name in passed] for group in groups]
            continue
        place = {name: index for index, group in enumerate(groups) for name in group}
        pieces = defaultdict(list)
        for earlier, group in enumerate(common):
            for name in filter(place.__contains__, group):
                pieces[earlier, place[name]].append(name)
        common = list(pieces.values())
    return tuple(tuple(group) for group in common or () if group)
