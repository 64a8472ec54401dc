"""Finds the degraded, missing and miscabled links of an InfiniBand fabric.

A listing has no cabling plan to be held to, and a pulled cable looks like an unused port. So each
host is compared with similar hosts, and each switch with the others that share its parents.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, TypeVar

from seatrial_aggregator.topology.ib_layout import Cable, Layout
from seatrial_aggregator.topology.switches import cluster
from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.readers.ib_links import End, Link
from seatrial_catalog.readers.ports import usual_rate
from seatrial_catalog.results.faults import SwitchPort

T = TypeVar("T")
_NUMBER = re.compile(r"(\d{1,9})")
_UNUSED = ("Polling", "Disabled", "Sleep")
_INSIDE_A_SWITCH = "Aggregation Node"
"""SHARP's engine, which shows as an adapter and has no cable."""


class LinkProblem(StrEnum):
    SLOW = "LinkSlow"
    NOT_ACTIVE = "LinkNotActive"
    MISSING = "LinkMissing"
    MISCABLED = "LinkMiscabled"
    SILENT = "NoAnswer"
    SWITCH_MISSING = "SwitchMissing"


@dataclass(frozen=True, slots=True)
class LinkFault:
    problem: LinkProblem
    is_certain: bool = True
    """False where the fabric may have been built that way."""
    switch: str | None = None
    port: int | None = None
    """For a missing link, the free port that the pattern of the others points to."""
    node: str | None = None
    nic: str | None = None
    peer: str | None = None
    peer_port: int | None = None
    link: Link | None = None
    expected_gbps: float | None = None
    belongs_on: str | None = None
    cut_off: tuple[str, ...] = ()
    """The hosts that a missing switch served."""
    free_above: tuple[SwitchPort, ...] = ()
    """The gaps among the ports of the switches that it should be joined to."""


def _at(problem: LinkProblem, at: SwitchPort, **more: Any) -> LinkFault:
    return LinkFault(problem, **dict(at), **more)


def find_faults(layout: Layout, expected: ExpectedPorts | None) -> list[LinkFault]:
    hosts = _Hosts(layout, expected)
    faults = [*_inactive(layout), *_unanswered(layout), *hosts.slow(), *_slow_trunks(layout)]
    if layout.listing.unlisted or layout.listing.garbled:
        return faults  # What is absent may be absent only from the file.
    faults += [*hosts.out_of_place(), *_uneven_uplinks(layout)]
    first: dict[object, LinkFault] = {}
    for fault in faults:
        first.setdefault((fault.problem, fault.switch, fault.port) if fault.port else fault, fault)
    return list(first.values())


def _once(layout: Layout) -> Iterator[Cable]:
    """Each cable, from its lower end."""
    for _, cable in sorted(layout.cables.items()):
        at = cable.at
        if cable.to_switch:
            far = layout.tiers.get(at.peer or "", 0), at.peer or "", at.peer_port or 0
            if far < (layout.tiers.get(at.switch, 0), at.switch, at.port):
                continue
        if _INSIDE_A_SWITCH not in (at.peer or ""):
            yield cable


def _inactive(layout: Layout) -> Iterator[LinkFault]:
    for cable in _once(layout):
        if cable.link.state != "Active":
            yield _at(LinkProblem.NOT_ACTIVE, cable.at, link=cable.link)
    for end, link in layout.listing.links.items():
        if link.far is None and (switch := layout.names.get(end.device)):
            if link.state != "Down":
                yield LinkFault(LinkProblem.SILENT, switch=switch, port=end.port)
            elif link.physical_state not in _UNUSED:
                yield LinkFault(LinkProblem.NOT_ACTIVE, False, switch, end.port, link=link)


def _unanswered(layout: Layout) -> Iterator[LinkFault]:
    """Follows the route of each query that failed to the last port that is known."""
    listing = layout.listing
    start = next((key for key in listing.devices if key[2:] == listing.origin), None)
    for route in dict.fromkeys(listing.unanswered) if start else ():
        device = start or ""
        for port in route:
            link = listing.links.get(End(device, port))
            if not (link and link.far):
                if device in layout.names:
                    yield LinkFault(LinkProblem.SILENT, switch=layout.names[device], port=port)
                break
            device = link.far.device


