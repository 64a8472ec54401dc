"""What the monitor reports and when: changes, trials, and readers that break."""

import asyncio
import subprocess
import sys
import threading
from contextlib import aclosing
from pathlib import Path

import psutil
import pytest

from seatrial_agent.probes.gpu.nvml import NvmlReader
from seatrial_agent.probes.monitor import Monitor, open_monitor
from seatrial_agent.probes.readers import Readers
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_agent.probes.sysfs import OffLoop
from seatrial_catalog.readers.gpu.facts import GpuFacts, GpuProcess, GpuReading
from seatrial_catalog.results.health import CounterRise
from seatrial_common.clock import SYSTEM_CLOCK
from seatrial_common.errors import InputError
from seatrial_simulator.cluster import Cluster
from tests.support.clock import ControlledClock
from tests.support.nvml import LOST
from tests.support.probed_node import concerns, xid
from tests.support.simulated import fleet
from tests.support.sysfs import DOWN, gpu_address

GPU0 = gpu_address(0)
IDLE = GpuReading(
    index=0,
    pci_address=GPU0,
    product="NVIDIA H100 PCIe",
    utilization=0,
    pcie_generation=1,
    pcie_width=16,
    max_pcie_generation=5,
    max_pcie_width=16,
    slowdown_temperature=89,
    active_nvlinks=12,
    counters={"nvlinkRecoveries": 2},
)


def loaded(**changes):
    return IDLE.model_copy(update={"utilization": 100, "pcie_generation": 5, **changes})


class ScriptedGpu:
    def __init__(self, samples=()):
        self.reading, self._samples = IDLE, samples
        self.played = asyncio.Event()

    async def read(self):
        return GpuFacts(driver="580", gpus=(self.reading,))

    async def samples(self):
        for sample in self._samples:
            yield sample
        self.played.set()
        await asyncio.Future()


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([loaded()] * 8, None),
        ([loaded(pcie_generation=3)] * 8, "fail PcieDowntrained"),
        ([loaded(pcie_width=8)] * 8, "fail PcieDowntrained"),
        ([IDLE] * 30, None),
        ([loaded(pcie_generation=1)] * 4, None),
        ([loaded()] * 2 + [loaded(pcie_generation=1)] * 4, None),
        ([loaded(clock_reasons=0x4)] * 8, None),
        ([loaded(clock_reasons=0x8), *[loaded()] * 8], None),
        ([*[IDLE] * 90, *[loaded(clock_reasons=0x48)] * 8], "fail GpuThermalSlowdown"),
        ([loaded(clock_reasons=0x20)] * 8, "warn GpuRunningHot"),
        ([loaded(temperature=91), loaded(temperature=70)], "fail GpuOverheated"),
        ([loaded(counters={"nvlinkRecoveries": 3})], "fail NvlinkRecovery"),
    ],
)
async def test_a_trial_is_judged_by_its_loaded_samples(samples, expected):
    gpu = ScriptedGpu([IDLE, *samples, IDLE.model_copy(update={"counters": {}})])
    monitor = Monitor(ProbeSettings(), Readers(gpu=gpu))
    assert concerns(await monitor.sweep()) == set()
    async with monitor.under_load() as watch:
        await gpu.played.wait()
    assert concerns(watch.report) == ({f"{expected} {GPU0}"} if expected else set())


class CountedNvml(NvmlReader):
    def __init__(self):
        super().__init__(20)
        self.seen = asyncio.Queue()

    async def samples(self):
        async with aclosing(super().samples()) as samples:
            async for sample in samples:
                yield sample
                self.seen.put_nowait(sample)


async def test_the_real_sampler_sees_a_downtrained_link_and_a_gpu_lost_midway(make_node):
    node, reader = make_node(gpus=3, ports=0), CountedNvml()
    node.nvml.set_all(utilization=99)
    node.nvml.set(0, pcie_generation=3)
    monitor = Monitor(ProbeSettings(), Readers(gpu=reader))
    assert concerns(await monitor.sweep()) == set()
    before = set(psutil.Process().children())
    async with monitor.under_load() as watch:
        for _ in range(7):
            while (await reader.seen.get()).index != 0:
                pass
        node.nvml.set(1, all=LOST)
        while (await reader.seen.get()).error is None:
            pass
    assert concerns(watch.report) == {
        f"fail PcieDowntrained {GPU0}",
        f"fail GpuLost {gpu_address(1)}",
    }
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("kind", "nic", "counted"),
    [
        ("ib", "mlx5_0", {"port_xmit_data": 1000, "port_rcv_data": 500}),
        ("efa", "rdmap0s0", {"tx_bytes": 4000, "rx_bytes": 2000}),
    ],
)
async def test_a_trial_reports_the_bytes_that_each_nic_moved(make_node, kind, nic, counted):
    node = make_node(gpus=1, ports=2, kind=kind)
    monitor = node.monitor()
    await monitor.sweep()
    async with monitor.under_load() as watch:
        node.tree.set_counters(nic, **counted)
    assert watch.report.traffic_bytes == {nic: 6000, nic.replace("0", "1", 1): 0}


