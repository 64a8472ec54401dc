import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.kmsg import MAX_CONDITIONS, KernelLog, markers, match
from seatrial_catalog.results.findings import NodeAction
from tests.support.logs import XID_79

GPU = "0000:3b:00"
LOST = [
    "NVRM: The NVIDIA GPU 0000:18:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
]


def xid(number, detail="pid=7, name=python3, Ch 00000008", gpu=GPU):
    return f"NVRM: Xid (PCI:{gpu}): {number}, {detail}"


def action(new):
    return xid(154, f"GPU recovery action changed from 0x1 (GPU Reset Required) to {new}")


def fold(*lines):
    log = KernelLog()
    for line in lines:
        log.feed(line)
    return [(f.code, f.entity and f.entity.value, f.status) for f in log.findings()]


@pytest.mark.parametrize(
    ("numbers", "status", "remedy"),
    [
        ([13, 31, 43, 45, 8, 11, 25, 32, 39, 40, 41, 68, 69, 80], "pass", "none"),
        ([70, 71, 72, 75, 76, 77, 85, *range(126, 136), 60, 82, 105, 139], "pass", "none"),
        ([63, 92, 94, 61, 157, 160, 161, 9999], "warn", "none"),
        ([167, 169, 171, 172], "fail", "gpu-reset"),
        (
            [48, 95, 140, 46, 62, 109, 110, 119, 120, 136, 143, 155, 156, 158, 74],
            "fail",
            "gpu-reset",
        ),
        ([54, 79, 151], "fail", "reboot"),
        ([64], "fail", "replace"),
    ],
)
def test_an_xid_has_the_status_and_remedy_of_its_class(numbers, status, remedy):
    for number in numbers:
        event = match(xid(number))
        assert (event.code, event.status, event.remedy) == (f"Xid{number}", status, remedy)


@pytest.mark.parametrize(
    "line",
    [
        f"4,911,5012345,-;{XID_79}",
        f"[  12.000001] {XID_79}\r\n",
        f"Mar  3 04:05:06 gpu-7 kernel: [12.5] {XID_79}",
        f"\x1b[32m[1.0] \x1b[0m\x1b[33mNVRM\x1b[0m{XID_79[4:]}",
        "NVRM: Xid (0000:3b:00): 79, GPU has fallen off the bus.",
        "NVRM: Xid (PCI:0000:3b:00 GPU-I:02 GPU-CI:00): 79, gone",
    ],
)
def test_every_form_of_line_gives_the_same_event(line):
    assert match(line) == match(XID_79)
    assert match(line).pci_address == GPU


@pytest.mark.parametrize(
    ("number", "status", "remedy"),
    [
        (4, "fail", "gpu-reset"),
        (5, "unknown", "none"),
        (6, "fail", "reboot"),
        (7, "fail", "reboot"),
        (9, "fail", "gpu-reset"),
    ],
)
def test_each_recovery_action_has_its_own_remedy(number, status, remedy):
    event = match(action(f"0x{number} (its name)"))
    assert (event.status, event.remedy) == (status, remedy)


def test_xid_45_at_job_teardown_is_not_a_failure():
    assert fold(*[xid(45)] * 40) == [("Xid45", GPU, "pass")]


def test_xid_45_stands_in_for_a_cause_that_has_scrolled_away():
    clean_up = xid(45, "Ch 00000004 caused by previous Xid 48")
    assert match(clean_up).remedy is NodeAction.GPU_RESET
    expected = [("Xid48", GPU, "fail"), ("Xid45", GPU, "pass")]
    assert fold(clean_up) == fold(xid(48), clean_up, clean_up) == expected


def test_a_restart_class_xid_warns_only_when_one_gpu_repeats_it():
    assert {status for *_, status in fold(xid(32), xid(32, gpu="0000:5d:00"))} == {"pass"}
    assert fold(xid(32), xid(32)) == [("Xid32", GPU, "warn")]


