"""What a topology file says."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from seatrial_aggregator.topology.wiring import Wiring
from seatrial_catalog.readers.host_names import short_name
from seatrial_catalog.readers.ib_links import Listing

MAX_NODES = 200_000
MAX_LEVELS = 8

_SPACING = re.compile(r"(?<!\d) | (?!\d)")
"""Not between digits: `rack 1 12` is not `rack 11 2`."""


@dataclass(frozen=True)
class Cabling:
    domains: Mapping[str, tuple[str, ...]]
    """Each node's domains, from the outermost to the innermost."""
    zones: Mapping[str, str] = field(default_factory=dict)
    """Each node's fabric, if the file shows several that are not joined."""
    wiring: Wiring | None = field(default=None, compare=False)
    listing: Listing | None = field(default=None, compare=False)
    """These two are known where the file is the output of ibnetdiscover or iblinkinfo."""

    def place(self, node: str) -> tuple[tuple[str, ...], str] | None:
        """A node's domains and zone, whether or not it and the file give its DNS domain."""
        name = self._filed_as(node)
        return None if name is None else (self.domains[name], self.zones.get(name, ""))

    def wiring_of(self, nodes: Iterable[str]) -> Wiring | None:
        names = {node: name for node in nodes if (name := self._filed_as(node))}
        return self.wiring and self.wiring.of_nodes(names)

    def _filed_as(self, node: str) -> str | None:
        return node if node in self.domains else self._by_short_name.get(short_name(node))

    @cached_property
    def _by_short_name(self) -> dict[str, str]:
        uses = Counter(map(short_name, self.domains))
        return {short_name(name): name for name in self.domains if uses[short_name(name)] == 1}


class Spellings:
    """Names that differ only in case or spacing are one name, spelt as it was first seen."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        words = name.casefold().split()
        key = words[0] if len(words) == 1 else _SPACING.sub("", " ".join(words))
        return self._first.setdefault(key, name)
