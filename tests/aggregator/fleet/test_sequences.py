import pytest

from tests.aggregator.fleet.sequences import play


# The high seeds have a fault that shows only on one rail, thresholds alone over a slow fleet, a
# retest with no proven partner, and thresholds alone over a hanging node's slow partner.
@pytest.mark.parametrize("seed", [*range(4), 159, 200, 204, 263, 2272])
async def test_readiness_blame_and_retests_hold_through_any_sequence(seed):
    assert (await play(seed))["runs"]
