"""Plans and judges a user's own workload at a fixed scale.

It may take a day and may have effects of its own, so it runs as often as it was asked to, and is
never retried to gather evidence. So it convicts no node, not even one that ran alone: the program
is the likelier culprit.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from seatrial_aggregator.diagnosis.explain import why_bad
from seatrial_aggregator.diagnosis.fixed_scale import FixedScaleStrategy
from seatrial_aggregator.diagnosis.grouping import Group, certified, form_groups
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.model.planning import Node, Outcome, Trial
from seatrial_aggregator.model.records import OF_THE_WORKLOAD, Conclusion, Rounds, TrialRecord
from seatrial_catalog.results.faults import TrialRef
from seatrial_catalog.results.verdict import OpenNode, Verdict
from seatrial_common.errors import counted

_MOST_SHOWN = 16


class WorkloadRunStrategy:
    def __init__(self, references: References, nodes: Sequence[Node], rounds: Rounds) -> None:
        category = references.category
        self._category, self._nodes, self._rounds = category, nodes, rounds
        self._is_unpinned = bool(category.job and category.job.placement == "Unpinned")
        self._size = (category.nodes_per_job or 2) if category.spans_nodes else 1
        self.judgements = FixedScaleStrategy(references, nodes, rounds).judgements
        self._passes: Counter[str] = Counter()
        self._good: list[Group] = []
        self._bad: list[TrialRef] = []
        for number, records in enumerate(rounds):
            for place, record in enumerate(records):
                if self.judgements[number][place].good and record.goodput_met is not False:
                    self._passes.update(record.nodes)
                    self._good.append(record.nodes)
                else:
                    self._bad.append(TrialRef(round=number, trial=place))
        self._spoiled = {name: ref for ref in self._bad for name in self._record(ref).nodes}

    def next_round(self) -> list[Trial]:
        if self._is_unpinned:
            done = self._bad or len(self._good) >= self._category.repeat_count
            # These stand in for the nodes that the scheduler will pick.
            return [] if done else list(map(Trial, self._groups()[:1]))
        trials: list[Trial] = []
        taken: set[str] = set()
        for group in self._groups():
            due = any(self._passes[name] < self._category.repeat_count for name in group)
            if due and taken.isdisjoint(group):
                trials.append(Trial(group))
                taken.update(group)
        return trials[: self._category.max_concurrent or None]

    def conclude(self) -> Conclusion:
        needed = self._category.repeat_count
        # The scheduler may pick other nodes each time.
        needed = 1 if self._is_unpinned and len(self._good) >= needed else needed
        passed = {name for name, n in self._passes.items() if n >= needed} - self._spoiled.keys()
        undecided: list[OpenNode] = []
        untested: list[OpenNode] = []
        picked = self._is_unpinned and self._rounds
        grouped = {name for group in self._groups() for name in group}
        for node in self._nodes:
            if ref := self._spoiled.get(node.name):
                ran = self._record(ref).outcome is not Outcome.NOT_RUN
                (undecided if ran else untested).append(self._open(node.name, ref, ran=ran))
            elif node.name not in passed and (node.name in self._passes or not picked):
                why = "its jobs did not all run" if node.name in grouped else self._too_few
                untested.append(OpenNode(name=node.name, message=node.unavailable or why))
        verdict = Verdict(
            passed=tuple(passed),
            undecided=tuple(undecided),
            untested=tuple(untested),
            certified_groups=certified(self._good if self._size > 1 else (), passed),
            setup_error=None if passed or undecided else self._why_nothing_ran(),
        )
        failures = [ref for ref in self._bad if has_failed(self._record(ref))]
        return Conclusion(
            verdict=verdict,
            judgements=self.judgements,
            failed_groups=tuple(dict.fromkeys([*failures, *self._bad]))[:_MOST_SHOWN],
            failed=bool(failures),
        )

    @property
    def _too_few(self) -> str:
        return f"the workload needs {counted(self._size, 'free node')} of one kind, and had fewer"

    def _groups(self) -> list[Group]:
        """A workload's shape is its own, so no group is made smaller to fit."""
        nodes = [
            replace(node, unavailable="it has failed") if node.name in self._spoiled else node
            for node in self._nodes
        ]
        free = [node for node in nodes if not node.unavailable]
        return [group for group in form_groups(free, self._category) if len(group) >= self._size]

    def _record(self, ref: TrialRef) -> TrialRecord:
        return self._rounds[ref.round][ref.trial]

    def _open(self, name: str, ref: TrialRef, *, ran: bool) -> OpenNode:
        record = self._record(ref)
        if not ran:
            return OpenNode(name=name, message=record.message)
        why = why_bad(record, self.judgements[ref.round][ref.trial])
        advice = "run it again with --test-scale diagnose" if self._size > 1 else "certify the node"
        message = f"its job did not pass ({why}). If the program itself is correct, {advice}."
        return OpenNode(name=name, message=message)

    def _why_nothing_ran(self) -> str | None:
        if self._bad:
            return self._record(self._bad[0]).message
        # With no node fit to run it, why they are unfit says more.
        return self._too_few if self._nodes and not self._groups() else None


def has_failed(record: TrialRecord) -> bool:
    """Whether the workload had its chance and failed, whatever that says about its nodes."""
    crashed = record.failure_log and record.failure_log.reason in OF_THE_WORKLOAD
    completed = record.outcome in (Outcome.COMPLETED, Outcome.NOT_RUN)
    return bool(crashed or record.missed or record.goodput_met is False or not completed)


def with_job_failures(conclusion: Conclusion, rounds: Rounds, *, own: bool) -> Conclusion:
    """A Job that is no evidence against any node still has a log that says why nodes did not pass.

    `own` is for a user's workload, which has failed if it ran nowhere without failing.
    """
    verdict = conclusion.verdict
    if (conclusion.failed_groups and not own) or not (verdict.untested or verdict.undecided):
        return conclusion
    logged = {
        record.failure_log.reason: TrialRef(round=number, trial=place)
        for number, records in enumerate(rounds)
        for place, record in enumerate(records)
        if record.failure_log
    }
    failed = own and not verdict.passed and any(reason in OF_THE_WORKLOAD for reason in logged)
    return conclusion.model_copy(
        update={
            "failed_groups": conclusion.failed_groups or tuple(logged.values()),
            "failed": conclusion.failed or failed,
        }
    )
