"""The checks of which a node must hold a current pass to be ready."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import Gap, load_of
from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.library import Entry, suites_in
from seatrial_catalog.entries.resolve import resolve, resolve_named
from seatrial_catalog.results.health import Device, Feature
from seatrial_catalog.spec.certification import (
    RETEST_CATEGORY,
    CertificationSpec,
    Scale,
)
from seatrial_common.errors import InputError, suggest

_LOADED_CHECK = "compute/gemm"
"""The quickest, which is what a lone node is told to run. Any loaded check will do."""


class MissingPass(NamedTuple):
    category: str
    instead: CheckResult | None = None
    """A pass that would have done, had it not expired or been too easy."""
    gap: Gap | None = None


@dataclass(frozen=True)
class RequiredChecks:
    """By default a collective across nodes, or a loaded check where a node has no partner."""

    names: tuple[str, ...] = ()
    """As `--require` gave them."""
    categories: tuple[Category, ...] = ()

    @classmethod
    def named(cls, names: Sequence[str], catalog: Mapping[str, Entry]) -> Self:
        suites, categories = suites_in(catalog), []
        for name in names:
            if name not in suites and name not in catalog:
                hint = suggest(name, [*suites, *catalog])
                raise InputError(f"--require: {name!r:.80} is no suite or category. {hint}")
            if name in suites:
                categories += resolve(CertificationSpec(suite=name), catalog)
            else:
                categories.append(resolve_named(name, catalog))
        return cls(tuple(names), tuple(categories))

    def needs(
        self,
        held: Sequence[CheckResult],
        device: Device,
        features: Collection[Feature],
        *,
        has_partner: bool,
    ) -> list[MissingPass]:
        passes = [one for one in held if one.status == "passed"]
        if not self.categories:
            enough = ("network",) if has_partner else ("network", "load")
            candidates = [(one, one.gap) for one in passes if one.proves in enough]
            return _need(RETEST_CATEGORY if has_partner else _LOADED_CHECK, candidates)
        return [
            need
            for category in self.categories
            if category.applies_to(device, features)
            for need in _need(category.name, _candidates(category, device, passes))
        ]


def _candidates(
    category: Category, device: Device, passes: Sequence[CheckResult]
) -> list[tuple[CheckResult, Gap | None]]:
    """A site's NCCL settings and its use of NVLink are its own choice, so neither is required."""
    full = load_of(category, device, None)
    return [
        (one, one.gap or load.gap_to(replace(full, env=load.env, nvlink=False)))
        for one in passes
        for load in [one.load or full]
        if one.category == category.name
        and (one.scale is not Scale.INTRA_NODE) == category.spans_nodes
    ]


def _need(category: str, candidates: Sequence[tuple[CheckResult, Gap | None]]) -> list[MissingPass]:
    if any(not one.lapsed and not gap for one, gap in candidates):
        return []
    return [MissingPass(category, *candidates[-1]) if candidates else MissingPass(category)]
