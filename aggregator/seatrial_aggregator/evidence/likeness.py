"""Like with like: what two trials must share for their speeds to be compared."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

from seatrial_aggregator.model.records import Member, TrialRecord
from seatrial_aggregator.topology.domains import levels_crossed
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.health import Device
from seatrial_catalog.spec.baseline import Likeness, is_speed
from seatrial_catalog.spec.training import GOODPUT

_NOT_OF_SPEED = {
    *("duration", "stint", "ramp", "iterations", "cycles", "warmups", "steps", "exit_minutes"),
    *("min_bytes", "max_bytes", "step_factor"),
    *("join_timeout", "stall_timeout", "startup_stall_timeout", "stall_grace", "max_restarts"),
}
"""How long a workload runs and waits. Its message size is in a trial's likeness."""
_the_rest = attrgetter(*sorted(Likeness.model_fields.keys() - {"levels_crossed", "size_bytes"}))
_LOGGING = {"NCCL_DEBUG", "NCCL_DEBUG_SUBSYS"}
"""What an operator adds on seeing a slow run, which must not begin a new reference."""


def settings_of(category: Category, device: Device) -> str:
    """A digest of the settings that bear on the category's speed."""
    if not (recipe := category.recipe(device)):
        return ""
    # Without defaults, so that a release which adds a parameter keeps every reference.
    parameters = recipe.workload.parameters.model_dump(
        mode="json", exclude_defaults=True, exclude=_NOT_OF_SPEED
    )
    env = {name: value for name, value in recipe.workload.env.items() if name not in _LOGGING}
    text = json.dumps([parameters, env], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def speeds_of(record: TrialRecord) -> list[str]:
    """The metrics of a trial of which more is better, with no two saying the same."""
    metrics = dict.fromkeys(one.metric for one in record.readings)
    return [metric for metric in metrics if is_speed(metric) and metric != GOODPUT]


def likeness_of(
    record: TrialRecord, metric: str, category: Category, members: Mapping[str, Member]
) -> Likeness:
    return _likeness(
        category.name,
        metric,
        members[record.nodes[0]].inventory.hardware,
        len(record.nodes),
        record.ranks_per_node,
        record.timings[-1].size_bytes if record.timings else None,
        levels_crossed({members[name].domains for name in record.nodes}),
        False in (record.mnnvl, category.enable_mnnvl),
    )


def is_no_harder(trial: Likeness, than: Likeness) -> bool:
    """Whether it differs at most in less reach or larger messages, which make no trial slower."""
    nearer = trial.levels_crossed <= than.levels_crossed
    larger = (trial.size_bytes or 0) >= (than.size_bytes or 0)
    return nearer and larger and _the_rest(trial) == _the_rest(than)


@lru_cache(maxsize=1024)
def _likeness(*fields: object) -> Likeness:
    """Thousands of trials share a few."""
    named: dict[str, Any] = dict(zip(Likeness.model_fields, fields, strict=True))
    return Likeness.model_construct(**named)
