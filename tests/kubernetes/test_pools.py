"""Two node pools in a real cluster: who takes a run, and what the client commands cover."""

import json
from contextlib import contextmanager

import pytest

from seatrial_simulator.scenario import Scenario, SimilarNodes
from tests.kubernetes.installed import SimulatedNodes
from tests.kubernetes.pooled import HALL, NAMESPACES, release, two_pools
from tests.kubernetes.racks import RUN
from tests.kubernetes.workloads import workload_run
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE, ControlPlane

NODES = [f"gpu-{number:04}" for number in range(1, 9)]
MEMBERS = {"a": NODES[:4], "b": NODES[4:]}
POOL = "seatrial.dev/pool"
ALL = ("--nodes", "gpu-[0001-0008]")
NOTICE = ("--for", "1h", "--reason", "work")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pools")
    plane = ControlPlane(folder)
    scenario = Scenario.of(
        [SimilarNodes(count=8, unlabelled=1)], nodes_per_rack=4, trial_duration=0.05
    )
    try:
        plane.start(install=False)
        with two_pools(plane, folder, nodeReadiness={"enabled": True}) as sites:
            for pool, names in MEMBERS.items():
                plane.add_nodes(*names, labels={HALL: pool, "seatrial.dev/rack": f"rack-{pool}"})
                sites[pool].serve()
            dials = {node: sites[pool].dial(node) for pool in sites for node in MEMBERS[pool]}
            with SimulatedNodes(scenario, dials.__getitem__) as sites["a"].nodes:
                yield sites
    finally:
        plane.stop()


@pytest.fixture
def site(sites):
    """The home pool's, through which a client reaches both."""
    for one in sites.values():
        if "aggregator" not in one.processes:
            one.serve()
    for one in sites.values():
        one.await_reconnected(4)
    sites["a"].await_connected(*NODES)
    return sites["a"]


def ask(site, *words):
    done = site.call(*words, "-o", "json")
    return done.returncode, json.loads(done.stdout or "{}")


def reason(status):
    return next(one["reason"] for one in status["conditions"] if one["status"] == "True")


def held_back(gate):
    return {one["name"]: one["reasonCode"] for one in gate["heldBack"]}


def reasons_on(site, node):
    return [one.get("reason") for one in site.plane.get("node", node)["status"]["conditions"]]


def pass_both(site):
    for pool in MEMBERS:
        if ask(site, "gate", "--selector", f"{POOL}={pool}")[0]:
            assert ask(site, *RUN, "--pool", pool, "--wait")[0] == 0


def relabel(site, node, hall):
    site.plane.call("PATCH", "node", node, body={"metadata": {"labels": {HALL: hall}}})


@contextmanager
def third_pool(site, selector):
    """Declared as the chart does it, with no aggregator."""
    metadata = {"name": "seatrial-pool-c", "labels": {POOL: "c"}}
    data = {"format": "1", "namespace": "seatrial-c", "nodeSelector": json.dumps(selector)}
    site.plane.create({"kind": "ConfigMap", "metadata": metadata, "data": data}, NAMESPACE)
    try:
        wait_for(lambda: len(ask(site, "status")[1]["pools"]) == 3, "the pool to show")
        yield
    finally:
        site.plane.call("DELETE", "configmap", metadata["name"], namespace=NAMESPACE)
        wait_for(lambda: len(ask(site, "status")[1]["pools"]) == 2, "the pool to go")


def test_one_aggregator_takes_each_run_and_the_commands_cover_both_pools(site):
    assert ask(site, *RUN, "--pool", "a", "--name", "by-pool", "--wait")[0] == 0
    code, gate = ask(site, "gate", *ALL)
    assert (code, list(held_back(gate)), gate["totalNodes"]) == (3, MEMBERS["b"], 8)
    for command in ("gate", "sign-off"):
        assert ask(site, command, *ALL, "--selector", f"{POOL}=a")[0] == 2
    site.certify("by-target", target={"nodeSelector": {"seatrial.dev/rack": "rack-b"}})
    for name, pool in {"by-pool": "a", "by-target": "b"}.items():
        assert site.verdict(name)["passed"] == MEMBERS[pool]
        status = site.status(name)
        assert (status["pool"], status["aggregator"]) == (pool, NAMESPACES[pool])
        assert site.events(name).count("Started") == 1

    assert ask(site, "gate", *ALL)[0] == 0
    code, remaining = ask(site, *RUN, "--pool", "b", "--remaining", "--wait-for-idle", "1m")
    assert (code, remaining["needs"], remaining["gate"]["totalNodes"]) == (0, [], 4)
    assert ask(site, "gate", "--selector", f"{POOL}=b")[1]["totalNodes"] == 4
    assert ask(site, "gate", "--nodes", "gpu-[0001-0009]")[0] == 2
    assert ask(site, "nodes", "show", "gpu-0007")[1]["node"]["labels"][POOL] == "b"
    assert [ask(site, "sign-off", *words)[0] for words in ((), ("--nodes", "gpu-0007"))] == [2, 0]
    wait_for(lambda: ask(site, "status")[1]["ready"] == 8, "the status")
    code, status = ask(site, "status", "--suite", "quick")
    assert (code, [(p["name"], p["ready"]) for p in status["pools"]]) == (0, [("a", 4), ("b", 4)])

    assert ask(site, "maintenance", "start", "gpu-[0004-0005]", *NOTICE)[0] == 0
    listed = ask(site, "nodes", "--state", "maintenance")[1]["nodes"]
    assert [node["name"] for node in listed] == ["gpu-0004", "gpu-0005"]
    assert ask(site, "maintenance", "end", "gpu-[0004-0005]")[0] == 0
    silences = ask(site, "silence", "add", "Xid48", *NOTICE)[1]["silences"]
    assert len(silences) == 2
    for id_ in {one["id"] for one in silences}:
        assert ask(site, "silence", "remove", id_)[0] == 0
    assert ask(site, "status", "--since", "1h")[1]["silences"] == []


