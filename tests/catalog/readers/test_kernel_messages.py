"""The kernel log's lines other than Xids, in the forms that the drivers' sources give them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.kmsg import KernelLog, marked_lines, markers, match

NIC, GPU, PORT = "0000:5e:00.1", "0000:43:00.0", "0000:40:03.0"
MLX, EFA = f"mlx5_core {NIC}: ", f"efa {NIC} rdmap94s0: "
BUS_ERROR = "PCIe Bus Error: severity={}, type=Transaction Layer, (Receiver ID)"
PREFIXES = ["", "[ 9.123456] ", "3,7,9123456,-;", "2026-03-04T09:12:10+0000 gpu-5 kernel: "]


def fold(lines, prefix=""):
    log = KernelLog()
    for line in marked_lines("\n".join(prefix + line for line in lines)):
        log.feed(line)
    return [
        " ".join(
            [f.status, f.code, *f.entity.model_dump().values()] if f.entity else [f.status, f.code]
        )
        for f in log.findings()
    ]


FAULTS = {
    f"fail NicFirmwareFailed NIC {NIC}": [
        MLX + "poll_health:801:(pid 0): device's health compromised - reached miss count",
        MLX + "poll_health:825:(pid 0): Fatal error 1 detected",
        MLX + "print_health_info:431:(pid 0): Health issue observed, irisc not responding, "
        "severity(3) ERROR:",
        MLX + "print_health_info:431:(pid 0): Health issue observed, EQ error, severity(2) CRIT:",
        MLX + "mlx5_health_try_recover:335:(pid 9): health recovery flow aborted, PCI reads fail",
        MLX + "wait_fw_init:204:(pid 9): Firmware over 120000 MS in initializing state, aborting",
    ],
    f"warn NicFirmwareError NIC {NIC}": [
        MLX + "Health issue observed, firmware internal error, severity(3) ERROR:",
        MLX + "synd 0x1: firmware internal error",
    ],
    f"fail NicCommandTimeout NIC {NIC}": [
        MLX + "wait_func:1137:(pid 7): CREATE_MKEY(0x200) timeout. Will cause a leak of a command "
        "resource",
        MLX + "wait_func_handle_exec_timeout:1104:(pid 7): cmd[0]: ACCESS_REG(0x805) No done "
        "completion",
        EFA + "Wait for completion (polling) timeout",
        EFA + "The device didn't send any completion for admin cmd CREATE_QP(1) status 0",
        EFA + "Admin queue is closed",
    ],
    f"warn NicModuleError NIC {NIC}": [
        MLX + "Port module event[error]: module 1, Cable error, Bus stuck (I2C or data shorted)"
    ],
    f"warn NicOverheated NIC {NIC}": [MLX + "temp_warn:173:(pid 0): High temperature on sensors"],
    f"fail NicProbeFailed NIC {NIC}": [
        f"mlx5_core: probe of {NIC} failed with error -110",
        MLX + "probe with driver mlx5_core failed with error -16",
        f"efa: probe of {NIC} failed with error -62",
        MLX + "Unable to change power state from D3cold to D0, device inaccessible",
    ],
    f"fail PcieFatalError GPU {GPU}": [
        f"nvidia {GPU}: " + BUS_ERROR.format("Uncorrected (Fatal)"),
        f"nvidia {GPU}: AER: " + BUS_ERROR.format("Uncorrectable (Fatal)"),
    ],
    f"fail PcieFatalError PCIe {PORT}": [
        f"pcieport {PORT}: DPC: containment event, status:0x1f01 source:0x0000",
        f"dpc {PORT}:pcie210: DPC containment event, status:0x1f09 source:0x0000",
        f"pcieport {PORT}: AER: Uncorrectable (Fatal) error message received from {PORT}",
    ],
    f"warn PcieUncorrectedErrors NIC {NIC}": [MLX + BUS_ERROR.format("Uncorrected (Non-Fatal)")],
    f"fail GpuProbeFailed GPU {GPU}": [
        f"nvidia {GPU}: probe with driver nvidia failed with error -1",
        f"NVRM: BAR1 is 0M @ 0x0 (PCI:{GPU})",
    ],
    f"fail GpuInitFailed GPU {GPU}": [f"NVRM: GPU {GPU}: rm_init_adapter failed, device minor 2"],
    "fail GpuDriverFailed": [
        "nvidia-uvm: uvm encountered global fatal error 0x60, requiring os reboot to recover."
    ],
    "fail MachineCheck": [
        "mce: [Hardware Error]: CPU 12: Machine Check Exception: 5 Bank 1: bd80000000100134",
        "mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 5: bea0000000000108",
        "[Hardware Error]: Uncorrected, software restartable error.",
        "{2}[Hardware Error]: event severity: fatal",
        "Kernel panic - not syncing: Fatal machine check",
    ],
    f"warn NicLacksResources NIC {NIC}": [f"mlx5_core: probe of {NIC} failed with error -12"],
    f"fail NicTransmitTimeout NIC {NIC}": [
        f"message repeated 9 times: [ {MLX}TX timeout detected]"
    ],
    f"warn PcieSlotDown PCIe {PORT}": [f"pcieport {PORT}: pciehp: Slot(3): Card not present"],
    "warn GpuUnresponsive": ["NVRM: _kgspRpcRecvPoll: GSP RM heartbeat timed out"],
    "warn HardwareErrorLogged": ["[Hardware Error]: event severity: fatal"],
    "fail MemoryUncorrected": [
        "EDAC MC2: 1 UE memory read error on CPU_SrcID#1_MC#0_Chan#1_DIMM#0 (channel:1 slot:0)",
        "mce: Uncorrected hardware memory error in user-access at 5f3a1c2d40",
        "MCE: Killing python3:42 due to hardware memory corruption fault at 7f0000000000",
        "Memory failure: 0x5f3a1c2: recovery action for dirty LRU page: Recovered",
    ],
    f"fail AmdGpuFault GPU {GPU}": [
        f"amdgpu {GPU}: amdgpu: 2 uncorrectable hardware errors detected in umc block",
        f"amdgpu {GPU}: amdgpu: ring sdma0 timeout, signaled seq=7, emitted seq=9",
        f"amdgpu {GPU}: amdgpu: GPU reset begin!",
        f"amdgpu {GPU}: amdgpu: GPU mode1 reset",
        f"amdgpu {GPU}: amdgpu: RAS poison consumption, fall back to gpu reset flow",
        f"amdgpu {GPU}: amdgpu: Saved bad pages 130 reaches threshold value 128",
        f"amdgpu {GPU}: amdgpu: The cp might be in an unrecoverable state",
        f"amdgpu {GPU}: amdgpu: ERROR: System is going to shutdown due to GPU HW CTF!",
    ],
    f"unknown AmdGpuNotJudged GPU {GPU}": [
        f"amdgpu {GPU}: amdgpu: [gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:8)"
    ],
}

NOISE = [
    "Command line: ro modprobe.blacklist=nouveau,amdgpu nvme_core.io_timeout=4294967295",
    "sudo: ops : TTY=pts/0 ; USER=root ; COMMAND=/usr/bin/grep NVRM.*fallen off the bus",
    MLX + "mlx5_cmd_out_err:838:(pid 7): ACCESS_REG(0x805) op_mod(0x1) failed, status bad "
    "resource(0x5), syndrome (0x305684), err(-22)",
    MLX + "mlx5_pcie_event:301:(pid 9): Detected insufficient power on the PCIe slot (27W).",
    MLX + "Port module event: module 0, Cable unplugged",
    MLX + "firmware version: 28.43.1014",
    MLX + "poll_health:825:(pid 0): Fatal error 3 detected",
    MLX + "wait_fw_init:316:(pid 9): Waiting for FW initialization, timeout abort in 100s",
    MLX + "ext_synd 0x0000",
    f"mlx5_core: probe of {NIC} failed with error -517",
    EFA + "Failed to process command REG_MR (opcode 7) comp_status 7 err -22",
    f"pcieport {PORT}: AER: enabled with IRQ 26",
    f"pcieport {PORT}: DPC: error containment capabilities: Int Msg #0, RPExt+ PoisonedTLP+",
    "NVRM: nvAssertFailedNoLog: Assertion failed: pKernelBus != NULL @ kern_bus.c:346",
    "NVRM: API mismatch: the client has the version 570.1, but this kernel module has 580.2.",
    "nvidia: module verification failed: signature and/or required key missing - tainting kernel",
    "mce: CPU0: Thermal monitoring enabled (TM1)",
    "EDAC MC0: Giving out device to module i10nm_edac controller Intel_10nm Socket#0 IMC#0",
    "EDAC MC0: 0 UE memory read error on any memory",
    f"amdgpu {GPU}: amdgpu: 0 uncorrectable hardware errors detected in umc block",
    f"amdgpu {GPU}: amdgpu: SMU is initialized successfully!",
]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_each_fault_names_its_device_whatever_precedes_it(prefix):
    for expected, lines in FAULTS.items():
        for line in lines:
            assert fold([line], prefix) == [expected], line


def test_noise_stays_harmless_however_much_there_is():
    for line in NOISE:
        assert fold([line] * 50) == [], line


@pytest.mark.parametrize(
    ("line", "once", "often"),
    [
        (MLX + "eth3: TX timeout detected", "warn", "fail"),
        (f"nvidia {GPU}: " + BUS_ERROR.format("Corrected"), None, "warn"),
        (f"nvidia {GPU}: " + BUS_ERROR.format("Uncorrectable (Non-Fatal)"), "warn", "fail"),
        (
            "NVRM: knvlinkDiscoverPostRxDetLinks: Getting peer1's postRxDetLinkMask failed!",
            "warn",
            "fail",
        ),
        (f"pcieport {PORT}: AER: Uncorrected (Non-Fatal) error received: {GPU}", "warn", "fail"),
        (f"nvidia {GPU}: AER: aer_uncor_severity: 0x00466030", "warn", "fail"),
        ("EDAC MC1: 1 CE memory read error on CPU_SrcID#0_MC#1_Chan#0_DIMM#0", None, "warn"),
        ("mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 7: 9c00004001010091", None, "warn"),
    ],
)
def test_some_lines_count_only_when_they_repeat(line, once, often):
    assert [one.split()[0] for one in fold([line])] == [once] * bool(once)
    assert [one.split()[0] for one in fold([line] * 5)] == [often]


@pytest.mark.parametrize(
    ("behind", "named"),
    [
        (f"nvidia {GPU}: AER: can't recover (no error_detected callback)", f"GPU {GPU}"),
        (
            MLX + "mlx5_pci_err_detected Device state = 1 health sensors: 1 pci_status: 1. Enter, "
            "pci channel state = 2",
            f"NIC {NIC}",
        ),
    ],
)
def test_a_ports_fatal_error_is_put_on_the_device_that_it_cut_off(behind, named):
    error = f"pcieport {PORT}: " + BUS_ERROR.format("Uncorrected (Fatal)")
    lines = [error, behind, f"pcieport {PORT}: AER: device recovery failed"]
    assert fold(lines) == [f"fail PcieFatalError {named}"]


def test_a_card_that_its_driver_has_started_again_only_warns():
    crash, other = FAULTS[f"fail NicFirmwareFailed NIC {NIC}"][0], "0000:9a:00.0"
    lines = [crash, crash.replace(NIC, other), MLX + "health recovery succeeded"]
    expected = [f"warn NicFirmwareFailed NIC {NIC}", f"fail NicFirmwareFailed NIC {other}"]
    assert fold(lines) == expected
    assert fold([*lines, crash])[0] == f"fail NicFirmwareFailed NIC {NIC}"


def test_a_card_that_keeps_crashing_stays_failed():
    episode = [MLX + "Fatal error 5 detected", MLX + "health recovery succeeded"]
    assert [fold(episode * times)[0].split()[0] for times in (2, 3, 9)] == ["warn", "fail", "fail"]


def test_one_function_of_a_card_does_not_repair_the_other():
    other = MLX.replace(".1", ".0")
    lines = [MLX + "health recovery failed", other + "health recovery succeeded"]
    assert fold([*lines, other + "firmware version: 28"]) == [f"fail NicFirmwareFailed NIC {NIC}"]


def test_one_recovered_time_out_of_several_queues_only_warns():
    queues = [f"{MLX}eth2: TX timeout on queue: {queue}, SQ: 0x1" for queue in range(8)]
    lines = [MLX + "transmit queue 3 timed out", MLX + "TX timeout detected", *queues]
    assert {one.split()[0] for one in fold(lines)} == {"warn"}


def test_a_driver_with_no_handler_does_not_make_an_error_fatal():
    lines = [
        f"nvidia {GPU}: " + BUS_ERROR.format("Uncorrected (Non-Fatal)"),
        f"nvidia {GPU}: AER: can't recover (no error_detected callback)",
        f"pcieport {PORT}: AER: device recovery failed",
    ]
    assert fold(lines) == [f"warn PcieUncorrectedErrors GPU {GPU}"]


def test_a_line_from_user_space_neither_fails_a_card_nor_repairs_one():
    crash = FAULTS[f"fail NicFirmwareFailed NIC {NIC}"][0]
    assert fold([f"12,1,1,-;{crash}"]) == [f"warn NicFirmwareFailed NIC {NIC}"]
    repair = f"12,2,2,-;{MLX}health recovery succeeded"
    assert fold([f"3,1,1,-;{crash}", repair]) == [f"fail NicFirmwareFailed NIC {NIC}"]


_LINES = [*NOISE, *(line for lines in FAULTS.values() for line in lines)]


@given(st.sampled_from(_LINES), st.integers(0, 200), st.text(max_size=8))
def test_a_mangled_line_breaks_nothing_and_is_never_missed_by_the_markers(line, at, junk):
    line = line[:at] + junk + line[at + len(junk) :]
    assert match(line) is None or any(marker in line for marker in markers())
