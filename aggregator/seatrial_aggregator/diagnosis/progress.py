"""Where a run stands as a round begins."""

from collections.abc import Sequence
from math import ceil
from statistics import fmean

from seatrial_aggregator.diagnosis.narrowing import narrow
from seatrial_aggregator.evidence.recovery import JudgedTrial
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.progress import Progress, RoundProgress
from seatrial_aggregator.model.state import CategoryState, RunState
from seatrial_aggregator.topology.domains import levels_crossed
from seatrial_catalog.spec.certification import Scale
from seatrial_common.errors import counted

_HEALTHY_ROUNDS = 3
"""A near partner, a far one, and the closing trial."""
_ROUNDS_AFTER_THE_TIERS = 3
"""With all rails at once: a sweep inside the racks, all-rail pairs, and the closing trial."""
_ROUNDS_FOR_SUSPECTS = 3


def progress_of(
    run: RunState, trials: Sequence[Trial], good: Sequence[Sequence[bool | None]]
) -> Progress:
    """`trials` are about to run, and `good` says how each one before them went."""
    state, targets = run.current, run.submitted.targets
    assert state
    seen = [
        [JudgedTrial(r.nodes, r.rail, g) for r, g in zip(records, judged, strict=True)]
        for records, judged in zip(state.rounds, good, strict=True)
    ]
    rails = {name: len(member.inventory.rails) for name, member in run.members.items()}
    last = next(reversed(list(narrow(seen, targets, rails))), None)
    cleared, suspects = (last.cleared, last.suspects) if last else (0, 0)
    nodes = len({name for trial in trials for name in trial.nodes})
    if state.rounds:
        pace = fmean(max((r.seconds for r in records), default=0) for records in state.rounds)
        tiers = max(levels_crossed({one.domains for one in run.members.values()}), 1)
        seconds = pace * _rounds_left(
            state, trials, targets=len(targets), suspects=suspects, tiers=tiers
        )
    else:
        recipe = state.category.recipe(run.members[trials[0].nodes[0]].device)
        assert recipe
        seconds = recipe.timeout
    return Progress(
        doing=f"{state.category.name}: round {len(state.rounds) + 1}, "
        f"{counted(len(trials), 'trial')} on {counted(nodes, 'node')}",
        round=RoundProgress(
            cleared=cleared,
            suspects=suspects,
            targets=len(targets),
            seconds=seconds,
            is_estimate=bool(state.rounds),
            later_categories=len(run.submitted.categories) - len(run.categories),
        ),
    )


def _rounds_left(
    state: CategoryState, trials: Sequence[Trial], *, targets: int, suspects: int, tiers: int
) -> int:
    """With the one that is starting. A guess: what the planner asks for depends on the results."""
    category = state.category
    diagnosing = category.scale is Scale.DIAGNOSE
    size = 2 if diagnosing else len(trials[0].nodes)
    waves = ceil(targets / size / category.max_concurrent) if category.max_concurrent else 1
    by_rail = any(record.rail is not None for record in state.rounds[0])
    healthy = tiers + _ROUNDS_AFTER_THE_TIERS if by_rail else _HEALTHY_ROUNDS
    planned = waves * category.repeat_count * (healthy if diagnosing else 1)
    return max(planned - len(state.rounds), _ROUNDS_FOR_SUSPECTS if diagnosing and suspects else 1)