def test_one_pool_asked_alone_passes_no_selector_that_reaches_into_another(site, monkeypatch):
    pass_both(site)
    monkeypatch.setitem(site.environment, "SEATRIAL_NAMESPACE", NAMESPACES["b"])
    selectors = ("kubernetes.io/os=linux", f"kubernetes.io/os=linux,{POOL}=b", f"{HALL}=b")
    assert [ask(site, "gate", "--selector", one)[0] for one in selectors] == [2, 0, 0]


def test_a_node_that_moves_to_a_pool_that_is_down_does_not_stay_ready(site):
    pass_both(site)
    wait_for(lambda: "Certified" in reasons_on(site, "gpu-0008"), "the Node's condition")
    with third_pool(site, {HALL: "c"}):
        relabel(site, "gpu-0008", "c")
        try:
            wait_for(lambda: "ChangedPool" in reasons_on(site, "gpu-0008"), "the Node's condition")
            labels = site.plane.get("node", "gpu-0008")["metadata"]["labels"]
            assert labels["seatrial.dev/readiness"] == "unknown"
            code, gate = ask(site, "gate", *ALL)
            assert (code, held_back(gate)) == (3, {"gpu-0008": "PoolUnavailable"})
        finally:
            relabel(site, "gpu-0008", "b")


def test_a_fault_in_the_other_pool_shuts_the_gate_for_a_viewer_too(site):
    plane, simulation = site.plane, site.nodes.simulation
    plane.kubectl("create", "serviceaccount", "onlooker", "-n", NAMESPACE)
    role = ("--clusterrole=seatrial-viewer", f"--serviceaccount={NAMESPACE}:onlooker")
    plane.kubectl("create", "clusterrolebinding", "onlooker", *role)
    viewer = ("--kubeconfig", str(plane.kubeconfig_for("onlooker", NAMESPACE)))
    fault = site.nodes.do(simulation.plant("slow-nic:node=gpu-0006,nic=3"))
    assert ask(site, *RUN, "--pool", "b", "--wait")[1]["failedNodes"] == ["gpu-0006"]
    site.nodes.do(simulation.repair(fault))
    site.await_node("gpu-0006", "readiness", "not-ready")
    assert [ask(site, "gate", *ALL, *who)[0] for who in ((), viewer)] == [1, 1]
    assert "gpu-0006" in site.call("status", "-o", "worklist-csv").stdout
    assert [one["name"] for one in ask(site, "nodes", "clear", "gpu-0006")[1]["nodes"]] == [
        "gpu-0006"
    ]


def test_a_target_that_is_not_in_exactly_one_pool_is_refused(site):
    site.plane.add_nodes("gpu-stray", labels={"seatrial.dev/rack": "rack-a"})
    try:
        site.await_node("gpu-stray", "reasonCode", "NoPool")
        targets = {
            "both": ({"nodeNames": ["gpu-0001", "gpu-0005"]}, "SeveralPools"),
            "narrowed": ({"nodeNames": NODES, "nodeSelector": {POOL: "a"}}, "SeveralPools"),
            "stray": ({"nodeSelector": {"seatrial.dev/rack": "rack-a"}}, "NoPool"),
            "nowhere": ({"nodeSelector": {POOL: "z"}}, "NoPool"),
        }
        for name, (target, _) in targets.items():
            site.certify(name, target=target)
        for name, (_, why) in targets.items():
            status = site.ended(name)
            assert (status["result"], reason(status), "run" in status) == ("INCOMPLETE", why, False)
        code, gate = ask(site, "gate", "--selector", "seatrial.dev/rack=rack-a")
        assert (code, held_back(gate)["gpu-stray"]) == (3, "NoPool")
        assert ask(site, "status")[1]["totalNodes"] == 9
    finally:
        site.plane.remove_nodes("gpu-stray")
    site.await_fleet(lambda nodes: "gpu-stray" not in nodes, "the node to go")


