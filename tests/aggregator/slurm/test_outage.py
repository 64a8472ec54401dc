"""While slurmctld does not answer. Stand-ins for Slurm's commands are all that is on the PATH."""

import asyncio

import pytest

from seatrial_aggregator.slurm.allocation import Allocation, JobScheduler
from seatrial_aggregator.slurm.scheduler import SlurmScheduler
from tests.support.clock import ControlledClock


class Commands:
    def __init__(self, folder):
        self.folder, self.calls = folder, folder / "calls"
        self.calls.touch()
        for name in ("sinfo", "scontrol", "squeue"):
            self.answer(name, "")
            (folder / name).write_text(
                f'#!/bin/sh\necho {name} "$1" >> {self.calls}\n'
                f"[ ! -e {folder}/down ] && /bin/cat {folder}/{name}.out\n"
            )
            (folder / name).chmod(0o755)
        self.set_state("idle+reserved")

    def answer(self, name, text):
        (self.folder / f"{name}.out").write_text(text)

    def set_state(self, state):
        self.answer("sinfo", f"n[1-2]\x1f{state}\x1fgpu:8\x1fnone\x1e")

    def stop(self):
        (self.folder / "down").touch()

    def start(self):
        (self.folder / "down").unlink()


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return Commands(tmp_path)


async def test_a_reservation_counts_only_while_it_cannot_have_run_out(slurm):
    scheduler = SlurmScheduler(clock := ControlledClock(speed=0))
    await scheduler.refresh()
    assert await scheduler.hold("run", ["n1"], clock.now()) == {}
    slurm.stop()
    clock.advance(300)
    assert (await scheduler.hold("run", ["n1", "n2"], clock.now())).keys() == {"n2"}
    clock.advance(400)
    assert (await scheduler.hold("run", ["n1"], clock.now())).keys() == {"n1"}
    slurm.start()
    assert await scheduler.hold("run", ["n1", "n2"], clock.now()) == {}


async def test_nodes_are_busy_during_an_outage_and_a_leftover_reservation_goes_after_it(slurm):
    scheduler = SlurmScheduler(clock := ControlledClock(speed=0))
    await scheduler.refresh()
    await scheduler.hold("run", ["n1"], clock.now())
    slurm.answer("scontrol", "ReservationName=seatrial-run a Nodes=n1 b Flags= c State=ACTIVE\n")
    slurm.stop()
    await scheduler.release("run")
    slurm.calls.write_text("")
    following = asyncio.create_task(scheduler.follow(lambda run: run == "run"))

    async def until(call, times):
        while slurm.calls.read_text().count(call) < times:
            assert not following.done()
            clock.advance(5)
            await asyncio.sleep(0.01)

    try:
        clock.advance(60)
        await until("sinfo", 2)
        assert scheduler.why_busy("n2")
        slurm.start()
        await until("scontrol delete", 1)
    finally:
        following.cancel()
        await asyncio.wait([following])
    await scheduler.refresh()
    assert not scheduler.why_busy("n2")


async def test_a_node_may_be_shared_until_squeue_says_that_it_is_not(slurm):
    allocation = Allocation(id="7", gpus={"n1": 8, "n2": 8})
    scheduler = JobScheduler(allocation.as_job(()), allocation.gpus, {})
    slurm.answer("squeue", "7 n[1-2]\n8 n[2-3]\n")
    slurm.stop()
    assert await scheduler.shared_nodes() == {"n1", "n2"}
    slurm.start()
    assert await scheduler.shared_nodes() == {"n2"}
    slurm.stop()
    assert await scheduler.shared_nodes() == {"n2"}
