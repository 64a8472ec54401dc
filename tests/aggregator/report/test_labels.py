import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial_aggregator.report.html.labels import cell_labels, differing


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["gpu-0009", "gpu-0010"], ["009", "010"]),
        (["gpu-0999", "gpu-1999"], ["0999", "1999"]),
        (["ip-10-0-12-5.us-west-2.internal", "ip-10-0-13-5.us-west-2.internal"], ["12", "13"]),
        (["ip-10-0-12-5.ec2", "ip-10-0-22-5.ec2", "ip-10-0-22-17.ec2"], ["12-5", "22-5", "17"]),
        (["gke-pool-4f1c-x7kq", "gke-pool-4f1c-b2mz"], ["7kq", "2mz"]),
        (["node", "node2"], ["ode", "de2"]),
    ],
)
def test_a_cell_has_the_part_of_its_name_that_differs(names, labels):
    assert cell_labels(differing(names)) == labels


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.text("ab01-.", min_size=1, max_size=12), min_size=1, unique=True))
def test_what_is_left_of_different_names_is_different_and_not_empty(names):
    short = differing(names)
    assert len(set(short)) == len(names)
    assert all(short)
    assert all(cell_labels(short))
