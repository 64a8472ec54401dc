"""A run of only what each node still needs: which nodes run which category."""

from collections.abc import Sequence

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.requirement import missing_pass, passes_by_category
from seatrial_aggregator.model.required_checks import RequiredCheck
from seatrial_catalog.entries.category import Category
from seatrial_common.errors import InputError

_NOTE = (
    "Each node ran only the checks that it still needed, and holds passes of the others from "
    "earlier runs."
)


def narrowed(
    fleet: Fleet, categories: Sequence[Category], targets: Sequence[str]
) -> tuple[list[Category], tuple[tuple[str, ...], ...]]:
    """The categories to run, and the targets of each."""
    if not (needed := still_needed(fleet, categories, targets)):
        raise InputError("nothing remains: every target holds a current pass of each check.")
    first, *rest = (category for category, _ in needed)
    first = first.model_copy(update={"notes": (*first.notes, _NOTE)})
    return [first, *rest], tuple(names for _, names in needed)


def still_needed(
    fleet: Fleet, categories: Sequence[Category], targets: Sequence[str]
) -> list[tuple[Category, tuple[str, ...]]]:
    """Each category that any node needs, with those nodes.

    A node needs it unless it holds a current pass that was as demanding, and owes no retest of it.
    """
    if any(category.baseline for category in categories):
        raise InputError(
            "--remaining: a pass does not record which baseline it met. Leave out one or the other."
        )
    checks = RequiredCheck.all_of(categories)
    agents = fleet.registry.agents
    needed: list[list[str]] = [[] for _ in checks]
    known = fleet.features()
    for name in targets:
        held, features = fleet.state.results_of(name), known.get(name)
        passes, owed = passes_by_category(held), {r.check for r in held if r.status != "passed"}
        device = agents[name].about.device if name in agents else "gpu"
        for check, names in zip(checks, needed, strict=True):
            if features is not None and not check.applies_to(device, features):
                continue
            if (check.category, check.scale) in owed or missing_pass(check, device, passes):
                names.append(name)
    return [(one, tuple(names)) for one, names in zip(categories, needed, strict=True) if names]
