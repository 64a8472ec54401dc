"""What the lab can plant, and what a right verdict then is."""

import itertools
import random
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from benchmarks.netlab.layout import FOUR_RAILS, ONE_RAIL, Host, Layout, nic

NICS_AND_LEAF = "nics-and-leaf"
LAYOUTS = {
    "slow-link": ONE_RAIL,
    "partition": ONE_RAIL,
    "uplink": ONE_RAIL,
    "none": ONE_RAIL,
    NICS_AND_LEAF: FOUR_RAILS,
}
"""Each kind of fault, and the lab in which `make lab` plants it."""

Verdict = dict[str, Any]


class Part(NamedTuple):
    """Something that a verdict names."""

    kind: str
    """`node`, `nic`, or the kind of a fabric fault."""
    place: str
    """The node, or the domains."""
    rail: str = ""


class Leaf(NamedTuple):
    rack: str
    rail: int

    @property
    def part(self) -> Part:
        return Part("rail", self.rack, nic(self.rail))


@dataclass(frozen=True)
class Fault:
    """Whatever is slow runs at half the rate of a link."""

    layout: Layout
    host: Host
    slow_rails: tuple[int, ...] = ()
    cut_off: bool = False
    slow_uplink: bool = False
    """That of the host's rack."""
    slow_leaf: Leaf | None = None
    """Each of its ports to a host is slow."""

    def __str__(self) -> str:
        name, said = self.host.name, []
        if self.slow_rails:
            said.append(f"{name} sends at half speed on {' and '.join(map(nic, self.slow_rails))}")
        if self.cut_off:
            said.append(f"{name} is cut off from the data network")
        if self.slow_uplink:
            said.append(f"{self.host.rack} has a half-speed uplink")
        if leaf := self.slow_leaf:
            said.append(f"the leaf of {leaf.rack} on rail {leaf.rail} runs at half speed")
        return ", and ".join(said) or "nothing is wrong"

    @property
    def parts(self) -> set[Part]:
        name, parts = self.host.name, set()
        if self.cut_off or len(self.slow_rails) == self.layout.rails:
            parts.add(Part("node", name))
        else:
            parts.update(Part("nic", name, nic(rail)) for rail in self.slow_rails)
        if self.slow_uplink:
            parts.add(Part("uplink", self.host.rack))
        if self.slow_leaf:
            parts.add(self.slow_leaf.part)
        return parts

    @property
    def healthy_nodes(self) -> set[str]:
        faulty = {self.host.name} if self.slow_rails or self.cut_off else set()
        return {host.name for host in self.layout.hosts} - faulty

    def is_named_by(self, verdict: Verdict) -> bool:
        """Every faulty part is named, nothing else is, and every healthy node passes."""
        return parts_named(verdict) == self.parts and set(verdict["passed"]) == self.healthy_nodes

    def without(self, repaired: set[Part]) -> "Fault":
        """What is left once those of its NICs and its leaf are repaired."""
        rails = [r for r in self.slow_rails if Part("nic", self.host.name, nic(r)) not in repaired]
        leaf = None if self.slow_leaf and self.slow_leaf.part in repaired else self.slow_leaf
        return replace(self, slow_rails=tuple(rails), slow_leaf=leaf)


def parts_named(verdict: Verdict) -> set[Part]:
    parts = set()
    for node in verdict["failed"]:
        nics = {Part("nic", node["name"], name) for name in node["components"]}
        parts |= nics or {Part("node", node["name"])}
    for found in verdict["fabric"]:
        rail = "" if found.get("rail") is None else nic(found["rail"])
        parts.add(Part(found["kind"], "/".join(found.get("domains") or ()), rail))
    return parts


def place(kind: str, run: int) -> Fault:
    """Each run has its fault at the next host. Rails and leaves are drawn, with the run as seed."""
    layout = LAYOUTS[kind]
    host = layout.hosts[run % len(layout.hosts)]
    if kind != NICS_AND_LEAF:
        return Fault(
            layout,
            host,
            slow_rails=(0,) if kind == "slow-link" else (),
            cut_off=kind == "partition",
            slow_uplink=kind == "uplink",
        )
    rng, every_rail = random.Random(run), range(layout.rails)
    rails = tuple(sorted(rng.sample(every_rail, 2)))
    leaves = itertools.starmap(Leaf, itertools.product(layout.racks, every_rail))
    # No traffic can show a slow NIC whose own leaf is just as slow.
    others = [leaf for leaf in leaves if leaf.rack != host.rack or leaf.rail not in rails]
    return Fault(layout, host, slow_rails=rails, slow_leaf=rng.choice(others))
