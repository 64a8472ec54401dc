"""Files that pdsh or clush collected, and words that only look like their prefixes."""

import pytest

from seatrial_aggregator.analysis.report import analyze
from tests.support import gpu_tools as tools
from tests.support.logs import XID_79, ibstat_adapter, nccl_run, text

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
TRACEBACK = f'Traceback (most recent call last):\n  File "torch/a.py", line 1\n{ECC}\n'


def ibstat(count=8, **port):
    return text(line for n in range(count) for line in ibstat_adapter(f"mlx5_{n}", **port))


HEALTHY = {
    "ibstat": ibstat(),
    "nvidia-smi": tools.smi_text([{}] * 8),
    "dcgm": tools.dcgm_table(("PCIe", "Pass - All")),
    "nvbandwidth": tools.nvbandwidth_text({"host_to_device_memcpy_ce": [[55] * 4]}),
    "gpu-burn": tools.burn_text({}, {}),
    "rdma-counters": "mlx5_0/ports/1/counters/symbol_error:0\n",
    "kmsg": "[   12.000001] NVRM: loading NVIDIA UNIX x86_64 Kernel Module\n",
}


def pdsh(**outputs):
    lines = ((host, line) for host, own in outputs.items() for line in own.split("\n")[:-1])
    return text(f"{host}: {line}" for host, line in lines)


@pytest.fixture
def analyzed(tmp_path):
    def analyzed(*contents):
        for number, content in enumerate(contents):
            (tmp_path / str(number)).write_text(content)
        return analyze([tmp_path])

    return analyzed


def unknowns(analysis):
    findings = (one for file in analysis.files for one in file.reading.findings)
    return [one.code for one in findings if one.status == "unknown"]


@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_hosts_pass_together_as_each_does_alone(analyzed, kind):
    found = analyzed(pdsh(n1=HEALTHY[kind], n2=HEALTHY[kind]))
    assert (found.files[0].kind, found.status, found.verdict) == (kind, "pass", None)


@pytest.mark.parametrize("kind", HEALTHY)
@pytest.mark.parametrize(
    "error",
    [
        "pdsh@login1: n3: ssh exited with exit code 127",
        "clush: n3: exited with exit code 255",
        "pdsh@login1: n2: command timeout",
    ],
)
def test_a_host_that_gave_no_result_is_not_passed_over(analyzed, kind, error):
    found = analyzed(pdsh(n1=HEALTHY[kind], n2=HEALTHY[kind]) + f"{error}\n")
    assert (found.status, unknowns(found)) == ("unknown", ["HostsMissing"])


def test_a_host_that_printed_something_else_gave_no_result(analyzed):
    paused = "Error: Diagnostic could not be run while DCGM is paused.\n"
    assert unknowns(analyzed(pdsh(n1=HEALTHY["dcgm"], n2=paused))) == ["HostsMissing"]


def test_a_tool_that_exits_with_an_error_over_a_warning_is_judged_by_its_output(analyzed):
    warning = ("Warning", "Persistence mode for GPU 2 is disabled.")
    output = pdsh(n1=HEALTHY["dcgm"], n2=tools.dcgm_table(("software", "Fail - GPU: 2"), warning))
    assert analyzed(f"{output}pdsh@login1: n2: ssh exited with exit code 226\n").status == "warn"


@pytest.mark.parametrize(
    ("kind", "less"),
    [
        ("ibstat", ibstat(4)),
        ("ibstat", ibstat(rate=200)),
        ("ibstat", ibstat(2, layer="Ethernet", model="MT4125", rate=100)),
        ("nvidia-smi", tools.smi_text([{}] * 4)),
        ("gpu-burn", tools.burn_text({"rate": 25_000}, {"rate": 25_000})),
    ],
    ids=["half the ports", "half the rate", "no InfiniBand", "half the GPUs", "half the speed"],
)
def test_a_host_with_less_than_the_others_neither_passes_nor_fails(analyzed, kind, less):
    found = analyzed(pdsh(n1=HEALTHY[kind], n2=less, n3=HEALTHY[kind]))
    assert (found.status, unknowns(found)) == ("unknown", ["BelowOtherHosts"])
    assert found.files[0].reading.hosts["n2"][-1].code == "BelowOtherHosts"


def test_a_later_listing_of_a_host_does_not_hide_an_earlier_failure(analyzed):
    down = ibstat(state="Down", link="Polling")
    found = analyzed(pdsh(n1=down + ibstat(), n2=ibstat()))
    assert [node.name for node in found.verdict.failed] == ["n1"]


def test_a_host_whose_own_listing_is_in_doubt_does_not_pass_on_its_runs(analyzed):
    verdict = analyzed(text(nccl_run(["n1", "n2"])), pdsh(n1=ibstat(7), n2=ibstat())).verdict
    assert (verdict.passed, [node.name for node in verdict.undecided]) == (("n2",), ["n1"])


def test_one_hosts_restarted_nic_does_not_repair_anothers_in_a_log_with_no_times(analyzed):
    nic = "mlx5_core 0000:19:00.0:"
    log = pdsh(n1=f"{nic} device's health compromised\n", n2=f"{nic} firmware version: 28.39\n")
    assert [node.name for node in analyzed(log).verdict.failed] == ["n1"]


@pytest.mark.parametrize("word", ["stage1", "epoch3", "GPU0", "mlx5_0", "stdout", "check.log"])
@pytest.mark.parametrize(
    "output",
    [
        TRACEBACK,
        f"[   12.000001] {XID_79}\n",
        ibstat(state="Down", link="Polling"),
        tools.smi_text([{"remapping": "Yes"}]),
    ],
    ids=["job", "kmsg", "ibstat", "nvidia-smi"],
)
def test_a_label_before_every_line_is_no_host(analyzed, word, output):
    found = analyzed(pdsh(**{word: output}))
    assert (found.status, found.files[0].reading.hosts, found.verdict) == ("fail", {}, None)


@pytest.mark.parametrize(
    ("log", "nodes"),
    [
        (f"loading\nword1: {ECC}\n", ()),
        (f"loading\n{pdsh(gpu7=TRACEBACK)}", ("gpu7",)),
        (f"gpu7: {ECC}\n", ("gpu7",)),
        (f"loading\ngpu7: [rank3]: {ECC}\n", ("gpu7",)),
        (f"gpu7:71:9 [0] NCCL INFO comm 0x1 rank 0 nranks 2\ngpu7: {ECC}\n", ("gpu7",)),
    ],
    ids=["one line", "a whole traceback", "every line", "before a rank", "named elsewhere"],
)
def test_a_jobs_prefix_is_a_host_only_if_it_is_used_as_one(analyzed, log, nodes):
    job = analyzed(log).job
    assert (job.cause, job.faulty_nodes) == ("gpu", nodes)
