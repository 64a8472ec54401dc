import pytest

from seatrial_catalog.results.health import Inventory


@pytest.mark.parametrize(
    ("stored", "is_cpu"),
    [
        ({"hardware": "any", "device": "cpu"}, True),
        ({"hardware": "cpu", "device": "gpu"}, False),
        ({"hardware": "cpu-2-rails"}, True),
        ({"hardware": "cpu-hall-ib", "profile": "cpu-hall"}, False),
        ({"hardware": "unknown"}, None),
    ],
)
def test_the_device_decides_and_an_inventory_stored_without_one_still_reads(stored, is_cpu):
    assert Inventory.model_validate(stored).is_cpu is is_cpu
