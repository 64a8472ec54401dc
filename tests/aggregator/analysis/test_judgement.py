import itertools

import pytest

from seatrial_aggregator.analysis.as_report import as_report
from seatrial_aggregator.analysis.report import analyze
from seatrial_aggregator.topology.cabling import Cabling
from tests.support.logs import (
    XID_79,
    nccl_banner,
    nccl_failure,
    nccl_json,
    nccl_run,
    retries_exceeded,
    text,
)

HOSTS = tuple(f"n{n}" for n in range(8))
PAIRS = list(itertools.combinations(HOSTS, 2))


@pytest.fixture
def verdict_of(tmp_path):
    def verdict_of(logs, **options):
        for name, lines in logs.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.log").write_text(text(lines))
        return analyze([tmp_path], **options).verdict

    return verdict_of


def all_pairs(odd=lambda pair: None):
    return {
        "_".join(pair): odd(pair) or nccl_run(pair, 100 + number % 3)
        for number, pair in enumerate(PAIRS)
    }


def crashed(pair, *errors):
    return [*nccl_banner(pair), *errors]


def test_a_single_host_gets_no_verdict(verdict_of):
    assert verdict_of({"a": nccl_run(["n0"])}) is None


@pytest.mark.parametrize(
    "log", [crashed(HOSTS[:2], nccl_failure("n1")), nccl_run(wrong="7"), nccl_banner(HOSTS[:2])]
)
def test_one_bad_log_blames_nobody_and_passes_nobody_however_often_it_is_copied(verdict_of, log):
    verdict = verdict_of(dict.fromkeys("abcdef", log))
    assert not verdict.failed + verdict.passed + verdict.fabric
    assert {node.name for node in verdict.undecided + verdict.untested} == {"n0", "n1"}


def test_a_lone_run_certifies_nothing_and_does_not_pass_if_it_collapsed(verdict_of):
    lines = nccl_run(HOSTS)
    verdict = verdict_of({"a": lines})
    assert (verdict.passed, verdict.certified_groups) == (HOSTS, ())
    assert len(verdict.notes) == 1
    lines[-3] = nccl_run(HOSTS, 3)[-3]
    assert len(verdict_of({"a": lines}).undecided) == len(HOSTS)


def test_a_lone_run_is_not_shown_as_its_own_peer(tmp_path):
    (tmp_path / "log").write_text(text(nccl_run()))
    [category] = as_report(analyze([tmp_path])).categories
    assert [(one.judge, one.expected) for one in category.measurements] == [("none", None)]


def test_a_host_that_falls_back_to_tcp_is_not_said_to_crash(verdict_of):
    tcp = "n3:7:9 [0] NCCL INFO Using network Socket"
    [failed] = verdict_of(all_pairs(lambda pair: "n3" in pair and [tcp, *nccl_run(pair, 3)])).failed
    assert (failed.name, failed.symptom) == ("n3", "tcp-fallback")
    assert failed.remedy == "check-rdma-access"


def test_a_slow_host_is_named_with_the_logs_that_show_it(verdict_of):
    verdict = verdict_of(all_pairs(lambda pair: "n3" in pair and nccl_run(pair, 55)))
    [failed] = verdict.failed
    assert (failed.name, len(verdict.passed), verdict.fabric) == ("n3", 7, ())
    assert failed.files
    assert all("n3" in path.rpartition("/")[2] for path in failed.files)


def test_the_hosts_that_report_errors_are_bystanders_to_the_one_they_share(verdict_of):
    def odd(pair):
        if "n3" not in pair:
            return None
        [partner] = set(pair) - {"n3"}
        return crashed(pair, retries_exceeded(partner, "mlx5_0"), nccl_failure(partner))

    verdict = verdict_of(all_pairs(odd))
    assert [(node.name, node.components) for node in verdict.failed] == [("n3", ())]
    assert len(verdict.passed) == 7


