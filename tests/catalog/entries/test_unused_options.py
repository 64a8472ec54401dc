"""No field of a spec is passed over in silence: it counts, is refused, or gets a note."""

import pytest
import yaml

from seatrial_catalog.entries.category import NoEffect
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.unused_options import RULES, notes_on
from seatrial_catalog.entries.workload_run import Orchestration, WorkloadRunSpec
from seatrial_catalog.spec.certification import CertificationSpec, Options
from seatrial_catalog.spec.job import Program
from seatrial_common.errors import InputError
from tests.support.workload_runs import certification, workload_run

CATALOG = load_entries()
ALL_REDUCE, GEMM = "communication/nccl-all-reduce", "compute/gemm"
NEMOTRON, TRANSFORMER = "training/nemotron5-8b", "training/transformer"
PROBES, BURN_IN = "diagnostics/node-health", "stress/burn-in"
QUEUE = {"schedulerName": "volcano"}
UNUSUAL = yaml.safe_load("""
    {testScale: intra-rack, nodesPerJob: 4, minGroupSize: 3, maxConcurrent: 5, repeatCount: 2,
     timeoutPerJob: 77m, saturateUplinks: true, gpusPerNode: 2, enableMNNVL: false, maxBytes: 16G,
     numIterations: 7, numCycles: 3, duration: 90m, rampDuration: 11s, dcgmHost: "dcgm:5555",
     image: "registry.example/a:1", imagePullSecrets: [{name: login}], mlnxPerNode: 3,
     resources: {limits: {cpu: 1}}, nicResourceName: rdma/ib, networkAttachments: [{network: a}],
     rdmaDeviceAccess: hostPath, workloadMetadata: {labels: {team: a}}, runtimeClassName: other,
     gangScheduler: {schedulerName: volcano}, securityContext: {runAsUser: 7},
     schedulingTimeout: 11m, saveRetainInterval: 1000, storageSize: 1Ti, storageClassName: fast,
     maxSteps: 555, exitDurationMins: 0.5, startupStallTimeoutSeconds: 61, maxRestarts: 1,
     enableCheckpoint: true, saveInterval: 10, thresholds: {busBandwidthGBps: value >= 350},
     thresholdsOnly: true,
     env: [{name: NCCL_IB_TC, value: "41"}], placement: Unpinned}
""")


def unused(name, **options):
    return certification(CATALOG, name, **options).categories[0].unused


def test_every_option_has_a_rule_and_a_value_to_try():
    assert RULES.keys() == Options.model_fields.keys()
    assert UNUSUAL.keys() == {field.alias for field in Options.model_fields.values()}


@pytest.mark.parametrize("name", CATALOG)
def test_an_option_changes_what_runs_or_is_refused_or_is_noted(name):
    def what_runs(category):
        # These two only keep what was asked for.
        return category.model_dump(exclude={"options", "pods"})

    (plain,) = certification(CATALOG, name).categories
    assert not plain.unused
    for option, value in UNUSUAL.items():
        try:
            (category,) = certification(CATALOG, name, **{option: value}).categories
        except InputError:
            continue
        assert option in category.unused or what_runs(category) != what_runs(plain), option


@pytest.mark.parametrize(
    ("resolved", "model"),
    [
        (lambda **fields: certification(CATALOG, GEMM, **fields), CertificationSpec),
        (workload_run, WorkloadRunSpec),
    ],
)
def test_every_field_about_the_whole_run_changes_it(resolved, model):
    whole = {
        "target": {"nodeNames": ["a"]},
        "deadline": "3h",
        "waitForIdle": "5m",
        "maxNodes": 3,
        "topologyKeys": ["rack"],
    }
    if model is CertificationSpec:
        whole |= {"waitForAgents": "5m", "waitForPartners": "5m", "withoutPartner": "Loopback"}
        whole["baseline"] = {"name": "before", "levels": []}
        elsewhere = {*Options.model_fields, "categories", "suite"}
    else:
        whole |= {"numNodes": 3, "gpusPerNode": 2, "enableMNNVL": False}
        elsewhere = {*Program.model_fields, "orchestration", "thresholds"}
    assert whole.keys() == {f.alias for n, f in model.model_fields.items() if n not in elsewhere}
    for field, value in whole.items():
        assert resolved(**{field: value}) != resolved(), field


def test_every_field_of_orchestration_changes_the_run():
    for field in Orchestration.model_fields.values():
        changed = workload_run(orchestration={field.alias: UNUSUAL[field.alias]})
        assert changed.categories != workload_run().categories, field.alias


