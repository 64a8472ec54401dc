"""A real run whose rounds a test chooses, in the planner's place."""

import asyncio
import queue

from seatrial_aggregator.diagnosis.category import CategoryJudge

_PATIENCE_SECONDS = 150


class ScriptedRounds:
    def __init__(self, monkeypatch):
        self._planned, self._asked = queue.Queue(), asyncio.Queue()
        self._is_asked = False
        loop = asyncio.get_running_loop()

        def next_round(judge):
            loop.call_soon_threadsafe(self._asked.put_nowait, judge._state.rounds)
            return self._planned.get(timeout=_PATIENCE_SECONDS)

        monkeypatch.setattr(CategoryJudge, "next_round", next_round)

    async def run(self, *trials):
        """The round's records."""
        await self._answer(trials)
        rounds, self._is_asked = await self._asked.get(), True
        return rounds[-1]

    async def end(self):
        """The category has no more rounds."""
        await self._answer(())

    def close(self):
        self._planned.put([])

    async def _answer(self, trials):
        if not self._is_asked:
            await self._asked.get()
        self._is_asked = False
        self._planned.put(list(trials))
