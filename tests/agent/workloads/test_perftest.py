import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.netlab.services import wait_for
from seatrial_agent.workloads import perftest, perftest_command
from seatrial_agent.workloads.perftest_partner import Greeting, meet
from seatrial_agent.workloads.perftest_results import RunStatus, joint_status
from seatrial_catalog.protocol.rdma import RdmaSpeeds
from seatrial_catalog.protocol.secondary_errors import first_hand_clue, is_an_echo
from seatrial_catalog.protocol.trials import Ending
from tests.agent.workloads.perftest_pair import (
    OLD,
    WAITS,
    WITH_CUDA,
    Pair,
    run_alone,
    run_together,
)
from tests.agent.workloads.ranks import GPUS
from tests.agent.workloads.stand_ins import says
from tests.support.perftest import bandwidth, before_its_row, latency
from tests.support.sysfs import Sysfs, write

BEGUN = before_its_row(bandwidth(1))


def fails(errors, stdout=""):
    return says(stdout, 1, stderr=errors)


PARTNER_LEFT = fails(" Failed to exchange data between server and clients")
NO_MEMORY = fails("Couldn't allocate MR\n Couldn't create IB resources")
NO_SERVER = fails("Couldn't connect to 127.0.0.1:29400")
OUT_OF_RETRIES = fails(" Failed status 12: wr_id 0 syndrom 0x81", BEGUN)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = Sysfs.server(tmp_path / "sys", gpus=0, ports=2, kind="roce")
    monkeypatch.setattr(perftest_command, "DEVICES", tree.root / "class/infiniband")
    return tree


@pytest.fixture
def pair(tmp_path, tree):
    return Pair(tmp_path)


@pytest.fixture
def with_cuda(pair):
    pair.server.usage = pair.client.usage = WITH_CUDA
    pair.when("--use_cuda", says(bandwidth(200)))
    return pair


def endings(results):
    return [result.ending for result in results]


def clues(result):
    return [(clue.code, clue.entity and clue.entity.value) for clue in result.clues]


def value_of(flag, call):
    words = call.replace("=", " ").split()
    return words[words.index(flag) + 1] if flag in words else None


def test_the_client_gives_the_way_out_and_then_the_way_back(pair):
    pair.client.when("--reversed", says(bandwidth(320)))
    server, client = pair.run(rail=1)
    assert endings([server, client]) == [Ending.COMPLETED] * 2
    assert (server.rdma, client.rdma) == ((RdmaSpeeds(1),), (RdmaSpeeds(1, (40, 50)),))
    assert (server.transport, client.transport) == ("ib", "ib")
    flags = f"-d mlx5_1 -i 1 -p {pair.port} -s 1048576 -D 5 -f 1 -F -u 18 -q 4 --report_gbits"
    assert pair.client.calls == [f"{flags} --reversed 127.0.0.1", f"{flags} 127.0.0.1"]
    bound = f"{flags} --bind_source_ip=127.0.0.1"
    assert pair.server.calls == [f"{bound} --reversed", bound]


def test_a_forked_rank_keeps_its_clues(pair, ranks):
    pair.client.when("", OUT_OF_RETRIES)
    server, client = pair.jobs()
    with ThreadPoolExecutor() as threads:
        threads.submit(run_alone, server)
        result = ranks.run(perftest.__name__, client)
    assert (result.ending, clues(result)) == (Ending.FAILED, [("RdmaRetriesExceeded", "mlx5_0/1")])
    assert "Failed status 12" in result.failure_log.tail


def test_it_loads_without_torch():
    script = f"import sys, {perftest.__name__}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_old_release_is_given_no_flag_that_it_lacks(pair):
    pair.server.usage = OLD
    assert endings(pair.run()) == [Ending.COMPLETED] * 2
    assert not any("source_ip" in call or "cuda" in call for call in pair.server.calls)


def test_latency_is_one_run_from_host_memory(with_cuda):
    with_cuda.when("", says(latency(2.5)))
    server, client = with_cuda.run(test="latency", size_bytes=8)
    assert server.rdma == (RdmaSpeeds(0),)
    assert client.rdma[0].latency_seconds == pytest.approx(2.5e-6)
    [call] = with_cuda.client.calls
    assert {"-q", "--reversed", "--use_cuda=0"}.isdisjoint(call.split())


def test_all_rails_run_at_once_each_on_its_own_port(pair):
    for own, other in ((0, 1), (1, 0)):
        together = f"touch {own}; until [ -e {other} ]; do sleep 0.01; done"
        pair.when(f"mlx5_{own}", f"{together}; {says(bandwidth(8 + 8 * own))}")
    _, client = pair.run(rail=None)
    assert client.rdma == (RdmaSpeeds(0, (1, 1)), RdmaSpeeds(1, (2, 2)))
    ports = {(value_of("-d", call), int(value_of("-p", call))) for call in pair.client.calls}
    assert ports == {("mlx5_0", pair.port), ("mlx5_1", pair.port + 1)}


