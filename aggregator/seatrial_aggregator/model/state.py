"""A run's state, folded from its steps. Resuming after a restart is folding them again."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from seatrial_aggregator.model import records
from seatrial_aggregator.model.fallback import with_fallback
from seatrial_aggregator.model.model_size import with_room_for_model
from seatrial_aggregator.model.nvlink import with_imex
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.records import (
    Conclusion,
    FindingsByNode,
    Judgement,
    Member,
    TrialRecord,
)
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.verdict import OpenCause

Judged = tuple[TrialRecord, Judgement]


@dataclass(frozen=True)
class CategoryState:
    category: Category
    began_at: datetime
    rounds: tuple[tuple[TrialRecord, ...], ...] = ()
    in_flight: tuple[Trial, ...] = ()
    """A round that was journalled and has no results yet."""
    attempts: int = 0
    """How often the round in flight has been dispatched."""
    sidelined: Mapping[str, str] = field(default_factory=dict)
    causes: Mapping[str, OpenCause] = field(default_factory=dict)
    """Why each was sidelined, where that has a name."""
    setup_errors: Mapping[str, str] = field(default_factory=dict)
    findings: FindingsByNode = field(default_factory=dict)
    shared: frozenset[str] = frozenset()
    conclusion: Conclusion | None = None
    ended_at: datetime | None = None

    def after(self, step: records.Step) -> "CategoryState":
        match step:
            case records.Sidelined():
                causes = dict.fromkeys(step.reasons, step.cause) if step.cause else {}
                # An agent that was given up for lost may turn out to have rebooted.
                newer = step.reasons if step.cause is OpenCause.REBOOTED else {}
                return replace(
                    self,
                    sidelined={**step.reasons, **step.setup_errors, **self.sidelined, **newer},
                    causes={**self.causes, **causes},
                    setup_errors={**step.setup_errors, **self.setup_errors},
                )
            case records.FaultsSeen():
                return replace(self, findings=join_findings([self.findings, step.findings]))
            case records.NodesShared():
                return replace(self, shared=self.shared.union(step.nodes))
            case records.RoundPlanned():
                return replace(self, in_flight=step.trials, attempts=self.attempts + 1)
            case records.RoundEnded():
                seen = join_findings([self.findings, *(one.findings for one in step.records)])
                rounds = (*self.rounds, step.records)
                return replace(self, rounds=rounds, in_flight=(), attempts=0, findings=seen)
            case records.CategoryEnded():
                return replace(self, conclusion=step.conclusion, ended_at=step.at, in_flight=())
        raise ValueError(f"{step.step} is not a step of a category")


@dataclass(frozen=True)
class RunState:
    submitted: records.Submitted
    admitted: records.Admitted | None = None
    categories: tuple[CategoryState, ...] = ()
    """Those that have begun."""
    stopped: str | None = None

    @property
    def name(self) -> str:
        return self.submitted.name

    @property
    def members(self) -> dict[str, Member]:
        return self.admitted.by_name if self.admitted else {}

    @property
    def all_targets(self) -> tuple[str, ...]:
        """Where the scheduler picks among them, only those that it has picked."""
        rounds = self.categories[0].rounds if self.submitted.is_unpinned and self.categories else ()
        picked = {name: None for trials in rounds for one in trials for name in one.nodes}
        return tuple(picked) or self.submitted.targets + self.submitted.beyond_cap

    @cached_property
    def unfit(self) -> set[str]:
        """The nodes that had failed their probes as the run began."""
        probed = self.admitted.findings if self.admitted else {}
        return {n for n, found in probed.items() if any(f.status is Status.FAIL for f in found)}

    @property
    def binding(self) -> tuple[CategoryState, ...]:
        """The categories whose verdicts bear on the fleet's state. A user's program has no say."""
        has_no_say = self.submitted.is_workload_run or self.submitted.is_advisory
        return () if has_no_say else self.categories

    @property
    def planned(self) -> tuple[Category, ...]:
        """All its categories, with those that have begun as they really run."""
        begun = (one.category for one in self.categories)
        return (*begun, *self.submitted.categories[len(self.categories) :])

    @property
    def current(self) -> CategoryState | None:
        last = self.categories[-1] if self.categories else None
        return last if last and not last.conclusion else None

    @property
    def next_category(self) -> Category:
        asked, run = self.planned[len(self.categories)], self.part(len(self.categories))
        fit = [run.members[name] for name in run.members.keys() - run.unfit]
        return with_fallback(asked, self.submitted.fallbacks, fit)

    @property
    def latest_part(self) -> "RunState":
        return self.part(len(self.categories) - 1)

    def part(self, index: int) -> "RunState":
        """The run as one of its categories sees it.

        In a run of what remains, that is the nodes which need the category, with the others that
        partner them as borrowed nodes. So each category is judged as if it were a run of its own.
        """
        submitted, admitted = self.submitted, self.admitted
        if submitted.needed_by is None or not admitted or admitted.partners is None:
            return self
        own, lent = set(submitted.needed_by[index]), set(admitted.partners[index])
        members = tuple(
            one.model_copy(update={"borrowed": one.name in lent})
            for one in admitted.members
            if one.name in own or one.name in lent
        )
        targets = {
            field: tuple(filter(own.__contains__, getattr(submitted, field)))
            for field in ("targets", "beyond_cap")
        }
        # Not a copy, which would keep the whole run's cached properties.
        fields = {name: getattr(admitted, name) for name in records.Admitted.model_fields}
        findings = {name: found for name, found in admitted.findings.items() if name in own}
        narrowed: dict[str, Any] = fields | {
            "members": members,
            "findings": findings,
            "partners": None,
        }
        return replace(
            self,
            submitted=submitted.model_copy(update=targets),
            admitted=records.Admitted.model_construct(**narrowed),
        )

    def after(self, step: records.Step) -> "RunState":
        match step:
            case records.Admitted():
                return replace(self, admitted=step)
            case records.Stopped():
                return replace(self, stopped=step.why)
            case records.CategoryEnded() if self.stopped:
                conclusion = step.conclusion.model_copy(update={"is_cut_short": True})
                step = step.model_copy(update={"conclusion": conclusion})
            case records.CategoryBegan():
                members = self.part(len(self.categories)).members.values()
                asked = self.next_category
                category = with_imex(asked, members, compute_domains=step.compute_domains)
                began = CategoryState(with_room_for_model(category, members), step.at)
                return replace(self, categories=(*self.categories, began))
        return replace(self, categories=(*self.categories[:-1], self.categories[-1].after(step)))


def replay(journalled: Iterable[str]) -> RunState:
    first, *rest = map(records.STEPS.validate_json, journalled)
    assert isinstance(first, records.Submitted)
    state = RunState(first)
    for step in rest:
        state = state.after(step)
    return state


def join_findings(sources: Iterable[FindingsByNode]) -> FindingsByNode:
    """Each node's findings that are not passes, the first of each kind about each part."""
    joined: dict[str, dict[object, Finding]] = {}
    for source in sources:
        for node, findings in source.items():
            for one in findings:
                if one.status is not Status.PASS:
                    joined.setdefault(node, {}).setdefault((one.status, one.code, one.entity), one)
    return {node: tuple(findings.values()) for node, findings in joined.items()}


def judged_trials(state: CategoryState) -> Iterator[Judged]:
    judgements = state.conclusion.judgements if state.conclusion else ()
    for trials, judged in zip(state.rounds, judgements, strict=False):
        yield from zip(trials, judged, strict=True)
