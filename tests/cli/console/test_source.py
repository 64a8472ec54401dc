"""What is shown is never called live when it is not."""

import threading

from seatrial.console import source
from seatrial.console.source import Source
from seatrial_common.errors import InputError


async def test_a_failed_read_keeps_the_last_value_and_says_so_until_one_succeeds():
    answers = iter([1, InputError("gone"), ValueError("garbled"), 2])

    def read():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    fleet, seen = Source(read, rest=3600), []
    for _ in range(4):
        reading = await fleet.get(wait=True)
        assert await fleet.get() == reading
        seen.append((reading.value, bool(reading.problem)))
        fleet.expire()
    assert seen == [(1, False), (1, True), (1, True), (2, False)]


async def test_a_read_that_hangs_is_lost_contact_and_is_not_piled_upon(monkeypatch):
    may_answer, reads = threading.Event(), []
    fleet = Source(lambda: (reads.append(1), may_answer.wait(60), len(reads))[2], rest=3600)
    monkeypatch.setattr(source, "_PATIENCE", 0.01)
    monkeypatch.setattr(source, "_SILENCE", 0)
    for _ in range(3):
        reading = await fleet.get()
        assert reading.problem
        assert reading.is_old
    may_answer.set()
    reading = await fleet.get(wait=True)
    assert (reading.value, reading.problem, reading.is_old) == (1, None, False)
