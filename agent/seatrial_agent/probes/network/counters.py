"""The port counters that are read, and what a rise in each means."""

from collections.abc import Iterator, Mapping

from seatrial_agent.probes.network.facts import Port
from seatrial_catalog.readers import port_counters
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import PartFindings

LINK_ERRORS, FLAPS = port_counters.LINK_ERRORS, port_counters.FLAPS
ROCE_LOSS = port_counters.ROCE_LOSS
# As in LINK_ERRORS, the least rise that is worth a warning.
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
KEEP_ALIVES = "keep_alive_rcvd"
RECEIVED_WORDS = "port_rcv_data"
DATA_WORDS = ("port_xmit_data", RECEIVED_WORDS)
DATA_BYTES = ("tx_bytes", "rx_bytes")

_WARN_AT = LINK_ERRORS | ROCE_LOSS | EFA_LOSS | EFA_COMMAND_ERRORS | INTERFACE_ERRORS
_FULL_32_BITS = 2**32 - 1


def error_counters(port: Port) -> dict[str, int]:
    return {name: n for name, n in port.counters.items() if name in _WARN_AT or name == FLAPS}


def are_read(port: Port) -> bool:
    """An EFA has no link that could flap."""
    return bool(error_counters(port)) if port.kind == "efa" else FLAPS in port.counters


def is_significant(counter: str, rise: int) -> bool:
    return rise >= _WARN_AT.get(counter, 1)


def judge_rises(rises: Mapping[str, int], part: PartFindings, when: str) -> Iterator[Finding]:
    yield from port_counters.judge_flaps(rises.get(FLAPS, 0), part.entity, when)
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
