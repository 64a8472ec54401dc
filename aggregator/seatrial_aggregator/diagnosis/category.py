"""One category of a run: what to run next, and how it ends. All pure."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from seatrial_aggregator.diagnosis import rules
from seatrial_aggregator.diagnosis.burn_in.judge import BurnInStrategy
from seatrial_aggregator.diagnosis.diagnose import DiagnoseStrategy
from seatrial_aggregator.diagnosis.earlier_runs import held_to_earlier_runs
from seatrial_aggregator.diagnosis.fixed_scale import FixedScaleStrategy
from seatrial_aggregator.diagnosis.progress import progress_of
from seatrial_aggregator.diagnosis.roster import FAILED_PROBES, Roster, faults_in, recipe_for
from seatrial_aggregator.diagnosis.site import SiteStrategy
from seatrial_aggregator.diagnosis.storage.strategy import StorageStrategy
from seatrial_aggregator.diagnosis.strategy import Strategy, sharing
from seatrial_aggregator.diagnosis.workload_run import WorkloadRunStrategy, with_job_failures
from seatrial_aggregator.evidence.proof import Proof
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.round_cache import RoundCache
from seatrial_aggregator.model.nvlink import imex_notes
from seatrial_aggregator.model.planning import Options, Outcome, Trial
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.records import Conclusion, Rounds
from seatrial_aggregator.model.retest_command import Retest
from seatrial_aggregator.model.state import RunState, join_findings
from seatrial_catalog.results.faults import FailedNode, Symptom
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import OpenCause, OpenNode, Verdict, merge
from seatrial_catalog.spec.certification import Scale
from seatrial_common.errors import counted

_SHARED_CORES = (
    "CPU agents on one machine share its cores, so their speeds were not compared. To judge "
    "speed, give a threshold."
)
_NO_RACKS = (
    "Nodes with no known rack ran together, as if in one. Label them with seatrial.dev/rack, or "
    "set topologyKeys."
)
_ADVISORY = (
    "This run has options of its own and is outside the trusted namespaces, so it changes no "
    "node's readiness."
)
_MOST_QUOTED = 3
_LOSSES_TO_SET_ASIDE = 3
"""A rollout restarts an agent once, and a crash on top of that is bad luck."""


class CategoryJudge:
    def __init__(
        self, run: RunState, roster: Roster | None = None, cache: RoundCache | None = None
    ) -> None:
        """`roster` and `cache` save doing the same work again for every round."""
        assert run.admitted
        assert run.current
        self._run, self._state, self._category = run, run.current, run.current.category
        self._admitted, self._members = run.admitted, run.members
        self._roster = roster or Roster(run)
        self._findings = join_findings([run.admitted.findings, self._state.findings])
        self._setup_errors = {**self._state.setup_errors, **self._roster.setup_errors}
        self._sidelined, self._causes = dict(self._state.sidelined), dict(self._state.causes)
        self._set_aside_restarting_agents()
        out = {name: FAILED_PROBES for name, found in self._findings.items() if faults_in(found)}
        out |= self._sidelined
        self._nodes = [
            replace(node, unavailable=out[node.name]) if node.name in out else node
            for node in self._roster.nodes
        ]
        self.available = [node.name for node in self._nodes if not node.unavailable]
        self._references = References(self._category, run.admitted, self._state.rounds, cache)
        self._strategy = self._choose_strategy(sharing(self._category, run.admitted))

    def next_round(self) -> list[Trial]:
        return self._strategy.next_round() if self._category.runs_trials else []

    def progress(self, trials: list[Trial]) -> Progress:
        if isinstance(self._strategy, DiagnoseStrategy):
            return progress_of(self._run, trials, self._strategy.went_well())
        good = [[one.good for one in judged] for judged in self._strategy.judgements]
        progress = progress_of(self._run, trials, good)
        if progress.round and isinstance(self._strategy, BurnInStrategy):
            return progress.model_copy(update={"round": self._strategy.timed(progress.round)})
        return progress

    def conclude(self) -> Conclusion:
        conclusion = self._by_trials() if self._category.runs_trials else self._by_probes()
        targets = set(self._run.all_targets) - self._roster.exempt
        trials = self._placed(conclusion.verdict)
        reasons = self._roster.barred.items()
        barred = [OpenNode(name=name, message=why) for name, why in reasons if name in targets]
        # A borrowed node answers for a fault that shows while it is here, and for no gap.
        findings = {n: f if n in targets else faults_in(f) for n, f in self._findings.items()}
        if site := self._category.site:
            # Its strategy judges what it said, so that the retest is of this category.
            own = Part(type=PartType.CHECK, value=site.check)
            findings = {n: [one for one in f if one.entity != own] for n, f in findings.items()}
        probes = probe_verdict(findings, otherwise_passed=trials.passed)
        leaves = self._admitted.dead_leaves
        left_out = Verdict(untested=tuple(barred), fabric=leaves, notes=self._notes())
        verdict = self._with_switch_ports(merge([probes, left_out, trials]))
        outcomes = {record.outcome for records in self._state.rounds for record in records}
        if targets & self._setup_errors.keys() and outcomes <= {Outcome.NOT_RUN}:
            verdict = self._with_one_setup_error(verdict)
        passed = set(verdict.passed)
        on_wrong_path = any(
            record.path_fault and not passed.issuperset(targets.intersection(record.nodes))
            for records in self._state.rounds
            for record in records
        )
        return conclusion.model_copy(
            update={"verdict": verdict, "failed": conclusion.failed or on_wrong_path}
        )

    def _choose_strategy(self, uplinks: Options) -> Strategy:
        category, references, nodes = self._category, self._references, self._nodes
        rounds: Rounds = self._state.rounds
        if self._run.submitted.is_workload_run and category.scale is not Scale.DIAGNOSE:
            return WorkloadRunStrategy(references, nodes, rounds)
        if references.unmet:
            rounds = [list(map(references.for_blame, records)) for records in rounds]
        if category.storage:
            return StorageStrategy(references, nodes, rounds)
        if category.site:
            return SiteStrategy(references, nodes, rounds)
        if category.burn_ins:
            recipes = {node.name: recipe_for(category, self._members[node.name]) for node in nodes}
            return BurnInStrategy(
                references,
                nodes,
                rounds,
                plans={name: plan for name, r in recipes.items() if (plan := r.workload.burn_in)},
                faulted={name for name, found in self._findings.items() if faults_in(found)},
                uplinks=uplinks,
            )
        if category.scale is Scale.DIAGNOSE:
            swept = self._rails_were_swept()
            return DiagnoseStrategy(references, nodes, rounds, uplinks, rails_were_swept=swept)
        return FixedScaleStrategy(references, nodes, rounds)

    def _rails_were_swept(self) -> bool:
        # Only this category's own trials can release what it failed.
        owes_its_own = any(one.conditions.own_limits for one in self._references.retested)
        if self._category.rdma or owes_its_own:
            return False
        return self._roster.unswept.isdisjoint(self.available)

    def _by_trials(self) -> Conclusion:
        references, rounds = self._references, self._state.rounds
        is_users_own = self._run.submitted.is_workload_run
        conclusion = self._strategy.conclude()
        conclusion = rules.with_wrong_data(conclusion, rounds)
        conclusion = rules.with_reboots(conclusion, self._state)
        conclusion = held_to_earlier_runs(conclusion, references, rounds)
        proof = Proof(references, rounds, conclusion.judgements)
        if isinstance(self._strategy, DiagnoseStrategy):
            conclusion = rules.with_neighbours_required(conclusion, self._admitted, proof)
        if not isinstance(self._strategy, WorkloadRunStrategy):
            conclusion = rules.with_unmet_thresholds(conclusion, references, rounds)
        if not is_users_own:
            conclusion = rules.with_references_required(conclusion, references, proof)
            conclusion = rules.with_open_checks(conclusion, references, proof)
        conclusion = rules.with_shared_nodes(conclusion, self._state)
        conclusion = rules.without_sound_borrowed(conclusion, self._members, proof)
        if self._category.job:
            conclusion = with_job_failures(conclusion, rounds, own=is_users_own)
        return conclusion

    def _set_aside_restarting_agents(self) -> None:
        # Once a round, however many of its rails were in trials.
        lost = (dict.fromkeys(n for one in each for n in one.lost) for each in self._state.rounds)
        losses = Counter(name for names in lost for name in names)
        for name, times in losses.items():
            if times >= _LOSSES_TO_SET_ASIDE and name not in self._sidelined:
                self._causes[name] = OpenCause.AGENT_LOST
                self._sidelined[name] = (
                    f"its agent restarted or went away in {times} rounds, so it was left out. "
                    "Read that agent's log."
                )

    def _notes(self) -> tuple[str, ...]:
        ran = [record for records in self._state.rounds for record in records]
        shared = not self._category.thresholds and any(record.shared_cores for record in ran)
        rackless = self._category.scale is Scale.INTRA_RACK and any(
            not self._members[record.nodes[0]].domains for record in ran
        )
        notes = self._category.notes + tuple(imex_notes(self._category, self._members.values()))
        notes += (_ADVISORY,) * self._run.submitted.is_advisory
        return notes + (_SHARED_CORES,) * shared + (_NO_RACKS,) * rackless

    def _by_probes(self) -> Conclusion:
        members = [
            m
            for m in self._members.values()
            if m.name not in self._roster.barred and not m.borrowed
        ]
        nothing = "no probe applies to it, so nothing was measured"
        verdict = Verdict(
            passed=tuple(member.name for member in members if member.probed),
            untested=tuple(OpenNode(name=m.name, message=nothing) for m in members if not m.probed),
        )
        return Conclusion(verdict=verdict)

    def _placed(self, verdict: Verdict) -> Verdict:
        """With this category and its retest on each fault, and why each node was left open."""
        submitted, here = self._run.submitted, {"category": self._category.name}
        # A user's program changes no node's readiness. A built-in category confirms what it found.
        retest = Retest.of(self._references.to_retest, submitted.topology_keys)
        retest = Retest() if submitted.is_workload_run else retest
        job = submitted.scheduling.job if submitted.scheduling else None
        return verdict.model_copy(
            update={
                "failed": tuple(
                    node.model_copy(update=here | {"retest": retest.command([node.name], job)})
                    for node in verdict.failed
                ),
                "fabric": tuple(fault.model_copy(update=here) for fault in verdict.fabric),
                "undecided": tuple(map(self._with_cause, verdict.undecided)),
                "untested": tuple(map(self._with_cause, verdict.untested)),
            }
        )

    def _with_switch_ports(self, verdict: Verdict) -> Verdict:
        if not (wiring := self._admitted.wiring) or not (verdict.failed or verdict.fabric):
            return verdict
        domains = {name: member.domains for name, member in self._members.items()}
        return wiring.named_in(verdict, domains, {node.name: node.nics for node in self._nodes})

    def _with_cause(self, node: OpenNode) -> OpenNode:
        if node.cause:
            return node
        cause = self._causes.get(node.name)
        if not (why := self._run.stopped):
            return node.model_copy(update={"cause": cause}) if cause else node
        why = self._sidelined.get(node.name, why)
        return OpenNode(name=node.name, message=why, cause=cause or OpenCause.CUT_SHORT)

    def _with_one_setup_error(self, verdict: Verdict) -> Verdict:
        """Nothing ran. Say the commonest cause once, and not once for each node."""
        if verdict.passed or verdict.setup_error:
            return verdict
        ((cause, count),) = Counter(self._setup_errors.values()).most_common(1)
        untested = tuple(
            OpenNode(name=node.name, message="it is not set up to run this category")
            if self._setup_errors.get(node.name) == cause
            else node
            for node in verdict.untested
        )
        error = f"{self._category.name} cannot start on {counted(count, 'node')}: {cause}"
        return verdict.model_copy(update={"setup_error": error, "untested": untested})


def probe_verdict(
    findings: Mapping[str, Iterable[Finding]], *, otherwise_passed: Iterable[str]
) -> Verdict:
    """A probe's fault fails its node, and what a probe could not measure keeps it from passing."""
    failed, undecided, passing = [], [], set(otherwise_passed)
    for name, found in findings.items():
        if faults := faults_in(found):
            failed.append(
                FailedNode(
                    name=name,
                    parts=tuple(dict.fromkeys(fault.entity for fault in faults if fault.entity)),
                    symptom=Symptom.FINDING,
                    codes=tuple(dict.fromkeys(fault.code for fault in faults)),
                    seen=_quote(faults),
                    remedy=Remedy.FOLLOW_FINDING,
                )
            )
        elif name in passing and (gaps := [f for f in found if f.status is Status.UNKNOWN]):
            undecided.append(OpenNode(name=name, message=_quote(gaps)))
    return Verdict(failed=tuple(failed), undecided=tuple(undecided))


def _quote(findings: list[Finding]) -> str:
    more = len(findings) - _MOST_QUOTED
    quoted = [finding.summary for finding in findings[:_MOST_QUOTED]]
    return " ".join(quoted + [f"And {more} more findings."] * (more > 0))
