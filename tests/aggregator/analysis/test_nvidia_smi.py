import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.analysis.report import analyze
from tests.support.gpu_tools import (
    H100,
    address,
    bug_report,
    read,
    smi_text,
    smi_xml,
    troubles,
    uuid,
)

FORMS = pytest.mark.parametrize("form", [smi_text, smi_xml])
SECOND = address(1)
XID = "[  812.004411] NVRM: Xid (PCI:0000:41:00): 79, pid=0, GPU has fallen off the bus."


@FORMS
@pytest.mark.parametrize(
    "harmless",
    [{}, {"lifetime": "4"}, {"cap": "Active"}, {"generation": "1"}, {"replays": "9000"}],
)
def test_a_healthy_node_passes(form, harmless):
    file = read(form([harmless] * 8))
    assert (file.kind, file.status) == ("nvidia-smi", "pass")
    assert [gpu["pciAddress"] for gpu in file.reading.details["gpus"]] == [*map(address, range(8))]


@FORMS
@pytest.mark.parametrize(
    ("changes", "status", "code"),
    [
        ({"slowdown": "Active", "heat": "Active"}, "fail", "GpuThermalSlowdown"),
        ({"slowdown": "Active"}, "unknown", "GpuHardwareSlowdown"),
        ({"warm": "Active"}, "warn", "GpuRunningHot"),
        ({"degrees": "91 C"}, "fail", "GpuOverheated"),
        ({"uncorrected": "2"}, "fail", "EccUncorrected"),
        ({"sram": "Yes"}, "fail", "SramErrors"),
        ({"repair": "Yes"}, "fail", "GpuRepairPending"),
        ({"retiring": "Yes"}, "fail", "PageRetirementPending"),
        ({"remapping": "Yes"}, "fail", "RowRemapPending"),
        ({"unmapped": "Yes"}, "fail", "RowRemapFailed"),
        ({"recovery": "Drain and Reset"}, "fail", "GpuRecoveryNeeded"),
        ({"reset": "Yes"}, "fail", "GpuRecoveryNeeded"),
        ({"degrees": "[GPU requires reset]"}, "fail", "GpuResetRequired"),
        ({"replays": "GPU is lost"}, "fail", "GpuLost"),
        ({"uncorrected": "Unknown Error"}, "unknown", "GpuPartlyRead"),
        ({"recovery": "Something New"}, "unknown", "GpuPartlyRead"),
        ({"fabric": "In Progress", "joined": "N/A"}, "fail", "NvlinkFabricStuck"),
        ({"joined": "Timeout"}, "fail", "NvlinkFabricError"),
        ({"route": "True"}, "fail", "NvlinkFabricUnhealthy"),
        ({"bandwidth": "Degraded"}, "warn", "NvlinkFabricLimited"),
        ({"width": "8x"}, "warn", "PcieNarrow"),
        ({"slot": "4"}, "warn", "PcieSlotLimited"),
        ({"watts": "450.00 W"}, "warn", "PowerCapped"),
        ({"ecc": "Disabled", "uncorrected": "N/A"}, "warn", "EccDisabled"),
    ],
)
def test_a_signal_is_judged_on_its_own_gpu(form, changes, status, code):
    assert troubles(form([{}, changes])) == {(status, code, SECOND)}


def test_an_old_driver_has_other_names():
    text = smi_text([{}, {"heat": "Active", "retiring": "Yes"}])
    text = text.replace("Clocks Event", "Clocks Throttle").replace(" Page Blacklist", "")
    old = "Double Bit\n                Total : "
    text = text.replace("DRAM Uncorrectable                  : ", f"{old}1")
    assert {code for _, code, _ in troubles(text)} >= {
        "GpuThermalSlowdown",
        "PageRetirementPending",
    }


def test_a_card_has_no_fabric_to_join():
    card = {"product": "NVIDIA H100 PCIe", "fabric": "In Progress"}
    assert read(smi_text([card, card])).status == "pass"


@pytest.mark.parametrize(("count", "status"), [(7, "unknown"), (4, "pass"), (1, "pass")])
def test_a_board_that_is_short_of_a_gpu_does_not_pass(count, status):
    assert read(smi_text([{}] * count)).status == status


