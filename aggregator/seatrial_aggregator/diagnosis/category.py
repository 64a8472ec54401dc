"""One category of a run: who takes part, what to run next, and how it ends. All pure."""

from collections import Counter
from collections.abc import Iterable, Mapping

from seatrial_aggregator.diagnosis import rules
from seatrial_aggregator.diagnosis.burn_in.judge import BurnInStrategy
from seatrial_aggregator.diagnosis.diagnose import DiagnoseStrategy, rail_names
from seatrial_aggregator.diagnosis.earlier_runs import held_to_earlier_runs
from seatrial_aggregator.diagnosis.fixed_scale import FixedScaleStrategy
from seatrial_aggregator.diagnosis.progress import progress_of
from seatrial_aggregator.diagnosis.site import SiteStrategy
from seatrial_aggregator.diagnosis.storage.strategy import StorageStrategy
from seatrial_aggregator.diagnosis.strategy import Strategy, sharing
from seatrial_aggregator.diagnosis.workload_run import WorkloadRunStrategy, with_job_failures
from seatrial_aggregator.evidence.proof import Proof
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.storage import why_untestable
from seatrial_aggregator.model.model_size import why_model_cannot_train
from seatrial_aggregator.model.nvlink import imex_notes, why_without_imex, without_nvlink_partner
from seatrial_aggregator.model.planning import Node, Options, Outcome, Trial
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.records import Conclusion, FindingsByNode, Member, Rounds
from seatrial_aggregator.model.retest_command import Retest
from seatrial_aggregator.model.state import RunState, join_findings
from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.library import Recipe
from seatrial_catalog.results.faults import FailedNode, Symptom
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import OpenCause, OpenNode, Verdict, merge
from seatrial_catalog.spec.certification import Scale
from seatrial_catalog.spec.workloads import Workload
from seatrial_common.errors import counted
from seatrial_common.names import natural_key

_NO_GPU = (
    "its agent found no GPU, and never falls back to the CPU. See `seatrial check` on the node, "
    "or start the agent with --device cpu."
)
_NO_PARTNER = (
    "it needs a partner of the same hardware and zone, and none that has passed could be "
    "borrowed. Add a second node to the run, or test it alone with --test-scale intra-node."
)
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
    def __init__(self, run: RunState) -> None:
        assert run.admitted
        assert run.current
        self._run, self._state, self._category = run, run.current, run.current.category
        self._admitted, self._members = run.admitted, run.members
        self._findings = join_findings([run.admitted.findings, self._state.findings])
        self._setup_errors = dict(self._state.setup_errors)
        self._barred = dict.fromkeys(run.submitted.beyond_cap, "beyond maxNodes")
        self._barred |= run.admitted.excluded
        self._exempt = self._built_without_it()
        self._barred |= dict.fromkeys(self._exempt, "it does not apply")
        self._bar_unfit(run.admitted.findings)
        self._bar_too_few()
        self._bar_lone()
        self._sidelined, self._causes = dict(self._state.sidelined), dict(self._state.causes)
        self._set_aside_restarting_agents()
        self._nodes = self._planner_nodes()
        self.available = [node.name for node in self._nodes if not node.unavailable]
        self._references = References(self._category, run.admitted, self._state.rounds)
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
        targets = set(self._run.all_targets) - self._exempt
        trials = self._placed(conclusion.verdict)
        barred = [OpenNode(name=n, message=why) for n, why in self._barred.items() if n in targets]
        # A borrowed node answers for a fault that shows while it is here, and for no gap.
        findings = {n: f if n in targets else _faults(f) for n, f in self._findings.items()}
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
                faulted={name for name, found in self._findings.items() if _faults(found)},
                uplinks=uplinks,
            )
        if category.scale is Scale.DIAGNOSE:
            swept = self._rails_were_swept()
            return DiagnoseStrategy(references, nodes, rounds, uplinks, rails_were_swept=swept)
        return FixedScaleStrategy(references, nodes, rounds)

    def _rails_were_swept(self) -> bool:
        """Whether earlier categories of the run have loaded each NIC of these nodes on its own."""
        if self._category.rdma or any(
            one.conditions.own_limits for one in self._references.retested
        ):
            return False  # Only this category's own trials can release what it failed.
        earlier = (
            one
            for one in self._run.categories
            if one.conclusion and one.category.spans_nodes and not one.category.rdma
        )
        records = (record for state in earlier for each in state.rounds for record in each)
        ran = {
            (n, r.rail)
            for r in records
            if r.rail is not None and r.outcome is not Outcome.NOT_RUN
            for n in r.nodes
        }
        return all(
            (node.name, rail) in ran
            for node in self._nodes
            for rail in node.usable_rails
            if not node.unavailable
        )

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
                    f"its agent restarted or went away in {times} rounds, so it was set aside. "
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

    def _built_without_it(self) -> set[str]:
        """By their hardware, since a fault may hide from one node what its peers show."""
        if not (needs := self._category.needs):
            return set()
        members = self._members.values()
        has_it = {m.inventory.hardware for m in members if needs in m.inventory.features}
        return {member.name for member in members if member.inventory.hardware not in has_it}

    def _bar_unfit(self, probed: FindingsByNode) -> None:
        earlier = {
            node.name: f"it already failed {state.category.name}"
            for state in self._run.categories
            for node in (state.conclusion.verdict.failed if state.conclusion else ())
            # A slow node can still be measured alone, but it would spoil a group.
            if self._category.spans_nodes or node.symptom is Symptom.FINDING
        }
        for name, member in self._members.items():
            if name in self._exempt:
                continue
            if _faults(probed.get(name, ())):
                self._barred[name] = "it failed its probes"
            elif name in earlier:
                self._barred[name] = earlier[name]
            elif self._category.runs_trials and (why := _cannot_run(self._category, member)):
                self._barred[name] = self._setup_errors[name] = why

    def _bar_too_few(self) -> None:
        fit = [member for member in self._members.values() if member.name not in self._barred]
        alike = Counter(member.kind for member in fit)
        for member in fit if self._category.job else ():
            if why := why_model_cannot_train(self._category, member, alike[member.kind]):
                self._barred[member.name] = self._setup_errors[member.name] = why

    def _bar_lone(self) -> None:
        if self._category.runs_trials and self._category.spans_nodes:
            fit = [member for member in self._members.values() if member.name not in self._barred]
            self._barred |= without_nvlink_partner(self._category, fit)
            fit = [member for member in fit if member.name not in self._barred]
            alike = Counter(member.kind for member in fit)
            self._barred |= {member.name: _NO_PARTNER for member in fit if alike[member.kind] == 1}

    def _planner_nodes(self) -> list[Node]:
        members = [member for member in self._members.values() if member.name not in self._barred]
        mixed = len({member.device for member in members}) > 1
        nodes = []
        for member in sorted(members, key=lambda member: natural_key(member.name)):
            inventory = member.inventory
            ranks = ranks_per_node(self._category, member)
            uses_all_gpus = member.device == "cpu" or ranks == len(inventory.gpus)
            # Only an agent can confine a trial to one rail.
            by_rail = uses_all_gpus and len(inventory.rails) > 1 and not self._category.job
            nics = rail_names(member) if by_rail else ()
            nics = inventory.with_rdma_rails().rail_nics if self._category.rdma else nics
            uses_nvlink = self._category.enable_mnnvl is not False and not self._category.rdma
            faulted = "it failed its probes" if _faults(self._findings.get(member.name, ())) else ""
            node = Node(
                member.name,
                domains=member.domains,
                hardware=inventory.hardware,
                zone=f"{member.zone} {member.device}".strip() if mixed else member.zone,
                rails=len(nics),
                nics=nics,
                mnnvl=(uses_nvlink and inventory.nvlink_domain) or "",
                borrowed=member.borrowed,
                unavailable=self._sidelined.get(member.name, faulted),
            )
            nodes.append(node)
        return nodes

    def _by_probes(self) -> Conclusion:
        members = [
            m for m in self._members.values() if m.name not in self._barred and not m.borrowed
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
            OpenNode(name=node.name, message="not set up to run it")
            if self._setup_errors.get(node.name) == cause
            else node
            for node in verdict.untested
        )
        error = f"{self._category.name} cannot start on {counted(count, 'node')}: {cause}"
        return verdict.model_copy(update={"setup_error": error, "untested": untested})


