"""NVLinks one by one, and power under load: the real child against the shim, and then the judge."""

from contextlib import aclosing
from datetime import UTC, datetime

import pytest

from seatrial_agent.events.faults import faults_in, has_passed
from seatrial_agent.probes.gpu.nvml import NvmlReader
from seatrial_agent.probes.load import TrialParts, TrialWatch
from seatrial_agent.probes.source import ProbeOutcome
from seatrial_catalog.readers.gpu.conditions import Surroundings
from seatrial_catalog.readers.gpu.facts import GpuReading, NvlinkFabric, Nvlinks
from seatrial_catalog.results.events import Check
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.parts import Part
from tests.support.nvml import UNSUPPORTED
from tests.support.probed_node import concerns, xid
from tests.support.sysfs import gpu_address

GPU = gpu_address(1)
GIB = 1 << 30
NOW = datetime(2026, 1, 1, tzinfo=UTC)
STATE, FAILED_RECOVERIES, SYMBOL_ERRORS = "field_165", "field_214", "field_221"


@pytest.fixture
def node(make_node):
    return make_node(gpus=2, ports=0)


def links_of(health):
    return health.facts["gpu"]["gpus"][1]["nvlinks"]


async def test_the_facts_keep_each_link_apart(node):
    node.nvml.set_links(1, "nvlink_errors", {4: 9})
    node.nvml.set_links(1, "nvlink_recoveries", {5: 2})
    node.nvml.set_links(1, "field_138", {"all": 1, 6: 3})
    node.nvml.set_links(1, "field_139", {"all": 1})
    links = links_of(await node.monitor().sweep())
    assert (links["states"], links["toSwitches"]) == ([1] * 18, True)
    assert links["errors"] == [9 * (link == 4) for link in range(18)]
    assert links["recoveries"] == [2 * (link == 5) for link in range(18)]
    assert links["bytesMoved"] == [4096 if link == 6 else 2048 for link in range(18)]


async def test_nvlink_5_is_read_through_its_fields(node):
    node.nvml.set(1, nvlink_errors=UNSUPPORTED, nvlink_recoveries=UNSUPPORTED)
    for key, value in {
        FAILED_RECOVERIES: 0,
        SYMBOL_ERRORS: 0,
        "field_202": 7,
        "field_204": 3,
    }.items():
        node.nvml.set_links(1, key, {"all": value})
    monitor = node.monitor()
    assert links_of(await monitor.sweep())["bytesMoved"] == [10] * 18
    node.nvml.set_links(1, FAILED_RECOVERIES, {11: 1})
    node.nvml.set_links(1, SYMBOL_ERRORS, {2: 40, 3: 1})
    expected = {f"fail NvlinkRecovery {GPU}/11", f"warn NvlinkErrorsRising {GPU}"}
    assert concerns(await monitor.sweep()) == expected
    assert concerns(await node.monitor().sweep()) == expected


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ({"all": 2}, set()),
        ({"all": 2, 7: 0}, {f"fail NvlinkDown {GPU}/7"}),
        ({"all": 1, 7: 3}, {f"fail NvlinkDown {GPU}/7"}),
        ({"all": 1, 7: 0, 8: 0}, {f"fail NvlinkDown {GPU}"}),
    ],
    ids=["asleep", "one down", "no traffic allowed", "two down"],
)
async def test_a_link_that_sleeps_is_not_down(node, states, expected):
    node.nvml.set(1, active_nvlinks=0)
    node.nvml.set_links(1, STATE, states)
    assert concerns(await node.monitor().sweep()) == expected


async def test_the_event_for_a_link_is_about_its_gpu(node):
    node.nvml.set(1, active_nvlinks=17)
    monitor = node.monitor()
    health = await monitor.sweep()
    assert concerns(health) == {f"fail NvlinkDown {GPU}/17"}
    outcome = monitor.outcomes[Check.GPU]
    (fault,) = faults_in(Check.GPU, outcome, health.inventory, NOW)
    assert (fault.entity, fault.remedy) == (Part(type="GPU", value=GPU), "gpu-reset")
    assert fault.metadata["gpuUuid"] == health.inventory.gpus[1].uuid
    settling = tuple(one.model_copy(update={"status": Status.UNKNOWN}) for one in outcome.findings)
    assert not has_passed(fault, ProbeOutcome(settling, could_read=True), among=2)


