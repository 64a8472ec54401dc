"""Divides nodes into the groups of a fixed scale."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from seatrial_aggregator.model.planning import Node
from seatrial_catalog.entries.category import Category
from seatrial_catalog.spec.certification import Scale
from seatrial_common.names import natural_key

Group = tuple[str, ...]

NO_PARTNER = {
    Scale.INTRA_RACK: "no other node of its rack and hardware is available to run with",
    Scale.FULL_SCALE: "no other node of its hardware is available to run with",
}


def form_groups(nodes: Sequence[Node], category: Category) -> list[Group]:
    if not category.spans_nodes:
        kinds = {node.hardware for node in nodes if not node.borrowed and category.needs_peers}
        return [(node.name,) for node in nodes if not node.borrowed or node.hardware in kinds]
    pools = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node.domains, natural_key(node.name))):
        if not node.unavailable:
            rack = node.domains if category.scale is Scale.INTRA_RACK else ()
            pools[node.zone, node.hardware, rack].append(node)
    groups = []
    for pool in pools.values():
        names = [node.name for node in pool if not node.borrowed]
        if len(names) == 1:
            names += [node.name for node in pool if node.borrowed][:1]
        size = min(category.nodes_per_job or len(names), len(names))
        # The last group reaches back for nodes, so that all are one size and can be compared.
        starts = range(0, len(names), size) if size > 1 else ()
        groups += [tuple(names[min(start, len(names) - size) :][:size]) for start in starts]
    return groups


def certified(groups: Iterable[Group], passed: Iterable[str]) -> tuple[Group, ...]:
    """The passed nodes of groups that ran well. Where they overlap, a node is in the first."""
    waiting, parts = set(passed), []
    for group in groups:
        if members := tuple(name for name in group if name in waiting):
            parts.append(members)
            waiting.difference_update(members)
    return tuple(parts)