async def test_a_counter_that_cannot_count_is_not_reported_as_no_traffic(make_node):
    node = make_node(gpus=1, ports=2)
    node.tree.set_counters("mlx5_0", port_xmit_data="N/A (no PMA)")
    node.tree.set_counters("mlx5_1", port_xmit_data=2**32 - 1)
    monitor = node.monitor(device="cpu")
    await monitor.sweep()
    async with monitor.under_load() as watch:
        pass
    assert watch.report.traffic_bytes == {}


async def test_a_trial_gets_the_xids_and_port_errors_of_its_own_time(node):
    node.log(xid(94, 1))
    monitor = node.monitor()
    await monitor.sweep()
    async with monitor.under_load() as watch:
        node.log(xid(74, 0))
        node.tree.set_counters("mlx5_3", symbol_error=12)
    assert concerns(watch.report) == {f"fail Xid74 {GPU0}", "warn PortErrorsRising mlx5_3/1"}


async def test_each_rails_trial_gets_what_its_own_gpu_and_port_showed(make_node):
    node = make_node(gpus=2, ports=2)
    (node.tree.port("mlx5_0") / "counters/port_xmit_discards").write_text("0")
    monitor = node.monitor()
    await monitor.sweep()
    before = set(psutil.Process().children())
    async with monitor.under_load(0) as first, monitor.under_load(1) as second:
        await asyncio.sleep(0)
        assert len(set(psutil.Process().children()) - before) == 1
        node.log(xid(74, 0))
        node.tree.set_counters("mlx5_0", port_xmit_discards=2)
        node.tree.set_counters("mlx5_1", symbol_error=12)
    assert concerns(first.report) == {f"fail Xid74 {GPU0}"}
    assert concerns(second.report) == {"warn PortErrorsRising mlx5_1/1"}
    assert first.report.counter_rises == (CounterRise("mlx5_0/1", "port_xmit_discards", 2, False),)
    assert second.report.counter_rises == (CounterRise("mlx5_1/1", "symbol_error", 12, True),)
    assert first.report.traffic_bytes.keys() == {"mlx5_0"}


def simulated_monitor(hardware="h100-ib", clock=SYSTEM_CLOCK):
    node = next(iter(Cluster(fleet(2, hardware=hardware)).nodes.values()))
    return node, Monitor(ProbeSettings(device="simulated", settle_seconds=0), node.readers(), clock)


async def test_an_efa_rail_counts_the_devices_that_its_gpu_stripes_over():
    node, monitor = simulated_monitor("h100-efa")
    await monitor.sweep()
    async with monitor.under_load(1) as watch:
        node.bytes_sent.update(dict.fromkeys(range(32), 100))
    assert watch.report.traffic_bytes.keys() == {f"rdmap{nic}s0" for nic in (4, 5, 6, 7)}


@pytest.mark.parametrize(
    ("processes", "busy"), [({2: [7]}, False), ({2: [7, 8]}, True), ({2: [7], 3: [8]}, True)]
)
async def test_a_worker_that_waits_on_its_rail_is_no_tenant_and_hides_none(processes, busy):
    clock = ControlledClock(speed=0, start=1000)
    node, monitor = simulated_monitor(clock=clock)
    await monitor.sweep()
    idle = await node.gpus.read()

    async def in_use():
        gpus = list(idle.gpus)
        for index, pids in processes.items():
            unseen = tuple(GpuProcess(pid=pid, owner="unseen") for pid in pids)
            gpus[index] = gpus[index].model_copy(update={"processes": unseen})
        return idle.model_copy(update={"gpus": tuple(gpus)})

    node.gpus.read = in_use
    monitor.note_kept_workers(frozenset({2}))
    for _ in range(2):
        clock.advance(60)
        assert bool((await monitor.sweep()).busy) is busy
    monitor.note_kept_workers(frozenset())
    clock.advance(60)
    assert (await monitor.sweep()).busy


