import json

import pytest

from seatrial_aggregator.kube.job_objects.launch import Launch, object_name
from seatrial_aggregator.kube.job_objects.preview import preview
from seatrial_aggregator.kube.job_objects.render import render
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.hardware.platforms.detect import detect
from seatrial_catalog.hardware.platforms.library import load_platforms
from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.hardware.platforms.nodes import NodeFacts
from seatrial_common.errors import InputError
from tests.support.workload_runs import certification, trial, workload_run

CATALOG = load_entries()
GB200 = load_platforms().named("onprem", "gb200")


class Objects:
    def __init__(self, objects):
        self.by_kind = {item["kind"]: item for item in objects}
        self.job = objects[-1]
        self.template = self.job["spec"]["template"]
        self.pod = self.template["spec"]
        (self.container,) = self.pod["containers"]
        self.env = {one["name"]: one.get("value") for one in self.container["env"]}
        self.limits = self.container.get("resources", {}).get("limits", {})
        self.tolerated = {one["key"] for one in self.pod["tolerations"]}

    def flag(self, name):
        return self.container["args"][self.container["args"].index(name) + 1]


def of_run(platform="onprem", gpu="h100", **fields):
    return Objects(trial(workload_run(**fields), platform, gpu).objects)


def of_entry(name, gpu, **options):
    return Objects(trial(certification(CATALOG, name, **options), gpu=gpu).objects)


def launched(platform, **fields):
    launch = Launch(name="a", namespace="b", nodes=("n0", "n1"), **fields)
    env = [{"name": "NCCL_MNNVL_ENABLE", "value": "2"}] * (fields.get("mnnvl") is False)
    return Objects(render(workload_run(env=env).categories[0].job, launch, platform))


def test_the_users_settings_win_over_the_platforms():
    got = of_run(
        "azure",
        env=[{"name": "NCCL_MIN_NCHANNELS", "value": "4"}],
        resources={"requests": {"nvidia.com/gpu": 2, "cpu": 1}},
        mlnxPerNode=1,
        volumes=[{"name": "shm", "emptyDir": {}}],
        volumeMounts=[{"name": "shm", "mountPath": "/dev/shm/"}],
    )
    assert (got.env["NCCL_MIN_NCHANNELS"], got.env["NCCL_NET_GDR_LEVEL"]) == ("4", "5")
    assert len(got.env) == len(got.container["env"])
    assert got.limits == {"nvidia.com/gpu": "2", "nvidia.com/mlnxnics": "1"}
    assert got.env["PET_NPROC_PER_NODE"] == "2"
    assert [one["name"] for one in got.container["volumeMounts"]] == ["seatrial-start", "shm"]


def test_only_nodes_that_were_chosen_may_be_cordoned():
    target = {"nodeSelector": {"pool": "new"}, "taintSelectors": [{"key": "repair"}]}
    pinned = of_run(target=target)
    unpinned = of_run(target=target, orchestration={"placement": "Unpinned"})
    assert pinned.tolerated - unpinned.tolerated == {"node.kubernetes.io/unschedulable"}
    assert "repair" in unpinned.tolerated
    assert unpinned.pod["nodeSelector"] == {"pool": "new"}
    assert "nodeAffinity" not in unpinned.pod["affinity"]


@pytest.mark.parametrize(
    ("scheduler", "label"),
    [("kai-scheduler", "kai.scheduler/queue"), ("runai-scheduler", "runai/queue")],
)
def test_kai_and_runai_are_told_the_queue_and_that_the_job_is_a_gang(scheduler, label):
    got = of_run(gangScheduler={"schedulerName": scheduler, "queue": "q"})
    assert got.pod["schedulerName"] == scheduler
    assert got.job["metadata"]["labels"][label] == got.template["metadata"]["labels"][label] == "q"
    assert got.job["metadata"]["annotations"] == {"kai.scheduler/batch-min-member": "2"}


def test_volcano_gets_a_pod_group_and_kueue_its_label():
    asked = {"requests": {"cpu": "1.5"}, "limits": {"cpu": 4, "memory": "24Gi"}}
    got = of_run(gangScheduler={"schedulerName": "volcano"}, resources=asked)
    group = got.by_kind["PodGroup"]
    total = {"pods": "2", "nvidia.com/gpu": "16", "cpu": "3.0", "memory": "48Gi"}
    assert group["spec"] == {"minMember": 2, "queue": "default", "minResources": total}
    joins = got.template["metadata"]["annotations"]["scheduling.k8s.io/group-name"]
    assert joins == group["metadata"]["name"]
    labels = {"kueue.x-k8s.io/queue-name": "q"}
    assert of_run(workloadMetadata={"labels": labels}).job["metadata"]["labels"].items() > (
        labels.items()
    )


