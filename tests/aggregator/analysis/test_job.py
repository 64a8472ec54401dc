import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.broken_jobs import Case, run_jobs
from seatrial_aggregator.analysis.as_report import as_report
from seatrial_aggregator.analysis.job import job_files
from seatrial_aggregator.analysis.report import analyze
from seatrial_aggregator.report.exports.junit import render_junit
from seatrial_aggregator.report.exports.spreadsheet import render_csv
from seatrial_aggregator.report.html.page import html_page
from seatrial_catalog.readers.job_story import HostFinding, story_lines, story_of, tell_story
from seatrial_catalog.readers.jobs.ras import read_ras_text
from seatrial_catalog.results.findings import Finding
from tests.support.needs import samples

PLACES = "".join(
    f"gpu-{rank // 2}:{70 + rank}:9 [0] NCCL INFO Bootstrap: Using eth0:10.0.0.{rank // 2}<0>\n"
    f"gpu-{rank // 2}:{70 + rank}:9 [0] NCCL INFO comm 0x1 rank {rank} nranks 8 cudaDev 0\n"
    for rank in range(8)
)
XID = "Mar  4 {} {} kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n"
ECC = "[rank5]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
CANCELLED = "slurmstepd: error: *** JOB 7 ON gpu-0 CANCELLED AT 2026-03-04T11:00:00 DUE TO {} ***\n"
LOST = "[rank0]: torch.distributed.DistBackendError: NCCL error in: a.cpp:1, ncclRemoteError\n"


def timeouts(*ranks):
    return "".join(
        f"[rank{rank}]:[E304 10:30:00.000000000 ProcessGroupNCCL.cpp:1] [Rank 0] Watchdog caught "
        "collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn=1, NumelOut=1,"
        " Timeout(ms)=600000) ran for 600000 milliseconds before timing out.\n"
        for rank in ranks
    )


def retries(host, peer):
    return (
        f"gpu-{host}:{70 + 2 * host}:9 [0] net_ib.cc:1 NCCL WARN NET/IB: Got completion from peer "
        f"10.0.0.{peer}<4100> with status=12 opcode=0 len=0 vendor err 129 (Recv) hca mlx5_2\n"
    )


def ended(rank, code):
    return (
        f"[0]:\n  time      : 2026-03-04_10:31:00\n  host      : gpu-{rank // 2}\n"
        f"  rank      : {rank} (local_rank: {rank % 2})\n  exitcode  : {code} (pid: {70 + rank})\n"
    )


def counts(rank, enqueued):
    return (
        f"[rank{rank}]:[E304 10:30:01.000000000 ProcessGroupNCCL.cpp:1] [PG ID 0 PG GUID 0"
        f"(default_pg) Rank {rank}] Last enqueued NCCL work: {enqueued}, last completed NCCL "
        "work: 8.\n"
    )


@pytest.fixture
def analyzed(tmp_path):
    def analyzed(**files):
        for name, text in files.items():
            (tmp_path / name.replace("_", "-")).write_text(text)
        return analyze([tmp_path])

    return analyzed


