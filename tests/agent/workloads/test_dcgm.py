import json
import subprocess
import sys

import psutil
import pytest

from benchmarks.netlab.services import wait_for
from seatrial_catalog.protocol.trials import Ending
from seatrial_catalog.results.findings import Status, overall
from tests.agent.workloads import stand_ins
from tests.agent.workloads.ranks import GPUS, job
from tests.agent.workloads.stand_ins import HANG, diagnosis, failure, gpu_list, runtime_error, says
from tests.support.cluster import gone
from tests.support.needs import samples

DCGM = "seatrial_agent.workloads.dcgm"
BUSY = says(runtime_error("Return: (-39) A diag instance is already running"), 217)
BAD_MEMORY = diagnosis(memory=failure(58, "Memory mismatch."))
NO_ENGINE = "Error: unable to establish a connection to the specified host: {}\n"


@pytest.fixture
def dcgmi(tmp_path):
    return stand_ins.dcgmi(tmp_path)


@pytest.fixture
def diagnose(ranks, dcgmi):
    def run(*answers, timeout=120, level=2, **options):
        dcgmi.answer(*answers)
        env = {"CUDA_VISIBLE_DEVICES": GPUS[0].uuid}
        trial = job(
            2, program=dcgmi.path, timeout=timeout, env=env, dcgm={"level": level} | options
        )
        result = ranks.run(DCGM, trial)
        assert result.ending is Ending.COMPLETED, result
        return result.findings

    return run


def codes(findings, status):
    return {finding.code for finding in findings if finding.status is status}


def diagnostics(dcgmi):
    return [call for call in dcgmi.calls if call.startswith("diag -r")]


@pytest.mark.parametrize("version", [3, 4])
def test_a_healthy_node_passes_with_a_limit_inside_the_trials(diagnose, dcgmi, version):
    assert overall(diagnose(says(diagnosis(version=version)), timeout=1200)) is Status.PASS
    command, _, seconds = dcgmi.calls[-1].rpartition(" ")
    assert command == "diag -r 2 -j --enable-heartbeat --timeout"
    assert 1000 < int(seconds) < 1170
    assert "CUDA_VISIBLE_DEVICES" not in dcgmi.environment


def test_an_old_dcgmi_gets_no_flag_that_it_lacks(diagnose, dcgmi):
    dcgmi.answer(says("  -r --run  diag\n"), kind="help")
    assert overall(diagnose(says(diagnosis(version=3)))) is Status.PASS
    assert diagnostics(dcgmi) == ["diag -r 2 -j"]


def test_a_fault_is_named_by_the_nodes_own_numbering_and_not_dcgms(diagnose, dcgmi):
    dcgmi.answer(gpu_list([GPUS[1].uuid, GPUS[0].uuid]), kind="list")
    (fault,) = [one for one in diagnose(says(BAD_MEMORY, 226)) if one.status is Status.FAIL]
    assert fault.entity.value == GPUS[0].pci_address
    assert f"DCGM's GPU 1 is GPU 0 in nvidia-smi, {GPUS[0].uuid}" in fault.message


def test_with_no_engine_running_dcgmi_tests_this_machine_by_itself(diagnose, dcgmi):
    dcgmi.answer(says(NO_ENGINE.format("localhost"), 255), kind="list")
    findings = diagnose(says(NO_ENGINE.format("localhost") + BAD_MEMORY, 226))
    assert [f.entity.value for f in findings if f.status is Status.FAIL] == [GPUS[1].pci_address]


def test_a_named_host_that_is_this_node_is_used(diagnose, dcgmi):
    assert overall(diagnose(says(diagnosis()), host="dcgm.test:5555")) is Status.PASS
    assert "--host dcgm.test:5555" in dcgmi.calls[0]
    assert "--host dcgm.test:5555" in dcgmi.calls[-1]


@pytest.mark.parametrize(
    ("listing", "code"),
    [
        (says(NO_ENGINE.format("dcgm.test"), 255), "DcgmHostUnreachable"),
        (gpu_list(["GPU-0123", "GPU-4567"]), "DcgmWrongHost"),
    ],
)
def test_nothing_runs_at_a_host_that_is_not_this_node(diagnose, dcgmi, listing, code):
    dcgmi.answer(listing, kind="list")
    findings = diagnose(says(BAD_MEMORY, 226), host="dcgm.test")
    assert [(finding.status, finding.code) for finding in findings] == [(Status.UNKNOWN, code)]
    assert not diagnostics(dcgmi)


