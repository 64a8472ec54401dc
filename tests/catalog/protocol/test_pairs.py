import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.protocol.pairs import faults_behind, pairs

GPUS = [f"GPU {index}" for index in range(8)]


def named(is_bad, gpus=GPUS):
    bad = [(s, r) for s, r in pairs(gpus) if is_bad(int(s[-1]), int(r[-1]))]
    return {(one.role, one.part) for one in faults_behind(bad, gpus)}


@pytest.mark.parametrize(
    ("is_bad", "expected"),
    [
        (lambda s, r: s == 2, {("sender", "GPU 2")}),
        (lambda s, r: r == 5, {("receiver", "GPU 5")}),
        (lambda s, r: 3 in (s, r), {("sender", "GPU 3"), ("receiver", "GPU 3")}),
        (lambda s, r: {s, r} == {1, 6}, {("link", "NVLink GPU1-GPU6")}),
        (
            lambda s, r: s == 0 or (s, r) == (6, 1),
            {("sender", "GPU 0"), ("link", "NVLink GPU1-GPU6")},
        ),
        (lambda s, r: s < 5, {("sender", f"GPU {index}") for index in range(5)}),
        (lambda s, r: True, set()),
    ],
)
def test_bad_copies_are_put_down_to_what_they_share(is_bad, expected):
    assert named(is_bad) == expected


def test_two_gpus_have_only_their_link():
    assert named(lambda s, r: True, GPUS[:2]) == {("link", "NVLink GPU0-GPU1")}


@given(st.sets(st.sampled_from(list(pairs(GPUS))), max_size=55))
def test_parts_that_are_named_account_for_every_bad_copy(bad):
    faults = faults_behind(bad, GPUS)
    for sender, receiver in bad if faults else ():
        own = {("sender", (sender,)), ("receiver", (receiver,))}
        assert {*own, ("link", tuple(sorted((sender, receiver))))} & set(faults)


def test_two_sides_that_are_slow_only_to_each_other_name_no_gpu():
    for side in (GPUS[:3], GPUS[:4]):
        across = [(a, b) for a, b in pairs(GPUS) if (a in side) != (b in side)]
        assert faults_behind(across, GPUS) == []