def recipe_for(category: Category, member: Member) -> Recipe:
    recipe = category.recipe(member.device)
    assert recipe is not None
    return recipe


def ranks_per_node(category: Category, member: Member) -> int:
    if category.rdma or category.storage or category.site:
        return 1
    if member.device != "cpu":
        return min(len(member.inventory.gpus), category.gpus_per_node or len(member.inventory.gpus))
    reduces = category.cpu and _is_between_gpus(category.cpu.workload)
    needs_a_partner = reduces and not category.spans_nodes
    return max(category.gpus_per_node or 1, 2 if needs_a_partner else 1)


def probe_verdict(
    findings: Mapping[str, Iterable[Finding]], *, otherwise_passed: Iterable[str]
) -> Verdict:
    """A probe's fault fails its node, and what a probe could not measure keeps it from passing."""
    failed, undecided, passing = [], [], set(otherwise_passed)
    for name, found in findings.items():
        if faults := _faults(found):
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


def _cannot_run(category: Category, member: Member) -> str | None:
    if not (recipe := category.recipe(member.device)):
        return f"the category does not run on --device {member.device}."
    if category.storage:
        return why_untestable(category, member)
    ranks = ranks_per_node(category, member)
    if ranks == 0:
        return _NO_GPU
    if ranks < (category.gpus_per_node or 0):
        return f"gpusPerNode asks for {category.gpus_per_node} GPUs, and such nodes have {ranks}."
    if ranks == 1 and _is_between_gpus(recipe.workload) and not category.spans_nodes:
        return "a collective inside one node needs two GPUs."
    if category.rdma and not member.inventory.fabric_ports:
        return "it has no RDMA port. For a software device, start its agent with --soft-roce."
    if recipe.workload.nvlink_pairs and member.device != "cpu" and not member.inventory.has_nvlink:
        return "NVLink does not join each of its GPUs to every other."
    return why_without_imex(category, member)


def _is_between_gpus(workload: Workload) -> bool:
    return bool(workload.collective or workload.burn_in or workload.nvlink_pairs)


def _faults(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status is Status.FAIL]


def _quote(findings: list[Finding]) -> str:
    more = len(findings) - _MOST_QUOTED
    quoted = [finding.summary for finding in findings[:_MOST_QUOTED]]
    return " ".join(quoted + [f"And {more} more findings."] * (more > 0))