def _by_hardware(cable: Cable) -> Iterator[LinkFault]:
    """For a link that is no slower than its peers, and yet slower than it could be."""
    link = cable.link
    if link.width and link.lane_gbps:
        best = max(link.best_lane_gbps or 0, link.lane_gbps) * (link.width if link.width > 1 else 4)
        if best > link.width * link.lane_gbps:
            yield _at(LinkProblem.SLOW, cable.at, is_certain=False, link=link, expected_gbps=best)


def _is_plainly_degraded(link: Link) -> bool:
    return link.width == 1 or (link.best_lane_gbps or 0) > (link.lane_gbps or 0)


def _usual_rates(rates: Iterable[tuple[T, float | None]]) -> dict[T, float]:
    groups = defaultdict(list)
    for key, gbps in rates:
        groups[key].append(gbps or 0)
    return {key: usual_rate(each) for key, each in groups.items()}


def _slow_trunks(layout: Layout) -> Iterator[LinkFault]:
    cables = [cable for cable in _once(layout) if cable.to_switch]
    usual = _usual_rates((layout.tiers.get(c.at.switch), c.link.gbps) for c in cables)
    fastest: dict[str, float] = defaultdict(float)
    for (switch, _), cable in layout.cables.items():
        fastest[switch] = max(fastest[switch], cable.link.gbps or 0)
    for cable in cables:
        at, link = cable.at, cable.link
        wanted = usual[layout.tiers.get(at.switch)]
        if link.gbps and link.gbps < wanted:
            both_can = min(fastest[at.switch], fastest[at.peer or ""]) >= wanted
            sure = both_can or _is_plainly_degraded(link)
            yield _at(LinkProblem.SLOW, at, is_certain=sure, link=link, expected_gbps=wanted)
        else:
            yield from _by_hardware(cable)


