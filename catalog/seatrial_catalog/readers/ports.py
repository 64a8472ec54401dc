"""Choosing and judging a fabric's ports, whether sysfs or `ibstat` listed them.

A failed port and a spare look the same, and a port that is down gives a false rate. So a port is
held to the fabric's standard only on evidence: it belongs to a set of just the expected size, it
was active earlier, or the count falls short and it is the only port that could make it up.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Fabric
from seatrial_catalog.results.parts import Part
from seatrial_common.errors import listed
from seatrial_common.model import Model

FABRIC_NAMES = {"ib": "InfiniBand", "roce": "RoCE", "efa": "EFA", None: "RDMA"}


class PortLink(Model):
    """What every listing says of a port."""

    device: str
    number: int = 1
    kind: Fabric | None
    """None for a port that never carries collectives: iWARP, software, management, spare VF."""
    state: str | None = None
    physical_state: str | None = None
    rate_gbps: float | None = None
    """A port that is down reports a rate that means nothing."""
    model: str | None = None
    board: str | None = None

    @property
    def name(self) -> str:
        return f"{self.device}/{self.number}"

    @property
    def active(self) -> bool:
        return self.state in ("ACTIVE", "Active") and self.physical_state in ("LinkUp", None)

    @property
    def cabled(self) -> bool:
        return self.active or self.physical_state in ("LinkUp", "LinkErrorRecovery")

    @property
    def is_disabled(self) -> bool:
        return self.physical_state == "Disabled"

    @property
    def working_gbps(self) -> float:
        return (self.rate_gbps or 0) if self.active else 0

    def reaches(self, gbps: float) -> bool:
        # Many EFA drivers report 100 Gb/s whatever the instance has.
        fast = self.kind == "efa" or self.rate_gbps is None or self.rate_gbps >= gbps
        return self.active and fast

    def finding(self, status: Status, code: str, message: str) -> Finding:
        entity = Part(type="NICPort", value=self.name)
        return Finding(status=status, code=code, entity=entity, message=message)


L = TypeVar("L", bound=PortLink)


@dataclass(frozen=True)
class Selection(Generic[L]):
    members: list[L]
    doubtful: list[L]
    """Down or slow, and of the members' model: failed, or meant for something else."""


def fabric_kind(ports: Sequence[PortLink], expected: ExpectedPorts | None) -> Fabric | None:
    """Decided mostly by which ports exist, so that losing a link does not change it."""
    counts = Counter(port.kind for port in ports if port.kind)
    enough = [kind for kind, count in counts.items() if expected and count >= expected.count]
    kinds = enough or list(counts)
    if len(kinds) < 2:
        return next(iter(kinds), None)
    if "efa" in kinds:
        return "efa"
    if expected and enough and any(p.kind == "ib" and p.reaches(expected.gbps) for p in ports):
        return "ib"
    ib, roce = (
        sum(port.rate_gbps or 0 for port in ports if port.kind == kind and port.cabled)
        for kind in ("ib", "roce")
    )
    return "ib" if counts["ib"] > counts["roce"] or (ib and ib >= roce) else "roce"


def select_expected(
    ports: Sequence[L],
    expected: ExpectedPorts,
    *,
    beside_gpus: Sequence[L] = (),
    seen_active: Collection[str] = (),
) -> Selection[L]:
    """`ports` are all of one kind."""
    good = [port for port in ports if port.reaches(expected.gbps)]
    alike = of_usual_model(ports, good or ports)
    # Storage ports that are just as fast would otherwise make up for a failed one.
    for group in (beside_gpus, alike):
        working = sum(port.reaches(expected.gbps) for port in group)
        if len(group) == expected.count and working * 2 > len(group):
            return Selection(list(group), [])
    taken = {*seen_active, *(port.name for port in good)}
    members = [port for port in ports if port.name in taken]
    pool = alike if good or len(ports) > expected.count else ports
    pool = [port for port in pool if port.name not in taken]
    short = expected.count - len(members)
    if short <= 0:
        # With more ports up than the fabric has, their count no longer shows that its own all are.
        return Selection(members, [port for port in pool if short and not port.active])
    suspects = _explaining(pool, short, good)
    taken.update(port.name for port in suspects)
    return Selection([port for port in ports if port.name in taken], [] if suspects else pool)