def test_only_the_rails_that_both_nodes_have_are_run(pair):
    pair.server.rails = (1,)
    assert [[one.rail for one in result.rdma] for result in pair.run(rail=None)] == [[1], [1]]


def test_gpu_memory_follows_host_memory_on_the_rails_own_gpu(with_cuda):
    server, client = with_cuda.run(rail=1)
    assert server.rdma == (RdmaSpeeds(1, used_gpu_memory=True),)
    assert client.rdma == (RdmaSpeeds(1, (50, 50), (25, 25), used_gpu_memory=True),)
    on_gpu = ["--use_cuda_dmabuf" in c and c.endswith(GPUS[1].uuid) for c in with_cuda.client.calls]
    assert on_gpu == [False, False, True, True]


def test_a_node_with_no_gpu_makes_no_gpu_pass(with_cuda):
    _, client = with_cuda.run(gpus=())
    assert (client.rdma, len(with_cuda.client.calls)) == ((RdmaSpeeds(0, (50, 50)),), 2)


def test_a_node_without_cuda_serves_its_partners_gpu_pass_from_host_memory(pair):
    pair.server.usage = WITH_CUDA
    server, client = pair.run()
    assert [result.rdma[0].used_gpu_memory for result in (server, client)] == [True, False]
    assert client.rdma[0].gpu_gbps == (50, 50)
    assert len(pair.server.calls) == len(pair.client.calls) == 4


def test_peermem_is_tried_where_dma_buf_fails(with_cuda):
    with_cuda.server.when("--use_cuda_dmabuf", fails("DMA-BUF is not supported on this GPU"))
    with_cuda.client.when("--use_cuda", PARTNER_LEFT, says(bandwidth(200)))
    server, client = with_cuda.run()
    assert client.rdma == (RdmaSpeeds(0, (50, 50), (25, 25), used_gpu_memory=True),)
    assert (server.rdma[0].used_gpu_memory, server.findings) == (True, ())
    assert "--use_cuda_dmabuf" in with_cuda.client.calls[-1]


@pytest.mark.parametrize("refusal", [NO_MEMORY, fails("", "cuInit(0) returned 100"), "kill -6 $$"])
def test_a_gpu_pass_that_cannot_start_blames_no_nic(with_cuda, refusal):
    with_cuda.when("--use_cuda", refusal)
    server, client = with_cuda.run()
    assert endings([server, client]) == [Ending.COMPLETED] * 2
    for result in (server, client):
        assert (result.clues, result.rdma[0].used_gpu_memory) == ((), False)
        [warning] = result.findings
        assert (warning.status, warning.code) == ("warn", "GpuDirectUnavailable")
        assert warning.entity.value == GPUS[0].pci_address
    assert client.rdma[0].host_gbps == (50, 50)


def test_writes_that_fail_only_from_gpu_memory_name_the_gpu(with_cuda):
    with_cuda.server.when("--use_cuda", fails(" Failed status 4: wr_id 0 syndrom 0x51", BEGUN))
    with_cuda.client.when("--use_cuda", WAITS)
    server, client = with_cuda.run()
    assert endings([server, client]) == [Ending.FAILED] * 2
    assert clues(server) == clues(client) == [("GpuDirectFailed", GPUS[0].pci_address)]
    assert client.rdma[0].host_gbps == (50, 50)


def test_a_gpu_pass_that_hangs_is_no_evidence(with_cuda, monkeypatch):
    monkeypatch.setattr(perftest, "_CUDA_START_SECONDS", 0.3)
    monkeypatch.setattr(perftest, "run_seconds", lambda _: 0)
    with_cuda.when("--use_cuda", WAITS)
    assert [(one.ending, one.clues) for one in with_cuda.run()] == [(Ending.INCONCLUSIVE, ())] * 2


@pytest.mark.parametrize(
    ("answer", "fabric"),
    [
        (OUT_OF_RETRIES, "ib"),
        (says(bandwidth("0.000000", iterations=0)), "ib"),
        (fails("Failed to modify QP 31 to RTR"), "roce"),
    ],
    ids=["retries", "nothing arrived", "no neighbour"],
)
def test_a_dead_rail_among_sound_ones_is_named_by_both_ends_at_once(
    pair, monkeypatch, answer, fabric
):
    pair.server.when("mlx5_1", answer)
    pair.client.when("mlx5_1", "for _ in $(seq 300); do sleep 0.1; done; touch waited")
    # So that only its partner's word can stop the client early.
    monkeypatch.setattr(perftest, "_START_SECONDS", 3600)
    results = pair.run(rail=None, fabric=fabric)
    assert not (pair.client.folder / "waited").exists()
    assert endings(results) == [Ending.FAILED] * 2
    assert [[part for _, part in clues(result)] for result in results] == [["mlx5_1/1"]] * 2
    assert all(map(first_hand_clue, results))


