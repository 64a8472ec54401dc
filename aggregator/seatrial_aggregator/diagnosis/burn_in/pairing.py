"""Who runs with whom."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from math import ceil

from seatrial_aggregator.diagnosis.burn_in.group_failures import GroupFailures
from seatrial_aggregator.diagnosis.grouping import Group
from seatrial_aggregator.model.planning import Node
from seatrial_aggregator.topology.domains import Domain
from seatrial_common.names import natural_key

_PARTNERS_EACH_SIDE = 64
"""In topology order. That covers a node's rack and home, and keeps pairing linear in the fleet."""


def pools_of(nodes: Iterable[Node]) -> list[list[Node]]:
    """Those that may share a trial, in topology order."""
    pools = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node.domains, natural_key(node.name))):
        pools[node.zone, node.hardware].append(node)
    return list(pools.values())


def homes_in(pool: Sequence[Node], *, most: int, apart: Callable[[Domain], Domain]) -> list[Group]:
    """Groups of near equal size. Who is available does not matter, so they never change.

    `apart` gives the domain that a rack's groups must stay inside.
    """
    targets = [node for node in pool if not node.borrowed]
    homes: list[Group] = []
    for _, together in groupby(targets, key=lambda node: apart(node.domains)):
        names = [node.name for node in together]
        count = ceil(len(names) / most)
        # With groups of two, the odd node out joins one.
        count = max(1, min(count, len(names) // min(most, 2)))
        edges = [len(names) * place // count for place in range(count + 1)]
        homes += [tuple(names[edges[place] : edges[place + 1]]) for place in range(count)]
    return homes


def pairs_for(
    seeking: Collection[str], pool: Sequence[Node], free: set[str], failures: GroupFailures
) -> list[Group]:
    """A partner for each of `seeking` that can get one. Both are taken out of `free`."""
    pairs: list[Group] = []
    records, suspects = failures.records, failures.suspects
    places = [place for place, node in enumerate(pool) if node.name in seeking]
    # The most suspect choose first, and so get the partners that can speak against them.
    for place in sorted(places, key=lambda place: -len(records[pool[place].name].unexplained)):
        node = pool[place]
        if node.name not in free:
            continue
        near = range(max(0, place - _PARTNERS_EACH_SIDE), place + _PARTNERS_EACH_SIDE + 1)
        tried = records[node.name].partners_when_bad(node.name)
        # A bad group's nodes pair off. The nodes of a bad pair need sound partners.
        pairs_off = not tried and bool(records[node.name].unexplained)
        choices = [
            (
                other.name in tried,
                other.name in suspects,
                other.domains != node.domains,
                (other.name in seeking and bool(records[other.name].unexplained)) != pairs_off,
                abs(at - place),
                at,
            )
            for at, other in zip(near, pool[near.start : near.stop], strict=False)
            if other.name in free and at != place
        ]
        if choices:
            pairs.append(tuple(pool[at].name for at in sorted((place, min(choices)[-1]))))
            free.difference_update(pairs[-1])
    return pairs