class _Hosts:
    def __init__(self, layout: Layout, expected: ExpectedPorts | None) -> None:
        self._layout, self._expected = layout, expected
        stems = {host: _NUMBER.sub("#", host) for host in layout.nics}
        uses = Counter(stems.values())
        # Storage and login hosts share leaves with the GPUs' hosts, but not the pattern of names.
        self._family = {
            host: stem if uses[stem] > 1 else "several" if len(layout.nics[host]) > 1 else ""
            for host, stem in stems.items()
        }

    def slow(self) -> Iterator[LinkFault]:
        cables = [cable for cable in _once(self._layout) if not cable.to_switch]
        rated = [(c.at, self._family.get(c.at.node or "", ""), c.link.gbps) for c in cables]
        on_leaf = _usual_rates(((at.switch, kin), gbps) for at, kin, gbps in rated)
        of_nic = _usual_rates(((at.nic, kin), gbps) for at, kin, gbps in rated)
        any_on_leaf = _usual_rates((at.switch, gbps) for at, _, gbps in rated)
        for cable, (at, kin, gbps) in zip(cables, rated, strict=True):
            if not gbps:
                continue
            own = self._rates.get(at.node or "", [gbps])
            beside, elsewhere = on_leaf[at.switch, kin], of_nic[at.nic, kin]
            # The same NIC of other hosts may be a newer model, unless this host has such too.
            proven = max(beside, min(elsewhere, max(own)), self._demanded(own)) if kin else 0
            wanted = max(proven, beside, elsewhere if kin else any_on_leaf[at.switch])
            if gbps < wanted:
                sure = gbps < proven or _is_plainly_degraded(cable.link)
                yield _at(
                    LinkProblem.SLOW, at, is_certain=sure, link=cable.link, expected_gbps=wanted
                )
            else:
                yield from _by_hardware(cable)

    @cached_property
    def _rates(self) -> dict[str, list[float]]:
        return {
            host: [self._layout.cables[at.switch, at.port].link.gbps or 0 for at in ports]
            for host, ports in self._layout.nics.items()
        }

    def _demanded(self, own: Sequence[float]) -> float:
        """A host with far fewer ports is of another kind, and one with enough has spares."""
        expected = self._expected
        if not expected or 2 * len(own) <= expected.count:
            return 0
        return expected.gbps if sum(gbps >= expected.gbps for gbps in own) < expected.count else 0

    def out_of_place(self) -> Iterator[LinkFault]:
        nics = self._layout.nics
        leaves = {host: frozenset(at.switch for at in ports) for host, ports in nics.items()}
        unit_of = cluster(Counter(leaves.values()))
        units: dict[str, dict[object, list[str]]] = defaultdict(lambda: defaultdict(list))
        for host in sorted(nics):
            if self._family[host]:
                units[self._family[host]][unit_of[leaves[host]]].append(host)
        for family in units.values():
            plans = [(hosts, self._plan(hosts)) for hosts in family.values()]
            _, fullest = max(plans, key=lambda pair: len(pair[1]))
            for hosts, plan in plans:
                if plan.keys() < fullest.keys() and len(hosts) > 1:
                    yield from self._missing_leaves(hosts, plan, fullest)
                # A host that is alone in its unit has only other units to go by.
                usual = dict.fromkeys(fullest) | plan if len(hosts) == 1 else plan
                for host in hosts:
                    yield from self._against(host, usual)

    def _plan(self, hosts: Sequence[str]) -> dict[str, str | None]:
        """The NICs that hosts of one unit have, each with its leaf where most agree on one."""
        leaves = defaultdict(list)
        for at in (at for host in hosts for at in self._layout.nics[host]):
            leaves[_nic_key(at)].append(at.switch)
        plan = {}
        for nic, found in leaves.items():
            leaf, count = Counter(found).most_common(1)[0]
            if 2 * len(found) >= len(hosts):
                plan[nic] = leaf if 2 * count > len(found) else None
        return plan

    def _against(self, host: str, plan: Mapping[str, str | None]) -> Iterator[LinkFault]:
        own = {_nic_key(at): at for at in self._layout.nics[host]}
        if not own.keys() <= plan.keys():
            # Its NICs are named another way, so only their number can be compared.
            if len(self._layout.nics[host]) < len(plan):
                yield LinkFault(LinkProblem.MISSING, False, node=host)
            return
        for nic, leaf in sorted(plan.items()):
            if nic not in own:
                port = self._free(leaf, [at.port for at in own.values()])
                sure = 2 * len(own) >= len(plan)
                yield LinkFault(LinkProblem.MISSING, sure, leaf, port, node=host, nic=nic or None)
            elif leaf and own[nic].switch != leaf and len(own) > 1:
                yield _at(LinkProblem.MISCABLED, own[nic], belongs_on=leaf)

    def _free(self, switch: str | None, like: Sequence[int]) -> int | None:
        """Hosts are cabled to the same port of each of their leaves."""
        port = _agreed(like)
        return port if switch and port and (switch, port) not in self._layout.cables else None

    def _missing_leaves(
        self, hosts: Sequence[str], plan: dict[str, str | None], model: dict[str, str | None]
    ) -> Iterator[LinkFault]:
        if 2 * len(plan) < len(model):
            return
        layout, present = self._layout, set(self._layout.names.values())
        parents = {
            at.peer or "" for leaf in plan.values() for at in layout.uplinks.get(leaf or "", ())
        }
        gaps = tuple(gap for parent in sorted(parents) for gap in _gaps(layout, parent))
        for nic in sorted(model.keys() - plan.keys()):
            name = _agreed([_by_analogy(model[nic], model[other], plan[other]) for other in plan])
            if name in present:
                for host in hosts:
                    if all(_nic_key(at) != nic for at in layout.nics[host]):
                        yield LinkFault(LinkProblem.MISSING, False, name, node=host, nic=nic)
                continue
            sure = bool(gaps) or 4 * len(plan) >= 3 * len(model)
            yield LinkFault(
                LinkProblem.SWITCH_MISSING,
                sure,
                name,
                nic=nic,
                cut_off=tuple(hosts),
                free_above=gaps,
            )


def _nic_key(at: SwitchPort) -> str:
    return (at.nic or "") + ("" if at.peer_port == 1 else f"/{at.peer_port}")


