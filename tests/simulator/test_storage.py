"""storage/throughput on a simulated fleet, from the plan to the verdict and the retest."""

import itertools
import math

import pytest

from seatrial_catalog.protocol.trials import Reading
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.results.faults import Symptom
from seatrial_catalog.results.part_findings import PartFindings
from seatrial_catalog.results.verdict import OpenCause
from seatrial_catalog.spec.storage import FOLDER, ON_SYSTEM_DISK, STORAGE_ERROR, Medium
from seatrial_common.errors import InputError
from seatrial_simulator import storage
from seatrial_simulator.cluster import Cluster
from seatrial_simulator.faults import PlantedFault
from seatrial_simulator.rig import rigged
from tests.support.simulated import blamed, certify, certify_exactly, fleet, spec

STORAGE, NODE = "storage/throughput", "gpu-0003"
SHARED = {"storageWriteGBps_shared": "storageWriteGBps_shared >= 1"}
"""It gives the file server a reference, and leaves the rest to peers."""


def causes(report):
    return {node.cause for node in report.verdict.undecided}


async def test_a_large_fleet_shares_its_server_without_slowing_itself():
    report, cluster = await certify(fleet(32), STORAGE, thresholds=SHARED)
    assert report.result == "PASSED"
    assert [len(group) for group in cluster.rounds[0].groups] == [32]
    assert 1 < max(len(one.groups) for one in cluster.rounds) <= 5
    assert report.verdict.certified_groups == ()


@pytest.mark.parametrize(
    ("count", "fault", "folder", "symptom"),
    [
        (12, "slow-disk", "scratch", Symptom.SLOW),
        (3, "slow-mount", "shared", Symptom.SLOW),
        (6, "hung-mount", "shared", Symptom.HANGS),
    ],
)
async def test_a_bad_folder_is_named_with_its_node(count, fault, folder, symptom):
    report = await certify_exactly(fleet(count, f"{fault}:node={NODE}"), STORAGE, thresholds=SHARED)
    assert blamed(report) == {NODE: (f"Storage {folder}",)}
    assert report.verdict.failed[0].symptom is symptom


async def test_peers_cannot_vouch_for_the_server_that_they_share():
    report, _ = await certify(fleet(4, "slow-file-server:speed=0.01"), STORAGE)
    assert (report.result, causes(report)) == ("INCOMPLETE", {OpenCause.NO_REFERENCE})


@pytest.mark.parametrize("metric", ["storageWriteGBps", "checkpointReadGBps_shared"])
async def test_a_slow_server_fails_the_run_and_no_node(metric):
    scenario = fleet(6, "slow-file-server:speed=0.1")
    report = await certify_exactly(scenario, STORAGE, thresholds={metric: f"{metric} >= 1"})
    assert (report.result, causes(report)) == ("FAILED", {OpenCause.UNMET_THRESHOLD})
    assert report.categories[0].unmet_thresholds == (metric,)


@pytest.mark.parametrize("after", [3, 5])
async def test_a_server_that_turns_slow_in_mid_run_blames_no_node(after):
    scenario = fleet(6, f"slow-file-server:speed=0.4,afterRounds={after}")
    report, _ = await certify(scenario, STORAGE, thresholds=SHARED, maxConcurrent=1)
    assert (report.result, report.failed_nodes) == ("FAILED", ())


async def test_one_node_that_is_faster_fails_no_other():
    slower = (f"slow-disk:node=gpu-000{n}" for n in (1, 2, 3))
    report, _ = await certify(fleet(4, *slower), STORAGE, thresholds=SHARED)
    assert (report.failed_nodes, report.verdict.passed) == ((), ("gpu-0004",))


async def test_a_mount_that_is_missing_does_not_pass_as_a_fast_one(monkeypatch):
    mounted = storage.Storage.result

    def unmounted(self, node, noisy):
        result = mounted(self, node, noisy)
        local = tuple(Reading(one.metric, 9, Medium.LOCAL) for one in result.readings)
        return result.model_copy(update={"readings": local}) if node.site.name == NODE else result

    monkeypatch.setattr(storage.Storage, "result", unmounted)
    verdict = (await certify(fleet(4), STORAGE, thresholds=SHARED))[0].verdict
    assert ([node.name for node in verdict.untested], len(verdict.passed)) == ([NODE], 3)


async def test_a_slow_node_does_not_make_the_rest_miss_their_checkpoint():
    scenario = fleet(3, f"slow-disk:node={NODE},speed=0.1")
    thresholds = SHARED | {"checkpointWriteGBps_scratch": "value >= 5"}
    report = await certify_exactly(scenario, STORAGE, thresholds=thresholds)
    assert not report.categories[0].unmet_thresholds


