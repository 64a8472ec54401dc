"""What the aggregator asks of an agent, and what it refuses."""

import asyncio
import zlib

import grpc
import pytest

from seatrial_aggregator.agents.rate_limiter import MAX_MESSAGE_BYTES
from seatrial_catalog.protocol.wire import PROTOCOL
from tests.aggregator.puppets import Puppet, completed


@pytest.mark.parametrize(
    ("theirs", "older"), [(PROTOCOL - 1, "agent"), (PROTOCOL + 1, "aggregator")]
)
async def test_an_agent_of_another_protocol_is_told_which_side_to_upgrade(stage, theirs, older):
    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        await Puppet(stage.channel, "n", protocol=theirs).dial()
    assert refusal.value.code() is grpc.StatusCode.FAILED_PRECONDITION
    assert refusal.value.details().endswith(f"Upgrade the {older}.")


async def test_a_warm_agent_is_prepared_again_only_after_a_trial_goes_wrong(stage):
    puppets = await stage.agents("a", "b")
    looked = []

    async def play(puppet, endings):
        puppet.ready_seconds = 300
        for ending in endings:
            order = await puppet.until("start_trials")
            looked.append((puppet.preparations, order.look_first))
            result = completed(ending=ending)
            await puppet.end(order.assignments[0].id, result)

    await stage.start(repeatCount=4)
    endings = ["completed", "inconclusive", "completed"]
    await asyncio.gather(*(play(puppet, endings) for puppet in puppets))
    assert sorted(set(looked)) == [(1, False), (1, True), (2, False)]


@pytest.mark.parametrize(
    "message",
    [
        {"heartbeat": {}},
        {"health": {"packed_json": bytes(MAX_MESSAGE_BYTES // 2)}},
        {"health": {"packed_json": zlib.compress(bytes(8 * MAX_MESSAGE_BYTES))}},
    ],
    ids=["many", "large", "large once unpacked"],
)
async def test_a_flooding_agent_is_cut_off_and_disturbs_no_run(stage, message, caplog):
    puppets = await stage.agents("a", "b", "flood")
    flood = puppets.pop()
    await stage.start(target={"nodeNames": ["a", "b"]})

    async def send_too_much():
        for _ in range(50_000):
            await flood.send(**message)

    flooding = asyncio.create_task(send_too_much())
    report = await stage.report(*(puppet.always(completed()) for puppet in puppets))
    await asyncio.gather(flooding, return_exceptions=True)
    assert await flood.call.code() is not grpc.StatusCode.OK
    [cut_off] = (one for one in caplog.records if getattr(one, "reason", "") == "sent_too_much")
    assert (cut_off.event, cut_off.node) == ("agent_disconnected", "flood")
    assert report["result"] == "PASSED"


async def test_a_message_past_the_limit_is_refused(stage):
    [puppet] = await stage.agents("a")
    await asyncio.gather(
        puppet.send(health={"packed_json": bytes(MAX_MESSAGE_BYTES)}), return_exceptions=True
    )
    assert await puppet.call.code() is not grpc.StatusCode.OK