@pytest.mark.parametrize("fallback", [diagnosis(), BAD_MEMORY], ids=["passes", "fails"])
def test_a_host_that_goes_away_neither_passes_nor_fails_the_node(diagnose, fallback):
    findings = diagnose(says(NO_ENGINE.format("dcgm.test") + fallback), host="dcgm.test")
    assert {finding.status for finding in findings} == {Status.UNKNOWN}


def test_a_gpu_that_the_engine_does_not_see_is_not_passed(diagnose, dcgmi):
    dcgmi.answer(gpu_list([GPUS[0].uuid]), kind="list")
    assert codes(diagnose(says(diagnosis())), Status.UNKNOWN) == {"DcgmGpuMissing"}


SLOW = failure(62, "Too little bandwidth.")
NOT_IDLE = failure(38, "The GPU is still in use.")
LEVEL_3 = (*stand_ins.LEVEL_2, "memory_bandwidth", "targeted_power")


def retest(result=None):
    return says(diagnosis(["software", "memory_bandwidth"], memory_bandwidth=result or {}))


def concerns(findings):
    kept = (one for one in findings if one.status is not Status.PASS)
    return {(one.status, one.code, one.entity and one.entity.value) for one in kept}


@pytest.mark.parametrize(
    ("first", "second", "status", "code"),
    [
        (SLOW, retest(SLOW), "fail", "DcgmPerformance"),
        (SLOW, retest(), "warn", "DcgmPerformance"),
        (NOT_IDLE, retest(), "warn", "DcgmNotMeasured"),
        (NOT_IDLE, retest(NOT_IDLE), "unknown", "DcgmNotMeasured"),
    ],
    ids=["slow twice", "slow once", "not started once", "never started"],
)
def test_only_the_test_in_doubt_is_run_again(diagnose, dcgmi, first, second, status, code):
    findings = diagnose(says(diagnosis(LEVEL_3, memory_bandwidth=first), 226), second, level=3)
    assert concerns(findings) == {(status, code, GPUS[1].pci_address)}
    assert [call.split()[2] for call in diagnostics(dcgmi)] == ["3", "memory_bandwidth"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (says(runtime_error("Return: (-11) Timeout"), 245), "DcgmRuntimeError"),
        (retest().replace("exit 0", "kill -KILL $$"), "DcgmRuntimeError"),
        (retest({"status": "Skip"}), "DcgmSkipped"),
        (BUSY, "DcgmBusy"),
    ],
    ids=["out of time", "killed", "skipped", "busy"],
)
def test_a_slow_gpu_that_could_not_be_retested_is_unknown(diagnose, second, cause):
    first = says(diagnosis(LEVEL_3, memory_bandwidth=SLOW), 226)
    findings = diagnose(first, second, level=3, busy_retries=0)
    assert overall(findings) is Status.UNKNOWN
    assert codes(findings, Status.UNKNOWN) == {"DcgmPerformance", cause}


def test_a_node_that_has_failed_is_not_retested(diagnose, dcgmi):
    first = diagnosis(LEVEL_3, memory_bandwidth=SLOW, memory=failure(58, "Memory mismatch."))
    assert codes(diagnose(says(first, 226), level=3), Status.FAIL) == {"DcgmMemoryFault"}
    assert len(diagnostics(dcgmi)) == 1


def test_a_retest_that_passes_does_not_stand_in_for_a_missing_level(diagnose):
    findings = diagnose(says(diagnosis(LEVEL_3, memory_bandwidth=SLOW), 226), retest(), level=4)
    assert codes(findings, Status.UNKNOWN) == {"DcgmNoResults"}


@pytest.mark.parametrize("host", [None, "dcgm.test"])
@pytest.mark.parametrize(
    ("releases", "refusal"),
    [(("4.6.0", "3.3.9"), "Error: bad request"), (("4.6.0",), "Error: API version mismatch")],
)
def test_an_engine_of_another_release_is_named_as_the_cause(
    diagnose, dcgmi, host, releases, refusal
):
    dcgmi.answer(says(refusal, 244), kind="list")
    dcgmi.answer(stand_ins.versions(*releases), kind="version")
    findings = diagnose(says(refusal, 244), host=host)
    assert concerns(findings) == {("unknown", "DcgmVersionMismatch", None)}


def test_a_busy_engine_is_retried(diagnose):
    assert overall(diagnose(BUSY, BUSY, says(diagnosis()), busy_pause=0.01)) is Status.PASS


