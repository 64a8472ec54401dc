"""The checks of which a node must hold a current pass to be ready."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import Gap
from seatrial_aggregator.model.required_checks import RequiredCheck
from seatrial_catalog.entries.library import Entry, suites_in
from seatrial_catalog.entries.resolve import resolve, resolve_named
from seatrial_catalog.results.health import Device, Feature
from seatrial_catalog.spec.certification import RETEST_CATEGORY, CertificationSpec, Scale
from seatrial_common.errors import InputError, suggest

_LOADED_CHECK = "compute/gemm"
"""The quickest, which is what a lone node is told to run. Any loaded check will do."""

KnownChecks = Mapping[str, tuple[RequiredCheck, ...]]
"""By the name of each suite and category."""


class MissingPass(NamedTuple):
    category: str
    scale: Scale
    instead: CheckResult | None = None
    """A pass that would have done, had it not expired, or been too easy or too old."""
    gap: Gap | None = None


@dataclass(frozen=True)
class RequiredChecks:
    """By default a collective across nodes, or a loaded check where a node has no partner."""

    names: tuple[str, ...] = ()
    """As `--require` gave them."""
    checks: tuple[RequiredCheck, ...] = ()

    @classmethod
    def named(cls, names: Sequence[str], catalog: Mapping[str, Entry]) -> Self:
        valid = [*suites_in(catalog), *catalog]
        _refuse_unknown(names, valid, flag="--require")
        return cls(tuple(names), tuple(c for name in names for c in _checks_of(name, catalog)))

    @classmethod
    def among(cls, names: Sequence[str], known: KnownChecks, *, flag: str = "--require") -> Self:
        _refuse_unknown(names, known, flag=flag)
        return cls(tuple(names), tuple(check for name in names for check in known[name]))

    def needs(
        self,
        held: Sequence[CheckResult],
        device: Device,
        features: Collection[Feature],
        *,
        has_partner: bool = True,
        since: datetime | None = None,
    ) -> list[MissingPass]:
        """A pass from before `since` is too old."""
        passes = passes_by_category(held)
        if self.checks:
            return [
                need
                for check in self.checks
                if check.applies_to(device, features)
                and (need := missing_pass(check, device, passes, since))
            ]
        enough = ("network",) if has_partner else ("network", "load")
        need = MissingPass(RETEST_CATEGORY, Scale.DIAGNOSE)
        need = need if has_partner else MissingPass(_LOADED_CHECK, Scale.INTRA_NODE)
        for one in (one for own in passes.values() for one in own if one.proves in enough):
            if not one.gap and _is_current(one, since):
                return []
            need = need._replace(instead=one, gap=one.gap)
        return [need]


class SharedNeeds:
    """`needs` for many nodes. Those that passed the same runs hold the very same results."""

    def __init__(self, required: RequiredChecks, since: datetime | None = None) -> None:
        self._required, self._since = required, since
        self._known: dict[object, tuple[Sequence[CheckResult], list[MissingPass]]] = {}
        """With the results, so that no other takes the id of one."""

    def of(
        self,
        held: Sequence[CheckResult],
        device: Device,
        features: Collection[Feature],
        *,
        has_partner: bool = True,
    ) -> Sequence[MissingPass]:
        key = (device, has_partner, *features, *map(id, held))
        if key not in self._known:
            self._known[key] = (
                held,
                self._required.needs(
                    held, device, features, has_partner=has_partner, since=self._since
                ),
            )
        return self._known[key][1]


def passes_by_category(held: Iterable[CheckResult]) -> dict[str, list[CheckResult]]:
    passes: dict[str, list[CheckResult]] = {}
    for one in held:
        if one.status == "passed":
            own = passes.setdefault(one.category, [])
            own.append(one)
            if one.harder and not one.lapsed:
                own.append(one.harder)
    return passes


def missing_pass(
    check: RequiredCheck,
    device: Device,
    passes: Mapping[str, Sequence[CheckResult]],
    since: datetime | None = None,
) -> MissingPass | None:
    instead = gap = None
    for one in passes.get(check.category, ()):
        if check.is_run_at(one.scale):
            instead, gap = one, check.gap_of(one, device)
            if not gap and _is_current(one, since):
                return None
    return MissingPass(check.category, check.scale, instead, gap)


def known_checks(catalog: Mapping[str, Entry]) -> KnownChecks:
    def resolved() -> Iterator[tuple[str, tuple[RequiredCheck, ...]]]:
        for name in (*catalog, *suites_in(catalog)):
            # A site's entry that cannot run without options is refused when it is run.
            with suppress(InputError):
                yield name, _checks_of(name, catalog)

    return dict(resolved())


def _checks_of(name: str, catalog: Mapping[str, Entry]) -> tuple[RequiredCheck, ...]:
    if name in catalog:
        return RequiredCheck.all_of([resolve_named(name, catalog)])
    return RequiredCheck.all_of(resolve(CertificationSpec(suite=name), catalog))


def _refuse_unknown(names: Iterable[str], valid: Collection[str], *, flag: str) -> None:
    for name in (name for name in names if name not in valid):
        raise InputError(
            f"{flag}: {name!r:.80} is not a suite or a category. {suggest(name, valid)}"
        )


def _is_current(result: CheckResult, since: datetime | None) -> bool:
    return not result.lapsed and (not since or result.at >= since)
