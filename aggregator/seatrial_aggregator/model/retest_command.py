"""The one command that retests a fault, for reports, events and listings alike.

It repeats the options and thresholds of the run. The aggregator itself remembers the baseline and
the speed that was expected.
"""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from seatrial_aggregator.topology.hostlist import host_ranges
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.scheduling import CERTIFY, SlurmJob
from seatrial_catalog.spec.certification import RETEST_CATEGORY, Scale
from seatrial_common.units import format_duration

_ONE_NODE = ("compute", "diagnostics", "storage")
"""Domains whose categories have no scale to choose."""
_FLAGS = {
    "duration": "--duration",
    "gpusPerNode": "--gpus-per-node",
    "maxConcurrent": "--max-concurrent",
    "nodesPerJob": "--nodes-per-job",
    "repeatCount": "--repeat-count",
    "timeoutPerJob": "--timeout-per-job",
}
_LONGEST_NODE_LIST = 2000


@dataclass(frozen=True)
class Retest:
    category: str = RETEST_CATEGORY
    scale: Scale | None = None
    """None for the category's own."""
    thresholds: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, object] = field(default_factory=dict)
    topology_keys: tuple[str, ...] | None = None

    @classmethod
    def of(cls, category: Category, topology_keys: tuple[str, ...] | None = None) -> Self:
        return cls(
            category.name, category.scale, category.thresholds, category.options, topology_keys
        )

    def command(self, nodes: Sequence[str], job: SlurmJob | None = None) -> str:
        if job:
            arguments = ["--category", self.category, *self._flags()]
            return shlex.join(job.command(arguments, host_ranges(nodes), len(nodes)))
        return shlex.join([*CERTIFY, *self.arguments(nodes)])

    def arguments(self, nodes: Sequence[str]) -> list[str]:
        """With no nodes, it runs on the whole fleet."""
        named = (
            ["--category", self.category] if self.category != RETEST_CATEGORY or not nodes else []
        )
        return [*named, *self._flags(), *(["--nodes", host_ranges(nodes)] if nodes else [])]

    def _flags(self) -> Iterator[str]:
        has_scales = self.category.partition("/")[0] not in _ONE_NODE
        if self.scale and self.scale is not Scale.DIAGNOSE and has_scales:
            yield from ("--test-scale", self.scale)
        for metric, condition in self.thresholds.items():
            bare = condition.startswith((f"{metric} >", f"{metric} <"))
            yield from ("--threshold", condition if bare else f"{metric}={condition}")
        keys = {} if self.topology_keys is None else {"topologyKeys": self.topology_keys}
        for key, value in {**self.options, **keys}.items():
            text = _written(key, value)
            yield from (_FLAGS[key], text) if key in _FLAGS else ("--option", f"{key}={text}")


def nameable(nodes: Sequence[str]) -> Sequence[str]:
    """A run's nodes, so that a retest loads no others. Empty where they are too many to name."""
    return nodes if len(host_ranges(nodes)) <= _LONGEST_NODE_LIST else ()


def _written(key: str, value: object) -> str:
    if isinstance(value, float) and value.is_integer() and key != "exitDurationMins":
        return format_duration(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
