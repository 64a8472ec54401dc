from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.results.faults import FailedNode, Reason
from seatrial_catalog.results.verdict import OpenNode, Oversubscription, Result, Verdict, merge
from seatrial_common.text import printable

STANDINGS = ["passed", "untested", "undecided", "failed"]


def verdict(standings):
    def those(standing):
        return [name for name in standings if standings[name] == standing]

    return Verdict(
        passed=those("passed"),
        failed=[
            FailedNode(name=n, reason=Reason.WORKLOAD_FAILED, message="") for n in those("failed")
        ],
        undecided=[OpenNode(name=name, message="") for name in those("undecided")],
        untested=[OpenNode(name=name, message="") for name in those("untested")],
    )


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.sampled_from(STANDINGS))))
def test_each_node_takes_its_worst_standing_exactly_once(parts):
    names = sorted({name for part in parts for name in part})
    worst = {n: max((p[n] for p in parts if n in p), key=STANDINGS.index) for n in names}
    assert merge(map(verdict, parts)) == verdict(worst)


def test_a_group_stays_certified_only_as_far_as_it_ran_together_everywhere():
    everyone = Verdict(passed=list("abcde"), certified_groups=[list("abcde")])
    split = Verdict(passed=list("abcde"), certified_groups=[list("ab"), list("cde")])
    alone = verdict({"e": "failed"})
    assert merge([everyone, alone, split]).certified_groups == (("a", "b"), ("c", "d"))


def test_a_verdict_on_nobody_is_no_pass():
    assert Verdict().result is Result.INCOMPLETE


def test_terminal_and_bidirectional_controls_are_shown_as_escapes():
    assert printable("é\x1b[2J\u202ea\nb") == "é\\x1b[2J\\u202ea\\nb"


def test_merging_keeps_the_worst_of_each_tier_and_the_most_noise() -> None:
    mild, steep = Oversubscription(level=1, ratio=2.0), Oversubscription(level=1, ratio=3.0)
    blocks = Oversubscription(level=2, ratio=1.5)
    merged = merge(
        [
            Verdict(passed=("a",), oversubscribed=(blocks, steep), noise=0.2),
            Verdict(oversubscribed=(mild,), noise=0.3),
            Verdict(),
        ]
    )
    assert (merged.oversubscribed, merged.noise) == ((steep, blocks), 0.3)
    assert (merged.result, len(merged.remarks)) == (Result.PASSED, 3)
