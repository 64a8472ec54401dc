"""Keeps a loop that looks at every node from crowding out the rest in a large fleet."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_SHARE_OF_TIME = 0.03
_LONGEST_REST = 20


@asynccontextmanager
async def paced(least_rest: float) -> AsyncIterator[None]:
    """Rest afterwards, in proportion to the work."""
    began = time.process_time()
    yield
    rest = (time.process_time() - began) / _SHARE_OF_TIME
    await asyncio.sleep(max(least_rest, min(rest, least_rest * _LONGEST_REST)))
