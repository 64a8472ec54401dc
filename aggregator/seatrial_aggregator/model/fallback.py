"""What a run's lone targets do in place of a category across nodes, where the spec allows it."""

from collections import Counter
from collections.abc import Collection, Sequence

from seatrial_aggregator.model.records import Member
from seatrial_catalog.entries.category import Category


def with_fallback(
    category: Category, fallbacks: Sequence[Category] | None, members: Collection[Member]
) -> Category:
    """`fallbacks` load the NICs, the GPUs' own links, and nothing."""
    kinds = Counter(member.kind for member in members)
    if not fallbacks or not category.spans_nodes or any(count > 1 for count in kinds.values()):
        return category
    through_nics, between_gpus, probes = fallbacks
    if not all(one.device == "cpu" or len(one.inventory.gpus) > 1 for one in members):
        instead = probes
    else:
        instead = through_nics if all(one.inventory.ports for one in members) else between_gpus
    note = (
        f"No partner was free for {category.name}, so {instead.name} ran in its place. "
        "Traffic between nodes was not tested."
    )
    return instead.model_copy(update={"notes": (*instead.notes, note)})
