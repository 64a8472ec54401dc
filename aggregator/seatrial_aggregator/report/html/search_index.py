"""What `nodes.js` knows about each node, packed so that 10,000 load at once."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from seatrial_aggregator.report.html.parts import all_parts
from seatrial_catalog.results.health import Inventory
from seatrial_common.text import printable


@dataclass(frozen=True, slots=True)
class Searchable:
    name: str
    state: str
    place: str
    hardware: str
    why: str
    parts: str
    """Those that are blamed."""
    rails: Collection[int]
    """Those on which it has a fault, or is behind one."""
    terms: Sequence[str]
    """What else finds it, such as serial numbers and the titles of faults."""


class Words(dict[str, int]):
    """Each text once. The rows hold its number."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]

    def listed(self) -> list[str]:
        return [printable(text) for text in self]


def search_index(nodes: Iterable[Searchable], labels: Mapping[str, str]) -> dict[str, object]:
    """`labels` has the states in the order that they need attention."""
    words, ranks = Words(), {state: rank for rank, state in enumerate(labels)}
    rows = [
        [
            printable(node.name),
            ranks[node.state],
            *(words[text] for text in (node.place, node.hardware, node.why, node.parts)),
            sorted(node.rails),
            [words[term] for term in node.terms],
        ]
        for node in nodes
    ]
    return {"states": list(labels.items()), "words": words.listed(), "nodes": rows}


def serials(inventory: Inventory | None) -> str:
    return " ".join(part.serial for part in all_parts(inventory)) if inventory else ""
