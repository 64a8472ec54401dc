"""Turns a fabric's cabling into nested domains.

Nodes that share a set of leaves are one domain: a rack under its switch, or a rail-optimised group
under a leaf for each rail. Domains that share a set of parents are a domain of the next level.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set

from seatrial_aggregator.topology.cabling import MAX_LEVELS, Cabling
from seatrial_common.errors import InputError

Switches = frozenset[str]


def from_cabling(
    leaves: Mapping[str, Set[str]],
    parents: Mapping[str, Set[str]],
    links: Iterable[tuple[str, str]],
) -> Cabling:
    """`leaves` is by node and `parents` by switch. `links` is every cable between switches."""
    paths: dict[str, tuple[str, ...]] = dict.fromkeys(leaves, ())
    level = {node: frozenset(switches) for node, switches in leaves.items()}
    names: dict[Switches, str] = {}
    taken: Counter[str] = Counter()
    for _ in range(MAX_LEVELS):
        domain_of = cluster(Counter(level.values()))
        above = {}
        for domain in dict.fromkeys(domain_of.values()):
            above[domain] = frozenset(up for each in domain for up in parents.get(each, ()))
            if domain not in names:
                name = min(domain) + (f"+{len(domain) - 1}" if len(domain) > 1 else "")
                taken[name] += 1
                names[domain] = name if taken[name] == 1 else f"{name}#{taken[name]}"
        for node, switches in level.items():
            paths[node] = (names[domain_of[switches]], *paths[node])
        level = {node: up for node, own in level.items() if (up := above[domain_of[own]])}
    if level:
        raise InputError(f"its switches form a loop, or more than {MAX_LEVELS} levels.")
    return Cabling(paths, _zones(leaves, links, paths))


def cluster(uses: Counter[Switches]) -> dict[Switches, Switches]:
    """A set joins a commoner one that has most of it, so a loose or stray cable moves no node."""
    domain_of = {}
    owner: dict[str, Switches] = {}
    for switches in sorted(uses, key=lambda each: (-uses[each], -len(each), sorted(each))):
        shared = Counter(owner[switch] for switch in sorted(switches) if switch in owner)
        nearest, overlap = shared.most_common(1)[0] if shared else (switches, 0)
        is_whole = overlap == len(nearest) and 2 * overlap >= len(switches)
        domain_of[switches] = nearest if is_whole or 2 * overlap > len(switches) else switches
        for switch in domain_of[switches]:
            owner.setdefault(switch, domain_of[switches])
    return domain_of


def _zones(
    leaves: Mapping[str, Set[str]],
    links: Iterable[tuple[str, str]],
    paths: Mapping[str, tuple[str, ...]],
) -> dict[str, str]:
    neighbours = defaultdict(set)
    # Separate planes, one for each rail, are one fabric to the nodes that are on them all.
    through_nodes = (
        (min(own), leaf) for own in set(map(frozenset, leaves.values())) for leaf in own
    )
    for one, other in (*links, *through_nodes):
        neighbours[one].add(other)
        neighbours[other].add(one)
    zone_of: dict[str, str] = {}
    for node in sorted(leaves):
        pending = [min(leaves[node])]
        while pending:
            switch = pending.pop()
            if switch not in zone_of:
                zone_of[switch] = paths[node][0]
                pending += neighbours[switch]
    zones = {node: zone_of[min(own)] for node, own in leaves.items()}
    return zones if len(set(zones.values())) > 1 else {}
