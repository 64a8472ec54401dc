import pytest

from seatrial_agent.workers.checksums import compare_checksums
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.protocol.wrong_data import Checksum


def compare(*ranks):
    """Each rank is its checksums by check."""
    return compare_checksums(
        [
            NodeResult(
                ending=Ending.COMPLETED,
                checksums=tuple(Checksum(f"GPU {index}", *one) for one in rank.items()) or None,
            )
            for index, rank in enumerate(ranks)
        ]
    )


@pytest.mark.parametrize(
    "ranks",
    [
        [{}, {}],
        [{"a": 1}],
        [{"a": 1, "b": 2}, {"a": 1}],
        [{"a on H100": 1}, {"a on H100": 1}, {"a on A100": 2}],
    ],
)
def test_only_the_same_check_on_similar_gpus_has_to_agree(ranks):
    assert compare(*ranks) is None


@pytest.mark.parametrize(
    ("values", "minority"),
    [([7, 1, 1], ("GPU 0",)), ([1, 7, 1, 1, 8], ("GPU 1", "GPU 4"))],
)
def test_the_minority_is_named(values, minority):
    result = compare(*({"a": 0, "b": value, "c": value} for value in values))
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, minority)
    assert [(one.part, one.check) for one in result.wrong_data] == [(p, "b") for p in minority]


@pytest.mark.parametrize("values", [[1, 2], [1, 1, 2, 2], [1, 1, 2, 3]])
def test_without_a_majority_all_are_candidates_and_none_is_named(values):
    result = compare(*({"a": value} for value in values), {"other": 1})
    assert (result.ending, result.corrupt_parts) == (Ending.CORRUPT, ())
    candidates = [index for index in range(5) if f"GPU {index}" in result.message]
    assert candidates == list(range(len(values)))


def test_a_named_gpu_explains_a_later_tie_between_the_fastest_two():
    result = compare({"a": 1, "b": 1}, {"a": 1}, {"a": 2, "b": 2})
    assert result.corrupt_parts == ("GPU 2",)
    assert "GPU 0" not in result.message
