"""The policy file."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.library import Entry
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.entries.schedule import deadline_of
from seatrial_catalog.results.health import Device, Feature
from seatrial_catalog.spec.certification import RETEST_CATEGORY, CertificationSpec
from seatrial_common import documents
from seatrial_common.errors import InputError
from seatrial_common.model import UserModel
from seatrial_common.units import Seconds, parse_duration

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_HOURS = re.compile(r"([01]?\d|2[0-3]):([0-5]\d) ?- ?([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)")
_NOT_FOR_A_POLICY = {
    "maxNodes": "budget.maxNodes bounds the policy's runs",
    "waitForIdle": "the policy starts a run only on nodes that are idle",
    "waitForAgents": "the policy starts a run only on nodes whose agents are connected",
    "waitForPartners": "the policy tries again when partners are free",
    "withoutPartner": "the policy tries again when partners are free",
}


class Trigger(StrEnum):
    """Why a node is due, most urgent first."""

    REPAIRED = "repaired"
    REBOOTED = "rebooted"
    CHANGED = "changed"
    NEW = "new"
    EXPIRED = "expired"
    FAILED = "failed"
    SWEEP = "sweep"


def _hours(text: str) -> tuple[time, time]:
    match = _HOURS.fullmatch(text)
    if not match or (int(match[1]), match[2]) == (int(match[3]), match[4]):
        raise ValueError(f"{text!r:.40} is not a span of hours. Write it like 22:00-06:00.")
    return time(int(match[1]), int(match[2])), time(int(match[3]) % 24, int(match[4]))


def _valid_hours(text: str) -> str:
    _hours(text)
    return text


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{name!r:.60} is not a time zone. Write it like Europe/Oslo.") from None
    return name


def _with_a_category(spec: Any) -> Any:
    if not isinstance(spec, dict):
        return spec
    for name in filter(spec.__contains__, _NOT_FOR_A_POLICY):
        raise ValueError(f"{name} has no meaning here: {_NOT_FOR_A_POLICY[name]}. Remove it.")
    if "categories" in spec or "suite" in spec:
        return spec
    domain, variant = RETEST_CATEGORY.split("/")
    return spec | {"categories": [{"domain": domain, "variant": variant}]}


def _not_the_sweep(trigger: Trigger) -> Trigger:
    if trigger is Trigger.SWEEP:
        raise ValueError("sweeps have their own section. Write `sweep: {every: 7d}`.")
    return trigger


def _with_a_unit(given: Any) -> float:
    """A bare 7 would be seconds, and keep the whole fleet under load."""
    if not (isinstance(given, str) and given.strip()[-1:].isalpha()):
        raise ValueError(f"{given!r:.40} has no unit. Write it like 7d or 12h.")
    return parse_duration(given)


_Spec = Annotated[CertificationSpec, BeforeValidator(_with_a_category)]
_Duration = BeforeValidator(lambda given: parse_duration(given) if type(given) is str else given)


class Sweep(UserModel):
    every: Annotated[float, BeforeValidator(_with_a_unit), Field(gt=0, le=366 * 86400)]
    between: Annotated[str, AfterValidator(_valid_hours)] | None = None
    days: Annotated[tuple[Day, ...], Field(min_length=1)] = get_args(Day)
    time_zone: Annotated[str, AfterValidator(_known_zone)] | None = None
    spec: _Spec | None = None

    def is_open(self, now: datetime) -> bool:
        """Hours that run past midnight belong to the day on which they began."""
        local = now.astimezone(ZoneInfo(self.time_zone)) if self.time_zone else now
        if self.between:
            opens, closes = _hours(self.between)
            clock = local.time()
            if (clock >= opens) + (clock < closes) < (2 if opens < closes else 1):
                return False
            local -= timedelta(days=clock < opens)
        return get_args(Day)[local.weekday()] in self.days


class Budget(UserModel):
    max_nodes: int = Field(default=64, ge=4, le=16_384)
    """Borrowed peers included. A retest takes four."""
    max_runs: int = Field(default=8, ge=1, le=100)


class Backoff(UserModel):
    initial: Seconds = 600
    max: Seconds = 86400

    @model_validator(mode="after")
    def _grows(self) -> Self:
        if self.max < self.initial:
            raise ValueError("max is less than initial. Raise it.")
        return self

    def after(self, misses: int) -> timedelta:
        return timedelta(seconds=min(self.initial * 2 ** min(max(misses - 1, 0), 40), self.max))


class PolicyDocument(UserModel):
    schema_version: int = Field(ge=1, le=1)
    paused: bool = False
    certify: tuple[Annotated[Trigger, AfterValidator(_not_the_sweep)], ...] = tuple(Trigger)[:-1]
    spec: _Spec = Field(default={}, validate_default=True)
    sweep: Sweep | None = None
    budget: Budget = Budget()
    backoff: Backoff = Backoff()
    settle: Annotated[float, _Duration, Field(ge=0, le=86400)] = 60


@dataclass(frozen=True)
class ResolvedSpec:
    """A spec, and the categories that it comes to."""

    spec: CertificationSpec
    categories: tuple[Category, ...]

    @classmethod
    def of(cls, spec: CertificationSpec, catalog: Mapping[str, Entry]) -> Self:
        categories = tuple(resolve(spec, catalog))
        deadline_of(spec, categories)
        for name in (category.name for category in categories if category.job):
            raise InputError(
                f"spec: {name} runs as Kubernetes Jobs, which a policy does not start."
            )
        return cls(spec, categories)

    def on(self, device: Device, features: Collection[Feature]) -> Sequence[Category]:
        """Those that such a node can pass."""
        asked = [one for one in self.categories if one.applies_to(device, features)]
        return [one for one in asked if device != "cpu" or one.cpu or not one.gpu]


@dataclass(frozen=True)
class Policy:
    settings: PolicyDocument
    usual: ResolvedSpec
    sweep: ResolvedSpec
    catalog: Mapping[str, Entry]


def read_policy(text: str, catalog: Mapping[str, Entry], *, source: str) -> Policy:
    settings = documents.read(text, PolicyDocument, source=source)

    def resolved(spec: CertificationSpec, within: str) -> ResolvedSpec:
        try:
            return ResolvedSpec.of(spec, catalog)
        except InputError as error:
            raise InputError(f"{source}: {within}{error}") from None

    usual = resolved(settings.spec, "")
    own = settings.sweep and settings.sweep.spec
    return Policy(settings, usual, resolved(own, "sweep.") if own else usual, catalog)
