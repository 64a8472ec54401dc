import pytest
import torch

from seatrial_agent.workloads import patterns
from seatrial_catalog.protocol.wrong_data import WrongData

NAMES = {"part": "CPU 0", "check": "a copy"}


def filled(words, seed=0):
    buffer = torch.empty(words, dtype=torch.int32)
    patterns.fill(buffer, seed)
    return buffer


def test_each_bit_is_set_in_half_of_the_words_and_few_words_are_alike():
    words = filled(100_003)
    for bit in range(32):
        assert (words >> bit & 1).float().mean() == pytest.approx(0.5, abs=0.02)
    assert len(words.unique()) > 99_990


def test_a_word_depends_on_its_place_and_the_seed_alone():
    wide = torch.empty(10_000, dtype=torch.float64)
    patterns.fill(wide, 0)
    assert torch.equal(wide.view(torch.int32), filled(30_001)[:20_000])
    assert not (filled(30_001) == filled(30_001, seed=1)).any()


def test_the_complement_of_a_pattern_inverts_every_bit():
    inverted = torch.empty(20_001, dtype=torch.int32)
    (~patterns.hashed(0, len(inverted))).write(inverted)
    assert torch.equal(inverted, ~filled(20_001))


def test_wrong_words_in_several_blocks_give_the_first_offset_and_all_the_bits():
    expected = filled(200_001)
    actual = expected.clone()
    assert patterns.first_wrong(actual, expected, **NAMES) is None
    for place, bits in ((70_001, -(1 << 31)), (70_002, 1), (200_000, 6)):
        actual[place] ^= bits
    assert patterns.first_wrong(actual, expected, **NAMES, offset=16) == WrongData(
        **NAMES, offset=16 + 4 * 70_001, bits=1 << 31, all_bits=1 << 31 | 7, words=3
    )


@pytest.mark.parametrize(("parts", "words"), [(1, 1), (40, 5_001), (3, 8_192), (3, 140_001)])
def test_a_pattern_finds_a_wrong_word_in_any_part(parts, words):
    pattern = patterns.hashed("seed", words, range(parts))
    buffer = torch.empty(parts * words, dtype=torch.int32)
    pattern.write(buffer)
    assert pattern.first_wrong(buffer, **NAMES) is None
    buffer[-1] ^= 8
    assert pattern.first_wrong(buffer, **NAMES) == WrongData(
        **NAMES, offset=buffer.nbytes - 4, bits=8, all_bits=8, words=1
    )


def test_floats_are_compared_by_their_bits_even_in_half_a_word():
    expected = torch.tensor([torch.nan, 1, 0], dtype=torch.bfloat16)
    actual = expected.clone()
    assert patterns.first_wrong(actual, expected, **NAMES) is None
    actual[2] = -0.0
    wrong = patterns.first_wrong(actual, expected, **NAMES)
    assert (wrong.offset, wrong.bits) == (4, 0x8000)


def test_a_read_that_is_wrong_only_once_is_still_wrong(monkeypatch):
    monkeypatch.setattr(torch, "equal", lambda *_: False)
    assert patterns.first_wrong(filled(8), filled(8), **NAMES) == WrongData(**NAMES, words=0)
