"""What the error counters of a link mean, whether sysfs or a fabric tool gave them."""

from collections.abc import Iterator, Mapping

from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part

# The least rise that is worth a warning. Congestion and peers cause some loss on a healthy link.
LINK_ERRORS = {
    "symbol_error": 1,
    "port_rcv_errors": 1,
    "link_error_recovery": 1,
    "port_xmit_discards": 10,
}
ROCE_LOSS = {
    "local_ack_timeout_err": 10,
    "packet_seq_err": 10,
    "out_of_sequence": 10,
    "roce_adp_retrans": 10,
    # Soft-RoCE's names for the same.
    "rcvd_seq_err": 10,
    "out_of_seq_request": 10,
    "completer_retry_err": 10,
}
FLAPS = "link_downed"
_FLAPS_TO_FAIL = 3
_RARE_ERRORS = {"local_link_integrity_errors": 1, "excessive_buffer_overrun_errors": 1}
_OF_A_BAD_SIGNAL = ("symbol_error", "link_error_recovery", "local_link_integrity_errors")


def judge_flaps(flaps: int, entity: Part | None, when: str) -> Iterator[Finding]:
    if flaps > 0:
        status = Status.FAIL if flaps >= _FLAPS_TO_FAIL else Status.WARN
        times = "once" if flaps == 1 else f"{flaps} times"
        message = f"Its link went down {times} {when}. Check the cable and transceiver."
        yield Finding(status=status, code="PortFlapping", entity=entity, message=message)


def judge_totals(totals: Mapping[str, int], entity: Part | None) -> Iterator[Finding]:
    """One reading of counters that may be months old."""
    when = "since its counters were cleared"
    for finding in judge_flaps(totals.get(FLAPS, 0), entity, when):
        if any(totals.get(name) for name in _OF_A_BAD_SIGNAL):
            yield finding
        else:
            message = f"{finding.message} A restart of either end also counts."
            yield finding.model_copy(update={"status": Status.WARN, "message": message})
    limits = (LINK_ERRORS | ROCE_LOSS | _RARE_ERRORS).items()
    if high := [f"{name} {totals[name]:,}" for name, n in limits if totals.get(name, 0) >= n]:
        message = f"Errors {when}: {', '.join(high)}. Clear them, and see whether they return."
        yield Finding(status=Status.WARN, code="PortErrors", entity=entity, message=message)