def test_one_gpu_of_several_does_not_pass_the_node():
    assert troubles(smi_text([{}], attached=8)) == {("unknown", "ListingIncomplete", None)}


@pytest.mark.parametrize(("pending", "status"), [("No", "unknown"), ("Yes", "fail")])
def test_chosen_sections_can_fail_and_cannot_pass(pending, status):
    section = f"    Remapped Rows\n        Pending  : {pending}\n"
    assert read(f"Attached GPUs  : 1\nGPU 00000000:41:00.0\n{section}").status == status


@pytest.mark.parametrize(
    ("line", "trouble"),
    [
        (
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
            ("fail", "DriverNotLoaded", None),
        ),
        (
            "Failed to initialize NVML: Driver/library version mismatch",
            ("fail", "DriverMismatch", None),
        ),
        ("Failed to initialize NVML: Unknown Error", ("unknown", "NvmlUnavailable", None)),
        (
            "Unable to determine the device handle for GPU0000:42:00.0: Unknown Error",
            ("fail", "GpuLost", SECOND),
        ),
        (
            "Unable to determine the device handle for GPU1: 0000:42:00.0: GPU is lost.  Reboot",
            ("fail", "GpuLost", SECOND),
        ),
    ],
)
def test_what_is_printed_in_place_of_a_listing(line, trouble):
    assert troubles(f"{line}\n") == {trouble}


def test_another_program_that_logs_those_words_is_not_nvidia_smi():
    line = "Feb  2 10:00:00 gpu-07 exporter[41]: Failed to initialize NVML: Driver Not Loaded\n"
    assert read(line).kind is None
    assert read(bug_report(line, smi_text([{}, {}]))).status == "pass"


def test_no_entity_is_expanded():
    declared = '<!DOCTYPE nvidia_smi_log [<!ENTITY no "No">]>\n<nvidia_smi_log>'
    text = smi_xml([{}]).replace("<nvidia_smi_log>", declared).replace(">No<", ">&no;<")
    assert read(text).status == "unknown"


def test_xml_on_one_line_and_with_a_raw_process_name():
    text = smi_xml([{}, {}])
    assert read(text.replace("\n", "")).status == "pass"
    raw = "<processes>\n<process_name>a & b</process_name>\n"
    assert read(text.replace("<processes>", raw)).status == "pass"


def test_a_bug_report_fails_the_host_that_it_names(tmp_path):
    units = "=====NVSMI LOG=====\nAttached Units  : 0"
    path = tmp_path / "nvidia-bug-report.log.gz"
    report = bug_report(smi_text([{}, {"remapping": "Yes"}]), units)
    path.write_bytes(gzip.compress(report.encode()))
    [file] = analyze([path]).files
    assert [(f.code, f.entity.value) for f in file.reading.hosts["gpu-07"]] == [
        ("RowRemapPending", SECOND)
    ]


def test_the_kernel_log_of_a_bug_report_counts():
    file = read(bug_report(XID, smi_text([{}, {}])))
    assert (file.kind, file.status) == ("nvidia-smi", "fail")
    failures = [each for each in file.reading.findings if each.status == "fail"]
    assert [each.code for each in file.reading.hosts["gpu-07"] if each.status == "fail"] == [
        each.code for each in failures
    ]


def test_the_nvlinks_of_a_bug_report_count():
    status = ""
    for gpu in range(2):
        status += f"GPU {gpu}: {H100} (UUID: {uuid(gpu)})\n"
        for link in range(18):
            status += f"\t Link {link}: {'<inactive>' if (gpu, link) == (1, 7) else '26.5 GB/s'}\n"
    report = bug_report(smi_text([{}, {}]), status)
    assert troubles(report) == {("fail", "NvlinkDown", f"{SECOND}/7")}


def test_a_bug_report_with_no_listing_or_no_end_does_not_pass():
    assert read(bug_report("[    1.000000] Linux version 6.8.0")).status == "unknown"
    assert read(bug_report(smi_text([{}, {}])).partition("End of")[0]).status == "unknown"


@FORMS
@given(data=st.data())
def test_no_cut_passes(form, data):
    text = form([{}, {}])
    length = data.draw(st.integers(1, text.lower().rindex("processes")))
    assert read(text[:length]).status == "unknown"