@pytest.mark.parametrize(("pause", "tries"), [(0.01, 3), (3600, 1)])
def test_an_engine_that_stays_busy_is_unknown_within_the_trial(diagnose, dcgmi, pause, tries):
    findings = diagnose(BUSY, busy_retries=2, busy_pause=pause)
    assert [(f.status, f.code) for f in findings] == [(Status.UNKNOWN, "DcgmBusy")]
    assert len(diagnostics(dcgmi)) == tries


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (says(diagnosis(memory={"status": "Skip"})), "skipped"),
        (says(diagnosis(["software"])), "none of the tests that level 2 adds"),
        (says(diagnosis()[:300]), "cannot be read"),
        (says(diagnosis(), 226), "exit status 226"),
        (says(runtime_error("Return: (-11) Timeout"), 245), "Timeout"),
        (says(status=127, stderr="dcgmi: cannot load libdcgm.so.4\n"), "libdcgm.so.4"),
        (says(diagnosis()).replace("exit 0", "kill -KILL $$"), "signal 9"),
        (says(diagnosis()).replace("exit 0", "head -c 9000000 /dev/zero"), "more than 4 MiB"),
    ],
    ids=["skip", "omitted", "cut", "status", "own timeout", "no library", "killed", "flood"],
)
def test_what_dcgmi_did_not_measure_is_unknown_and_no_fault(diagnose, answer, words):
    findings = diagnose(answer)
    assert overall(findings) is Status.UNKNOWN
    assert any(words in f.message for f in findings if f.status is Status.UNKNOWN), findings


def test_a_hung_dcgmi_is_unknown_and_no_fault(diagnose):
    findings = diagnose(f"trap '' TERM; {HANG}", timeout=1)
    assert overall(findings) is Status.UNKNOWN
    assert "DcgmTimeout" in codes(findings, Status.UNKNOWN)


def test_an_engine_that_does_not_answer_is_given_no_diagnostic(diagnose, dcgmi):
    dcgmi.answer(HANG, kind="list")
    assert [finding.code for finding in diagnose(says(diagnosis()), timeout=0.5)] == ["DcgmTimeout"]


def test_a_daemon_that_keeps_the_output_open_is_not_waited_for(diagnose):
    findings = diagnose(f"sleep 600 & {says(diagnosis())}", timeout=3600)
    assert overall(findings) is Status.PASS


def test_dcgmi_dies_with_a_cancelled_trial(ranks, dcgmi):
    dcgmi.answer(HANG)
    started = []

    def running():
        wait_for((dcgmi.folder / "pid").exists, "dcgmi to start")
        started.append(psutil.Process(int((dcgmi.folder / "pid").read_text())))

    result = ranks.run(DCGM, job(program=dcgmi.path, dcgm={"level": 1}), cancel_when=running)
    assert result.ending is Ending.CANCELLED
    assert wait_for(lambda: gone(started), "dcgmi to die")


def test_a_dcgmi_that_cannot_be_executed_is_a_set_up_error(ranks, dcgmi):
    dcgmi.path.write_bytes(b"\x7fELF for another machine")
    result = ranks.run(DCGM, job(program=dcgmi.path, dcgm={"level": 1}))
    assert result.ending is Ending.SETUP_ERROR


def test_the_published_outputs_end_as_labelled(diagnose):
    folder = samples("dcgm")
    labels = json.loads((folder / "expected.json").read_text())
    del labels["_about"]
    for name, label in labels.items():
        findings = diagnose(says((folder / name).read_text()), level=label.get("level") or 1)
        assert overall(findings) in (label["verdict"], *label.get("also_acceptable", ())), name


@pytest.mark.parametrize("module", [DCGM, "seatrial_agent.workloads.nccl_tests"])
def test_a_workload_that_wraps_a_tool_does_not_import_torch(module):
    code = f"import sys, {module}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_jobs_share_is_named_to_the_engine_by_its_own_ids(ranks, dcgmi):
    dcgmi.answer(gpu_list(["GPU-0123", GPUS[1].uuid, "GPU-4567", GPUS[0].uuid]), kind="list")
    dcgmi.answer(says(diagnosis()))
    trial = job(2, program=dcgmi.path, dcgm={"level": 2}).model_copy(update={"is_share": True})
    assert overall(ranks.run(DCGM, trial).findings) is Status.PASS
    (command,) = diagnostics(dcgmi)
    assert " -i 1,3 " in command
