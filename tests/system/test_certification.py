"""The commands, against one real aggregator and five real CPU agents."""

import json
import socket

import pytest
import yaml

from tests.support.cluster import (
    ALL_REDUCE,
    ANY_SPEED,
    ENDLESS,
    Services,
    catalog,
    start_cpu_agents,
)
from tests.support.report_schema import assert_fits_the_schema

NODES = ["n0", "n1", "n2", "n3", "n4"]
RUN = ("certification", "run", "--category", ALL_REDUCE, "--wait")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with Services(folder) as services:
        services.start_aggregator("--catalog", catalog(folder / "catalog"))
        start_cpu_agents(services, NODES[:2], "--label", "pool=new", "--label", "row=a")
        start_cpu_agents(services, NODES[2:], "--label", "pool=old", "--label", "row=b")
        services.lone_before_any_pass = services.run(*RUN, "--nodes", "n0", "-o", "json")
        services.first = services.run(*RUN, *ANY_SPEED, "--name", "first", "-o", "json")
        yield services


def test_a_healthy_fleet_passes_and_is_certified_as_one_group(cluster):
    report = json.loads(cluster.first.stdout)
    assert cluster.first.returncode == 0
    assert (report["schemaVersion"], report["result"], report["devices"]) == (1, "PASSED", ["cpu"])
    assert report["verdict"]["passed"] == NODES
    assert report["verdict"]["certifiedGroups"] == [NODES]
    assert report["failedNodes"] == report["verdict"]["fabric"] == []
    (category,) = report["categories"]
    assert (category["status"], category["transport"]) == ("Succeeded", ["gloo"])
    largest = category["bandwidth"][-1]
    assert largest["sizeBytes"] == 2 << 20
    assert largest["busBandwidthGBps"] == pytest.approx(largest["algBandwidthGBps"] * 2 * 4 / 5)


def test_a_real_report_fits_the_published_schema(cluster):
    assert_fits_the_schema(json.loads(cluster.first.stdout))


def test_a_finished_report_reads_the_same_every_time(cluster):
    again = cluster.run("certification", "report", "first", "-o", "json")
    assert (again.returncode, again.stdout) == (0, cluster.first.stdout)


def test_the_text_report_says_what_it_ran_on_and_fits_the_terminal(cluster):
    text = cluster.run("certification", "report", "first").stdout
    assert text.startswith("Certification first: PASSED")
    assert "measured on CPUs, not GPUs" in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_lone_target_with_no_passed_peer_ends_incomplete(cluster):
    verdict = json.loads(cluster.lone_before_any_pass.stdout)["verdict"]
    assert cluster.lone_before_any_pass.returncode == 3
    assert [node["name"] for node in verdict["untested"]] == ["n0"]
    assert not verdict["passed"]


def test_a_lone_target_borrows_passed_peers_who_stay_out_of_the_verdict(cluster):
    report = cluster.json(*RUN, *ANY_SPEED, "--nodes", "n3")
    assert (report["result"], report["verdict"]["passed"]) == ("PASSED", ["n3"])
    assert len(report["borrowedNodes"]) == 3


def test_a_missed_threshold_is_named_with_its_value_in_every_format(cluster):
    flags = ("--threshold", "busBandwidthGBps=900 <= value", "--test-scale", "full-scale")
    done = cluster.run(*RUN, *flags, "--selector", "pool=new", "--name", "strict")
    report = cluster.json("certification", "report", "strict")
    (missed,) = report["categories"][0]["failedGroups"][0]["missedThresholds"]
    assert (done.returncode, report["result"], report["failedNodes"]) == (1, "FAILED", [])
    assert (missed["metric"], missed["expression"]) == ("busBandwidthGBps", "900 <= value")
    assert 0 < missed["value"] < 900
    text = " ".join(done.stdout.split())
    assert "busBandwidthGBps was" in text
    assert 'misses "900 <= value"' in text
    assert cluster.run(*RUN, *ANY_SPEED, *flags[2:], "--selector", "pool=new").returncode == 0


def test_an_nvcre_file_runs_each_rack_by_its_own_topology_keys(cluster, tmp_path):
    spec = {
        "target": {"matchExpressions": [{"key": "pool", "operator": "Exists"}]},
        "topologyKeys": ["row"],
        "maxBytes": "256K",
        "thresholds": {"algBandwidthGBps": "value > 0"},
        "categories": [
            {
                "domain": "communication",
                "variant": "nccl-alltoall",
                "options": {"testScale": "intra-rack"},
            }
        ],
    }
    document = {"apiVersion": "nvcre.nvidia.com/v1alpha1", "kind": "Certification", "spec": spec}
    (tmp_path / "racks.yaml").write_text(yaml.safe_dump(document))
    report = cluster.json("certification", "run", str(tmp_path / "racks.yaml"), "--wait")
    assert report["verdict"]["certifiedGroups"] == [NODES[:2], NODES[2:]]


