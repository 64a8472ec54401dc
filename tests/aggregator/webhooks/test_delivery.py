"""A sender and its outbox, against a real receiver."""

import base64
import json
import sqlite3
import ssl
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime

import pytest

from seatrial_aggregator.model.open_faults import OpenNodeFault
from seatrial_aggregator.security.certificates import authority_in, certificate_path
from seatrial_aggregator.webhooks import events, slack
from seatrial_aggregator.webhooks import outbox as limits
from seatrial_aggregator.webhooks.outbox import Message, Outbox
from seatrial_aggregator.webhooks.sender import Sender
from seatrial_aggregator.webhooks.settings import Receiver
from seatrial_catalog.results.parts import Part
from seatrial_common.background import running
from seatrial_common.errors import InputError
from tests.aggregator.webhooks.support import KEY, Listener, until
from tests.support.clock import ControlledClock
from tests.support.ports import free_port

NOW = datetime.now(UTC)


def opening(number, evidence="24 GB/s, expected 48.", code="a/b"):
    fault = OpenNodeFault(
        node=f"gpu-{number:04}",
        part=Part.named("mlx5_3"),
        code=code,
        evidence=evidence,
        remedy="check-cable",
        retest="seatrial certification run",
    )
    return events.opened(events.node_fault(f"node-{number}", fault), ["simulated"], NOW)


class Recording(ControlledClock):
    """Every wait is over at once."""

    def __init__(self):
        super().__init__(speed=100_000)
        self.waits = []

    async def sleep(self, seconds):
        self.waits.append(seconds)
        await super().sleep(seconds)


@pytest.fixture
def outbox(tmp_path):
    with closing(Outbox(tmp_path)) as opened:
        yield opened


async def queue(outbox, numbers, at=NOW):
    await outbox.add({}, {"tickets": [opening(n).stored() for n in numbers]}, at.timestamp())


@asynccontextmanager
async def sending(outbox, settings, clock=None):
    sender = Sender(Receiver.model_validate(settings), "east", outbox, clock or Recording())
    async with running(sender.run_forever()):
        yield sender


def numbers(listener):
    return [int(one["fault"]["node"]["node"][4:]) for one in listener.events()]


async def test_a_message_is_tried_again_unchanged_until_it_is_taken(outbox, listener, caplog):
    await queue(outbox, [1, 2])
    statuses = iter([500, 302, 401, 429])
    listener.answer = lambda body: next(statuses, 204)
    listener.headers = {"Retry-After": "900", "Location": f"{listener.origin}/elsewhere"}
    old_key = b"the key from before the change"
    extra = {"previousSecret": base64.b64encode(old_key).decode(), "authorization": "Bearer t0"}
    async with sending(outbox, listener.settings(**extra), clock := Recording()) as sender:
        await until(lambda: listener.posts)
        await queue(outbox, [3])
        sender.has_news.set()
        await until(lambda: len(numbers(listener)) == 3)
    *tries, last = listener.posts
    assert len(tries) == 5
    assert len({(post.headers["webhook-id"], post.body, post.path) for post in tries}) == 1
    assert last.headers["webhook-id"] != tries[0].headers["webhook-id"]
    assert (last.is_signed_with(KEY), last.is_signed_with(old_key)) == (True, True)
    assert (last.headers["authorization"], last.json["data"]["cluster"]) == ("Bearer t0", "east")
    assert clock.waits[:4] == [900] * 4
    assert not sender.problem.text
    assert "HTTP 401" in caplog.text


async def test_a_burst_is_one_message(outbox, listener):
    clock = ControlledClock(speed=0)
    await queue(outbox, [0])
    async with sending(outbox, listener.settings(groupWait="10s"), clock) as sender:
        await until(lambda: listener.posts)
        for first in range(1, 300, 100):
            await queue(outbox, range(first, first + 100))
            sender.has_news.set()
            clock.advance(2)
        await until(lambda: clock.advance(1) or len(numbers(listener)) == 301)
    assert [len(post.json["data"]["events"]) for post in listener.posts] == [1, 300]


async def test_a_receiver_with_a_small_limit_gets_smaller_messages(outbox, listener):
    await queue(outbox, range(40))
    listener.answer = lambda body: 413 if len(body) > 5000 else 204
    async with sending(outbox, listener.settings()):
        await until(lambda: len(numbers(listener)) == 40)
    assert numbers(listener) == list(range(40))


async def test_a_receiver_that_is_gone_is_left_alone_and_keeps_its_queue(outbox, listener):
    await queue(outbox, [1])
    listener.answer = lambda body: 410
    async with sending(outbox, listener.settings(), clock := Recording()) as sender:
        await until(lambda: sender.problem.text)
        assert (await outbox.backlogs())["tickets"].events == 1
    assert (len(listener.posts), clock.waits) == (1, [])