@pytest.mark.parametrize(
    ("name", "option", "others", "why"),
    [
        (ALL_REDUCE, "image", {}, NoEffect.NO_PODS_YET),
        (ALL_REDUCE, "gangScheduler", {"enableMNNVL": False}, NoEffect.NO_PODS),
        (NEMOTRON, "gangScheduler", {}, None),
        (ALL_REDUCE, "minGroupSize", {}, None),
        (ALL_REDUCE, "minGroupSize", {"testScale": "full-scale"}, NoEffect.FIXED_GROUPS),
        (ALL_REDUCE, "saturateUplinks", {"testScale": "full-scale"}, NoEffect.FIXED_GROUPS),
        (BURN_IN, "saturateUplinks", {}, None),
        (BURN_IN, "minGroupSize", {}, NoEffect.BURN_IN),
        (GEMM, "nodesPerJob", {}, NoEffect.EACH_NODE_ALONE),
        (GEMM, "enableMNNVL", {}, NoEffect.EACH_NODE_ALONE),
        (GEMM, "env", {}, NoEffect.NO_NCCL),
        (GEMM, "repeatCount", {}, None),
        (PROBES, "repeatCount", {}, NoEffect.NO_TRIALS),
        (PROBES, "timeoutPerJob", {}, NoEffect.NO_TRIALS),
        (PROBES, "maxConcurrent", {}, NoEffect.NO_TRIALS),
        (TRANSFORMER, "saveInterval", {}, NoEffect.NO_CHECKPOINT),
        (TRANSFORMER, "saveInterval", {"enableCheckpoint": True}, None),
        (NEMOTRON, "maxRestarts", {"enableCheckpoint": True}, NoEffect.NO_RESTARTS),
        (NEMOTRON, "maxRestarts", {"testScale": "full-scale"}, NoEffect.NO_CHECKPOINT),
        (NEMOTRON, "mlnxPerNode", {"networkAttachments": [{"network": "a"}]}, NoEffect.NICS_CHOSEN),
        (NEMOTRON, "nicResourceName", {"mlnxPerNode": 0}, NoEffect.NO_NICS),
    ],
)
def test_whether_an_option_counts_depends_on_the_rest(name, option, others, why):
    assert unused(name, **others, **{option: UNUSUAL[option]}).get(option) is why


def test_a_burn_in_says_that_it_runs_no_diagnosis():
    assert unused(BURN_IN, testScale="diagnose") == {"testScale": NoEffect.BURN_IN}


def test_a_shared_option_needs_one_user_but_a_queue_is_noted_wherever_load_goes_around_it():
    names = [PROBES, GEMM, "compute/memory-bandwidth", NEMOTRON]
    listed = [dict(zip(("domain", "variant"), n.split("/"), strict=True)) for n in names]
    run = certification(CATALOG, GEMM, categories=listed, gangScheduler=QUEUE, nodesPerJob=4)
    around = {"gangScheduler": NoEffect.NO_PODS}
    assert [category.unused for category in run.categories] == [{}, around, around, {}]
    (note,) = run.notes
    assert [name in note for name in ("gangScheduler", *names)] == [True, False, True, True, False]


def test_a_collective_that_has_become_a_job_uses_its_options_for_pods():
    (category,) = certification(CATALOG, ALL_REDUCE, gangScheduler=QUEUE).categories
    assert len(notes_on([category])) == 1
    assert notes_on([category.model_copy(update={"imex": "compute-domain"})]) == ()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"gangScheduler": QUEUE, "checkpoint": {"storageSize": "1Gi", "maxRestarts": 1}}, {}),
        (
            {"orchestration": {"minGroupSize": 4}},
            {"orchestration.minGroupSize": NoEffect.FIXED_GROUPS},
        ),
        (
            {"orchestration": {"placement": "Unpinned", "maxConcurrent": 2}},
            {"orchestration.maxConcurrent": NoEffect.ONE_JOB},
        ),
        ({"orchestration": {"testScale": "intra-rack"}}, {"numNodes": NoEffect.WHOLE_RACKS}),
        ({"orchestration": {"testScale": "intra-node"}}, {"numNodes": NoEffect.EACH_NODE_ALONE}),
        ({"numNodes": 1, "enableMNNVL": True}, {"enableMNNVL": NoEffect.EACH_NODE_ALONE}),
        (
            {
                "orchestration": {"testScale": "diagnose"},
                "checkpoint": {"storageSize": "1Gi", "maxRestarts": 1},
            },
            {"checkpoint.maxRestarts": NoEffect.NO_RESTARTS},
        ),
    ],
)
def test_a_workload_runs_fields_are_noted_too(fields, expected):
    run = workload_run(**fields)
    assert (run.categories[0].unused, len(run.notes)) == (expected, len(expected))
