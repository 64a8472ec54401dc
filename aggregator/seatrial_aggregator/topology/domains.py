"""Domains, such as blocks and racks, as paths in a tree."""

from collections.abc import Collection, Iterable, Set

Domain = tuple[str, ...]
"""A domain by its path from the outermost level. The empty path is the whole fleet."""


def common_domain(paths: Collection[Domain]) -> Domain:
    first, last = min(paths, default=()), max(paths, default=())
    while first != last[: len(first)]:
        first = first[:-1]
    return first


def levels_crossed(paths: Set[Domain]) -> int:
    return max(map(len, paths)) - len(common_domain(paths)) if len(paths) > 1 else 0


def enclosing(domain: Domain) -> list[Domain]:
    """The domain and those that hold it, out to the whole fleet."""
    return [domain[:depth] for depth in range(len(domain), -1, -1)]


def uplinks_between(racks: Iterable[Domain]) -> set[Domain]:
    """The domains that a trial among these racks leaves."""
    depth = len(common_domain(racks := set(racks)))
    return {domain for rack in racks for domain in enclosing(rack) if len(domain) > depth}