@pytest.mark.parametrize(
    ("process", "busy"),
    [
        (GpuProcess(pid=7, owner="unseen"), False),
        (GpuProcess(pid=7, owner="other", name="nvvs"), False),
        (GpuProcess(pid=7, owner="other", name="python3"), True),
    ],
)
async def test_during_a_trial_only_a_process_that_cannot_be_ours_is_a_tenant(process, busy):
    gpu, clock = ScriptedGpu(), ControlledClock(speed=0, start=1000)
    monitor = Monitor(ProbeSettings(), Readers(gpu=gpu), clock)
    await monitor.sweep()
    async with monitor.under_load():
        gpu.reading = loaded(processes=(process,))
        assert bool((await monitor.sweep()).busy) is busy
    clock.advance(60)
    assert (await monitor.sweep()).busy


async def test_readings_that_drift_are_no_change_and_a_fault_is(node):
    monitor = node.monitor(interval_seconds=3600)
    async with aclosing(monitor.changes()) as changes:
        await anext(changes)
        following = asyncio.ensure_future(anext(changes))
        node.nvml.set_all(temperature=61, utilization=3, pcie_generation=1)
        node.tree.set_counters("mlx5_3", port_xmit_data=10**9)
        node.log(xid(13, 0))
        await monitor.sweep()
        node.tree.set_port("mlx5_3", **DOWN)
        await monitor.sweep()
        assert concerns(await following) == {"fail PortDown mlx5_3/1"}


async def test_the_timer_finds_a_fault_and_its_recovery(node):
    async with aclosing(node.monitor(device="cpu", interval_seconds=0.01).changes()) as changes:
        await anext(changes)
        node.tree.set_port("mlx5_3", state="2: INIT")
        assert concerns(await anext(changes)) == {"fail PortNotActive mlx5_3/1"}
        node.tree.set_port("mlx5_3", state="4: ACTIVE")
        assert concerns(await anext(changes)) == set()


async def test_a_cpu_node_has_nothing_to_say_of_gpus_or_absent_ports(make_node):
    node = make_node(ports=0)
    node.log(xid(79, 0))
    health = await node.monitor(device="cpu").sweep()
    assert (health.findings, health.inventory.hardware, health.inventory.gpus) == ((), "cpu", ())
    expecting = node.monitor(device="cpu", expect_ports="8x400")
    assert concerns(await expecting.sweep()) == {"fail TooFewPorts"}


async def test_a_reader_that_breaks_is_unknown_and_hides_no_other():
    class Broken:
        async def read(self):
            raise RuntimeError("no luck")

    health = await Monitor(ProbeSettings(), Readers(gpu=ScriptedGpu(), network=Broken())).sweep()
    assert concerns(health) == {"unknown ProbeFailed network"}
    assert len(health.inventory.gpus) == 1


async def test_a_read_that_blocks_is_given_up_and_not_started_again():
    thread, release, started = OffLoop(), threading.Event(), []
    for _ in range(3):
        with pytest.raises(TimeoutError):
            await thread.run(lambda: started.append(release.wait()), seconds=0.01)
    running = [each for each in threading.enumerate() if "_settle" in each.name]
    release.set()
    for each in running:
        each.join()
    assert started == [True]


async def test_a_cancel_that_comes_as_a_read_ends_is_not_lost():
    release, before = threading.Event(), set(threading.enumerate())
    task = asyncio.create_task(OffLoop().run(release.wait))
    await asyncio.sleep(0)
    release.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ({"profile": "dgx-h10"}, "Did you mean 'dgx-h100'"),
        ({"expect_ports": "eight"}, "such as 8x400"),
        ({"expect_ports": "0x400"}, "such as 8x400"),
        ({"disabled": frozenset({"kernel"})}, "Did you mean 'kernel-log'"),
        ({"interval_seconds": float("nan")}, "interval"),
        ({"interface": "../eth0"}, "such as eth0"),
        ({"sysfs": Path("/no/such/tree")}, "not a sysfs tree"),
        ({"catalog_dirs": (Path("/no/such/catalog"),)}, "not a folder"),
        ({"state_dir": Path(__file__)}, "cannot keep state"),
    ],
)
def test_a_bad_setting_says_how_to_fix_it(setting, advice):
    with pytest.raises(InputError, match=advice):
        open_monitor(ProbeSettings(**setting))


def test_the_monitor_imports_neither_netlink_nor_nvml():
    script = (
        "import sys, seatrial_agent.probes.monitor; print({'pyroute2', 'pynvml'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