def of_usual_model(ports: Sequence[L], like: Sequence[L]) -> list[L]:
    usual = Counter(port.model for port in like).most_common(1)
    return [port for port in ports if port.model == usual[0][0]]


def usual_rate(rates: Iterable[float]) -> float:
    """The rate at which links together carry most, so that odd ones do not set it."""
    ranked = enumerate(sorted(rates, reverse=True), 1)
    return max(ranked, key=lambda pair: pair[0] * pair[1], default=(0, 0))[1]


def judge_count(
    kind: Fabric | None,
    selection: Selection[L],
    expected: ExpectedPorts | None,
    *,
    empty_places: Sequence[str] = (),
) -> Iterator[Finding]:
    found, doubtful = len(selection.members), selection.doubtful
    if expected and (short := expected.count - found) > 0:
        ports = f"{short} of {expected.count} {FABRIC_NAMES[kind]} ports at {expected.gbps:g} Gb/s"
        message = f"{ports} {'is' if short == 1 else 'are'} missing"
        if len(empty_places) == short:
            message += f": {listed(empty_places, most=8)}."
        elif doubtful:
            message += f", among {listed((port.name for port in doubtful), most=8)}."
        else:
            message += "."
        message += "" if doubtful else " Look for the card in lspci and the kernel log."
        yield Finding(status=Status.FAIL, code="TooFewPorts", message=message)
    advice = "" if expected else " Give --expect-ports to have it judged."
    for port in doubtful:
        state = f"runs at {port.rate_gbps:g} Gb/s" if port.working_gbps else "is not active"
        message = f"It {state}. It may have failed, or it may not be a fabric port.{advice}"
        yield port.finding(Status.WARN, "PortInDoubt", message)


def judge_link(port: PortLink, gbps: float, *, rate_is_a_guess: bool = False) -> Iterator[Finding]:
    if port.state is None:
        yield port.finding(Status.UNKNOWN, "PortUnreadable", "Its state could not be read.")
    elif port.state.upper().startswith(("INIT", "ARMED")) and port.physical_state == "LinkUp":
        message = f"Its link is up, but its state is {port.state}. Check the subnet manager."
        yield port.finding(Status.FAIL, "PortNotActive", message)
    elif not port.active:
        states = ", ".join(filter(None, [port.state, port.physical_state]))
        message = f"It is not active ({states}). {_advice(port)}"
        yield port.finding(Status.FAIL, "PortDown", message)
    elif port.rate_gbps is None and port.kind != "efa":
        message = "It is active, but its rate could not be read."
        yield port.finding(Status.UNKNOWN, "PortUnreadable", message)
    elif not port.reaches(gbps):
        message = (
            f"It runs at {port.rate_gbps:g} of {gbps:g} Gb/s. Check the cable and switch port."
        )
        if rate_is_a_guess:
            message += " If it is meant to run at that rate, give --expect-ports."
        yield port.finding(Status.FAIL, "PortSlow", message)


def _advice(port: PortLink) -> str:
    if not port.is_disabled:
        return "Check the cable, transceiver and switch port."
    if port.kind == "roce":
        return "Its interface is disabled. Bring it up with ip link."
    return "It is disabled. Enable it with mlxlink or ibportstate, and see that it has its module."


def all_active(members: Sequence[PortLink], expected: ExpectedPorts | None) -> Finding:
    kind, rate = members[0].kind, min(port.working_gbps for port in members)
    speed = "" if kind == "efa" or not rate else f" at {rate:g} Gb/s"
    basis = f"Expected {expected}." if expected else "To check that number, give --expect-ports."
    message = f"Active {FABRIC_NAMES[kind]} ports: {len(members)}{speed}. {basis}"
    return Finding(status=Status.PASS, code="PortsActive", message=message)


def _explaining(pool: list[L], short: int, good: Sequence[L]) -> list[L]:
    """The ports that account for a shortfall, if they can be told from the rest."""
    if len(pool) <= short:
        return pool
    boards = {port.board for port in good}
    traits: list[Callable[[PortLink], bool]] = [
        lambda port: port.board in boards,
        lambda port: port.cabled and not port.active,
        # Storage ports come in pairs, so a lone slow port is the likelier fault.
        lambda port: port.active == (short == 1),
        lambda port: port.active != (short == 1),
        lambda port: port.physical_state != "Disabled",
    ]
    groups = ([port for port in pool if trait(port)] for trait in traits)
    return next((group for group in groups if len(group) == short), [])