async def test_a_call_to_recover_imex_is_no_fault_of_the_node_and_ends_when_withdrawn(node):
    monitor = node.monitor()
    node.nvml.set_all(field_230=5)
    node.log(xid(154, 1, "GPU recovery action changed from 0x0 (None) to 0x5 (IMEX)"))
    health = await monitor.sweep()
    assert {one.status for one in health.findings} - {Status.PASS} == {Status.UNKNOWN}
    assert not [
        f for pair in monitor.outcomes.items() for f in faults_in(*pair, health.inventory, NOW)
    ]
    node.nvml.set_all(field_230=0)
    node.log(xid(154, 1, "GPU recovery action changed from 0x5 (IMEX) to 0x0 (None)"))
    assert concerns(await monitor.sweep()) == concerns(await node.monitor().sweep()) == set()


def report_of(samples):
    watch = TrialWatch(TrialParts(None, None), ())
    for each in samples:
        watch.add(each)
    watch.finish((), lambda _: Surroundings(), ())
    return watch.report


def sample(moved=0, *, odd=None, switched=True, down=(), recoveries=None, **more):
    def column(usual, exceptions):
        return [None if n in down else (exceptions or {}).get(n, usual) for n in range(18)]

    links = Nvlinks(
        states=[int(link not in down) for link in range(18)],
        recoveries=column(0, recoveries),
        bytes_moved=column(moved, odd),
        to_switches=switched,
    )
    counters = {"nvlinkRecoveries": sum(filter(None, links.recoveries))}
    return GpuReading(
        index=1,
        pci_address=GPU,
        nvlinks=links,
        active_nvlinks=len(links.up),
        counters=counters,
        **more,
    )


JOINED = NvlinkFabric(state=3, status=0, cluster="7", clique=1)


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (sample(9 * GIB, odd={3: 8 * GIB, 4: 20 * GIB}), []),
        (sample(9 * GIB, odd={3: 2 * GIB}), [f"warn NvlinkUnderused {GPU}/3"]),
        (sample(9 * GIB, odd={3: GIB, 4: GIB}), [f"warn NvlinkUnderused {GPU}"]),
        (sample(9 * GIB, odd={3: 0}), []),
        (sample(GIB + 9999, odd={3: GIB}), []),
        (sample(9 * GIB, odd={3: GIB}, switched=False, fabric=JOINED), []),
        (sample(9 * GIB, odd={3: GIB}, switched=None), []),
        (
            sample(9 * GIB, odd={3: GIB}, switched=None, fabric=JOINED),
            [f"warn NvlinkUnderused {GPU}/3"],
        ),
        (
            sample(9 * GIB, down=[3], recoveries={5: 1}),
            [f"fail NvlinkDown {GPU}/3", f"fail NvlinkRecovery {GPU}/5"],
        ),
    ],
    ids=[
        "even",
        "one idle",
        "two idle",
        "counter reset",
        "light load",
        "direct links",
        "far end unknown",
        "remote switches",
        "lost midway",
    ],
)
def test_a_trial_names_the_link(last, expected):
    assert concerns(report_of([sample(GIB), last])) == set(expected)


def test_a_trial_that_starts_between_two_counts_takes_the_next_as_its_base():
    samples = [GpuReading(index=1, pci_address=GPU), sample(), sample(recoveries={5: 1})]
    assert concerns(report_of(samples)) == {f"fail NvlinkRecovery {GPU}/5"}


def drawing(index, watts, *, utilization=100, times=8):
    reading = GpuReading(
        index=index, utilization=utilization, power_watts=watts, power_limit_watts=500
    )
    return [reading] * times


@pytest.mark.parametrize(
    ("samples", "share"),
    [
        (drawing(0, 490) + drawing(1, 300) + drawing(1, 400), 0.7),
        (drawing(0, 60, utilization=0) + drawing(0, 450) + drawing(1, 60, utilization=0), 0.9),
        (drawing(0, 450, times=2), None),
        (drawing(0, 450) + drawing(1, None), None),
    ],
    ids=["least", "idle is left out", "too short", "one does not tell"],
)
def test_the_power_share_is_that_of_the_loaded_gpu_that_drew_least(samples, share):
    assert report_of(samples).power_share == share


async def test_the_real_sampler_gives_what_the_shares_need(make_node):
    node = make_node(gpus=1, ports=0)
    node.nvml.set(0, utilization=99, power=540_000, power_limit=600_000)
    taken = []
    async with aclosing(NvmlReader(20).samples()) as samples:
        async for each in samples:
            taken.append(each)
            if len(taken) == 1:
                node.nvml.set_links(0, "field_138", {"all": 9_000_000, 12: 5_000_001})
            elif each.nvlinks and each.nvlinks.bytes_moved[0] > taken[0].nvlinks.bytes_moved[0]:
                break
    report = report_of(taken)
    assert report.power_share == 0.9
    assert concerns(report) == {f"warn NvlinkUnderused {gpu_address(0)}/12"}
