"""How each round narrowed the search, from which trials ran well and which did not."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from seatrial_aggregator.report.host_ranges import brief_ranges
from seatrial_aggregator.report.summaries import Narrowing
from seatrial_catalog.verdict import Verdict


class Seen(NamedTuple):
    nodes: Sequence[str]
    rail: int | None
    good: bool | None


def narrow(
    rounds: Sequence[Sequence[Seen]], targets: Iterable[str], verdict: Verdict | None = None
) -> Iterator[Narrowing]:
    """A node is a suspect from a bad trial until its next good one on all its rails.

    With the verdict in hand, a suspect that did not pass in the end is never shown as cleared, and
    one that the planner excused is cleared by the last round.
    """
    searched = set(targets)
    doubted: Collection[str] = (
        {node.name for node in verdict.failed} | {node.name for node in verdict.undecided}
        if verdict
        else ()
    )
    cleared: set[str] = set()
    suspects: set[str] = set()
    for number, trials in enumerate(rounds, 1):
        good = {name for one in trials if one.good and one.rail is None for name in one.nodes}
        bad = {name for one in trials if one.good is False for name in one.nodes}
        suspects = (suspects - good.difference(doubted) | bad) & searched
        cleared = (cleared | good) & searched - suspects
        if verdict and number == len(rounds):
            cleared, suspects = searched.intersection(verdict.passed), searched & set(doubted)
        yield Narrowing(
            trials=len(trials),
            bad_trials=sum(one.good is False for one in trials),
            cleared=len(cleared),
            suspects=len(suspects),
            unseen=len(searched) - len(cleared) - len(suspects),
            suspect_hosts=brief_ranges(suspects),
        )
