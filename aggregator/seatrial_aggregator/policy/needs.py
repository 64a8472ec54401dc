"""Whether one node is due for a certification, why, and from when. Pure."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from seatrial_aggregator.fleet.observations import Observation
from seatrial_aggregator.fleet.scheduler import Listing
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import RetestConditions
from seatrial_aggregator.policy.settings import Policy, ResolvedSpec, Trigger
from seatrial_catalog.results.health import Device
from seatrial_catalog.spec.certification import Target
from seatrial_common.model import Model

NEVER = datetime.min.replace(tzinfo=UTC)

_TRIGGER_BY_EXPIRY = {"age": Trigger.EXPIRED, "reboot": Trigger.REBOOTED}


class Attempt(Model):
    """The policy's last run on a node. A stored format: add to it, and change nothing."""

    run: str
    cost: int
    """How many nodes the run may hold, with those that it borrows."""
    began_at: datetime
    ended_at: datetime | None = None
    misses: int = 0
    """Runs in a row that the node did not pass. This run counts as one until the node passes."""
    misses_after_work: int = 0
    """Those of them that followed a sign of repair."""
    is_sweep: bool = False


class RefusedStart(NamedTuple):
    """Why a run that the policy tried to start was refused."""

    why: str
    until: datetime


class Candidate(NamedTuple):
    """What the policy knows of one node."""

    name: str
    listing: Listing
    results: tuple[CheckResult, ...] = ()
    observed: Observation = Observation()
    conditions: tuple[RetestConditions, ...] = ()
    attempt: Attempt | None = None
    device: Device = "gpu"
    kind: tuple[str, ...] = ()
    """Only nodes of one kind can partner each other."""
    domains: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why no load may run on it now."""
    probes_pass: bool = True
    """Whether its probes would let it pass."""
    idle_since: datetime = NEVER
    refusal: RefusedStart | None = None


class Need(NamedTuple):
    trigger: Trigger
    since: datetime
    """Its last verdict. The node that has waited longest goes first."""
    retests: tuple[RetestConditions, ...] = ()


def need_of(node: Candidate, policy: Policy, now: datetime) -> Need | None:
    if not _is_target(node, policy.usual.spec.target):
        return None
    wanted, last = policy.settings.certify, max((one.at for one in node.results), default=NEVER)
    if open_ := [one for one in node.results if one.status != "passed"]:
        worked_on = (node.observed.changed_at or NEVER) > max(one.at for one in open_)
        trigger = Trigger.REPAIRED if worked_on and Trigger.REPAIRED in wanted else Trigger.FAILED
        return Need(trigger, last, _retests(node, open_, policy)) if trigger in wanted else None
    if reasons := _lacks(node, policy.usual).intersection(wanted):
        return Need(min(reasons, key=list(Trigger).index), last)
    if (sweep := policy.settings.sweep) and _is_target(node, policy.sweep.spec.target):
        passes = {one.check: one.at for one in node.results if one.is_current_pass}
        checks = (
            (one.name, one.scale)
            for one in policy.sweep.on(node.device, node.observed.features or ())
        )
        oldest = min((passes.get(check, NEVER) for check in checks), default=now)
        if now - oldest >= timedelta(seconds=sweep.every):
            return Need(Trigger.SWEEP, oldest)
    return None


def due_at(node: Candidate, need: Need, policy: Policy) -> datetime:
    """Runs after a sign of repair have a back-off of their own.

    So a repaired node does not wait because of its earlier failures, and a node that keeps
    rebooting is still tested less and less often.
    """
    backoff, attempt = policy.settings.backoff, node.attempt
    after_verdict = need.since + backoff.after(1) if need.trigger is Trigger.FAILED else NEVER
    if not attempt or not attempt.ended_at:
        return after_verdict
    misses = attempt.misses_after_work if was_worked_on(node) else attempt.misses
    return max(after_verdict, attempt.ended_at + backoff.after(misses))


def was_worked_on(node: Candidate) -> bool:
    """Since the policy last tried it."""
    return (node.observed.changed_at or NEVER) > (node.attempt.began_at if node.attempt else NEVER)


def _lacks(node: Candidate, resolved: ResolvedSpec) -> set[Trigger]:
    held, reasons = {one.check: one for one in node.results}, set()
    for category in resolved.on(node.device, node.observed.features or ()):
        result = held.get((category.name, category.scale))
        if (node.observed.repaired_at or NEVER) > (result.at if result else NEVER):
            reasons.add(Trigger.REPAIRED)
        if not result:
            reasons.add(Trigger.NEW)
        elif result.lapsed:
            reasons.add(_TRIGGER_BY_EXPIRY.get(result.lapsed.cause, Trigger.CHANGED))
    return reasons


def _retests(
    node: Candidate, open_: list[CheckResult], policy: Policy
) -> tuple[RetestConditions, ...]:
    """A failure with no stored conditions is retested with the policy's, or the defaults."""
    usual = (
        map(RetestConditions.of, policy.usual.categories)
        if len(node.conditions) < len(open_)
        else ()
    )
    known = {conditions.check: conditions for conditions in (*usual, *node.conditions)}
    return tuple(
        # Without its limits, which differ by node and which the run takes from the fleet's state.
        known.get(one.check, RetestConditions(category=one.category, scale=one.scale)).model_copy(
            update={"limits": ()}
        )
        for one in sorted(open_, key=lambda one: one.check)
    )


def _is_target(node: Candidate, target: Target) -> bool:
    return (
        (not target.node_names or node.name in target.node_names)
        and target.matches_labels(node.listing.labels)
        and target.matches_taints(node.listing.taints)
    )