def test_a_nic_that_fails_with_every_partner_is_named(verdict_of):
    error = retries_exceeded("n3", "mlx5_1")
    verdict = verdict_of(all_pairs(lambda pair: "n3" in pair and crashed(pair, error)))
    assert [(node.name, node.components) for node in verdict.failed] == [("n3", ("mlx5_1",))]


def test_a_host_whose_results_are_all_missing_is_neither_passed_nor_blamed(verdict_of):
    verdict = verdict_of(all_pairs(lambda pair: "n3" in pair and nccl_run(pair, 5)[:-3]))
    [undecided] = verdict.undecided
    assert (undecided.name, verdict.failed, len(verdict.passed)) == ("n3", (), 7)
    assert "n0_n3.log" in undecided.message


@pytest.mark.parametrize(
    "unlike", [{"collective": "alltoall"}, {"gpus": 1}, {"sizes": (2**20, 2**21)}], ids=str
)
def test_runs_are_compared_only_with_their_like(verdict_of, unlike):
    verdict = verdict_of(all_pairs(lambda pair: "n3" in pair and nccl_run(pair, 30, **unlike)))
    assert verdict.passed == HOSTS


def test_a_host_that_is_slow_in_one_collective_only_fails(verdict_of):
    logs = all_pairs()
    for pair in PAIRS:
        logs["_".join(pair)] += nccl_run(pair, 10 if "n5" in pair else 30, collective="alltoall")
    [failed] = verdict_of(logs).failed
    assert failed.name == "n5"
    assert "alltoall" in failed.message


def test_old_logs_that_name_no_collective_are_still_compared(verdict_of):
    logs = all_pairs(lambda pair: "n3" in pair and crashed(pair, nccl_failure("n3")))
    verdict = verdict_of({name: lines[2:] for name, lines in logs.items()})
    assert [node.name for node in verdict.failed] == ["n3"]


def test_with_a_topology_a_slow_uplink_is_named_and_not_its_hosts(verdict_of):
    racks = {host: (f"r{number // 2}",) for number, host in enumerate(HOSTS)}
    logs = all_pairs(lambda pair: len({"n0", "n1"} & set(pair)) == 1 and nccl_run(pair, 40))
    verdict = verdict_of(logs, topology=Cabling(racks))
    assert [(fault.kind, fault.domains) for fault in verdict.fabric] == [("uplink", ("r0",))]
    assert verdict.passed == HOSTS
    assert verdict.fabric[0].files


def test_a_kernel_log_fails_its_host_and_passes_none(verdict_of):
    journals = {
        "a": [f"Jan  2 03:04:05 n2.hall.example kernel: {XID_79}"],
        "b": ["Jan  2 03:04:05 n9 kernel: eth0: link up"],
    }
    verdict = verdict_of(all_pairs() | journals)
    assert [(node.name, node.components) for node in verdict.failed] == [("n2", ("0000:3b:00",))]
    assert ([node.name for node in verdict.untested], len(verdict.passed)) == (["n9"], 7)


@pytest.mark.parametrize(
    "form",
    [
        "{host}: [   12.000001] {text}",
        "{host}: [Fri Jan  2 03:04:05 2026] {text}",
        "{host}: 4,911,5012345,-;{text}",
        "{host}: {text}",
        '{{"_HOSTNAME":"{host}","_TRANSPORT":"kernel","MESSAGE":"{text}"}}',
    ],
)
def test_one_hosts_recovery_does_not_clear_anothers_fault_in_a_shared_log(verdict_of, form):
    change = "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed"
    lines = [
        form.format(host="n1", text=f"{change} from 0x0 (None) to 0x1 (GPU Reset Required)"),
        form.format(host="n2", text=f"{change} from 0x1 (GPU Reset Required) to 0x0 (None)"),
    ]
    assert [node.name for node in verdict_of({"all": lines}).failed] == ["n1"]


