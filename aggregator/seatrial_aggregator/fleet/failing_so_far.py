"""The nodes that a run under way has seen do badly, before any verdict on them takes effect."""

from collections.abc import Iterable, Iterator

from seatrial_aggregator.diagnosis.category import CategoryJudge
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import TrialRecord
from seatrial_aggregator.model.state import CategoryState, RunState

_RAN_WELL = {Outcome.COMPLETED: True, Outcome.NOT_RUN: None}


def failing_so_far(run: RunState) -> tuple[str, ...]:
    """Pure, and too slow for the event loop."""
    going = (one for one in run.binding if one.rounds and not one.conclusion)
    return (*_behind_bad_leaves(run), *(name for one in going for name in _in_category(run, one)))


def _behind_bad_leaves(run: RunState) -> Iterator[str]:
    """Unlike other fabric faults, a leaf's bars even a job on one node."""
    verdicts = (one.conclusion.verdict for one in run.binding if one.conclusion)
    for leaf in {one.domains for each in verdicts for one in each.fabric if one.kind == "rail"}:
        yield from (
            n for n, one in run.members.items() if leaf and one.domains[: len(leaf)] == leaf
        )


def _in_category(run: RunState, state: CategoryState) -> list[str]:
    records = [record for each in state.rounds for record in each]
    if not state.category.burn_ins:
        # Its speeds are judged within minutes, and to judge them here would double that work.
        return _ending_badly((one, _RAN_WELL.get(one.outcome, False)) for one in records)
    # A burn-in goes on for hours after it has failed a node.
    so_far = CategoryJudge(run.latest_part).conclude()
    judged = (one.good for each in so_far.judgements for one in each)
    failed = (node.name for node in so_far.verdict.failed)
    return [*failed, *_ending_badly(zip(records, judged, strict=False))]


def _ending_badly(trials: Iterable[tuple[TrialRecord, bool | None]]) -> list[str]:
    """Those with no good trial since their last bad one. A good rail clears no other."""
    bad_rails: dict[str, set[int | None]] = {}
    for record, is_good in trials:
        for name in record.nodes if is_good is False else ():
            bad_rails.setdefault(name, set()).add(record.rail)
        for name in bad_rails.keys() & record.nodes if is_good and bad_rails else ():
            bad_rails[name] = set() if record.rail is None else bad_rails[name] - {record.rail}
    return [name for name, rails in bad_rails.items() if rails]
