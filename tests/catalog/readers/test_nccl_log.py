import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.nccl_log import MAX_FINDINGS_PER_CODE, read_nccl_log
from tests.support.logs import retries_exceeded

IB = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB/SHARP [RO]; OOB eth0:192.0.2.1<0>"
SOCKETS = "NET/Socket : Using [0]eth0:192.0.2.1<0>"
CHANNEL = "Channel 00/0 : 0[0] -> 8[0] [send] via NET/"
COMPLETION = "NET/IB : Got completion from peer 192.0.2.9<4012> with"


def info(*texts):
    return read_nccl_log(f"n0:7:9 [0] NCCL INFO {text}\n" for text in texts)


def warn(*texts):
    return read_nccl_log(f"n0:7:9 [0] net.cc:1 NCCL WARN {text}\n" for text in texts).findings


@pytest.mark.parametrize(
    ("texts", "transport"),
    [
        ([IB, "Using network IBext_v8"], "ib"),
        ([IB.replace("1/IB", "1/RoCE"), "Using network IB"], "roce"),
        ([IB, "Using network NCCL RDMA Plugin v10"], "ib"),
        ([IB.replace("1/IB", "1/RoCE"), f"{CHANNEL}NCCL RDMA Plugin v9/0/GDRDMA"], "roce"),
        ([SOCKETS, IB], "ib"),
        ([SOCKETS], None),
        ([IB, "NET/OFI Selected provider is efa, fabric is efa", "Using network Libfabric"], "efa"),
        (["NET/OFI Selected Provider is cxi", "Using network AWS Libfabric"], "cxi"),
        (["NET/OFI Selected Provider is tcp;ofi_rxm", "Using network Libfabric"], "socket"),
        (["Using network FasTrak"], "tcpxo"),
        (["Using network IB", "Using network Socket"], "socket"),
        ([IB, f"{CHANNEL}Socket/0"], "socket"),
    ],
)
def test_the_transport_is_the_one_that_was_used(texts, transport):
    assert info(*texts).transport == transport


def test_gpudirect_holds_only_if_no_channel_is_staged():
    direct, staged = f"{CHANNEL}IB/4(2)/GDRDMA/Shared", f"{CHANNEL}IB/4"
    assert [info(*lines).gdrdma for lines in ([IB], [direct], [staged, direct])] == [
        None,
        True,
        False,
    ]
    assert info(IB).hcas == ("mlx5_0", "mlx5_1")


def test_spent_retries_name_the_local_nic_and_the_peer():
    log = read_nccl_log([retries_exceeded("n0", "mlx5_1")])
    [finding] = log.findings
    assert (finding.code, finding.entity.value) == ("RdmaRetriesExceeded", "mlx5_1")
    assert "192.0.2.9" in finding.message
    assert log.nic_errors == {("n0", "mlx5_1")}


@pytest.mark.parametrize(
    ("text", "code", "entity"),
    [
        (f"{COMPLETION} error 12, opcode 0, len 0, vendor err 129", "RdmaRetriesExceeded", None),
        (f"{COMPLETION} status=12 vendor err 129 hca mlx5_3", "RdmaRetriesExceeded", "mlx5_3"),
        (f"{COMPLETION} status=4 vendor err 81 hca mlx5_3", "RdmaCompletionError", "mlx5_3"),
        (f"{COMPLETION} status=5 vendor err 249 hca mlx5_3", "RdmaFlushed", None),
        ("NET/IB : mlx5_0:1 async fatal event: catastrophic", "NicFatalEvent", "mlx5_0/1"),
        ("NET/IB : mlx5_0:1 async fatal event on QP (0x7f): x", "QueueFatalEvent", "mlx5_0/1"),
        ("NET/IB : mlx5_0:1 Got non-fatal async event: port error", "NicEvent", "mlx5_0/1"),
        ("ibv_modify_qp failed with 110 x, on dev mlx5_2:1, curr", "QueuePairTimeout", "mlx5_2/1"),
        ("ibv_modify_qp failed with 22 x, on dev mlx5_2:1, curr", "QueuePairRejected", "mlx5_2/1"),
        ("socketProgress: Connection closed by remote peer n1<4012>", "PeerClosed", None),
        ("connect to 192.0.2.9<4012> returned No route to host", "ConnectFailed", None),
        ("Bootstrap : no socket interface found", "NoSocketInterface", None),
        ("Failed to bind NVLink SHARP (NVLS) Multicast memory", "NvlsBindFailed", None),
        ("MNNVL (cliqueSize 8) is available but not working", "MnnvlNotWorking", None),
        ("Error: failed to extend /dev/shm/nccl-x to 9 bytes", "SharedMemoryTooSmall", None),
        ("NET/OFI Request 0x7f completed with error. RC: 5", "OfiRequestFailed", None),
        ("something {new}", "NcclWarning", None),
    ],
)
def test_each_error_line_has_its_code(text, code, entity):
    [finding] = warn(text)
    assert (finding.code, finding.entity and finding.entity.value) == (code, entity)


@pytest.mark.parametrize(
    ("text", "is_local", "is_setup"),
    [
        ("NET/IB : mlx5_0:1 async fatal event: local catastrophic error", True, False),
        ("NET/IB : mlx5_0:1 async fatal event on QP (0x7f): invalid request", False, False),
        ("Error: failed to extend /dev/shm/nccl-x to 9 bytes", True, True),
        ("Error while creating shared memory segment /dev/shm/nccl-x (size 9)", True, True),
        ("Bootstrap : no socket interface found", True, True),
    ],
)
def test_an_error_is_not_put_on_hardware_that_may_be_healthy(text, is_local, is_setup):
    log = read_nccl_log([f"n0:7:9 [0] net.cc:1 NCCL WARN {text}"])
    assert (bool(log.local_errors), bool(log.setup_error)) == (is_local, is_setup)


def test_a_flush_is_dropped_beside_the_error_that_caused_it():
    findings = warn(f"{COMPLETION} status=5 hca mlx5_0", f"{COMPLETION} status=12 hca mlx5_1")
    assert [finding.entity.value for finding in findings] == ["mlx5_1"]


def test_what_nccl_goes_on_to_retry_is_no_finding():
    assert not info("connect to 192.0.2.9<4012> returned Connection refused, retrying").findings


def test_a_flood_of_warnings_is_bounded_and_hides_no_error():
    findings = warn(*map(str, range(500)), f"{COMPLETION} status=12 hca mlx5_1")
    assert len(findings) == MAX_FINDINGS_PER_CODE + 1
    assert findings[-1].status == "fail"


@given(st.lists(st.sampled_from([IB, CHANNEL, COMPLETION, "NCCL INFO", "NCCL WARN"]) | st.text()))
def test_any_text_reads_without_error(words):
    log = read_nccl_log([" ".join(words), *words])
    assert log.transport is None or log.transport == log.transport.lower()
