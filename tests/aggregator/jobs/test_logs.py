from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.jobs.logs import MAX_LINE_BYTES, Cursor, LineSplitter, PodLogs
from seatrial_aggregator.kube.api import ApiError

START = 1_800_000_000


def stamped(at, text):
    return f"{datetime.fromtimestamp(START + at, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {text}\n".encode()


class FlakyApi:
    """Serves logs as the API does, and breaks an answer off when `lines_left` runs out."""

    def __init__(self, **logs):
        self.logs, self.lines_left = logs, float("inf")

    async def stream(self, path, **query):
        since = datetime.fromisoformat(query.get("sinceTime", "2000-01-01T00:00:00Z")).timestamp()
        if (pod := path.split("/")[-2]) not in self.logs:
            raise ApiError(404, "no such pod")
        for at, text in self.logs[pod]:
            if START + at >= since:
                self.lines_left -= 1
                if self.lines_left < 0:
                    yield stamped(at, text)[:-3]
                    raise ApiError(0, "the connection broke")
                yield stamped(at, text)


@pytest.mark.parametrize("breaks_after", range(8))
async def test_every_line_is_fed_once_and_in_order_wherever_an_answer_breaks(breaks_after):
    api = FlakyApi(a=[(0.1, "1"), (0.5, "3"), (0.5, "4"), (0.5, "5")], b=[(0.2, "2"), (1.5, "6")])
    logs, cursors, fed = PodLogs(api), [Cursor("a"), Cursor("b"), Cursor("gone")], []
    api.lines_left = breaks_after
    with suppress(ApiError):
        await logs.read_on("ns", cursors, fed.append)
    api.lines_left = float("inf")
    await logs.read_on("ns", cursors, fed.append)
    api.logs["b"].append((1.5, "7"))
    await logs.read_on("ns", cursors, fed.append)
    assert "".join(line.text for line in fed) == "1234567"


@given(st.lists(st.text().map(lambda text: text.replace("\n", "")), max_size=8), st.integers(1, 99))
def test_lines_do_not_depend_on_how_the_answer_is_cut_up(texts, size):
    data, splitter = b"".join(stamped(0, text) for text in texts), LineSplitter("pod")
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert [line.text for piece in pieces for line in splitter.feed(piece)] == texts


@given(st.binary())
def test_garbage_raises_nothing(data):
    assert len(LineSplitter("pod").feed(data)) <= data.count(b"\n")


def test_a_line_that_never_ends_is_cut_short_and_spoils_no_other():
    splitter = LineSplitter("pod")
    splitter.feed(stamped(0, "x")[:-1])
    for _ in range(100):
        assert splitter.feed(b"x" * 100_000) == []
    long, short = splitter.feed(b"\n" + stamped(1, "next"))
    assert (len(long.text) < MAX_LINE_BYTES, short.text) == (True, "next")