def test_a_journal_entry_of_several_lines_keeps_its_host_and_its_gpu(verdict_of):
    lines = [
        "Jan 02 03:04:05 n2 kernel: NVRM: The NVIDIA GPU 0000:b3:00.0",
        "                           NVRM: (PCI ID: 10de:2330) installed in this system has",
        "                           NVRM: fallen off the bus and is not responding to commands.",
    ]
    [failed] = verdict_of({"run": nccl_run(HOSTS), "journal": lines}).failed
    assert (failed.name, failed.components) == ("n2", ("0000:b3:00.0",))


def test_runs_that_were_told_to_use_tcp_are_compared_only_with_each_other(verdict_of):
    info = "n0:7:9 [0] NCCL INFO"
    told = [f"{info} NCCL_IB_DISABLE set by environment to 1.", f"{info} Using network Socket"]
    logs = {f"tcp_{name}": [*told, *nccl_run(name.split("_"), 3)] for name in all_pairs()}
    verdict = verdict_of(all_pairs() | logs)
    assert (verdict.passed, verdict.fabric) == (HOSTS, ())


def logged(host, setting):
    return f"{host}:7:9 [0] NCCL INFO {setting.replace('=', ' set by environment to ')}"


def tuned(hosts, busbw, *settings):
    """As NCCL logs them: once the devices are listed."""
    lines = nccl_run(hosts, busbw)
    at = len(nccl_banner(hosts)) - 1
    return [*lines[:at], *(logged(host, one) for host in hosts for one in settings), *lines[at:]]


def names(nodes):
    return [node.name for node in nodes]


@pytest.mark.parametrize("setting", ["NCCL_PROTO=LL", "NCCL_MAX_NCHANNELS=2."])
def test_runs_under_a_stated_setting_are_compared_only_with_each_other(verdict_of, setting):
    sweep = {
        f"again_{'_'.join(pair)}": tuned(pair, 10 if "n3" in pair else 30, setting)
        for pair in PAIRS
    }
    verdict = verdict_of(all_pairs() | sweep)
    assert (names(verdict.failed), len(verdict.passed), verdict.fabric) == (["n3"], 7, ())


def test_each_run_of_one_file_has_its_own_settings(tmp_path):
    lines = [*tuned(HOSTS, 100, "NCCL_ALGO=Ring"), *tuned(HOSTS, 40, "NCCL_ALGO=Tree")]
    (tmp_path / "sweep.log").write_text(text(lines))
    (tmp_path / "more.log").write_text(text(tuned(HOSTS, 41, "NCCL_ALGO=TREE")))
    analysis = analyze([tmp_path])
    sizes = {one.shape.settings: len(one.samples) for one in analysis.series}
    algorithms = {frozenset({("NCCL_ALGO", "ring")}): 1, frozenset({("NCCL_ALGO", "tree")}): 2}
    assert (sizes, analysis.verdict.passed) == (algorithms, HOSTS)


def test_of_a_json_files_environment_only_tuning_sets_it_apart(tmp_path):
    for algorithm in ("Ring", "Tree"):
        for job in "ab":
            environment = [f"NCCL_ALGO={algorithm}", f"NCCL_TOKEN={job}"]
            (tmp_path / f"{algorithm}{job}.json").write_text(nccl_json(env=environment))
    found = [dict(one.shape.settings) for one in analyze([tmp_path]).series]
    assert found == [{"NCCL_ALGO": "ring"}, {"NCCL_ALGO": "tree"}]


@pytest.mark.parametrize("usual", ["mlx5", None])
def test_a_host_with_a_setting_of_its_own_does_not_escape_its_peers(verdict_of, usual):
    def odd(pair):
        values = {host: "mlx5_0" if host == "n3" else usual for host in pair}
        own = [logged(host, f"NCCL_IB_HCA={value}") for host, value in values.items() if value]
        return [*own, *nccl_run(pair, 20 if "n3" in pair else 100)]

    assert names(verdict_of(all_pairs(odd)).failed) == ["n3"]


