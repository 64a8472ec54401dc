"""Plans and judges a category at a fixed scale: each node alone, each rack, or all together.

The groups never change, so no trial can tell a group's nodes apart, and the engine is given each
group as if it were one node. Where it blames a lone node, that node fails. Where it blames a larger
group, the category fails, and its nodes stay undecided until a diagnosis. Low goodput alone fails
no node either. A GPU that its own clock or its own check shows up needs no diagnosis, and once it
has failed its group runs again without it. A group runs again for as long as the engine doubts it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median, median_high

from seatrial_aggregator.diagnosis import stragglers
from seatrial_aggregator.diagnosis.blame import (
    JudgedTrial,
    OwnAccounts,
    Tally,
    in_order,
    is_spent,
    weigh,
)
from seatrial_aggregator.diagnosis.explain import (
    NOBODY_BLAMED,
    shortfall_of,
    slow_pairs,
    symptom_of,
    why_bad,
)
from seatrial_aggregator.diagnosis.grouping import NO_PARTNER, Group, certified, form_groups
from seatrial_aggregator.diagnosis.planner_view import clues_in, outcome_of
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import (
    as_rate,
    has_threshold,
    healthy_rate,
    is_left_to_thresholds,
)
from seatrial_aggregator.evidence.stragglers import culprits
from seatrial_aggregator.evidence.training import goodput_expectation, lost_time_unexplained
from seatrial_aggregator.model.planning import Clue, ClueSource, Node, Outcome, Trial
from seatrial_aggregator.model.records import (
    Conclusion,
    Expectation,
    Judgement,
    Rounds,
    TrialRecord,
)
from seatrial_catalog.results.faults import FailedNode, Judge, Symptom, TrialRef
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import OpenNode, Verdict, merge
from seatrial_catalog.spec.training import GOODPUT
from seatrial_catalog.spec.workloads import ALG_BANDWIDTH


class FixedScaleStrategy:
    def __init__(self, references: References, nodes: Sequence[Node], rounds: Rounds) -> None:
        self._references, self._category = references, references.category
        self._nodes, self._rounds = {node.name: node for node in nodes}, rounds
        self._peers = self._peer_readings()
        self._tallies: dict[Group, Tally] = defaultdict(Tally)
        self._trials: list[JudgedTrial] = []
        self._only_lost_time: set[JudgedTrial] = set()
        """Bad trials that were neither slow nor broken."""
        self.judgements = tuple(
            tuple(self._judge(number, place, record) for place, record in enumerate(records))
            for number, records in enumerate(rounds)
        )
        self._own = OwnAccounts(self._nodes, self._trials)
        for name in self._own.failed:
            self._nodes[name] = replace(self._nodes[name], unavailable="one of its parts failed")
        self._groups = form_groups(list(self._nodes.values()), self._category)
        self._weigh_groups()

    def next_round(self) -> list[Trial]:
        trials: list[Trial] = []
        taken = {name for name, node in self._nodes.items() if node.unavailable}
        for group in self._groups:
            if not self._is_settled(group) and taken.isdisjoint(group):
                trials.append(Trial(group))
                taken.update(group)
        return trials[: self._category.max_concurrent or None]

    def conclude(self) -> Conclusion:
        failed = [group for group, tally in self._tallies.items() if tally.is_blamed]
        shown = [in_order(parts)[-1].ref for parts in self._own.failed.values()]
        shown += [self._tallies[group].bad[-1].ref for group in failed]
        own = Verdict(failed=tuple(map(self._failed_parts, self._own.failed)))
        if failed and not self._anything_ran():
            return self._setup_error(shown[0])
        # A failure, or wrong data, still counts after a node's departure has regrouped the rest.
        corrupt = [group for group, tally in self._tallies.items() if tally.has_wrong_data]
        groups = list(dict.fromkeys([*self._groups, *failed, *corrupt]))
        grouped = {name for group in groups for name in group}
        left_out = [
            OpenNode(name=node.name, message=node.unavailable or NO_PARTNER[self._category.scale])
            for node in self._nodes.values()
            if node.name not in grouped and not node.borrowed
        ]
        rest = Verdict(
            undecided=tuple(map(self._doubted_parts, self._own.doubted)), untested=tuple(left_out)
        )
        verdict = merge([own, *map(self._verdict_on, groups), rest])
        conclusion = Conclusion(
            verdict=verdict.model_copy(update={"certified_groups": self._certified(verdict)}),
            judgements=self.judgements,
            failed_groups=tuple(dict.fromkeys(shown)),
            failed=bool(shown),
        )
        return stragglers.described(conclusion, self._rounds)

    def _weigh_groups(self) -> None:
        for trial in self._trials:
            if not self._own.explain(trial):
                tally = self._tallies[trial.record.nodes]
                (tally.good if trial.good else tally.bad).append(trial)
        weigh(self._tallies.values())

    def _is_settled(self, group: Group) -> bool:
        tally, repeats = self._tallies[group], self._category.repeat_count
        is_clear = tally.has_passed(repeats) and self._own.doubted.keys().isdisjoint(group)
        return is_clear or tally.is_blamed or is_spent(tally, repeats)

    def _peer_key(self, record: TrialRecord, metric: str) -> tuple[str, int, str]:
        return self._nodes[record.nodes[0]].hardware, len(record.nodes), metric

    def _peer_readings(self) -> dict[tuple[str, int, str], float]:
        """A healthy rate for each kind of trial that several groups ran."""
        rates: dict[tuple[str, int, str], dict[Group, list[float]]] = defaultdict(dict)
        for record in (record for trials in self._rounds for record in trials):
            for one in record.readings if record.outcome is Outcome.COMPLETED else ():
                groups = rates[self._peer_key(record, one.metric)]
                groups.setdefault(record.nodes, []).append(as_rate(one.metric, one.value))
        levels, tolerance = {}, self._category.peer_tolerance
        for key, groups in rates.items():
            # Suspects may raise the level, and never lower it.
            healthy = [group for group in groups if self._references.suspects.isdisjoint(group)]
            if len(groups) > 1:
                levels[key] = max(
                    healthy_rate([median(groups[group]) for group in some], tolerance=tolerance)
                    for some in (groups, healthy)
                    if some
                )
        return levels

    def _judge(self, number: int, place: int, record: TrialRecord) -> Judgement:
        if record.outcome is Outcome.NOT_RUN:
            # The run sets aside an agent that keeps going away. The rest only need another trial.
            self._tallies[record.nodes].not_run += [] if record.lost else [record.message]
            return Judgement(good=None)
        expectations = []
        slow = {miss.component or "" for miss in record.missed if miss.metric != GOODPUT}
        for metric in dict.fromkeys(one.metric for one in record.readings):
            if metric != ALG_BANDWIDTH:
                expectation = self._expect(record, metric)
                least = as_rate(metric, expectation.least or 0)
                expectations.append(expectation)
                slow |= {
                    r.component
                    for r in record.readings
                    if r.metric == metric and as_rate(metric, r.value) < least
                }
                slow |= {fault.part for fault in slow_pairs(record, expectation)}
        troubled = slow or culprits(record) or record.goodput_met is False
        good = record.outcome is Outcome.COMPLETED and not troubled
        trial = JudgedTrial(number, place, record, good)
        self._trials.append(trial)
        if not good:
            # A reading names a GPU, and only in a node's own trial is it clear whose.
            named = filter(None, {*slow, *record.corrupt_parts})
            parts = sorted(named) if len(record.nodes) == 1 else ()
            own = (Clue(record.nodes[0], ClueSource.OWN_CHECK, part) for part in parts)
            trial.clues = tuple(dict.fromkeys([*clues_in(record), *own]))
            if lost_time_unexplained(record) and not slow:
                self._only_lost_time.add(trial)
        return Judgement(good=good, expectations=tuple(expectations))

    def _expect(self, record: TrialRecord, metric: str) -> Expectation:
        """The strictest judge that applies. Thresholds have been applied besides."""
        category = self._category
        if metric == GOODPUT:
            return goodput_expectation(record, category)
        judges = []
        if not is_left_to_thresholds(metric, category):
            own = [one.value for one in record.readings if one.metric == metric]
            usual = median_high(own)
            if record.pair_rates:
                own = list(record.pair_rates.rates)
                usual = healthy_rate(own, tolerance=category.peer_tolerance)
            levels = {
                Judge.PEERS: self._peers.get(self._peer_key(record, metric)),
                Judge.OWN_GPUS: usual if len(own) > 1 else None,
            }
            # A node's own GPUs can show up one of them, and say nothing of the node as a whole.
            # Peers' figures are of their slowest pairs, so each of them may have a slow GPU too.
            is_left_to_peers = levels[Judge.PEERS] and not record.pair_rates
            if min(own) >= usual * (1 - category.peer_tolerance) or is_left_to_peers:
                del levels[Judge.OWN_GPUS]
            judges = [
                Expectation(
                    metric=metric,
                    judge=judge,
                    value=as_rate(metric, rate),
                    least=as_rate(metric, rate * (1 - category.peer_tolerance)),
                )
                for judge, rate in levels.items()
                if rate and not record.shared_cores
            ]
            judges += filter(None, [self._references.bound(record, metric)])
        otherwise = Judge.THRESHOLDS if has_threshold(metric, category) else Judge.NONE
        return max(
            judges,
            key=lambda one: as_rate(metric, one.least or 0),
            default=Expectation(metric=metric, judge=otherwise),
        )

    def _anything_ran(self) -> bool:
        ran = (Outcome.COMPLETED, Outcome.CORRUPT)
        return any(record.outcome in ran for trials in self._rounds for record in trials)

    def _setup_error(self, example: TrialRef) -> Conclusion:
        why = "the workload did not run on any node, so this node is not blamed"
        targets = [node for node in self._nodes.values() if not node.borrowed]
        verdict = Verdict(
            untested=tuple(OpenNode(name=n.name, message=n.unavailable or why) for n in targets),
            setup_error=f"No trial completed. One of them: {self._why_bad(example)}. Check the "
            "agents' software and network settings"
            + (", or run with testScale: diagnose." if self._category.spans_nodes else "."),
        )
        return Conclusion(verdict=verdict, judgements=self.judgements, failed_groups=(example,))

    def _why_bad(self, ref: TrialRef) -> str:
        return why_bad(self._rounds[ref.round][ref.trial], self.judgements[ref.round][ref.trial])

    def _verdict_on(self, group: Group) -> Verdict:
        tally = self._tallies[group]
        if tally.has_passed(self._category.repeat_count):
            return Verdict(passed=group)
        if not tally.bad:
            last_try = tally.not_run[-1] if tally.not_run else ""
            why = self._nodes[group[0]].unavailable or last_try or "its trials did not all run"
            return Verdict(untested=tuple(OpenNode(name=name, message=why) for name in group))
        count = f"{len(tally.bad)} of {len(tally.bad) + len(tally.good)} trials"
        lost_time = [trial in self._only_lost_time for trial in tally.bad]
        if tally.is_blamed and len(group) == 1 and not any(lost_time):
            last = outcome_of(tally.bad[-1].record)
            symptom = Symptom.WRONG_DATA if tally.has_wrong_data else last.symptom
            return Verdict(failed=(self._failure(group[0], tally.bad, symptom),))
        step = "testScale: diagnose" if len(group) > 1 else "a higher repeatCount"
        advice = NOBODY_BLAMED if all(lost_time) else f"Run again with {step}."
        subject = f"its group of {len(group)}" if len(group) > 1 else "it"
        why = f"{subject} was bad in {count} ({self._why_bad(tally.bad[-1].ref)}). {advice}"
        return Verdict(undecided=tuple(OpenNode(name=name, message=why) for name in group))

    def _failed_parts(self, name: str) -> FailedNode:
        parts = self._own.failed[name]
        wrong = [t for part, each in parts.items() for t in each if t.is_wrong_data_of(name, part)]
        bad = in_order(parts)
        symptom = Symptom.HANGS if bad[-1].record.hang else Symptom.SLOW
        return self._failure(name, bad, Symptom.WRONG_DATA if wrong else symptom, sorted(parts))

    def _doubted_parts(self, name: str) -> OpenNode:
        bad = in_order(self._own.doubted[name])
        why = (
            f"it was bad in {len(bad)} of {self._trials_run[name]} trials "
            f"({self._why_bad(bad[-1].ref)}). Run again with a higher repeatCount."
        )
        return OpenNode(name=name, message=why)

    def _failure(
        self, name: str, bad: Sequence[JudgedTrial], symptom: Symptom, parts: Sequence[str] = ()
    ) -> FailedNode:
        last = bad[-1]
        on_gpus = Remedy.CHECK_COOLING if symptom is Symptom.SLOW else Remedy.CHECK_GPU
        remedy = on_gpus if parts else Remedy.CHECK_NODE
        is_on_links = any(Part.named(part).type == PartType.NVLINK for part in parts)
        if last.record.pair_rates or is_on_links:
            remedy = Remedy.CHECK_GPU_LINKS
        elif fault := last.record.path_fault:
            symptom, remedy = symptom_of(fault), fault.remedy
        return FailedNode(
            name=name,
            parts=tuple(map(Part.named, parts)),
            symptom=symptom,
            shortfall=shortfall_of(last.record, self.judgements[last.round][last.index]),
            seen=f"{self._why_bad(last.ref)}, in {len(bad)} of {self._trials_run[name]} trials.",
            remedy=remedy,
            evidence=tuple(trial.ref for trial in bad),
        )

    @cached_property
    def _trials_run(self) -> Counter[str]:
        return Counter(name for trial in self._trials for name in trial.record.nodes)

    def _certified(self, verdict: Verdict) -> tuple[Group, ...]:
        groups = self._groups if self._category.spans_nodes else ()
        good = (g for g in groups if self._tallies[g].has_passed(self._category.repeat_count))
        return certified(good, verdict.passed)
