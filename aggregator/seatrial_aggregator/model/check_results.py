"""How each node came out of the checks that it has been through. A stored format."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal

from seatrial_aggregator.model.conditions import Check, Gap, SharedLoad
from seatrial_aggregator.model.fingerprint import Expiry
from seatrial_aggregator.model.part_places import PartPlace
from seatrial_catalog.results.faults import Reason, Shortfall, Symptom
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.spec.certification import Scale
from seatrial_common.model import Model

PROBES: Check = "diagnostics/node-health", Scale.INTRA_NODE
"""What a node fails when its probes bar it from a run. To pass anything is to pass this."""

PASS_LIFETIME = timedelta(days=30)


class FailureDetail(Model):
    """What it takes to repair a failure, kept for as long as that is open."""

    symptom: Symptom
    shortfall: Shortfall | None = None
    seen: str
    remedy: Remedy | None = None
    places: tuple[PartPlace, ...] = ()
    node_serial: str | None = None


class CheckResult(Model):
    category: str
    scale: Scale
    status: Literal["passed", "failed", "undecided"]
    message: str = ""
    certification: str
    at: datetime
    reason: Reason | None = None
    components: tuple[str, ...] | None = None
    parts: tuple[Part, ...] | None = None
    codes: tuple[str, ...] | None = None
    """Of the findings that failed it."""
    retest: str | None = None
    """The command whose pass releases a failure or a doubt."""
    lapsed: Expiry | None = None
    """Why a pass has expired."""
    proves: Literal["network", "load"] | None = None
    """What a pass measured: a collective across nodes, or else at least the node under load."""
    load: SharedLoad | None = None
    gap: Gap | None = None
    """Why a pass was too easy to count towards readiness."""
    thresholds: dict[str, str] | None = None
    """Those that a pass met."""
    harder: "CheckResult | None" = None
    """An earlier pass of the check that was more demanding. It counts for as long as both do."""
    detail: FailureDetail | None = None

    @property
    def check(self) -> Check:
        return self.category, self.scale

    @property
    def is_current_pass(self) -> bool:
        return self.status == "passed" and not self.lapsed

    def following(self, old: "CheckResult") -> "CheckResult":
        """A daily check must not undo an acceptance, whose pass of the same check was longer."""
        earlier = (old.harder, old) if old.is_current_pass else ()
        if not (harder := next((one for one in earlier if one and one._asked_more(self)), None)):
            return self
        return self.model_copy(update={"harder": harder.model_copy(update={"harder": None})})

    def _asked_more(self, new: "CheckResult") -> bool:
        if self.gap or not (self.load and new.load):
            return False
        has_more_thresholds = (self.thresholds or {}).items() - (new.thresholds or {}).items()
        return bool(has_more_thresholds or new.load.gap_to(replace(self.load, env=new.load.env)))


def updated(held: Iterable[CheckResult], new: CheckResult) -> tuple[CheckResult, ...]:
    """Newest last, and one for each check."""
    return (*(old for old in held if old.check != new.check), new)


def after_change(
    held: Iterable[CheckResult], change: Expiry, *, only_across_nodes: bool = False
) -> tuple[CheckResult, ...]:
    """For good: a driver that is rolled back does not bring the pass back."""
    return tuple(
        one.model_copy(update={"lapsed": change, "harder": None})
        if _stands_but_for_age(one) and not (only_across_nodes and one.scale is Scale.INTRA_NODE)
        else one
        for one in held
    )


def aged(
    held: Iterable[CheckResult], now: datetime, lifetime: timedelta
) -> tuple[CheckResult, ...]:
    """By today's lifetime, so that a longer one brings a pass back."""

    def judged(one: CheckResult) -> CheckResult:
        if one.harder and now - one.harder.at >= lifetime:
            one = one.model_copy(update={"harder": None})
        too_old = now - one.at >= lifetime
        if not _stands_but_for_age(one) or too_old == bool(one.lapsed):
            return one
        expiry = (
            Expiry(cause="age", message=f"it dates from {one.at:%Y-%m-%d}") if too_old else None
        )
        return one.model_copy(update={"lapsed": expiry})

    return tuple(map(judged, held))


def can_lend(held: Sequence[CheckResult], *, to_groups: bool) -> bool:
    """Whether a node has a pass and nothing open against it, and for groups, over the network."""
    return all(one.status == "passed" for one in held) and any(
        not one.lapsed and not (to_groups and one.scale is Scale.INTRA_NODE) for one in held
    )


def _stands_but_for_age(one: CheckResult) -> bool:
    return one.status == "passed" and (not one.lapsed or one.lapsed.cause == "age")
