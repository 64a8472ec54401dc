import json

import pytest
import yaml

from seatrial.submission import as_json
from seatrial_catalog.spec.certification import Certification, CertificationSpec
from seatrial_common import documents
from seatrial_common.errors import InputError
from tests.support.command import seatrial
from tests.support.control_plane import MANIFESTS

EXAMPLE = yaml.safe_load((MANIFESTS / "examples" / "certification.yaml").read_text())


def certification(**fields):
    return EXAMPLE | {"spec": EXAMPLE["spec"] | fields}


@pytest.fixture
def stored(control_plane):
    """The example, applied."""
    control_plane.kubectl("apply", "-f", MANIFESTS / "examples")
    yield control_plane.kubectl
    control_plane.kubectl("delete", "-f", MANIFESTS / "examples")


def test_the_example_is_one_that_seatrial_can_run():
    done = seatrial("certification", "render", MANIFESTS / "examples" / "certification.yaml")
    assert done.returncode == 0, done.stderr


def test_every_field_of_a_spec_survives_the_api_server(control_plane):
    options = yaml.safe_load("""
        {testScale: diagnose, nodesPerJob: 4, minGroupSize: 2, maxConcurrent: 0, repeatCount: 2,
         timeoutPerJob: 1h30m, saturateUplinks: true, gpusPerNode: 8, enableMNNVL: false,
         maxBytes: 16Gi, numIterations: 5, numCycles: 1, duration: 90, dcgmHost: "dcgm:5555",
         image: "registry.example/train:1", imagePullSecrets: [{name: login}], mlnxPerNode: 8,
         resources: {limits: {cpu: 1, memory: 8Gi}}, nicResourceName: rdma/ib,
         networkAttachments: [{network: net/rail0, resourceName: example.com/rail0}],
         rdmaDeviceAccess: hostPath, workloadMetadata: {labels: {team: a}},
         gangScheduler: {schedulerName: volcano, queue: q, queueLabelKey: example.com/queue},
         securityContext: {capabilities: {add: [IPC_LOCK]}}, runtimeClassName: nvidia,
         schedulingTimeout: 10m, saveRetainInterval: 1000, storageSize: 1Ti, storageClassName: fast,
         maxSteps: 50, exitDurationMins: 0.5, startupStallTimeoutSeconds: 60, maxRestarts: 1,
         enableCheckpoint: true, saveInterval: 10, rampDuration: 1m, placement: Pinned,
         thresholdsOnly: true,
         thresholds: {busBandwidthGBps: value >= 350}, env: [{name: NCCL_IB_TC, value: "41"}]}
    """)
    target = yaml.safe_load("""
        {nodeSelector: {a: b}, nodeNames: [n0], taintSelectors: [{key: k, effect: NoSchedule}],
         matchExpressions: [{key: a, operator: In, values: [b]}, {key: c, operator: Exists}]}
    """)
    category = {"domain": "compute", "variant": "gemm", "options": options}
    whole = {"deadline": "1d", "waitForIdle": "10m", "maxNodes": 9, "topologyKeys": ["rack"]}
    whole |= {"waitForAgents": "5m", "waitForPartners": "20m", "withoutPartner": "Loopback"}
    written = certification(**options, **whole, target=target, categories=[category])
    admitted = json.loads(control_plane.admit(written).stdout)["spec"]
    assert admitted == written["spec"]
    parsed = CertificationSpec.model_validate(admitted)
    unwritten = CertificationSpec.model_fields.keys() - parsed.model_fields_set
    assert unwritten == {"baseline", "suite"}


