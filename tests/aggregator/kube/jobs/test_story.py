"""A Job's story, from logs that the pods' own recorder script has printed."""

import os
import pickle
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.kube.job_objects import recorder
from seatrial_aggregator.kube.jobs.failures import Failure
from seatrial_aggregator.kube.jobs.log_tails import PodTail, without_dumps
from seatrial_aggregator.kube.jobs.states import PodState
from seatrial_aggregator.kube.jobs.story import JobEvidence, story_of_failure
from seatrial_aggregator.model.records import Cause
from seatrial_catalog.protocol.trials import Ending
from tests.support import logs
from tests.support.workload_runs import trial, workload_run

PODS = [PodState(f"run-1-{n}-abcde", "uid", n, f"n{n}", f"192.0.2.{n + 8}") for n in range(2)]


def story(cause, tails):
    failure = Failure(cause, Ending.FAILED, "it ended", PODS[0])
    heard = {index: PodTail.of(text) for index, text in enumerate(tails) if text is not None}
    return story_of_failure(failure, JobEvidence("run-1", PODS, heard, ranks_per_pod=2))


def dump(begun, finished, *, idle):
    entries = [
        {
            "pg_id": 0,
            "process_group": ("0", "default_pg"),
            "collective_seq_id": number,
            "profiling_name": "nccl:all_reduce",
            "state": "completed" if number <= finished else "scheduled",
            "time_created_ns": time.time_ns() - int(idle * 1e9) - 997 * (begun - number),
            "frames": [{"name": "train"}] * 30,
        }
        for number in range(1, begun + 1)
    ]
    config = {"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"}}
    return pickle.dumps({"version": "2.10", "pg_config": config, "entries": entries})


def printed(folder, pod, status=1):
    env = {"PET_NPROC_PER_NODE": "2", "PET_NODE_RANK": str(pod)}
    env[recorder.DUMP_NAMES[1]] = f"{folder}/rank_"
    for path in folder.iterdir():
        os.utime(path, (time.time() + 0.5,) * 2)
    command = [sys.executable, recorder.__file__, "-c", f"exit({status})"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == status
    return done.stderr


def hung(folder, idle=600):
    for rank in range(4):
        (folder / f"rank_{rank}").write_bytes(dump(1500 if rank == 2 else 1900, 1500, idle=idle))
    return [printed(folder, pod) for pod in range(2)]


def test_the_pods_dumps_name_the_rank_that_stopped_and_its_node(tmp_path):
    tails = hung(tmp_path)
    told = story(Cause.ERROR, tails)
    assert (told.cause, told.ranks, told.nodes) == ("hang", (2,), ("n1",))
    assert (told.waiting_ranks, told.collective.sequence) == ((0, 1, 3), 1501)
    assert (len(tails[0]) < 8000, without_dumps(tails[0]).strip()) == (True, "")
    assert printed(tmp_path, 0, status=0) == ""


def test_a_log_that_was_lost_makes_no_suspect(tmp_path):
    told = story(Cause.STALLED, [hung(tmp_path)[0], None])
    assert (told.cause, told.ranks, told.nodes) == ("hang", (), ())


def test_dumps_of_a_job_that_was_still_moving_make_no_suspect(tmp_path):
    told = story(Cause.TIMEOUT, hung(tmp_path, idle=20))
    assert (told.sign, told.ranks, told.nodes) == ("JobTimeLimit", (), ())


def test_a_dump_that_names_a_function_is_not_loaded(tmp_path):
    (tmp_path / "rank_0").write_bytes(f"cos\nmkdir\n(V{tmp_path}/ran\ntR.".encode())
    assert PodTail.of(printed(tmp_path, 0)).packed_dumps
    assert not (tmp_path / "ran").exists()


def test_pods_names_and_addresses_become_nodes():
    error = logs.retries_exceeded("run-1-0.run-1.team.svc", "mlx5_0")
    told = story(Cause.ERROR, [f"{error}\n", ""])
    assert (told.cause, told.nodes, told.hosts) == ("network", ("n0", "n1"), ("n0", "n1"))


@pytest.mark.parametrize(
    ("cause", "told"),
    [(Cause.OOM_KILLED, "out-of-memory"), (Cause.EVICTED, "preempted"), (Cause.ERROR, "unknown")],
)
def test_what_kubernetes_saw_explains_a_peers_lost_connection(cause, told):
    found = story(cause, ["", "[rank2]: RuntimeError: Connection closed by peer [192.0.2.8]:80\n"])
    assert (found.cause, found.nodes) == (told, ())


def test_divergence_is_read_from_a_run_that_measures_no_goodput():
    steps = [f"step: {n}  loss: {'nan' if n > 6 else 2}  memory: 9GiB" for n in range(1, 9)]
    told = story(Cause.ERROR, [logs.text(steps), ""])
    assert (told.cause, told.step) == ("diverged", 7)


@given(st.text(max_size=40))
def test_a_line_that_only_looks_like_dumps_is_passed_over(packed):
    assert story(Cause.STALLED, [f"{recorder.MARKER}{packed}\n"] * 2).ranks == ()


def test_the_recorder_is_on_unless_the_spec_says_otherwise_under_either_name():
    def environment(**fields):
        pod = trial(workload_run(**fields)).objects[-1]["spec"]["template"]["spec"]
        return {one["name"]: one.get("value") for one in pod["containers"][0]["env"]}

    usual = environment()
    assert (usual["TORCH_FR_BUFFER_SIZE"], usual["TORCH_NCCL_DUMP_ON_TIMEOUT"]) == ("2000", "1")
    own = environment(env=[{"name": "TORCH_NCCL_TRACE_BUFFER_SIZE", "value": "0"}])
    assert (own["TORCH_NCCL_TRACE_BUFFER_SIZE"], own.get("TORCH_FR_BUFFER_SIZE")) == ("0", None)
