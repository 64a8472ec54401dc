"""What is remembered from a node's health reports, and what has changed in a new one."""

import re
from datetime import datetime
from typing import NamedTuple

from seatrial_aggregator.model.fingerprint import Expiry, Fingerprint
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Feature, NodeHealth
from seatrial_catalog.results.parts import Part
from seatrial_common.model import Model

_MOST_FINDINGS = 64
_LONGEST_MESSAGE = 500
_XID = re.compile(r"S?Xid")

Condition = tuple[Status, str, Part | None]


class Observation(Model):
    fingerprint: Fingerprint = Fingerprint()
    hardware: str | None = None
    features: tuple[Feature, ...] | None = None
    """All that it has shown as this hardware, since a fault may hide one."""
    findings: tuple[Finding, ...] = ()
    """The faults and warnings of its last report."""
    changed_at: datetime | None = None
    """The last sign that someone worked on it: a reboot, a new part, or a fault that went."""
    repaired_at: datetime | None = None
    """When its last probe fault went, or an operator cleared it."""

    @property
    def faults(self) -> tuple[Finding, ...]:
        return tuple(one for one in self.findings if one.status is Status.FAIL)


class News(NamedTuple):
    changes: tuple[Expiry, ...] = ()
    raised: tuple[Finding, ...] = ()
    gone: tuple[Finding, ...] = ()

    @property
    def expiry(self) -> Expiry | None:
        """Why the node's passes no longer count, if they do not.

        An agent releases an Xid when it sees nvidia-smi reset the GPU. It cannot see whether that
        worked, so the node must pass again.
        """
        xids = (one for one in self.gone if one.status is Status.FAIL and _XID.match(one.code))
        resets = (
            Expiry(cause="gpu", message=f"it had {one.label} after it passed") for one in xids
        )
        return next(iter(self.changes), None) or next(resets, None)


def observe(old: Observation, health: NodeHealth, now: datetime) -> tuple[Observation, News]:
    """`old` itself, unless there is something to store. Messages drift, so they do not count."""
    if any(one.code == "HealthUnreadable" for one in health.findings):
        return old, News()
    fingerprint = old.fingerprint.followed_by(Fingerprint.of(health.inventory))
    before, after = {condition(one): one for one in old.findings}, _worth_keeping(health)
    news = News(
        changes=tuple(old.fingerprint.changes_to(fingerprint)),
        raised=tuple(one for key, one in after.items() if key not in before),
        gone=tuple(one for key, one in before.items() if key not in after),
    )
    hardware = health.inventory.hardware
    known = old.features or () if hardware == old.hardware else ()
    features = tuple(dict.fromkeys([*known, *health.inventory.features]))
    is_same = (fingerprint, hardware, features) == (old.fingerprint, old.hardware, old.features)
    if is_same and not any(news):
        return old, news
    repaired = old.faults and not any(one.status is Status.FAIL for one in after.values())
    new = Observation(
        fingerprint=fingerprint,
        hardware=hardware,
        features=features,
        findings=tuple(after.values()),
        changed_at=now if repaired or news.changes else old.changed_at,
        repaired_at=now if repaired else old.repaired_at,
    )
    return new, news


def condition(finding: Finding) -> Condition:
    return finding.status, finding.code, finding.entity


def _worth_keeping(health: NodeHealth) -> dict[Condition, Finding]:
    worst_first = [
        one
        for status in (Status.FAIL, Status.WARN)
        for one in health.findings
        if one.status is status
    ]
    return {
        condition(one): one.model_copy(update={"message": one.message[:_LONGEST_MESSAGE]})
        for one in worst_first[:_MOST_FINDINGS]
    }
