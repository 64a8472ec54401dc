"""A storage category's rounds and verdict, pool by pool."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from seatrial_aggregator.diagnosis.blame import FORGIVEN, TRIES_WITHOUT_RESULT, JudgedTrial, Tally
from seatrial_aggregator.diagnosis.explain import shortfall_of, why_bad
from seatrial_aggregator.diagnosis.storage.alone import AloneTrials
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import has_threshold
from seatrial_aggregator.evidence.storage import breakdowns, folders_of
from seatrial_aggregator.model.planning import Node, Outcome, Trial
from seatrial_aggregator.model.records import (
    Conclusion,
    Expectation,
    Judgement,
    Rounds,
    TrialRecord,
)
from seatrial_catalog.results.faults import FailedNode, Judge, TrialRef
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import OpenCause, OpenNode, Verdict, merge
from seatrial_catalog.spec.storage import FOLDER, TOGETHER, split_metric

_NOBODY_BLAMED = "No node is blamed. Check the storage that they share, and its other users."
_NEVER_TOGETHER = "Its speed while many nodes write at once was not measured: that takes two nodes."


class StorageStrategy:
    def __init__(self, references: References, nodes: Sequence[Node], rounds: Rounds) -> None:
        members = references.members
        alike: dict[tuple[object, tuple[str, ...]], dict[str, Node]] = defaultdict(dict)
        trials: dict[object, dict[TrialRef, TrialRecord]] = defaultdict(dict)
        kinds = {name: (one.kind, folders_of(one)) for name, one in members.items()}
        for node in nodes:
            alike[kinds[node.name]][node.name] = node
        for number, records in enumerate(rounds):
            for place, record in enumerate(records):
                trials[kinds[record.nodes[0]]][TrialRef(round=number, trial=place)] = record
        self._pools = [
            _Pool(references, pool, key[1], trials[key])
            for key, pool in alike.items()
            if not all(node.borrowed for node in pool.values())
        ]
        judged = {ref: one for pool in self._pools for ref, one in pool.judgements.items()}
        self.judgements = tuple(
            tuple(judged[TrialRef(round=number, trial=place)] for place in range(len(records)))
            for number, records in enumerate(rounds)
        )

    def next_round(self) -> list[Trial]:
        return next(filter(None, (pool.next_round() for pool in self._pools)), [])

    def conclude(self) -> Conclusion:
        parts = [part for pool in self._pools for part in pool.conclusions()]
        shown = tuple(dict.fromkeys(ref for part in parts for ref in part.failed_groups))
        return Conclusion(
            verdict=merge(part.verdict for part in parts),
            judgements=self.judgements,
            failed_groups=shown,
            failed=bool(shown),
        )


class _Pool:
    def __init__(
        self,
        references: References,
        nodes: Mapping[str, Node],
        folders: Sequence[str],
        trials: Mapping[TrialRef, TrialRecord],
    ) -> None:
        self._category, self._nodes = references.category, nodes
        self._repeats = self._category.repeat_count
        self._alone = AloneTrials(references, list(nodes), folders, trials)
        self._available = [name for name, node in nodes.items() if not node.unavailable]
        self._passed = [n for n, own in self._alone.nodes.items() if own.has_passed(self._repeats)]
        together = {ref: record for ref, record in trials.items() if len(record.nodes) > 1}
        ran = [record for record in together.values() if record.outcome is not Outcome.NOT_RUN]
        self._has_run_together = bool(ran)
        self._is_down = bool(ran) and not self._alone.judgements and _broke_on_all(ran[-1])
        """No node can use some folder, and each would wait for it in turn to say so."""
        is_first = self._is_down or not (ran or self._alone.judgements)
        self._group = self._group_of(self._available if is_first else self._passed)
        self._tally = Tally()
        self.judgements = self._alone.judgements | {
            ref: self._judge_together(ref, record) for ref, record in together.items()
        }

    def next_round(self) -> list[Trial]:
        tally = self._tally
        is_spent = len(tally.bad) > FORGIVEN or len(tally.not_run) >= TRIES_WITHOUT_RESULT
        is_settled = not self._group or is_spent or tally.has_passed(self._repeats)
        together = [] if is_settled else [Trial(self._group)]
        if self._is_down or (together and not (self._has_run_together or self._alone.judgements)):
            return together
        return [Trial((name,)) for name in self._alone.next_nodes(self._available)] or together

    def conclusions(self) -> list[Conclusion]:
        return [self._of_group(), *map(self._of_node, () if self._is_down else self._nodes)]

    def _group_of(self, names: Sequence[str]) -> tuple[str, ...]:
        """The targets among them, or a lone one with a borrowed node."""
        free = [self._nodes[name] for name in names if not self._nodes[name].unavailable]
        group = [node.name for node in free if not node.borrowed]
        group += [node.name for node in free if node.borrowed][: len(group) == 1]
        return tuple(group) if len(group) > 1 else ()

    def _judge_together(self, ref: TrialRef, record: TrialRecord) -> Judgement:
        # A trial with a node that has since failed or left says nothing of the others.
        if record.nodes != self._group:
            return Judgement(good=None)
        if record.outcome is Outcome.NOT_RUN:
            self._tally.not_run += [] if record.lost else [record.message]
            return Judgement(good=None)
        good = record.outcome is Outcome.COMPLETED and not record.missed
        trial = JudgedTrial(ref.round, ref.trial, record, good)
        (self._tally.good if good else self._tally.bad).append(trial)
        judges = {True: Judge.THRESHOLDS, False: Judge.NONE}
        expectations = tuple(
            Expectation(metric=one.metric, judge=judges[has_threshold(one.metric, self._category)])
            for one in record.readings
        )
        return Judgement(good=good, expectations=expectations)

    def _of_group(self) -> Conclusion:
        tally = self._tally
        names = list(self._nodes) if self._is_down else self._passed
        if tally.has_passed(self._repeats) or not names:
            return Conclusion(verdict=Verdict())
        if tally.bad:
            why = (
                f"it was bad with all nodes at once ({self._why(tally.bad[-1])}). {_NOBODY_BLAMED}"
            )
            nodes = (OpenNode(name=n, message=why, cause=OpenCause.BELOW_EXPECTED) for n in names)
            shown = (tally.bad[-1].ref,) if len(tally.bad) > FORGIVEN else ()
            return Conclusion(verdict=Verdict(undecided=tuple(nodes)), failed_groups=shown)
        is_asked = any(split_metric(metric)[0] in TOGETHER for metric in self._category.thresholds)
        if not (self._group or is_asked or self._is_down):
            note = f"{self._category.name}: {_NEVER_TOGETHER}"
            return Conclusion(verdict=Verdict(notes=(note,)))
        why = "its trial with all nodes at once did not run" if self._group else _NEVER_TOGETHER
        why = tally.not_run[-1] if tally.not_run else why
        untested = (OpenNode(name=n, message=self._nodes[n].unavailable or why) for n in names)
        return Conclusion(verdict=Verdict(untested=tuple(untested)))

    def _of_node(self, name: str) -> Conclusion:
        own, node = self._alone.nodes[name], self._nodes[name]
        if own.has_passed(self._repeats):
            if node.unavailable and self._group:
                # It left before the trial of all nodes at once.
                return _untested(name, node.unavailable)
            return Conclusion(verdict=Verdict(passed=(name,)))
        if not own.bad:
            why = next(reversed(own.not_run), "its trials did not all run")
            return _untested(name, node.unavailable or why)
        if blamed := [folder for folder in own.blamed if self._is_the_odd_one(name, folder)]:
            failed = self._failure(name, blamed)
            return Conclusion(verdict=Verdict(failed=(failed,)), failed_groups=failed.evidence[-1:])
        last = max((each[-1] for each in own.bad.values()), key=lambda trial: trial.round)
        advice, cause = "Run again with a higher repeatCount.", None
        if own.blamed:
            advice = "Only one node is faster, so none is blamed. To judge it, give a threshold."
        elif self._alone.lacks_control:
            advice = "No other node did well at that time. " + _NOBODY_BLAMED
            cause = OpenCause.BELOW_EXPECTED
        doubt = OpenNode(name=name, message=f"{self._why(last)}. {advice}", cause=cause)
        # One trial stands for all that were bad with no control.
        shown = (last.ref,) if cause and last.ref == self._alone.last_bad else ()
        return Conclusion(verdict=Verdict(undecided=(doubt,)), failed_groups=shown)

    def _is_the_odd_one(self, name: str, folder: str) -> bool:
        """One node with a newer disk, or in memory, must not fail all the others."""
        record = self._alone.nodes[name].tallies[folder].bad[-1].record
        if record.missed or record.outcome is not Outcome.COMPLETED:
            return True
        tallies = [own.tallies[folder] for own in self._alone.nodes.values()]
        blamed = sum(tally.is_blamed for tally in tallies)
        return blamed == 1 or sum(bool(one.good) and not one.is_blamed for one in tallies) > 1

    def _failure(self, name: str, folders: Sequence[str]) -> FailedNode:
        own = self._alone.nodes[name]
        bad = {trial.ref: trial for folder in folders for trial in own.tallies[folder].bad}
        last = max(bad.values(), key=lambda trial: trial.round)
        return FailedNode(
            name=name,
            parts=tuple(Part(type=FOLDER, value=folder) for folder in folders),
            symptom=last.record.outcome.symptom,
            shortfall=shortfall_of(last.record, self.judgements[last.ref]),
            seen=f"{self._why(last)}, in {len(bad)} of {own.tries} trials, while other nodes did "
            "well.",
            remedy=Remedy.CHECK_STORAGE,
            evidence=tuple(sorted(bad, key=lambda ref: ref.round)),
        )

    def _why(self, trial: JudgedTrial) -> str:
        return why_bad(trial.record, self.judgements[trial.ref])


def _untested(name: str, why: str) -> Conclusion:
    return Conclusion(verdict=Verdict(untested=(OpenNode(name=name, message=why),)))


def _broke_on_all(record: TrialRecord) -> bool:
    each = (set(breakdowns(record.clues.get(name, ()))) for name in record.nodes)
    return bool(set.intersection(*each))
