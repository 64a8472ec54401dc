import pytest

from seatrial_agent import link
from seatrial_aggregator.policy import loop
from tests.readiness.support import Yard


@pytest.fixture
async def yard(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_TICK_SECONDS", 0.005)
    monkeypatch.setattr(link, "_LONGEST_PAUSE", 0.1)
    async with Yard(tmp_path) as yard:
        yield yard