def test_a_port_that_is_down_is_named_by_its_own_node_alone(pair):
    pair.server.when("", fails(" Port number 1 state is Down\n Couldn't get context"))
    pair.client.when("", NO_SERVER)
    server, client = pair.run()
    assert endings([server, client]) == [Ending.FAILED] * 2
    assert clues(server) == [("PortDown", "mlx5_0/1")]
    assert (is_an_echo(client), first_hand_clue(client)) == (True, None)


def test_a_hang_is_a_timeout_with_a_clue(pair, monkeypatch):
    monkeypatch.setattr(perftest, "_START_SECONDS", 0.3)
    monkeypatch.setattr(perftest, "run_seconds", lambda _: 0)
    pair.when("", WAITS)
    for result in pair.run():
        assert (result.ending, clues(result)[0][1]) == (Ending.TIMEOUT, "mlx5_0/1")


def test_a_run_that_the_trial_has_no_time_for_is_no_evidence(pair, monkeypatch):
    assert endings(pair.run(duration="60s")) == [Ending.SETUP_ERROR] * 2
    assert pair.server.calls == []
    monkeypatch.setattr(perftest, "_LEAST_START_SECONDS", 0)
    monkeypatch.setattr(perftest, "run_seconds", lambda _: 0)
    pair.when("", WAITS)
    assert endings(pair.run(timeout=2)) == [Ending.INCONCLUSIVE] * 2


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (fails(" Did not detect devices"), Ending.SETUP_ERROR),
        (fails(" Couldn't get context for the device"), Ending.SETUP_ERROR),
        (NO_MEMORY, Ending.SETUP_ERROR),
        (fails(" Invalid Command or flag."), Ending.SETUP_ERROR),
        (fails(" SRD connection only possible in SEND/READ verbs"), Ending.SETUP_ERROR),
        (fails("Failed to modify QP 31 to RTR"), Ending.SETUP_ERROR),
        (fails("Couldn't listen to port 29400"), Ending.INCONCLUSIVE),
        (fails(" Port number 1 state is Init"), Ending.INCONCLUSIVE),
        (fails(" Found Incompatibility issue with GID types."), Ending.INCONCLUSIVE),
    ],
    ids=["none", "access", "memlock", "flag", "efa", "settings", "port", "manager", "gids"],
)
def test_a_mistake_of_set_up_is_no_evidence_at_either_end(pair, answer, ending):
    pair.server.when("", answer)
    pair.client.when("", WAITS)
    server, client = pair.run()
    assert endings([server, client]) == [ending, Ending.INCONCLUSIVE]
    assert server.clues == client.clues == ()


@pytest.mark.parametrize(
    "cause", [RunStatus.UNREADABLE, RunStatus.SET_UP_WRONGLY, RunStatus.NO_GPU_MEMORY]
)
@pytest.mark.parametrize("effect", [RunStatus.DEAD, RunStatus.HUNG])
def test_writes_to_an_end_that_crashed_or_never_started_are_no_evidence(cause, effect):
    assert joint_status(cause, effect) is joint_status(effect, cause) is cause


def test_different_versions_are_never_run_together(pair):
    pair.client.version = "6.06"
    assert endings(pair.run()) == [Ending.INCONCLUSIVE] * 2
    assert pair.server.calls == pair.client.calls == []


def test_a_program_that_does_not_start_or_a_node_with_no_port_is_a_set_up_error(pair):
    assert run_alone(pair.jobs()[0].model_copy(update={"rails": {}})).ending is Ending.SETUP_ERROR
    pair.server.usage = "cannot open libibverbs.so.1"
    assert run_alone(pair.jobs()[0]).ending is Ending.SETUP_ERROR


@pytest.mark.parametrize(
    "answer",
    [
        says(BEGUN),
        says(bandwidth(391)[:-100]),
        says(bandwidth("0.00")),
        says(bandwidth("-nan")),
        says(bandwidth(400, size=4096)),
        says(bandwidth(400), 1),
        "kill -KILL $$",
    ],
    ids=["no row", "cut", "zero", "nan", "other size", "status", "killed"],
)
def test_output_that_is_not_whole_never_completes(pair, answer):
    pair.client.when("", answer)
    assert [(one.ending, one.clues) for one in pair.run()] == [(Ending.INCONCLUSIVE, ())] * 2
    assert len(pair.client.calls) == 3


def test_a_run_that_could_not_time_itself_is_repeated(pair):
    pair.client.when("", says(bandwidth("0.00")), says(bandwidth(400)))
    assert pair.run()[1].rdma == (RdmaSpeeds(0, (50, 50)),)


