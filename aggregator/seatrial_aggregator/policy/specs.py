"""The spec of a run that the policy starts. Pure."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from seatrial_aggregator.model.conditions import RetestConditions
from seatrial_aggregator.policy.settings import Policy, ResolvedSpec
from seatrial_catalog.results.health import Device, Feature
from seatrial_catalog.spec.baseline import MAX_LEVELS, Baseline
from seatrial_catalog.spec.certification import CertificationSpec
from seatrial_catalog.spec.pods import PodOptions
from seatrial_common import documents

_NOT_REPEATED = {"saturateUplinks", *(field.alias for field in PodOptions.model_fields.values())}
"""A user set these with their own rights, for one run. None makes a node's test harder."""


def retest(
    failed: Sequence[RetestConditions],
    policy: Policy,
    device: Device,
    features: Collection[Feature] = (),
) -> ResolvedSpec:
    """The failed checks, with the options that they failed with, then the policy's other checks.

    No check runs twice, so that an easier pass cannot release a harder failure.
    """
    usual, checks = policy.usual, {conditions.check for conditions in failed}
    rest = [
        conditions
        for conditions in map(RetestConditions.of, usual.on(device, features))
        if conditions.check not in checks
    ]
    everything = [*map(_repeatable, failed), *rest]
    fields = usual.spec.model_dump(
        mode="json", include={"deadline", "topology_keys"}, exclude_unset=True
    )
    fields["categories"] = [_category(conditions, policy) for conditions in everything]
    if baseline := _one_baseline(everything):
        fields["baseline"] = baseline.model_dump(mode="json", exclude_none=True)
    return ResolvedSpec.of(documents.validate(fields, CertificationSpec, source=""), policy.catalog)


def for_nodes(resolved: ResolvedSpec, nodes: Sequence[str], *, cost: int) -> dict[str, Any]:
    """As JSON. The cap on nodes keeps what the run borrows within the budget."""
    spec = resolved.spec.model_dump(
        mode="json", exclude_unset=True, exclude_none=True, exclude={"target"}
    )
    return spec | {"target": {"nodeNames": list(nodes)}, "maxNodes": cost}


def _repeatable(conditions: RetestConditions) -> RetestConditions:
    options = {k: v for k, v in json.loads(conditions.options).items() if k not in _NOT_REPEATED}
    return conditions.model_copy(update={"options": json.dumps(options)})


def _category(conditions: RetestConditions, policy: Policy) -> dict[str, Any]:
    domain, _, variant = conditions.category.partition("/")
    entry, options = policy.catalog.get(conditions.category), json.loads(conditions.options)
    if entry and entry.scope == "group":
        options["testScale"] = conditions.scale
    return {"domain": domain, "variant": variant, "options": options}


def _one_baseline(everything: Sequence[RetestConditions]) -> Baseline | None:
    baselines = [conditions.baseline for conditions in everything if conditions.baseline]
    levels = {level.of: level for one in reversed(baselines) for level in one.levels}
    kept = tuple(levels.values())[-MAX_LEVELS:]
    return Baseline(name=baselines[0].name, levels=kept) if kept else None