@pytest.mark.parametrize(
    ("detail", "status"),
    [
        ("RLW_RXPIPE Nonfatal XC0 i0 Link 02 (0x1)", "warn"),
        ("RLW_RXPIPE Fatal   XC0 i0 Link 02 (0x1)", "fail"),
        ("RLW_RXPIPE Fatal XC0 i1 Link 02 (0x1)", "warn"),
        ("RLW_RXPIPE Fa", "unknown"),
    ],
)
def test_an_nvlink_5_xid_states_its_own_severity(detail, status):
    assert match(xid(145, detail)).status == status


def test_a_fatal_link_error_is_not_hidden_by_later_harmless_ones():
    fatal, harmless = (xid(149, f"NETIR {word} XC0 i0 Link 1") for word in ("Fatal", "Nonfatal"))
    assert fold(harmless, fatal, harmless) == [("Xid149", GPU, "fail")]


def test_the_latest_recovery_action_stands_and_clears_nothing_else():
    assert match(action("0x2 (Node Reboot Required)")).remedy is NodeAction.REBOOT
    assert fold(action("0x0 (None)"), action("0x4 (Drain and Reset)")) == [("Xid154", GPU, "fail")]
    assert fold(xid(48), action("0x1 (GPU Reset Required)"), action("0x0 (None)")) == [
        ("Xid48", GPU, "fail"),
        ("Xid154", GPU, "pass"),
    ]


@pytest.mark.parametrize("lines", [LOST, ["3,7,900,-;" + "\\x0a".join(LOST)]])
def test_a_gpu_that_is_lost_without_an_xid_is_named(lines):
    assert fold(*lines) == [("GpuLost", "0000:18:00.0", "fail")]


def test_the_lost_gpu_line_beside_xid_79_is_the_same_finding():
    assert fold(f"NVRM: GPU {GPU}.0: GPU has fallen off the bus.", XID_79) == [
        ("Xid79", GPU, "fail")
    ]


def test_an_adapter_that_cannot_initialise_fails():
    line = f"NVRM: GPU {GPU}.0: RmInitAdapter failed! (0x62:0x40:2028)"
    assert fold(line) == [("GpuInitFailed", f"{GPU}.0", "fail")]


def test_an_sxid_states_its_severity_and_its_details_are_not_events():
    switch = "nvidia-nvswitch2: SXid (PCI:0000:07:00.0):"
    assert fold(
        f"{switch} 12028, Non-fatal, Link 32 egress error",
        f"{switch} 22013, Severity 0 Engine instance 1",
        f"{switch} 22013, Data {{0x0}}",
        f"{switch} 20034, Fatal, Link 12 LTSSM Fault Up",
    ) == [("SXid12028", "0000:07:00.0", "warn"), ("SXid20034", "0000:07:00.0", "fail")]


@pytest.mark.parametrize("form", ["{},911,5012345,-;", "<{}>[    5.012345] "])
def test_a_line_from_user_space_fails_no_gpu(form):
    assert [match(form.format(priority) + XID_79).status for priority in (4, 12)] == [
        "fail",
        "warn",
    ]


def test_an_xid_cut_off_in_its_number_is_unknown():
    assert match("NVRM: Xid (PCI:0000:3b:00): 13").status == "unknown"


def test_feeding_reports_only_news():
    log = KernelLog()
    news = [log.feed(line) for line in (xid(32), xid(32), xid(32), XID_79, XID_79)]
    assert [event and event.status for event in news] == ["pass", "warn", None, "fail", None]


def test_a_storm_of_different_events_is_bounded_and_hides_no_failure():
    findings = fold(*(xid(number) for number in range(1000, 5000)), XID_79)
    assert len(findings) == MAX_CONDITIONS + 2
    assert findings[-2:] == [("Xid79", GPU, "fail"), ("TooManyEvents", None, "unknown")]


@given(st.lists(st.sampled_from([*XID_79.split(" "), *LOST, "145,", "154,", "45,"]) | st.text()))
def test_any_text_reads_without_error_and_only_marked_text_matches(words):
    line = " ".join(words)
    assert bool(fold(line)) == (match(line) is not None)
    assert match(line) is None or any(marker in line for marker in markers())
