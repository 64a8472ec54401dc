"""How hard a check was, and what it expected, so that no easier pass releases a failure.

These are stored formats: add to them, and change nothing.
"""

import json
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator

from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.health import Device, Inventory
from seatrial_catalog.spec.baseline import Baseline, Level, Likeness
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.certification import Scale
from seatrial_catalog.spec.training import Training
from seatrial_catalog.spec.workloads import (
    CollectiveSweep,
    Gemm,
    MemoryCopy,
    MemoryTest,
    NvlinkPairs,
    RdmaTest,
)
from seatrial_common.model import Model, compact

Check = tuple[str, Scale]
"""A category at a scale."""
_MOST_LIMITS = 32


class Gap(StrEnum):
    """Why a pass proves less than is needed."""

    FEWER_GPUS = "fewer-gpus"
    NO_NVLINK = "no-nvlink"
    NO_GPU_MEMORY = "no-gpu-memory"
    SMALLER_MESSAGES = "smaller-messages"
    SHORTER = "shorter"
    OTHER_SETTINGS = "other-settings"
    SMALLER_GROUP = "smaller-group"
    OVER_TCP = "over-tcp"
    NO_SINGLE_RAILS = "no-single-rails"
    MISSED_THRESHOLD = "missed-threshold"
    BELOW_EXPECTED = "below-expected"
    NO_HEALTHY_PEER = "no-healthy-peer"
    OTHER_THRESHOLDS = "other-thresholds"

    @property
    def phrase(self) -> str:
        """What the node did."""
        return _PHRASES[self]


_PHRASES = {
    Gap.FEWER_GPUS: "ran on too few of its GPUs",
    Gap.NO_NVLINK: "ran without multi-node NVLink",
    Gap.NO_GPU_MEMORY: "wrote only from host memory",
    Gap.SMALLER_MESSAGES: "sent messages that were too small",
    Gap.SHORTER: "ran for too short a time",
    Gap.OTHER_SETTINGS: "ran with other NCCL settings",
    Gap.SMALLER_GROUP: "ran in groups that were too small",
    Gap.OVER_TCP: "ran over TCP, and not over its RDMA ports",
    Gap.NO_SINGLE_RAILS: "did not run its rails one by one",
    Gap.MISSED_THRESHOLD: "still misses the threshold that it failed",
    Gap.BELOW_EXPECTED: "is still slower than expected",
    Gap.NO_HEALTHY_PEER: "had no healthy node to be compared with",
    Gap.OTHER_THRESHOLDS: "was not tested against the required thresholds",
}


@compact
class Load:
    """How much a category asked of a node."""

    gpus: int | None = None
    """None for all of them."""
    nvlink: bool = True
    """False where the node has multi-node NVLink, and it was turned off."""
    message_bytes: int = 0
    length: float = 0
    """Iterations, steps or seconds, whichever its workload counts, over all repeats."""
    env: tuple[tuple[str, str], ...] = ()
    gpu_memory: bool = False
    """Whether perftest wrote from the GPUs' memory too."""

    def gap_to(self, needed: "Load") -> Gap | None:
        gaps = {
            Gap.FEWER_GPUS: self.gpus and (not needed.gpus or self.gpus < needed.gpus),
            Gap.NO_NVLINK: needed.nvlink and not self.nvlink,
            Gap.NO_GPU_MEMORY: needed.gpu_memory and not self.gpu_memory,
            Gap.SMALLER_MESSAGES: self.message_bytes < needed.message_bytes,
            Gap.SHORTER: self.length < needed.length,
            Gap.OTHER_SETTINGS: self.env != needed.env,
        }
        return next((gap for gap, applies in gaps.items() if applies), None)


SharedLoad = Annotated[Load, AfterValidator(lru_cache(maxsize=1024)(lambda load: load))]
"""A fleet has a few, and each is read back from the journal once for every node."""


