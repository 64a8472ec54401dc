"""Names the ranks that held their group up, and fails the nodes whose ranks keep doing so.

A group's speed cannot say who slowed it, but each rank's own clock can. Waiting is no evidence,
since the healthy ranks wait longest. What counts is a rank's own compute, and its pauses.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from seatrial_aggregator.evidence.stragglers import culprits
from seatrial_aggregator.model.planning import Node
from seatrial_aggregator.model.records import Conclusion, Straggler, TrialRecord
from seatrial_catalog.results.faults import FailedNode, Symptom, TrialRef
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import Verdict, merge
from seatrial_common.errors import listed

_TIMES_TO_FAIL = 2
"""Fewer than for a slow group, since this is the same part each time, and seen at first hand."""
_LEAST_SHARE_OF_TRIALS = 1 / 3
_MOST_NOTED = 3
_FAULTS = {
    "slow": (Symptom.SLOW, Remedy.CHECK_COOLING),
    "paused": (Symptom.PAUSES, Remedy.CHECK_HOST_LOAD),
}


class Stragglers:
    """Over all of a category's rounds. A node that fails here takes no more trials."""

    def __init__(self, nodes: Sequence[Node], rounds: Sequence[Sequence[TrialRecord]]) -> None:
        self._seen: dict[str, list[tuple[TrialRef, Straggler]]] = defaultdict(list)
        self._trials: Counter[str] = Counter()
        for number, records in enumerate(rounds):
            for place, record in enumerate(records):
                self._trials.update(record.nodes if record.training else ())
                for straggler in culprits(record):
                    ref = TrialRef(round=number, trial=place)
                    self._seen[straggler.node].append((ref, straggler))
        self._failed = {name: found for name in self._seen if (found := self._failure(name))}
        self.nodes = [
            replace(node, unavailable="it is a straggler") if node.name in self._failed else node
            for node in nodes
        ]

    def explain(self, record: TrialRecord) -> bool:
        """Whether a failed node held the trial up, so that it says nothing of the others."""
        return any(straggler.node in self._failed for straggler in culprits(record))

    def added_to(self, conclusion: Conclusion) -> Conclusion:
        if not self._seen:
            return conclusion
        failed = tuple(self._failed.values())
        named = {node.name for node in (*failed, *conclusion.verdict.failed)}
        others = [
            f"{name} {seen[-1][1].message}"
            for name, seen in self._seen.items()
            if name not in named
        ]
        note = f"These straggled, and are not failed for it: {listed(others, most=_MOST_NOTED)}."
        own = Verdict(failed=failed, notes=(note,) if others else ())
        shown = (*(node.evidence[-1] for node in failed), *conclusion.failed_groups)
        return conclusion.model_copy(
            update={
                "verdict": merge([own, conclusion.verdict]),
                "failed_groups": tuple(dict.fromkeys(shown)),
            }
        )

    def _failure(self, name: str) -> FailedNode | None:
        least = max(_TIMES_TO_FAIL, _LEAST_SHARE_OF_TRIALS * self._trials[name])
        times = Counter(straggler.component for _, straggler in self._seen[name])
        repeated = [pair for pair in self._seen[name] if times[pair[1].component] >= least]
        if not repeated:
            return None
        evidence = tuple(dict.fromkeys(ref for ref, _ in repeated))
        last = repeated[-1][1]
        symptom, remedy = _FAULTS[last.cause]
        parts = dict.fromkeys(straggler.component for _, straggler in repeated)
        return FailedNode(
            name=name,
            parts=tuple(map(Part.named, parts)),
            symptom=symptom,
            seen=f"{last.message}; a straggler in {len(evidence)} of {self._trials[name]} trials.",
            remedy=remedy,
            evidence=evidence,
        )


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
    note = f"These straggled, and are not failed for it: {listed(others, most=_MOST_NOTED)}."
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