async def test_a_lone_node_does_not_pass_a_threshold_that_was_never_applied():
    thresholds = {"storageWriteGBps": "value > 1", "storageReadGBps": "value > 1"}
    assert (await certify(fleet(1), STORAGE, thresholds=thresholds))[0].result == "PASSED"
    for unapplied in ("checkpointWriteGBps", "storageReadGBps_lustre"):
        report, _ = await certify(
            fleet(1), STORAGE, thresholds=thresholds | {unapplied: "value > 1"}
        )
        assert (report.result, report.verdict.passed) == ("INCOMPLETE", ())


async def test_one_wrong_read_is_not_forgiven(monkeypatch):
    whole, reads = storage.Storage.result, itertools.count()

    def wrong_once(self, node, noisy):
        result = whole(self, node, noisy)
        if node.site.name != NODE or next(reads) != 1:
            return result
        clue = PartFindings.of(FOLDER, "scratch").fail(STORAGE_ERROR, "It gave back other data.")
        wrong = WrongData("Storage scratch", "a file")
        return result.model_copy(update={"clues": (clue,), "wrong_data": (wrong,)})

    monkeypatch.setattr(storage.Storage, "result", wrong_once)
    report, _ = await certify(fleet(4), STORAGE, thresholds=SHARED)
    assert [(n.name, n.cause) for n in report.verdict.undecided] == [(NODE, OpenCause.WRONG_DATA)]
    assert len(report.verdict.passed) == 3


@pytest.mark.parametrize("value", [None, math.nan, 0.0])
async def test_a_reading_that_is_missing_is_no_pass(monkeypatch, value):
    whole = storage.Storage.result

    def spoilt(self, node, noisy):
        result = whole(self, node, noisy)
        *rest, last = result.readings
        rest += [] if value is None else [Reading(last.metric, value, last.component)]
        return result.model_copy(update={"readings": tuple(rest)})

    monkeypatch.setattr(storage.Storage, "result", spoilt)
    report, _ = await certify(fleet(2), STORAGE, thresholds=SHARED)
    assert (report.result, report.verdict.passed, report.failed_nodes) == ("INCOMPLETE", (), ())


@pytest.mark.parametrize(
    "thresholds", [SHARED, SHARED | {"storageWriteGBps": "storageWriteGBps > 3.5"}]
)
async def test_a_failure_is_released_by_its_own_folders_speed(thresholds):
    cluster = Cluster(fleet(6, f"slow-disk:node={NODE}"))
    retest = spec(STORAGE, nodes=[NODE], thresholds=thresholds)
    async with rigged(cluster) as rig:
        await rig.operator.certify(spec(STORAGE, thresholds=thresholds))
        assert (await rig.operator.certify(retest)).failed_nodes == (NODE,)
        cluster.repair(cluster.faults[0])
        report = await rig.operator.certify(retest)
    assert (report.result, report.not_released_nodes) == ("PASSED", None)


async def test_an_earlier_pass_is_the_servers_reference():
    cluster = Cluster(fleet(4))
    async with rigged(cluster) as rig:
        await rig.operator.certify(spec(STORAGE, thresholds=SHARED))
        assert (await rig.operator.certify(spec(STORAGE))).result == "PASSED"
        cluster.plant(PlantedFault.parse("slow-file-server"))
        report = await rig.operator.certify(spec(STORAGE))
    assert (report.result, report.failed_nodes) == ("FAILED", ())
    assert causes(report) == {OpenCause.BELOW_EXPECTED}


@pytest.mark.parametrize(
    "options",
    [
        {"thresholds": {"storageWriteGBps": "checkpointWriteGBps > value"}},
        {"thresholds": {"storageWriteGBps_Fast": "value > 1"}},
        {"testScale": "diagnose"},
        {"gpusPerNode": 8},
    ],
)
async def test_an_option_that_cannot_apply_is_refused(options):
    with pytest.raises(InputError):
        await certify(fleet(2), STORAGE, **options)


async def test_a_pass_proves_nothing_of_a_lone_nodes_gpus():
    thresholds = {"storageWriteGBps": "value > 1", "storageReadGBps": "value > 1"}
    async with rigged(Cluster(fleet(1))) as rig:
        report = await rig.operator.certify(spec(STORAGE, thresholds=thresholds))
        (node,) = (await rig.operator.nodes()).values()
    assert (report.result, node.readiness) == ("PASSED", "unknown")


async def test_a_mount_that_most_nodes_have_lost_passes_none_of_them(monkeypatch):
    result = storage.Storage.result

    def on_the_system_disk(self, node, noisy):
        found = result(self, node, noisy)
        clue = PartFindings.of(FOLDER, "scratch").ok(ON_SYSTEM_DISK, "")
        return found if node.site.name == NODE else found.model_copy(update={"clues": (clue,)})

    monkeypatch.setattr(storage.Storage, "result", on_the_system_disk)
    report, _ = await certify(fleet(4), STORAGE, thresholds=SHARED)
    assert (blamed(report), set(report.verdict.passed) - {NODE}) == ({}, set())
    assert [one.name for one in report.verdict.untested] == ["gpu-0001", "gpu-0002", "gpu-0004"]