def test_each_platforms_devices_are_asked_for_in_its_own_way():
    assert of_run("aws").limits == {"nvidia.com/gpu": "8", "vpc.amazonaws.com/efa": "32"}
    assert of_run("aws", mlnxPerNode=0).limits == {"nvidia.com/gpu": "8"}
    networks = of_run("oci", "l40s").template["metadata"]["annotations"]
    assert networks["k8s.v1.cni.cncf.io/networks"].count("sriov-net") == 2
    by_claim = of_run("nscale", "b200")
    assert by_claim.limits == {}
    assert by_claim.container["resources"]["claims"] == [{"name": "gpus"}, {"name": "nics"}]
    on_gke = of_run("gcp", "gb200").template["metadata"]["annotations"]
    assert len(json.loads(on_gke["networking.gke.io/interfaces"])) == 5


def added_capabilities(run, platform, gpu="h100"):
    container = Objects(trial(run, platform, gpu).objects).container
    return container.get("securityContext", {}).get("capabilities", {}).get("add", [])


@pytest.mark.parametrize("name", ["training/nemotron5-8b", "communication/nccl-all-reduce"])
@pytest.mark.parametrize(
    ("platform", "options", "added"),
    [
        ("azure", {}, ["IPC_LOCK"]),
        ("aws", {}, ["IPC_LOCK"]),
        ("nscale", {}, ["IPC_LOCK"]),
        ("gcp", {}, ["IPC_LOCK"]),
        ("onprem", {"nicResourceName": "example.com/nic"}, ["IPC_LOCK"]),
        ("onprem", {"networkAttachments": [{"network": "rail0"}]}, ["IPC_LOCK"]),
        ("onprem", {"resources": {"limits": {"rdma/ib": 1}}}, ["IPC_LOCK"]),
        ("azure", {"securityContext": {"capabilities": {"add": ["KILL"]}}}, ["KILL", "IPC_LOCK"]),
        ("azure", {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}, ["IPC_LOCK"]),
        ("azure", {"securityContext": {"capabilities": {"drop": ["IPC_LOCK"]}}}, []),
        ("azure", {"securityContext": {"capabilities": {"drop": ["ALL"]}}}, []),
        ("azure", {"rdmaDeviceAccess": "hostPath", "securityContext": {"privileged": True}}, []),
        ("azure", {"mlnxPerNode": 0}, []),
        ("akamai", {}, []),
    ],
)
def test_a_catalog_job_may_lock_memory_however_it_gets_its_nics(name, platform, options, added):
    assert added_capabilities(certification(CATALOG, name, **options), platform, "gb200") == added


def test_a_users_own_image_gets_no_capability_that_its_spec_does_not_add():
    assert added_capabilities(workload_run(), "azure") == []


def test_nodes_with_no_gpu_are_asked_for_none():
    got = launched(Platform(name="onprem"), gpus_per_node=3)
    assert (got.limits, got.env["NPROC_PER_NODE"]) == ({}, "3")


def test_what_would_fall_back_to_tcp_for_want_of_a_privilege_is_refused_and_not_granted():
    with pytest.raises(InputError, match="Allow that with rdmaDeviceAccess: hostPath"):
        of_run("gcp", bandwidthMeasurement={})
    with pytest.raises(InputError, match="privileged: true"):
        of_run(rdmaDeviceAccess="hostPath")
    tcpxo = of_run("gcp", bandwidthMeasurement={}, rdmaDeviceAccess="hostPath")
    assert tcpxo.pod["initContainers"][0]["restartPolicy"] == "Always"
    assert "securityContext" not in tcpxo.container


def test_a_measured_job_is_refused_until_its_nics_are_chosen():
    offered = {"nvidia.com/gpu": "8", "rdma/a": "8", "rdma/b": "8"}
    platform = detect([NodeFacts({}, offered)], load_platforms())
    with pytest.raises(InputError, match="rdma/a, rdma/b"):
        preview(workload_run(bandwidthMeasurement={}), platform)
    chosen = workload_run(bandwidthMeasurement={}, nicResourceName="rdma/b", mlnxPerNode=8)
    assert Objects(preview(chosen, platform).trials[0].objects).limits["rdma/b"] == "8"


def test_nvlink_is_reached_through_the_host_or_a_compute_domain_unless_it_is_off():
    host = launched(GB200)
    assert (host.env["NCCL_MNNVL_ENABLE"], host.env["NVIDIA_IMEX_CHANNELS"]) == ("1", "0")
    claiming = launched(GB200, compute_domain="d")
    template = claiming.by_kind["ComputeDomain"]["spec"]["channel"]["resourceClaimTemplate"]
    assert claiming.pod["resourceClaims"][0]["resourceClaimTemplateName"] == template["name"]
    assert "NVIDIA_IMEX_CHANNELS" not in claiming.env
    off = launched(GB200, compute_domain="d", mnnvl=False)
    assert off.env["NCCL_MNNVL_ENABLE"] == "0"
    assert "resourceClaims" not in off.pod


