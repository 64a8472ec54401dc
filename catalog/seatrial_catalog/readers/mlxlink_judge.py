"""Whether the port that `mlxlink` describes is healthy: its link, its signal and its module."""

import re
import statistics
from collections.abc import Iterator

from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.readers import mlxlink
from seatrial_catalog.readers.mlxlink import LinkReport
from seatrial_catalog.readers.port_counters import FLAPS, judge_totals
from seatrial_catalog.readers.ports import PortLink, judge_link
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType

_MOST_DELIVERED_BER = 1e-12
"""What InfiniBand and most Ethernet standards allow a link after all of its correction."""
_MOST_RETRANSMITTED_BER = 1e-8
"""From HDR on, the link sends again what FEC could not repair, and so hides a poor signal."""
_MOST_RAW_BER = 1e-5
"""Before FEC. RS(544,514) copes with about 2e-4, so this leaves a margin."""
_LEAST_OF_OTHER_EYES = 0.5
_NO_ADVICE = ("0", "1023", "N/A")
"""No issue, and no information."""
_NUMBER = r"-?\d{1,20}(?:\.\d{1,20})?(?:[eE][-+]?\d{1,3})?"
_RANGE = re.compile(rf"\[({_NUMBER})\.\.({_NUMBER})\]")
_COUNTERS = {
    "Symbol Errors": "symbol_error",
    "Link Error Recovery Counter": "link_error_recovery",
    "Link Down Counter": FLAPS,
}
_NEEDED = {mlxlink.COUNTERS: "Raw Physical BER", mlxlink.MODULE: "Temperature [C]"}
"""A field near the end of each section that every release prints."""


def judge_report(report: LinkReport, expected: ExpectedPorts | None) -> list[Finding]:
    entity = Part(type=PartType.NIC, value=report.device) if report.device else None
    findings = [*_gaps(report), *_link(report, expected), *_advice(report)]
    if report.is_active:
        # A port that is down has no signal to judge, and its counters are N/A.
        findings += [*_errors(report), *_module(report), *_eyes(report)]
    return [finding.model_copy(update={"entity": entity}) for finding in findings]


def _gaps(report: LinkReport) -> Iterator[Finding]:
    needed = ["State", "Recommendation", *(_NEEDED[s] for s in _NEEDED if s in report.sections)]
    needed += [] if report.is_active else ["Physical state"]
    lacking = [key for key in needed if key not in report.fields]
    if report.error:
        yield _finding(Status.UNKNOWN, "Unreadable", f"mlxlink did not finish: {report.error}")
    elif lacking:
        message = f"The output is cut off or filtered: it has no {lacking[0]}."
        yield _finding(Status.UNKNOWN, "Unreadable", message)


def _link(report: LinkReport, expected: ExpectedPorts | None) -> Iterator[Finding]:
    state, gbps = report.fields.get("State"), report.gbps
    if state is None or not (report.is_active or "Physical state" in report.fields):
        return
    physical = "Disabled" if state.startswith("Disable") else report.fields.get("Physical state")
    port = PortLink(
        device=report.device or "",
        kind="ib",
        state="Active" if report.is_active else state,
        # Ethernet names the states of its own negotiation, even on a link that is up.
        physical_state="LinkUp" if report.is_active else physical,
        rate_gbps=gbps,
    )
    if found := list(judge_link(port, expected.gbps if expected else 0)):
        yield from found
    elif gbps:
        is_narrow = report.lanes == 1 and "DR" in report.fields.get("Speed", "")
        best = (report.best_gbps or gbps) * (4 if is_narrow else 1)
        if gbps < best and not expected:
            message = (
                f"It runs at {gbps:g} Gb/s, and the port and its cable can do {best:g}. "
                "Check the cable and switch port."
            )
            yield _finding(Status.WARN, "PortSlow", message)
        yield _finding(Status.PASS, "PortsActive", f"The port is active at {gbps:g} Gb/s.")
    if (mode := report.fields.get("Loopback Mode", "N/A")) not in ("No Loopback", "N/A"):
        yield _finding(Status.WARN, "PortInLoopback", f"The port is in loopback: {mode}.")


def _advice(report: LinkReport) -> Iterator[Finding]:
    if (opcode := report.fields.get("Status Opcode", "0")) not in _NO_ADVICE:
        advice = report.fields.get("Recommendation", "").rstrip(".")
        message = f"The firmware reports status {opcode}: {advice}. Check the cable and modules."
        yield _finding(Status.WARN, "LinkAdvice", message)


def _errors(report: LinkReport) -> Iterator[Finding]:
    symbol, effective, raw = (
        max(_numbers(report, f"{stage} BER"), default=None)
        for stage in ("Symbol", "Effective Physical", "Raw Physical")
    )
    advice = "Clean or replace the cable and its transceivers."
    delivered = effective if symbol is None else symbol
    for stage, rate, most, status in (
        ("after correction", delivered, _MOST_DELIVERED_BER, Status.FAIL),
        ("after FEC", effective, _MOST_RETRANSMITTED_BER, Status.WARN),
        ("before FEC", raw, _MOST_RAW_BER, Status.WARN),
    ):
        if rate and rate > most:
            message = f"Its bit error rate {stage} is {rate:g}, and the limit is {most:g}. {advice}"
            yield _finding(status, "HighBitErrorRate", message)
            break
    names = _COUNTERS | ({"Effective Physical Errors": "symbol_error"} if symbol is None else {})
    totals = {name: int(n) for key, name in names.items() for n in _numbers(report, key)}
    yield from judge_totals(totals, None)


def _module(report: LinkReport) -> Iterator[Finding]:
    for key in mlxlink.RANGED:
        limits = _RANGE.search(report.fields.get(key, ""))
        low, high = (float(limits[1]), float(limits[2])) if limits else (0, 0)
        values = _numbers(report, key)[: report.lanes]
        if low < high and (outside := [value for value in values if not low <= value <= high]):
            message = f"{key} is {outside[0]:g}, outside the module's range of {low:g} to {high:g}."
            yield _finding(Status.WARN, "ModuleOutOfRange", message)
    for key in mlxlink.FLAGS:
        if any(_numbers(report, key)[: report.lanes]):
            message = f"The module reports {key}: {report.fields[key]}."
            yield _finding(Status.WARN, "ModuleFault", message)


def _eyes(report: LinkReport) -> Iterator[Finding]:
    """Each chip has its own scale, so a lane is compared only with the others."""
    for key in mlxlink.EYE_GRADES:
        grades = _numbers(report, key)[: report.lanes]
        if grades and (worst := min(grades)) < _LEAST_OF_OTHER_EYES * statistics.median(grades):
            message = f"Lane {grades.index(worst)} has a poor eye. {key}: {report.fields[key]}."
            yield _finding(Status.WARN, "PoorEye", message)
            return


def _numbers(report: LinkReport, key: str) -> list[float]:
    text = report.fields.get(key, "").partition("[")[0]
    return [min(float(number), 2.0**64) for number in re.findall(_NUMBER, text)]


def _finding(status: Status, code: str, message: str) -> Finding:
    return Finding(status=status, code=code, message=message)
