"""Words what the ranks that held their groups up did. The engine has decided which of them fail."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from seatrial_aggregator.evidence.stragglers import culprits
from seatrial_aggregator.model.records import Conclusion, Straggler, TrialRecord
from seatrial_catalog.results.faults import FailedNode, Symptom
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.errors import listed

_MOST_NOTED = 3
"""A note is one sentence. The report's training section lists the rest."""
_FAULTS = {
    "slow": (Symptom.SLOW, Remedy.CHECK_COOLING),
    "paused": (Symptom.PAUSES, Remedy.CHECK_HOST_LOAD),
}


def described(conclusion: Conclusion, rounds: Sequence[Sequence[TrialRecord]]) -> Conclusion:
    """With what each failed straggler did, and a note on those that are not failed."""
    seen: dict[str, list[Straggler]] = defaultdict(list)
    for record in chain.from_iterable(rounds):
        for straggler in culprits(record):
            seen[straggler.node].append(straggler)
    if not seen:
        return conclusion
    verdict = conclusion.verdict
    failed = tuple(_as_straggler(node, seen.pop(node.name, []), rounds) for node in verdict.failed)
    others = [f"{name} {times[-1].message}" for name, times in seen.items()]
    note = f"These kept their group waiting, but did not fail: {listed(others, most=_MOST_NOTED)}."
    update = {"failed": failed, "notes": (*verdict.notes, *[note] * bool(others))}
    return conclusion.model_copy(update={"verdict": verdict.model_copy(update=update)})


def _as_straggler(
    node: FailedNode, times: Sequence[Straggler], rounds: Sequence[Sequence[TrialRecord]]
) -> FailedNode:
    own = [one for one in times if one.component in node.components]
    if not own or node.symptom is not Symptom.SLOW:
        return node
    trials = sum(bool(r.training) and node.name in r.nodes for r in chain.from_iterable(rounds))
    symptom, remedy = _FAULTS[own[-1].cause]
    seen = f"{own[-1].message}; a straggler in {len(node.evidence)} of {trials} trials."
    update = {"symptom": symptom, "remedy": remedy, "seen": seen, "shortfall": None}
    return node.model_copy(update=update)
