"""A site's own checks: a definition in a catalog's `checks` folder, and the program that it names.

Agents and the aggregator read the same definitions. Only an agent looks for the program.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from seatrial_catalog.folders import files_in
from seatrial_catalog.spec.workloads import SITE_METRIC
from seatrial_common import documents
from seatrial_common.errors import InputError
from seatrial_common.model import UserModel
from seatrial_common.units import Seconds

LONGEST_PROBE_SECONDS = 60
"""A certification begins with every probe, and the aggregator waits 120 s for them."""
MOST_PROBES = 32
"""They all run at once then."""
_TIMEOUTS = {"probe": 10.0, "category": 300.0}
_INTERVAL_SECONDS = 300.0


def _like(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r:.80} is not valid. {advice}")
        return text

    return AfterValidator(check)


def _words(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError(
            'it is not run by a shell. Write a list, such as [check_fans, --min, "3000"].'
        )
    return value


CheckName = Annotated[
    str, _like(r"[a-z][a-z0-9-]{0,62}", "Use lower-case letters, digits and -, as in fan-speed.")
]
MetricName = Annotated[
    str,
    _like(
        r"[A-Za-z][A-Za-z0-9_]{0,62}",
        "Use letters, digits and _, as in fanRpm, and give the program's own name as its label.",
    ),
]
_Word = Annotated[str, _like(r"[^\0]{0,4096}", "Give shorter, plain text.")]
_Variable = Annotated[str, _like(r"[A-Za-z_]\w{0,127}", "Use letters, digits and _.")]


class SiteMetric(UserModel):
    name: MetricName
    label: str | None = Field(default=None, min_length=1, max_length=200)
    """What the program calls it, if that is not `name`."""
    min: float | None = None
    max: float | None = None
    better: Literal["higher", "lower"] | None = None
    """With this, similar nodes are compared."""

    @property
    def in_trials(self) -> str:
        return SITE_METRIC + self.name

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so no node could pass. Swap them.")
        return self


class SiteCheck(UserModel):
    api_version: Literal["seatrial.dev/v1alpha1"]
    kind: Literal["SiteCheck"]
    name: CheckName
    description: str | None = Field(default=None, max_length=200)
    run_as: Literal["probe", "category"] = "probe"
    command: Annotated[tuple[_Word, ...], BeforeValidator(_words)] = Field(
        min_length=1, max_length=64
    )
    env: dict[_Variable, _Word] = Field(default={}, max_length=64)
    timeout: Seconds | None = Field(default=None, le=7 * 86400)
    interval: Seconds | None = None
    needs_root: bool = False
    metrics: tuple[SiteMetric, ...] = Field(default=(), max_length=16)
    peer_tolerance: float = Field(default=0.15, gt=0, lt=1)
    advice: str | None = Field(default=None, max_length=300)
    """What to do when it fails."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.run_as == "category" and self.interval is not None:
            raise ValueError("interval: a category runs only in a certification. Remove it.")
        if self.run_as == "probe" and self.seconds > LONGEST_PROBE_SECONDS:
            raise ValueError(
                f"timeout: a probe has {LONGEST_PROBE_SECONDS}s at most. For a longer check, "
                "set runAs: category."
            )
        if self.seconds_between < 1:
            raise ValueError("interval: give 1s or more.")
        names = [metric.name for metric in self.metrics]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"metrics: {name} is there twice. Rename one.")
        return self

    @property
    def seconds(self) -> float:
        return self.timeout or _TIMEOUTS[self.run_as]

    @property
    def seconds_between(self) -> float:
        return self.interval or _INTERVAL_SECONDS


class Defined(NamedTuple):
    check: SiteCheck
    path: Path


def load_site_checks(catalog_dirs: Sequence[Path]) -> dict[str, Defined]:
    """By name. One in a later catalog replaces an earlier catalog's."""
    found: dict[str, Defined] = {}
    for path in files_in(catalog_dirs, "checks"):
        for check in documents.load_all(path, SiteCheck, what="a SiteCheck"):
            if (other := found.get(check.name)) and other.path.parent == path.parent:
                raise InputError(
                    f"{path}: name: {other.path.name} has a check named {check.name} too. "
                    "Rename one."
                )
            found[check.name] = Defined(check, path)
    probes = [one.path for one in found.values() if one.check.run_as == "probe"]
    if len(probes) > MOST_PROBES:
        raise InputError(
            f"{probes[MOST_PROBES]}: a node runs {MOST_PROBES} checks as probes at most. "
            "Join some into one program, or set runAs: category."
        )
    return found