def test_a_run_that_died_before_it_logged_its_settings_stays_with_its_peers(verdict_of):
    def odd(pair):
        died = crashed(pair, nccl_failure("n3"))
        return died if "n3" in pair else tuned(pair, 100, "NCCL_ALGO=Ring")

    logs = all_pairs(odd) | {"other": tuned(HOSTS[:2], 50, "NCCL_ALGO=Tree")}
    assert names(verdict_of(logs).failed) == ["n3"]


@pytest.mark.parametrize("form", ["{setting}/{hosts}", "{hosts}.{setting}", "{hosts}"])
@pytest.mark.parametrize("groups", [[HOSTS], PAIRS], ids=["one-group", "all-pairs"])
def test_a_sweep_that_states_no_settings_is_no_fault_and_no_pass(verdict_of, form, groups):
    logs = {}
    for hosts in groups:
        for setting, busbw in {"plain": 100, "ll": 30, "tree": 31, "narrow": 12}.items():
            name = form.format(setting=setting, hosts="_".join(hosts))
            logs[name] = logs.get(name, []) + nccl_run(hosts, busbw)
    verdict = verdict_of(logs)
    assert (verdict.failed, verdict.fabric, names(verdict.undecided)) == ((), (), list(HOSTS))


@pytest.mark.parametrize("everyone", [100, 40], ids=["repeat", "slower-setting"])
def test_a_host_that_is_slow_in_one_batch_only_is_still_named(verdict_of, everyone):
    again = {
        f"again/{'_'.join(pair)}": nccl_run(pair, everyone / (2 if "n3" in pair else 1) - 0.5)
        for pair in PAIRS
    }
    assert names(verdict_of(all_pairs() | again).failed) == ["n3"]


def test_a_host_is_not_blamed_for_launching_jobs_that_failed_to_start(verdict_of):
    failures = {
        f"try{attempt}_{partner}": [*crashed(("n0", partner), nccl_failure(partner)), str(attempt)]
        for partner in HOSTS[1:4]
        for attempt in range(3)
    }
    verdict = verdict_of(all_pairs() | failures)
    assert (verdict.failed, verdict.fabric) == ((), ())
    assert names(verdict.undecided) == list(HOSTS[:4])


@pytest.mark.parametrize(("on_partner", "failed"), [(True, []), (False, ["n3"])])
def test_an_error_of_a_hosts_own_counts_against_no_other(verdict_of, on_partner, failed):
    def odd(pair):
        host = min(set(pair) - {"n3"}) if on_partner else "n3"
        error = f"{host}: Test CUDA failure common.cu:9 'unspecified launch failure'"
        return "n3" in pair and crashed(pair, error)

    verdict = verdict_of(all_pairs(odd))
    assert (names(verdict.failed), "n3" in verdict.passed) == (failed, False)


@pytest.mark.parametrize("count", [4, 12])
def test_very_slow_pairs_that_share_no_host_are_a_fault_of_the_fabric(verdict_of, count):
    hosts = [f"n{number}" for number in range(12)]
    ring = [{hosts[n], hosts[(n + 1) % 12]} for n in (*range(0, 12, 2), *range(1, 12, 2))]
    logs = {
        "_".join(pair): nccl_run(pair, 16 if set(pair) in ring[:count] else 100 + number % 3)
        for number, pair in enumerate(itertools.combinations(hosts, 2))
    }
    verdict = verdict_of(logs)
    assert (verdict.failed, [fault.kind for fault in verdict.fabric]) == ((), ["unlocated"])
    assert len(verdict.fabric[0].files) == count


def test_a_slow_host_is_named_from_groups_larger_than_pairs(verdict_of):
    groups = list(itertools.combinations(HOSTS, 3))
    logs = {"_".join(one): nccl_run(one, 50 if "n3" in one else 100) for one in groups}
    verdict = verdict_of(logs)
    assert (names(verdict.failed), len(verdict.passed), verdict.fabric) == (["n3"], 7, ())
