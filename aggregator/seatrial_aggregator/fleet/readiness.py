"""Whether a node is ready: its probes pass, nothing is open against it, and it holds a current pass
of every required check. Pure.
"""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from seatrial_aggregator.fleet.requirement import MissingPass, RequiredChecks, SharedNeeds
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.fabric_faults import OpenFabricFault
from seatrial_aggregator.model.listings import IN_MAINTENANCE
from seatrial_aggregator.model.notices import Notice
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Device, Feature
from seatrial_common.errors import listed


class ReadinessCode(StrEnum):
    """A metric's `reason`, and that of a Node's condition."""

    PROBE_FAULT = "ProbeFault"
    FAILED = "CertificationFailed"
    FABRIC_FAULT = "FabricFault"
    MAINTENANCE = IN_MAINTENANCE
    DISCONNECTED = "AgentDisconnected"
    NOT_PROBED = "NotProbed"
    PROBE_INCONCLUSIVE = "ProbeInconclusive"
    UNDECIDED = "CertificationUndecided"
    CERTIFIED = "Certified"
    LAPSED = "CertificationLapsed"
    NOT_CERTIFIED = "NotCertified"


class Readiness(NamedTuple):
    state: Literal["ready", "not-ready", "unknown"]
    code: ReadinessCode
    summary: str
    """It holds no reading, so it changes only when the cause does."""
    detail: str = ""
    needs: tuple[str, ...] = ()
    """The required categories of which it holds no pass that counts."""

    @property
    def reason(self) -> str:
        return f"{self.summary}: {self.detail}" if self.detail else self.summary


@dataclass(frozen=True)
class ReadinessSnapshot:
    """The fleet's state at one moment, which a thread may read."""

    results: Mapping[str, tuple[CheckResult, ...]]
    blocked: Mapping[str, OpenFabricFault] = field(default_factory=dict)
    requirement: RequiredChecks = field(default_factory=RequiredChecks)
    without_partner: Container[str] = ()
    features: Mapping[str, Collection[Feature]] = field(default_factory=dict)
    maintenance: Mapping[str, Notice] = field(default_factory=dict)

    @cached_property
    def _needs(self) -> SharedNeeds:
        return SharedNeeds(self.requirement)

    def of(
        self, name: str, device: Device, findings: Sequence[Finding] | None, *, connected: bool
    ) -> Readiness:
        """With no report to hand, `findings` are the faults of the last one, or None."""
        held = self.results.get(name, ())
        needs = self._needs.of(
            held, device, self.features.get(name, ()), has_partner=name not in self.without_partner
        )
        found = _against(findings, held, self.blocked.get(name), connected=connected)
        if (notice := self.maintenance.get(name)) and not (found and found.state == "not-ready"):
            found = Readiness("unknown", ReadinessCode.MAINTENANCE, f"in maintenance: {notice}")
        found = found or by_passes(held, needs)
        return found._replace(needs=tuple(dict.fromkeys(need.category for need in needs)))


def _against(
    findings: Sequence[Finding] | None,
    held: Sequence[CheckResult],
    behind: OpenFabricFault | None,
    *,
    connected: bool,
) -> Readiness | None:
    probed = {finding.status: finding for finding in reversed(findings or ())}
    checked = {result.status: result for result in held}
    if fault := probed.get(Status.FAIL):
        return Readiness("not-ready", ReadinessCode.PROBE_FAULT, fault.label, fault.message)
    if failure := checked.get("failed"):
        summary = f"failed {failure.category} in {failure.certification}"
        if failure.codes and not failure.certification:
            summary = f"it had {listed(failure.codes)}, and needs a pass of {failure.category}"
        return Readiness("not-ready", ReadinessCode.FAILED, summary)
    if behind:
        summary = f"it is behind a fabric fault: {behind.fault.title} ({behind.id})"
        return Readiness("not-ready", ReadinessCode.FABRIC_FAULT, summary)
    if not connected:
        return Readiness("unknown", ReadinessCode.DISCONNECTED, "its agent is not connected")
    if findings is None:
        return Readiness("unknown", ReadinessCode.NOT_PROBED, "its first probe has not finished")
    if gap := probed.get(Status.UNKNOWN):
        return Readiness("unknown", ReadinessCode.PROBE_INCONCLUSIVE, gap.label, gap.message)
    if doubt := checked.get("undecided"):
        return Readiness("unknown", ReadinessCode.UNDECIDED, f"undecided in {doubt.certification}")
    return None


def by_passes(held: Sequence[CheckResult], needs: Sequence[MissingPass]) -> Readiness:
    if not needs:
        passes = (one for one in reversed(held) if one.is_current_pass and not one.gap)
        if last := next(passes, None):
            return Readiness("ready", ReadinessCode.CERTIFIED, f"passed {last.certification}")
    wanted = f"needs {listed(dict.fromkeys(need.category for need in needs), most=3) or 'a pass'}"
    for _, _, old, gap in needs:
        if old and old.lapsed:
            summary = f"its pass in {old.certification} has expired: {old.lapsed.message}; {wanted}"
            return Readiness("unknown", ReadinessCode.LAPSED, summary)
        if old and gap:
            summary = f"{wanted}: in {old.certification} it {gap.phrase}"
            return Readiness("unknown", ReadinessCode.NOT_CERTIFIED, summary)
    return Readiness("unknown", ReadinessCode.NOT_CERTIFIED, f"not certified yet: {wanted}")
