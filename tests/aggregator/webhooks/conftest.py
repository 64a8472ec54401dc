import pytest

from tests.aggregator.webhooks.support import Listener


@pytest.fixture
def listener():
    with Listener() as listening:
        yield listening
