"""What a client has seen must outlast a full disk and a kill together."""

import asyncio
import json
import signal
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import grpc
import pytest

from benchmarks.netlab.services import Services
from seatrial_aggregator.service import Settings, started
from seatrial_common.endpoint import Endpoint
from tests.aggregator.puppets import Stage, completed
from tests.support.mounts import Host


async def test_a_run_that_a_full_disk_stops_keeps_its_report_through_a_kill(tmp_path):
    with closing(Host()) as host, Services(tmp_path, near=host.enter) as services:
        host.add_disk("/mnt/disk", "size=16m")
        services.state = Path("/mnt/disk/state")
        services.start_aggregator()
        async with grpc.aio.insecure_channel(services.address) as channel:
            stage = Stage(channel)
            puppets = await stage.agents("n0", "n1")
            await stage.start(repeatCount=2)
            orders = await asyncio.gather(*(puppet.assignment() for puppet in puppets))
            with suppress(OSError):
                (host.root / "mnt/disk/filler").write_bytes(bytes(16 << 20))
            for puppet, order in zip(puppets, orders, strict=True):
                await puppet.end(order.id, completed())
            seen, run = await stage.report(), stage.run
            with pytest.raises(grpc.aio.AioRpcError):
                await stage.start()
        services.stop("aggregator", signal.SIGKILL)
        services.start_aggregator("--lease", "2s")
        async with grpc.aio.insecure_channel(services.address) as channel:
            stage = Stage(channel)
            stage.run = run
            assert await stage.report() == seen
    assert (seen["result"], len(seen["categories"][0]["rounds"])) == ("INCOMPLETE", 1)


async def test_a_round_is_shown_only_once_it_is_stored(tmp_path):
    async with (
        started(Settings(listen=Endpoint("127.0.0.1", 0), state=tmp_path)) as aggregator,
        grpc.aio.insecure_channel(str(aggregator.address)) as channel,
    ):
        stage, manager = Stage(channel), aggregator.manager
        puppets = await stage.agents("n0", "n1")
        await stage.start()
        orders = await asyncio.gather(*(puppet.assignment() for puppet in puppets))
        with closing(sqlite3.connect(tmp_path / "journal.sqlite3")) as slow_disk:
            slow_disk.execute("BEGIN IMMEDIATE")
            for puppet, order in zip(puppets, orders, strict=True):
                await puppet.end(order.id, completed())
            while not manager.running()[0].categories[0].rounds:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            shown = json.loads(await manager.report(stage.run))
    assert shown["categories"][0]["rounds"] == []
