"""How each round narrowed the search, from which trials ran well and which did not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from seatrial_aggregator.evidence.recovery import JudgedTrial
from seatrial_aggregator.model.report_parts import Narrowing
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.verdict import Verdict


def narrow(
    rounds: Sequence[Sequence[JudgedTrial]],
    targets: Iterable[str],
    rails: Mapping[str, int],
    verdict: Verdict | None = None,
) -> Iterator[Narrowing]:
    """A node is cleared once all its `rails` have run well, together or each in its own trial.
    Until then, a bad trial makes it a suspect.

    A cleared node stays so, as it goes on to partner suspects. With the verdict in hand, a node
    that failed or stayed undecided is never shown as cleared, and the last round agrees with it.
    """
    searched = set(targets)
    known = verdict or Verdict()
    doubted = {node.name for node in known.failed} | {node.name for node in known.undecided}
    cleared: set[str] = set()
    # These failed their probes, before any trial.
    suspects = doubted.difference(name for trials in rounds for one in trials for name in one.nodes)
    good_rails: dict[str, set[int | None]] = defaultdict(set)
    for number, trials in enumerate(rounds, 1):
        for one in trials:
            for name in one.nodes if one.good else ():
                good_rails[name].add(one.rail)
        good = {
            name
            for name in (good_rails.keys() & searched) - cleared
            if None in good_rails[name] or 0 < rails.get(name, 0) <= len(good_rails[name])
        }
        bad = {name for one in trials if one.good is False for name in one.nodes}
        cleared |= good - doubted
        suspects = ((suspects | bad) & searched) - cleared
        if verdict and number == len(rounds):
            cleared, suspects = searched.intersection(verdict.passed), searched & doubted
        yield Narrowing(
            trials=len(trials),
            bad_trials=sum(one.good is False for one in trials),
            cleared=len(cleared),
            suspects=len(suspects),
            unseen=len(searched) - len(cleared) - len(suspects),
            suspect_hosts=brief_ranges(suspects),
        )