def _agreed(values: Sequence[T]) -> T | None:
    """What more than half of them are."""
    return next((one for one, n in Counter(values).items() if 2 * n > len(values)), None)


def _by_analogy(theirs: str | None, their_other: str | None, our_other: str | None) -> str | None:
    """su1-rail0 is to su1-rail1 as su2-rail0 is to su2-rail1."""
    if not (theirs and their_other and our_other) or theirs.startswith(("0x", "LID ")):
        return None
    names = [_NUMBER.split(name) for name in (theirs, their_other, our_other)]
    if len(set(map(len, names))) > 1:
        return None
    words = []
    for one, other, ours in zip(*names, strict=True):
        if one == other:
            words.append(ours)
        elif other == ours:
            words.append(one)
        elif one.isdecimal() and (number := int(one) - int(other) + int(ours)) >= 0:
            words.append(str(number).zfill(len(one)))
        else:
            return None
    return "".join(words)


def _gaps(layout: Layout, switch: str) -> Iterator[SwitchPort]:
    """Free ports between those that lead down."""
    tier = layout.tiers.get(switch, 0)
    used = [at.port for at in layout.trunks[switch] if layout.tiers.get(at.peer or "", 0) < tier]
    for port in range(min(used, default=0), max(used, default=0)):
        if (switch, port) not in layout.cables:
            yield SwitchPort(switch=switch, port=port)


def _uneven_uplinks(layout: Layout) -> Iterator[LinkFault]:
    counts = {s: Counter(at.peer or "" for at in up) for s, up in layout.uplinks.items() if up}
    group_of = cluster(Counter(frozenset(each) for each in counts.values()))
    groups = defaultdict(list)
    for switch, each in counts.items():
        groups[layout.tiers[switch], group_of[frozenset(each)]].append(switch)
    for switches in groups.values():
        shapes = Counter(frozenset(counts[switch].items()) for switch in switches)
        shape = max(shapes, key=lambda each: (shapes[each], sum(n for _, n in each), sorted(each)))
        usual = Counter(dict(shape))
        model = next(switch for switch in switches if counts[switch] == usual)
        is_regular = 2 * shapes[shape] >= len(switches)
        for switch in switches:
            own = counts[switch]
            short = usual.total() - own.total()
            # Leaves for storage and management have fewer hosts, and evenly fewer uplinks.
            is_smaller = own.keys() == usual.keys() and all(own[up] < usual[up] for up in usual)
            if short > 0 and not is_smaller:
                yield from _missing_uplinks(layout, switch, model, usual - own, is_regular)
            elif short == 0 and is_regular and own != usual:
                yield from _misled_uplinks(layout, switch, model, own - usual)
    for cable in _once(layout):
        at = cable.at
        are_leaves = cable.to_switch and layout.tiers.get(at.switch) == layout.tiers.get(
            at.peer or ""
        )
        if are_leaves and at.switch in counts and at.peer in counts:
            yield _at(LinkProblem.MISCABLED, at, is_certain=False)


def _missing_uplinks(
    layout: Layout, switch: str, model: str, lacking: Counter[str], is_certain: bool
) -> Iterator[LinkFault]:
    for parent, count in sorted(lacking.items()):
        theirs = (at.port for at in layout.uplinks[model] if at.peer == parent)
        near = [port for port in theirs if (switch, port) not in layout.cables]
        # Each spine is cabled to a leaf by the same ports.
        ours = {at.peer_port for at in layout.uplinks[switch] if at.peer_port}
        far = [port for port in sorted(ours) if (parent, port) not in layout.cables]
        for index in range(count):
            yield LinkFault(
                LinkProblem.MISSING,
                is_certain,
                switch,
                near[index] if len(near) == count else None,
                peer=parent,
                peer_port=far[index] if len(far) == count else None,
            )


def _misled_uplinks(
    layout: Layout, switch: str, model: str, surplus: Counter[str]
) -> Iterator[LinkFault]:
    usual = {at.port: at.peer for at in layout.uplinks[model]}
    for at in layout.uplinks[switch]:
        if at.peer in surplus and usual.get(at.port) != at.peer:
            yield _at(LinkProblem.MISCABLED, at, is_certain=False, belongs_on=usual.get(at.port))