@pytest.mark.parametrize(
    "fields",
    [
        {"categories": []},
        {"testScale": "pairwise"},
        {"nodesPerJob": 0},
        {"placement": "Unpinned"},
        {"nodePerJob": 2},
        {"deadline": "soon"},
        {"maxBytes": "16 gigs"},
        {"target": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
        {"target": {"taintSelectors": [{"key": "a", "effect": "Never"}]}},
    ],
    ids=str,
)
def test_the_api_server_refuses_by_name_what_the_command_refuses(control_plane, fields):
    with pytest.raises(InputError):
        documents.validate(certification(**fields), Certification, source="test")
    done = control_plane.admit(certification(**fields), check=False)
    assert done.returncode == 1
    assert f"spec.{next(iter(fields))}" in done.stderr


def test_a_spec_has_categories_or_a_suite(control_plane):
    for fields in ({}, {"suite": "quick", "categories": EXAMPLE["spec"]["categories"]}):
        refusal = control_plane.admit(EXAMPLE | {"spec": fields}, check=False).stderr
        assert "exactly one of categories and suite" in refusal


def test_every_duration_and_fraction_that_the_command_sends_is_admitted(control_plane):
    durations = ("timeoutPerJob", "duration", "rampDuration", "schedulingTimeout", "waitForIdle")
    written = certification(**dict.fromkeys(durations, 1.5), exitDurationMins=0.5)
    parsed = Certification.model_validate(written)
    admitted = control_plane.admit(json.loads(as_json(parsed))).stdout
    assert Certification.model_validate_json(admitted).spec == parsed.spec


def test_an_nvcre_field_is_refused_with_its_reason_even_from_a_lax_client(control_plane):
    fields = {
        "sourceRepo": "https://git.example/megatron.git",
        "saveTopK": 1,
        "gemmFloorTFLOPS": 50.5,
    }
    category = {"domain": "compute", "variant": "gemm", "options": fields}
    written = certification(**fields, categories=[category])
    refusal = control_plane.admit(written, flags=["--validate=false"], check=False).stderr
    for name in fields:
        assert f"spec.categories[0].options.{name}: " in refusal
        assert refusal.count(f"{name} is not supported: ") == 2


def test_a_spec_cannot_change_but_its_labels_can(stored):
    patch = json.dumps({"spec": {"repeatCount": 2}})
    done = stored("patch", "certification", "acceptance", "--type=merge", "-p", patch, check=False)
    assert "spec is immutable" in done.stderr
    stored("label", "certification", "acceptance", "rack=7")
    assert "unchanged" in stored("apply", "-f", MANIFESTS / "examples").stdout


def test_kubectl_shows_the_status_and_waits_on_it(stored):
    now, reference = "2026-01-01T00:00:00Z", {"kind": "ConfigMap", "name": "c"}
    condition = {"type": "Failed", "status": "True", "reason": "NodesFailed", "message": ""}
    category = {"domain": "d", "variant": "v", "status": "Incomplete"}
    status = {
        "observedGeneration": 1,
        "conditions": [condition | {"lastTransitionTime": now, "observedGeneration": 1}],
        "result": "FAILED",
        "progress": "done",
        "run": "r",
        "startTime": now,
        "completionTime": now,
        "fabricFaults": 2,
        "totalNodes": 16,
        "passedNodes": 8,
        "failedNodes": 1,
        "undecidedNodes": 3,
        "untestedNodes": 4,
        "reportRefs": [reference],
        "categoryStatuses": [
            category | {"succeededNodesRef": reference, "failedNodesRef": reference}
        ],
    }
    patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
    patched = stored("patch", "certification", "acceptance", *patch, "-o", "json")
    assert json.loads(patched.stdout)["status"] == status
    stored("wait", "--for=condition=Failed", "certification/acceptance", "--timeout=10s")

    header, row = map(
        str.split, stored("get", "certification/acceptance", "-o", "wide").stdout.splitlines()
    )
    assert header == "NAME RESULT NODES PASSED FAILED FABRIC AGE PROGRESS RUN POOL".split()
    assert row[:6] + row[7:] == ["acceptance", "FAILED", "16", "8", "1", "2", "done", status["run"]]
    assert "PROGRESS" not in stored("get", "certification/acceptance").stdout