def test_no_pool_starts_pods_in_the_privileged_namespace_of_another(site):
    site.plane.create(workload_run("misplaced", MEMBERS["b"], namespace=NAMESPACE), NAMESPACE)

    def ended():
        status = site.plane.get("workloadrun", "misplaced", namespace=NAMESPACE).get("status", {})
        return "completionTime" in status and status

    status = wait_for(ended, "the refusal")
    assert (status["pool"], reason(status)) == ("b", "ValidationFailed")
    assert status["progress"].startswith("metadata.namespace")


def test_a_node_that_two_pools_select_is_let_go_and_loaded_by_neither(site, sites):
    target = {"nodeSelector": {POOL: "b"}}
    site.certify("long", target=target, testScale="full-scale", repeatCount=100)
    wait_for(lambda: len(sites["b"].placeholders()) == 4, "the nodes to be held")
    with third_pool(site, {"kubernetes.io/hostname": "gpu-0008"}):
        wait_for(lambda: "gpu-0008" not in sites["b"].placeholders(), "its placeholder to go")
        site.certify("overlap", target=target)
        assert reason(site.ended("overlap")) == "SeveralPools"
        assert site.call("certification", "cancel", "long").returncode == 0
        assert "gpu-0008" not in site.verdict("long")["passed"]
        code, gate = ask(site, "gate", "--nodes", "gpu-0008")
        assert (code, held_back(gate)) == (3, {"gpu-0008": "SeveralPools"})
        wait_for(lambda: "SeveralPools" in reasons_on(site, "gpu-0008"), "the Node's condition")


def test_a_pool_keeps_its_placeholders_through_a_restart(site, sites):
    other = sites["b"]
    site.certify("kept", target={"nodeSelector": {POOL: "b"}}, repeatCount=100)
    site.await_progress("kept", "round")
    before = {pod["metadata"]["name"] for pod in other.placeholders().values()}
    other.stop("aggregator")
    other.serve()
    other.await_reconnected(4)
    assert {pod["metadata"]["name"] for pod in other.placeholders().values()} == before != set()
    assert site.call("certification", "cancel", "kept").returncode == 0
    other.await_no_placeholders()


def test_a_pool_whose_aggregator_is_down_is_never_left_out(site, sites):
    pass_both(site)
    sites["b"].stop("aggregator")
    for name in ("patient", "given-up"):
        site.certify(name, target={"nodeNames": MEMBERS["b"]})
    code, status = ask(site, "status")
    assert (code, status["totalNodes"], status["unknown"] >= 4) == (3, 8, True)
    assert ["unavailable" in pool for pool in status["pools"]] == [False, True]
    code, gate = ask(site, "gate", "--selector", "kubernetes.io/os=linux")
    assert (code, held_back(gate)) == (3, dict.fromkeys(MEMBERS["b"], "PoolUnavailable"))
    assert ask(site, "gate", "--nodes", "gpu-[0001-0004]")[0] == 0
    assert len(ask(site, "nodes")[1]["nodes"]) == 8
    code, info = ask(site, "cluster", "info")
    assert (code, info["gpuNodes"]) == (1, 8)
    assert {one["code"]: one["nodes"] for one in info["findings"]} == {"NoAggregator": MEMBERS["b"]}
    assert ask(site, "nodes", "--state", "not-ready")[0] == 2
    assert ask(site, "maintenance", "start", "gpu-[0004-0005]", *NOTICE)[0] == 2
    assert ask(site, "nodes", "--nodes", "gpu-0004", "--state", "maintenance")[1]["nodes"] == []

    assert site.call("certification", "cancel", "given-up").returncode == 0
    wait_for(lambda: site.status("patient").get("conditions"), "a condition")
    assert reason(site.status("patient")) == "WaitingForPool"
    sites["b"].serve()
    assert site.ended("patient")["pool"] == "b"


def test_uninstalling_a_pool_ends_its_runs_and_leaves_the_other_whole(site, sites):
    site.certify("cut-off", target={"nodeSelector": {POOL: "b"}}, repeatCount=100)
    site.await_progress("cut-off", "round")
    sites["b"].stop("aggregator")
    release(site.plane, "b", "uninstall", "seatrial")
    assert reason(site.ended("cut-off")) == "NoPool"
    site.await_node("gpu-0005", "reasonCode", "NoPool")
    assert ask(site, *RUN, "--pool", "a", "--wait")[0] == 0
