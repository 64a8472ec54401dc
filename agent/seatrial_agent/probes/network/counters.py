"""The port counters that are read, and what a rise in each means."""

from collections.abc import Iterator, Mapping

from seatrial_agent.probes.network.facts import Port
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.part_findings import PartFindings

# The least rise that is worth a warning. Congestion and peers cause some loss on a sound link.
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
EFA_LOSS = {
    "rx_drops": 10,
    "rdma_read_wr_err": 1,
    "rdma_write_wr_err": 1,
    "retrans_pkts": 1000,
    "retrans_timeout_events": 10,
    "unresponsive_remote_events": 1,
    "impaired_remote_conn_events": 1,
}
EFA_COMMAND_ERRORS = {"no_completion_cmds": 1, "cmds_err": 1}
INTERFACE_ERRORS = {"rx_errors": 1, "tx_errors": 1, "rx_dropped": 10, "tx_dropped": 10}
FLAPS, KEEP_ALIVES = "link_downed", "keep_alive_rcvd"
DATA_WORDS = ("port_xmit_data", "port_rcv_data")
DATA_BYTES = ("tx_bytes", "rx_bytes")

_WARN_AT = LINK_ERRORS | ROCE_LOSS | EFA_LOSS | EFA_COMMAND_ERRORS | INTERFACE_ERRORS
_FLAPS_TO_FAIL = 3
_FULL_32_BITS = 2**32 - 1


def error_counters(port: Port) -> dict[str, int]:
    return {name: n for name, n in port.counters.items() if name in _WARN_AT or name == FLAPS}


def are_read(port: Port) -> bool:
    """An EFA has no link that could flap."""
    return bool(error_counters(port)) if port.kind == "efa" else FLAPS in port.counters


def is_significant(counter: str, rise: int) -> bool:
    return rise >= _WARN_AT.get(counter, 1)


def judge_rises(rises: Mapping[str, int], part: PartFindings, when: str) -> Iterator[Finding]:
    if (flaps := rises.get(FLAPS, 0)) > 0:
        status = Status.FAIL if flaps >= _FLAPS_TO_FAIL else Status.WARN
        times = "once" if flaps == 1 else f"{flaps} times"
        message = f"Its link went down {times} {when}. Check the cable and transceiver."
        yield part.finding(status, "PortFlapping", message)
    risen = [f"{name} +{rises[name]:,}" for name, n in _WARN_AT.items() if rises.get(name, 0) >= n]
    if risen:
        yield part.warn("PortErrorsRising", f"Errors rose {when}: {', '.join(risen)}.")


def bytes_moved(before: Port, after: Port) -> int | None:
    """Sent and received. None where the counters are absent, were reset or are stuck at the top."""
    names, unit = (DATA_BYTES, 1) if after.kind == "efa" else (DATA_WORDS, 4)
    moved = 0
    for name in names:
        start, end = before.counters.get(name), after.counters.get(name)
        if start is None or end is None or end < start or end == _FULL_32_BITS:
            return None
        moved += (end - start) * unit
    return moved
