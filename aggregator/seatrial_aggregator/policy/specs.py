"""The spec of a run that the policy starts. Pure."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from seatrial_aggregator.model.conditions import RetestConditions
from seatrial_aggregator.policy.settings import Policy, Programme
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
) -> Programme:
    """What was failed, on the terms on which it was, and then the rest of the policy's checks.

    No check runs twice, or a pass on easier terms would release a failure on harder ones.
    """
    usual, checks = policy.usual, {terms.check for terms in failed}
    rest = [
        terms
        for terms in map(RetestConditions.of, usual.on(device, features))
        if terms.check not in checks
    ]
    everything = [*map(_repeatable, failed), *rest]
    fields = usual.spec.model_dump(
        mode="json", include={"deadline", "topology_keys"}, exclude_unset=True
    )
    fields["categories"] = [_category(terms, policy) for terms in everything]
    if baseline := _one_baseline(everything):
        fields["baseline"] = baseline.model_dump(mode="json", exclude_none=True)
    return Programme.of(documents.validate(fields, CertificationSpec, source=""), policy.catalog)


def aimed(programme: Programme, nodes: Sequence[str], *, cost: int) -> dict[str, Any]:
    """As JSON. The cap on nodes keeps what the run borrows within the budget."""
    spec = programme.spec.model_dump(
        mode="json", exclude_unset=True, exclude_none=True, exclude={"target"}
    )
    return spec | {"target": {"nodeNames": list(nodes)}, "maxNodes": cost}


def _repeatable(terms: RetestConditions) -> RetestConditions:
    options = {k: v for k, v in json.loads(terms.options).items() if k not in _NOT_REPEATED}
    return terms.model_copy(update={"options": json.dumps(options)})


def _category(terms: RetestConditions, policy: Policy) -> dict[str, Any]:
    domain, _, variant = terms.category.partition("/")
    entry, options = policy.catalog.get(terms.category), json.loads(terms.options)
    if entry and entry.scope == "group":
        options["testScale"] = terms.scale
    return {"domain": domain, "variant": variant, "options": options}


def _one_baseline(everything: Sequence[RetestConditions]) -> Baseline | None:
    baselines = [terms.baseline for terms in everything if terms.baseline]
    levels = {level.of: level for one in reversed(baselines) for level in one.levels}
    kept = tuple(levels.values())[-MAX_LEVELS:]
    return Baseline(name=baselines[0].name, levels=kept) if kept else None
