"""What a run's categories imply for the run as a whole."""

from collections.abc import Collection, Sequence

from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.health import Feature
from seatrial_catalog.spec.certification import CertificationSpec
from seatrial_common.errors import InputError, listed
from seatrial_common.units import format_duration


def deadline_of(spec: CertificationSpec, categories: Sequence[Category]) -> float:
    """By default a burn-in adds twice its length, which leaves room to make up lost intervals."""
    lengths = [
        [plan.stints * plan.trial_seconds for plan in category.burn_ins]
        for category in categories
        if category.burn_ins
    ]
    if "deadline" not in spec.model_fields_set:
        return spec.deadline + 2 * sum(map(max, lengths))
    if (least := sum(map(min, lengths))) > spec.deadline:
        raise InputError(
            f"spec.deadline: the burn-in alone takes {format_duration(least)}. Raise the deadline "
            "or leave it out, or shorten the duration."
        )
    return spec.deadline


def for_features(categories: Sequence[Category], features: Collection[Feature]) -> list[Category]:
    """A suite's tests of what none of the nodes is built with are dropped."""
    kept = [category for category in categories if category.needs in (None, *features)]
    return kept or list(categories)


def for_devices(categories: Sequence[Category], devices: Collection[str]) -> list[Category]:
    """A suite's GPU tests are dropped if all are CPU agents. In a mix, those end untested."""
    kept = [category for category in categories if not category.gpu_only]
    if set(devices) != {"cpu"} or not 0 < len(kept) < len(categories):
        return list(categories)
    left_out = listed(category.name for category in categories if category.gpu_only)
    note = f"These nodes have no GPUs to test, so the suite left out {left_out}."
    return [kept[0].model_copy(update={"notes": (note,)}), *kept[1:]]