def test_the_client_calls_again_until_perftests_server_listens(pair):
    pair.client.when("", *[NO_SERVER] * 3, says(bandwidth(400)))
    assert pair.run()[1].rdma == (RdmaSpeeds(0, (50, 50)),)
    assert len(pair.server.calls) == 2


@pytest.mark.parametrize("rank", [0, 1])
def test_a_partner_that_never_comes_is_no_evidence(pair, rank):
    assert run_alone(pair.jobs(join_timeout=0.2)[rank]).ending is Ending.INCONCLUSIVE


def test_perftest_can_listen_on_the_port_at_which_the_nodes_met(pair):
    listen = "import socket, sys; socket.create_server(('127.0.0.1', int(sys.argv[1]))).close()"
    pair.server.when("", f'{sys.executable} -IS -c "{listen}" $6 || exit; {says(bandwidth(400))}')
    assert endings(pair.run()) == [Ending.COMPLETED] * 2


def test_a_rendezvous_port_in_use_is_no_evidence(pair):
    server, _ = pair.jobs()
    with socket.create_server(("127.0.0.1", pair.port)):
        assert run_alone(server).ending is Ending.INCONCLUSIVE


def test_a_late_server_and_a_stray_caller_do_no_harm(pair):
    server, client = pair.jobs()

    def call_astray():
        with socket.socket() as stray:
            return stray.connect_ex(("127.0.0.1", pair.port)) == 0 and stray.send(b"hello\n")

    with ThreadPoolExecutor() as threads:
        serving = threads.submit(run_alone, server)
        wait_for(call_astray, "the server", seconds=20)
        assert endings([run_alone(client), serving.result()]) == [Ending.COMPLETED] * 2
        calling = threads.submit(run_alone, client)
        time.sleep(0.3)
        assert endings([run_alone(server), calling.result()]) == [Ending.COMPLETED] * 2


def test_a_partner_that_goes_away_stops_the_run_and_is_no_evidence(pair):
    pair.server.when("", WAITS)
    server, client = pair.jobs()
    own = Greeting(trial=client.assignment.id, version="6.24", rails=(0,), gpu_rails=())
    with ThreadPoolExecutor() as threads:
        serving = threads.submit(run_alone, server)
        meet(client.assignment.rendezvous, own, is_server=False, patience=20)[0].close()
        assert serving.result(timeout=10).ending is Ending.INCONCLUSIVE


def test_roce_takes_the_v2_gid_of_an_assigned_address_and_ipv4_first(pair, tree):
    ipv6 = {"gids/2": "2001:0db8:0000:0000:0000:0000:0000:0001", "gid_attrs/types/2": "RoCE v2"}
    write(tree.port("mlx5_0"), ipv6)
    pair.run(fabric="roce", env={"NCCL_IB_GID_INDEX": "-1"})
    assert {value_of("-x", call) for call in pair.client.calls} == {"3"}


@pytest.mark.parametrize(
    ("fabric", "flags"),
    [
        ("roce", {"-x": "1", "--tclass": "106", "-S": "5", "-c": None}),
        ("ib", {"-x": None, "--tclass": None, "-S": "5", "-c": None}),
        ("efa", {"-x": "0", "--tclass": None, "-S": None, "-c": "SRD"}),
    ],
)
def test_the_sites_settings_apply_where_they_mean_something(pair, fabric, flags):
    pair.run(fabric=fabric, env={"NCCL_IB_GID_INDEX": "1", "NCCL_IB_TC": "0x6a", "NCCL_IB_SL": "5"})
    for call in pair.server.calls[0], pair.client.calls[0]:
        assert {flag: value_of(flag, call) for flag in flags} == flags


@pytest.mark.parametrize(
    "env", [{"NCCL_IB_GID_INDEX": "7"}, {"NCCL_IB_TC": "high"}, {"NCCL_IB_SL": "16"}]
)
def test_a_setting_that_cannot_work_is_a_set_up_error(pair, env):
    assert endings(pair.run(fabric="roce", env=env)) == [Ending.SETUP_ERROR] * 2


def test_a_roce_port_with_no_address_is_a_set_up_error(pair, tree):
    tree.remove("mlx5_0")
    tree.add_roce("mlx5_0", "bare0", addressed=False)
    assert endings(run_together(pair.jobs(fabric="roce"))) == [Ending.SETUP_ERROR] * 2


def test_soft_roce_gets_a_short_queue(pair, tree):
    write(tree.device("mlx5_0"), {"node_desc": "rxe"})
    pair.when("", says(bandwidth(1, size=16384)))
    pair.run(rail=None, fabric="roce", size_bytes="16K")
    depths = {(value_of("-d", call), value_of("-t", call)) for call in pair.client.calls}
    assert depths == {("mlx5_0", "4"), ("mlx5_1", None)}