def test_a_collective_in_a_compute_domain_is_the_sweep_that_the_agents_would_run():
    got = of_entry("communication/nccl-all-reduce", "gb200", maxBytes="2G", image="mirror/nccl:1")
    assert (got.container["image"], got.env["NCCL_ALGO"]) == ("mirror/nccl:1", "Ring")
    assert (got.flag("-b"), got.flag("-e"), got.flag("-f")) == (str(8 << 10), str(2 << 30), "4")


@pytest.mark.parametrize(
    ("size", "gpu", "nodes", "tensor", "layers"),
    [
        ("8b", "h100", 2, "2", "32"),
        ("8b", "a100", 2, "8", "32"),
        ("8b", "gb200", 2, "1", "32"),
        ("56b", "h100", 8, "8", "79"),
        ("56b", "h200", 8, "4", "79"),
        ("56b", "b200", 4, "4", "79"),
        ("56b", "gb300", 8, "4", "79"),
    ],
)
def test_nemotron_is_shaped_for_the_architecture(size, gpu, nodes, tensor, layers):
    got = of_entry(f"training/nemotron5-{size}", gpu, maxSteps=20)
    assert got.job["spec"]["completions"] == nodes
    assert (got.flag("--tensor-model-parallel-size"), got.flag("--num-layers")) == (tensor, layers)
    assert (got.flag("--train-iters"), got.flag("--tokenizer-type")) == ("20", "NullTokenizer")
    assert "initContainers" not in got.pod
    assert "--save" not in got.container["args"]


def test_nemotron_saves_to_a_claim_and_resumes_from_it():
    got = of_entry("training/nemotron5-8b", "h100", enableCheckpoint=True, storageSize="1Ti")
    assert got.by_kind["PersistentVolumeClaim"]["spec"]["resources"]["requests"]["storage"] == "1Ti"
    assert got.flag("--save") == got.flag("--load") == got.env["CHECKPOINT_DIR"]


@pytest.mark.parametrize(
    ("name", "gpu", "options", "said"),
    [
        ("training/nemotron5-56b", "h100", {"nodesPerJob": 4}, "at least 64 h100 GPUs"),
        ("training/nemotron5-56b", "l40s", {}, "no parallelism for l40s"),
        ("training/nemotron5-8b", "l40", {"gpusPerNode": 3}, "a multiple of 4"),
        ("training/nemotron5-8b", "h100", {"storageSize": "1Ti"}, "without enableCheckpoint"),
        ("training/nemotron5-8b", "h100", {"sourceRepo": "x"}, "nothing is cloned"),
        ("compute/gemm", "h100", {"image": "x"}, "image: it has no meaning for compute/gemm"),
    ],
)
def test_what_an_entry_cannot_do_is_refused(name, gpu, options, said):
    with pytest.raises(InputError, match=said):
        of_entry(name, gpu, **options)


def test_any_runs_name_gives_a_name_that_a_service_can_have():
    names = {object_name(run, 0) for run in ("7.a", "7-a", "a" * 253, "a" * 252, "a" * 37 + ".b")}
    assert len(names) == 5
    assert all(name[0].isalpha() and len(name) < 50 and "." not in name for name in names)


def test_a_wide_job_names_its_nodes_in_one_term_where_their_hostname_labels_allow():
    nodes = tuple(f"node-{place}" for place in range(1024))
    hostnames = {name: f"host-{name}" for name in nodes[1:]}

    def terms(nodes):
        launch = Launch(name="a", namespace="b", nodes=nodes, hostnames=hostnames)
        pod = Objects(render(workload_run().categories[0].job, launch, GB200)).pod
        (required,) = pod["affinity"]["nodeAffinity"].values()
        return [
            (one["key"], one["values"])
            for term in required["nodeSelectorTerms"]
            for (one,) in term.values()
        ]

    by_label = ("kubernetes.io/hostname", list(hostnames.values()))
    assert terms(nodes) == [("metadata.name", ["node-0"]), by_label]
    assert terms(nodes[1:3]) == [("metadata.name", ["node-1"]), ("metadata.name", ["node-2"])]


def test_no_code_of_a_catalog_job_comes_from_an_object_that_a_lesser_right_could_replace():
    got = of_entry("training/nemotron5-8b", "h100")
    assert {key for volume in got.pod["volumes"] for key in volume} == {
        "name",
        "emptyDir",
        "secret",
    }
    assert got.by_kind["Secret"]["immutable"]