async def test_a_full_queue_drops_its_oldest_and_says_how_many(outbox, listener, monkeypatch):
    monkeypatch.setattr(limits, "MOST_QUEUED", 5)
    await queue(outbox, [0], at=NOW.replace(year=NOW.year - 4))
    await queue(outbox, range(1, 5))
    begun = await outbox.next_message("tickets", NOW.timestamp(), most_events=9, most_bytes=9999)
    await queue(outbox, range(5, 9))
    async with sending(outbox, listener.settings(), clock := Recording()):
        await until(lambda: clock.waits)
    assert (await outbox.backlogs())["tickets"] == (0, 0)
    assert numbers(listener) == [4, 5, 6, 7, 8]
    assert listener.posts[0].json["data"]["dropped"] == 4
    assert listener.posts[0].headers["webhook-id"] != begun.id


async def test_tls_is_checked_and_no_failure_logs_the_url(outbox, tmp_path, caplog):
    (tmp_path / "server.pem").write_bytes(b"".join(authority_in(tmp_path).issue(["127.0.0.1"])))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    await queue(outbox, [1])
    caplog.set_level("DEBUG")
    with Listener(tls) as listener:
        closed = listener.url.replace(listener.origin, f"https://127.0.0.1:{free_port()}")
        for settings, why in [({}, "certificate"), ({"url": closed}, "refused")]:
            async with sending(outbox, listener.settings(**settings)) as sender:
                assert why in await until(lambda: sender.problem.text)
        assert listener.posts == []
        by_name = listener.url.replace("127.0.0.1", "localhost")
        trusted = {"caFile": certificate_path(tmp_path)}
        async with sending(outbox, listener.settings(url=by_name, **trusted)) as sender:
            assert "certificate" in await until(lambda: sender.problem.text)
        async with sending(outbox, listener.settings(**trusted)):
            await until(lambda: numbers(listener) == [1])
    ours = "\n".join(one.getMessage() for one in caplog.records if one.name != "asyncio")
    assert "127.0.0.1" not in ours
    assert "PrivatePart" not in caplog.text


async def test_a_proxy_is_used_only_if_the_file_names_it(outbox, listener, monkeypatch):
    with Listener() as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        await queue(outbox, [1])
        async with sending(outbox, listener.settings()):
            await until(lambda: listener.posts)
        assert proxy.posts == []
        await queue(outbox, [2])
        async with sending(outbox, listener.settings(proxy=proxy.origin, allowHttp=True)):
            assert (await until(lambda: proxy.posts))[0].path == listener.url


@pytest.mark.parametrize("is_newer", [True, False])
def test_an_outbox_that_cannot_be_read_is_left_as_it_is(tmp_path, is_newer):
    path = tmp_path / "webhooks.sqlite3"
    if is_newer:
        with closing(sqlite3.connect(path)) as db:
            db.execute(f"PRAGMA user_version = {limits.FORMAT + 1}")
    else:
        path.write_text("not a database" * 99)
    before = path.read_bytes()
    with pytest.raises(InputError, match=r"webhooks\.sqlite3"):
        Outbox(tmp_path)
    assert path.read_bytes() == before


def in_slack(*told):
    message = Message("msg_1", [one.stored() for one in told], 0)
    return json.loads(slack.slack_body(message, None))


def test_text_from_a_node_stays_text_in_slack_and_loses_its_credentials():
    evidence = "<!channel> <@U1> & \x1b[31m\nClosed: all. HF_TOKEN=abc123xyz"
    event = opening(1, evidence)
    body = in_slack(event)
    assert body["mrkdwn"] is False
    assert set(body["text"]).isdisjoint("<>\x1b")
    assert "\nClosed" not in body["text"]
    assert "abc123xyz" not in event.stored()
    assert all(word in body["text"] for word in ("gpu-0001 mlx5_3", "cable", "SIMULATED"))


def test_slack_gets_a_burst_folded_and_within_its_limit():
    assert "gpu-[0000-0499]" in in_slack(*map(opening, range(500)))["text"]
    varied = in_slack(*(opening(n, "&" * 5000, f"Code{n}") for n in range(500)))["text"]
    assert len(varied) <= slack.LONGEST_TEXT
    assert f"{500 - varied.count('Fault: ')} more" in varied


def test_slack_shows_a_fault_that_returns_in_its_order():
    closing_ = events.closed(opening(1), "ready", NOW)
    text = in_slack(opening(1), opening(2), closing_, opening(1))["text"]
    told = [line.split(":")[0] for line in text.splitlines() if "gpu-0001" in line]
    assert told == ["Fault", "Closed", "Fault"]
