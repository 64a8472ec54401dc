"""Where nodes sit, and orders of nodes that are mixed yet the same on every call."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import TypeVar

from seatrial_aggregator.model.planning import Node
from seatrial_common.names import natural_key

T = TypeVar("T")


def in_rank_order(nodes: Iterable[Node]) -> list[Node]:
    """Neighbours side by side, so that a ring crosses each uplink as seldom as it can."""
    return sorted(nodes, key=lambda node: (node.domains, node.mnnvl, natural_key(node.name)))


def lot(name: str, salt: object) -> float:
    """A number in [0, 1) that stands in for a random draw."""
    digest = blake2b(f"{salt}/{name}".encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest) / (1 << 48)


def shuffled(names: Iterable[str], salt: object) -> list[str]:
    return sorted(names, key=lambda name: lot(name, salt))


def even_parts(items: Sequence[T], count: int) -> list[Sequence[T]]:
    size = len(items)
    return [items[size * part // count : size * (part + 1) // count] for part in range(count)]