def test_nodes_beyond_the_cap_are_listed_as_untested(cluster):
    done = cluster.run(
        *RUN, *ANY_SPEED, "--max-nodes", "2", "--test-scale", "full-scale", "-o", "json"
    )
    verdict = json.loads(done.stdout)["verdict"]
    assert (done.returncode, verdict["passed"]) == (3, NODES[:2])
    assert {node["name"]: node["message"] for node in verdict["untested"]} == dict.fromkeys(
        NODES[2:], "it is beyond the limit of maxNodes"
    )


def test_runs_that_want_the_same_nodes_take_turns(cluster):
    wanted = {"a": "n0,n1,n2", "b": "n2,n3", "c": "n3,n4,n0"}
    for name, nodes in wanted.items():
        flags = ("--test-scale", "full-scale", "--nodes", nodes, "--name", name)
        assert cluster.run(*RUN[:-1], *ANY_SPEED, *flags).returncode == 0
    for name in wanted:
        assert cluster.run("certification", "report", name, "--wait").returncode == 0


def test_the_listings_show_runs_nodes_and_the_aggregators_own_catalog(cluster):
    runs = {run["name"]: run for run in cluster.json("certification", "list")["certifications"]}
    assert (runs["first"]["result"], runs["first"]["passed"]) == ("PASSED", 5)
    assert "first" in cluster.run("certification", "list").stdout
    assert [node["readiness"] for node in cluster.json("nodes")["nodes"]] == ["ready"] * 5
    assert "5 ready" in cluster.run("nodes").stdout
    assert ENDLESS in cluster.run("certification", "list-categories").stdout


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--category", "communication/nccl-allreduce"], f"Did you mean '{ALL_REDUCE}'?"),
        (["--category", "nccl-all-reduce"], f"Did you mean '{ALL_REDUCE}'?"),
        ([*RUN[2:], "--threshold", "busBandwidthGBps=valeu > 3"], "Did you mean 'value'?"),
        ([*RUN[2:], "--threshold", "busBandwidth > 3"], "Did you mean 'busBandwidthGBps'?"),
        ([*RUN[2:], "--selector", "pool=nwe"], "Did you mean 'new'?"),
        ([*RUN[2:], "--selector", "pol=new"], "Did you mean 'pool'?"),
        ([*RUN[2:], "--nodes", "n11"], "Did you mean 'n1'?"),
        ([*RUN[2:], "--nodes", ""], "names no node"),
        ([*RUN[2:], "--test-scale", "ful-scale"], "Did you mean 'full-scale'?"),
        ([*RUN[2:], "--name", "first"], "first exists already"),
        ([], "say what to run"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(cluster, arguments, says):
    done = cluster.run("certification", "run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_an_unknown_run_is_answered_with_the_nearest_name(cluster):
    done = cluster.run("certification", "report", "frist")
    assert done.returncode == 2
    assert "Did you mean 'first'?" in done.stderr


@pytest.mark.parametrize("command", [RUN, ("certification", "report", "first", "--wait")])
def test_an_unreachable_aggregator_gets_one_message_and_exit_2(cluster, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = cluster.run(*command, "--aggregator", address)
    assert done.returncode == 2
    assert done.stderr.startswith(
        f"error: cannot reach the aggregator at {address}: nothing listens"
    )
    assert len(done.stderr.splitlines()) == 1


def test_a_second_agent_cannot_take_a_connected_nodes_name(cluster):
    cluster.start_agent("impostor", "--device", "cpu", "--node-name", "n0")
    cluster.await_log("impostor", "is connected as n0")
    assert cluster.stop("impostor") == 0


def test_two_aggregators_share_neither_state_nor_port(cluster, tmp_path):
    same_state = cluster.run("aggregator", "--listen", "127.0.0.1:0", "--state", str(cluster.state))
    same_port = cluster.run("aggregator", "--listen", cluster.address, "--state", str(tmp_path))
    assert (same_state.returncode, same_port.returncode) == (2, 2)
    assert "another aggregator is using" in same_state.stderr
    assert "The port is in use" in same_port.stderr