STEPS = "".join(f"step {number} loss 1.5\n" for number in range(9))
FLAP = "gpu-1:72:9 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_2:1 Got async event : port error\n"
BUG = "[rank5]: KeyError: 'labels'\n"
FINISHED = (
    "{'loss': 2.9, 'grad_norm': 1.0, 'learning_rate': 1e-05, 'epoch': 0.5}\n" * 6
    + "{'train_runtime': 612.4, 'train_samples_per_second': 1.63, 'epoch': 1.0}\n"
)
CASES = {
    "a flap that it got over": (FLAP + STEPS + BUG, "software", [5], []),
    "a flap that came back": (FLAP + STEPS + FLAP + timeouts(0), "network", [2], ["gpu-1"]),
    "a caught lack of memory": (
        "WARNING: skipping a batch: CUDA out of memory\n" + STEPS + timeouts(0),
        "hang",
        [],
        [],
    ),
    "a rank that had joined": (timeouts(*range(7)) + counts(7, 9), "hang", [], []),
    "requeued": (
        CANCELLED.format("PREEMPTION").replace("T11", "T08") + timeouts(*range(7)),
        "hang",
        [7],
        ["gpu-3"],
    ),
    "NCCL's own exception": (
        retries(1, 2) + "[rank2]: RuntimeError: NCCL Error 2: unhandled system error\n",
        "network",
        [],
        ["gpu-1", "gpu-2"],
    ),
    "a pod's alias": (f"worker-1: {ECC}{ended(5, 1)}", "gpu", [5], ["gpu-2"]),
    "ecc with no rank": (ECC.removeprefix("[rank5]: ") + ended(5, 1), "gpu", [5], ["gpu-2"]),
    "workers at the time limit": (
        CANCELLED.format("TIME LIMIT")
        + "[rank1]: RuntimeError: DataLoader worker (pid(s) 4) exited unexpectedly\n",
        "preempted",
        [],
        [],
    ),
    "deepspeed": (
        "[ERROR] [launch.py:1:sigkill_handler] ['python', 'a.py'] exits with return code = -11\n",
        "software",
        [],
        [],
    ),
    "a bug after the last step": (FINISHED + BUG, "software", [5], []),
    "ecc before a restart": (ECC + FINISHED, "gpu", [5], ["gpu-2"]),
    "ecc": (timeouts(0, 1) + ECC, "gpu", [5], ["gpu-2"]),
    "timeouts": (timeouts(0, 3) + ended(0, -6), "hang", [], []),
    "one silent": (timeouts(0, 1, 2, 4, 5, 6, 7), "hang", [3], ["gpu-1"]),
    "one behind": (
        timeouts(0) + counts(0, 9) + counts(1, 9) + counts(6, 8),
        "hang",
        [6],
        ["gpu-3"],
    ),
    "one peer": (retries(0, 3) + retries(1, 3) + LOST, "network", [], ["gpu-3"]),
    "one path": (retries(0, 3) + LOST, "network", [], ["gpu-0", "gpu-3"]),
    "a queue that its peer broke": (
        retries(0, 3)
        + "gpu-3:76:9 [0] a.cc:1 NCCL WARN NET/IB : mlx5_2:1 async fatal event on QP (0x1): x\n"
        + LOST,
        "network",
        [],
        ["gpu-0", "gpu-3"],
    ),
    "a small /dev/shm": (
        "gpu-1:72:9 [0] a.cc:1 NCCL WARN Error: failed to extend /dev/shm/nccl-x to 9 bytes\n"
        + LOST,
        "software",
        [2],
        [],
    ),
    "memory": (
        retries(0, 1) + "[rank2]: torch.OutOfMemoryError: CUDA out of memory.\n",
        "out-of-memory",
        [2],
        [],
    ),
    "exception": (LOST + "[rank7]: KeyError: 'label'\n" + ended(0, 1), "software", [7], []),
    "old torch": (
        "Traceback (most recent call last):\nKeyError: 'label'\n" + ended(3, 1),
        "software",
        [3],
        [],
    ),
    "launch": ("[rank4]: RuntimeError: CUDA error: invalid device ordinal\n", "software", [4], []),
    "killed": (LOST + ended(0, 1) + ended(6, -9), "unknown", [6], ["gpu-3"]),
    "killed by torchrun": (
        timeouts(0) + "Sending process 71 closing signal SIGTERM\n" + ended(1, -9),
        "hang",
        [],
        [],
    ),
    "pre-empted": (CANCELLED.format("PREEMPTION") + LOST, "preempted", [], []),
    "hung to its limit": (timeouts(0) + CANCELLED.format("TIME LIMIT"), "hang", [], []),
    "node lost": (
        "srun: error: Node failure on gpu-2\n" + CANCELLED.format("NODE FAILURE") + LOST,
        "unknown",
        [],
        ["gpu-2"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cause_and_its_suspects(analyzed, name):
    log, cause, ranks, nodes = CASES[name]
    job = analyzed(log=PLACES + log).to_json()["job"]
    assert (job["cause"], job["ranks"], job["nodes"]) == (cause, ranks, nodes)


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("CANCELLED AT 2026-03-04T11:00:00 DUE to SIGNAL Terminated", "cancelled"),
        ("CANCELLED AT 2026-03-04T11:00:00 DUE TO TASK FAILURE", "killed"),
        ("FAILED (non-zero exit code or other failure mode)", "killed"),
    ],
)
def test_each_of_slurms_last_lines_ends_the_training(analyzed, words, ending):
    steps = FINISHED.partition("{'train_runtime'")[0]
    found = analyzed(log=f"{steps}[2026-03-04T11:00:00.120] error: *** STEP 7.0 ON n1 {words} ***")
    assert found.files[0].reading.training.ending == ending


def test_only_a_host_that_reports_its_own_fault_fails(analyzed):
    assert [node.name for node in analyzed(log=PLACES + ECC).verdict.failed] == ["gpu-2"]
    assert analyzed(log=PLACES + CASES["one silent"][0]).verdict is None


def test_an_exception_that_was_caught_is_no_failure(analyzed):
    caught = 'Traceback (most recent call last):\n  File "torch/a.py"\nOSError: busy\n'
    assert analyzed(log=PLACES + caught + "working\n" * 100).job is None


@pytest.mark.parametrize(
    ("clock", "host", "cause", "nodes"),
    [
        ("10:20:02", "gpu-2", "gpu", ("gpu-2",)),
        ("03:00:00", "gpu-2", "hang", ()),
        ("10:20:02", "another-9", "hang", ()),
    ],
)
def test_an_xid_explains_a_hang_on_the_jobs_hosts_at_its_time(analyzed, clock, host, cause, nodes):
    found = analyzed(log=PLACES + timeouts(0, 1) + ended(0, -6), kernel=XID.format(clock, host))
    assert (found.job.cause, found.job.nodes) == (cause, nodes)
    assert found.job.began_at == datetime(2026, 3, 4, 10, 20, tzinfo=UTC)
    assert [node.name for node in found.verdict.failed] == [host]


def test_dmesg_takes_its_host_from_its_name(analyzed):
    dmesg = "[ 812.000001] NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n"
    assert analyzed(log=PLACES + timeouts(0), dmesg_gpu_3=dmesg).job.faulty_nodes == ("gpu-3",)


def test_the_kernel_says_why_a_rank_was_killed(analyzed):
    kernel = "[ 812.000001] Out of memory: Killed process 76 (python) total-vm:9kB\n"
    job = analyzed(log=CASES["killed"][0], kernel=kernel).job
    assert (job.cause, job.ranks, job.nodes) == ("out-of-memory", (6,), ())


def test_what_agents_saw_joins_the_story(analyzed):
    files = analyzed(log=PLACES + timeouts(0) + ended(0, -6)).files
    down = Finding(status="fail", code="PortDown", message="mlx5_2 is down.")
    seen = HostFinding(host="gpu-1", finding=down, at=datetime(2026, 3, 4, 10, 21, tzinfo=UTC))
    job = story_of(replace(job_files(files), findings=[seen]))
    assert (job.cause, job.faulty_nodes) == ("network", ("gpu-1",))


def test_every_format_tells_the_story_as_text(analyzed):
    report = as_report(analyzed(log="[rank1]: ValueError: <b>odd</b>\n"))
    assert report.job.cause == "software"
    for page in (html_page(report), render_junit(report)):
        assert "&lt;b&gt;odd" in page
        assert "<b>odd" not in page
    assert '"job","logs","failed","software"' in render_csv(report)


def ras_text(errors, details):
    return (
        "Job summary\n===========\n\n  Nodes  Processes         GPUs  Processes     GPUs\n"
        "(total)   per node  per process    (total)  (total)\n"
        "      4          2            1          8        8\n\nCommunicators... (0.01s)\n\n"
        "Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors\n"
        "    #  in group  per comm  per node  per comm  in group\n"
        f"    0         1         4         2         8         8   RUNNING  {errors}\n\n"
        f"Errors\n======\n\n{details}Warnings\n========\n\n"
    )


RANK_5 = "GPU 1 managed by process 75 on node 10.0.0.2\n"
SILENT = f"#0-0 (ab) INCOMPLETE\n  Missing communicator data from 1 rank\n  Rank 5 -- {RANK_5}"


def behind(count):
    return ras_text("MISMATCH", "") + (
        "#0-0 (ab) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n"
        f"  7 ranks have launched up to operation {count + 1}\n"
        f"  Rank 5 has launched up to operation {count} -- {RANK_5}"
    )


@pytest.mark.parametrize(
    ("text", "status", "ranks"),
    [
        (ras_text("OK", ""), "pass", None),
        (ras_text("OK", "").partition("Errors\n===")[0], "unknown", None),
        (ras_text("MISMATCH", ""), "unknown", None),
        (ras_text("INCOMPLETE", SILENT), "fail", (5,)),
        (behind(40), "warn", (5,)),
        (behind(40) + behind(40), "fail", (5,)),
        (behind(40) + behind(90), "warn", None),
    ],
    ids=["healthy", "cut", "unexplained", "silent", "behind", "still behind", "moving"],
)
def test_ras_text(analyzed, text, status, ranks):
    found = analyzed(ras=text)
    assert (found.files[0].kind, found.status) == ("ras", status)
    assert (found.job and found.job.ranks) == ranks


def test_ras_json_names_the_host_through_the_log(analyzed):
    ranks = [
        {"rank": r, "host": f"10.0.0.{r // 2}", "pid": 70 + r, "collective_counts": {"Reduce": 4}}
        for r in range(8)
    ]
    dead = ranks.pop(5) | {"status": {"unresponsive": True, "considered_dead": True}}
    status = {"communicators": [{"size": 8, "ranks": ranks, "missing_ranks": [dead]}]}
    job = analyzed(ras=json.dumps(status, indent=2), log=PLACES).job
    assert (job.cause, job.ranks, job.nodes) == ("hang", (5,), ("gpu-2",))


@given(st.lists(st.sampled_from((behind(4) + SILENT).splitlines()) | st.text(max_size=20)))
def test_ras_lines_in_any_order_name_only_listed_processes(lines):
    for report in read_ras_text("\n".join(lines)):
        assert {process.pid for process in report.behind | report.unreachable} <= {75}


LINES = sorted({line for log, *_ in CASES.values() for line in (PLACES + log).splitlines()})


@given(st.lists(st.sampled_from(LINES) | st.text(max_size=20), max_size=20))
def test_any_lines_give_a_story_that_keeps_suspects_and_waiters_apart(lines):
    if story := tell_story({"gpu-0": "\n".join(lines)}):
        assert not set(story.ranks) & set(story.waiting_ranks)
        assert story.next_steps
        assert list(story_lines(story))


@pytest.mark.parametrize("name", ["gpu_error_2nd.tar.gz", "lock_gil_1st.tar.gz"])
def test_published_dumps(name):
    folder = samples("flight-recorder")
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert list(analyze([folder / name]).job.ranks) == expected["ranks"]


@pytest.mark.parametrize(
    ("name", "kind", "status", "cause", "nodes"),
    [
        ("torch-ecc-error-after-steps.log", "training", "fail", "gpu", ("trn-06.example.net",)),
        ("torch-watchdog-timeout-after-steps.log", "training", "fail", "hang", ()),
        ("torch-watchdog-timeout-hf-trainer.log", "training", "fail", "hang", ()),
        ("train-megatron-nan-assert-names-node.log", "training", "fail", "diverged", ()),
        ("train-megatron-nan-grad-norm-loss-vanishes.log", "training", "fail", "diverged", ()),
        ("ras-mismatch.txt", "ras", "warn", "hang", ()),
    ],
)
def test_field_samples(name, kind, status, cause, nodes):
    found = analyze([samples("field") / name])
    assert (found.files[0].kind, found.status) == (kind, status)
    assert (found.job.cause, found.job.nodes) == (cause, nodes)


def test_real_gloo_jobs_that_were_broken(tmp_path):
    pytest.importorskip("torch")
    cases = [
        Case("stopped", 4, 2, victim=1, step=2, place=0, as_json=False),
        Case("killed", 4, 2, victim=3, step=3, place=1, as_json=True),
        Case("mismatch", 4, 2, victim=2, step=2, place=0, as_json=False),
    ]
    jobs = [analyze([out]).job for out in run_jobs(cases, tmp_path, timeout=2)]
    assert [(job.cause, job.ranks) for job in jobs] == [
        ("hang", (1,)),
        ("hang", (3,)),
        ("software", (2,)),
    ]


@pytest.mark.parametrize("log", [FLAP + STEPS, BUG + FINISHED, FINISHED + LOST])
def test_what_a_job_got_over_is_no_story(analyzed, log):
    assert analyzed(log=PLACES + log).job is None