def load_of(category: Category, device: Device, inventory: Inventory | None) -> Load:
    recipe, asked = category.recipe(device), category.gpus_per_node
    size, length = 0, 0.0
    match recipe and recipe.workload.parameters:
        case CollectiveSweep() as sweep:
            size, length = sweep.max_bytes, sweep.iterations * sweep.cycles
        case (
            MemoryCopy(iterations=times)
            | MemoryTest(iterations=times)
            | NvlinkPairs(iterations=times)
        ):
            length = times
        case Gemm(duration=seconds) | BurnIn(duration=seconds) | RdmaTest(duration=seconds):
            length = seconds
        case Training(steps=steps):
            length = steps
    return Load(
        gpus=asked if asked and inventory and asked < len(inventory.gpus) else None,
        nvlink=not (inventory and inventory.nvlink_domain and category.enable_mnnvl is False),
        message_bytes=size,
        length=length * category.repeat_count,
        env=tuple(sorted(recipe.workload.env.items())) if recipe else (),
    )


class Limit(Model):
    """What healthy nodes reached in trials like one that was too slow."""

    of: Likeness
    settings: str
    expected: float
    least: float
    on_one_rail: bool = False
    shared: bool = False
    """Set by an earlier run, for nodes that were slow together. It blames none of them, and holds
    under any settings, since right ones would bring the speed back."""


class FleetReference(Model):
    """How fast the fleet's own passes have been."""

    device: Device
    settings: str
    """A digest of those that bear on speed. New settings begin a new reference."""
    level: Level
    certification: str
    at: datetime

    @property
    def key(self) -> tuple[Device, str, Likeness]:
        return self.device, self.settings, self.level.of


class RetestConditions(Model):
    """How a check was run when it went badly, and what would have been good."""

    category: str
    scale: Scale
    options: str = "{}"
    """As a spec writes them, in JSON text, so that nodes can be grouped by their conditions."""
    baseline: Baseline | None = None
    group: int = 0
    """The size of group in which it must run well, if its fault showed only in large ones."""
    load: SharedLoad | None = None
    limits: tuple[Limit, ...] = ()
    missed: tuple[tuple[str, str], ...] = ()
    """The metric and the expression of each threshold that it missed."""

    @classmethod
    def of(cls, category: Category) -> Self:
        options = {**category.options, "thresholds": category.thresholds}
        return cls(
            category=category.name,
            scale=category.scale,
            options=json.dumps(options, sort_keys=True),
            baseline=category.baseline,
        )

    @property
    def check(self) -> Check:
        return self.category, self.scale

    @property
    def own_limits(self) -> tuple[Limit, ...]:
        """Those that the node missed while its peers met them."""
        return tuple(one for one in self.limits if not one.shared)

    def joined(self, later: "RetestConditions") -> "RetestConditions":
        """After a node has done badly again. Nothing that it already owed is let go."""
        is_easier = self.load and (not later.load or later.load.gap_to(self.load))
        limits = {(one.of, one.settings): one for one in (*later.limits, *self.limits)}
        return (self if is_easier else later).model_copy(
            update={
                "baseline": later.baseline or self.baseline,
                "group": max(self.group, later.group),
                "limits": tuple(limits.values())[-_MOST_LIMITS:],
                "missed": tuple(dict(self.missed + later.missed).items()),
            }
        )


class OpenCheck(Model):
    """Nodes that failed a check, were left undecided in it, or are behind a fault that it found."""

    status: Literal["failed", "undecided", "fabric"]
    nodes: tuple[str, ...]
    conditions: RetestConditions

    @property
    def makes_suspects(self) -> bool:
        """An undecided node is one only if it was seen to be slower than its peers."""
        return self.status != "undecided" or bool(self.conditions.own_limits)

    def is_retested_by(self, category: Category) -> bool:
        if category.name != self.conditions.category:
            return False
        # A diagnosis is how a group's failure is narrowed, and it ends with the whole group.
        narrows = category.scale is Scale.DIAGNOSE and self.conditions.scale is not Scale.INTRA_NODE
        return category.scale is self.conditions.scale or (narrows and self.status != "failed")


def suspects_in(checks: Iterable[OpenCheck]) -> frozenset[str]:
    """The nodes that are no reference for any other."""
    return frozenset(name for one in checks if one.makes_suspects for name in one.nodes)


PARTNERS = 4
"""The group in which any retest ends. A fault that shows in one this small needs no record."""


def nodes_to_retest(group: int) -> int:
    """Twice the group, so that a similar group can run without the suspect."""
    return 2 * group if group > PARTNERS else PARTNERS
