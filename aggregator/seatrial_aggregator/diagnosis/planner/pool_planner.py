"""One pool's next round, and its verdict."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property

from seatrial_aggregator.diagnosis.engine import faults
from seatrial_aggregator.diagnosis.engine.graph import Kind
from seatrial_aggregator.diagnosis.engine.inference import Finding
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.planner.closing import Closing, largest_good_groups
from seatrial_aggregator.diagnosis.planner.coverage import Coverage
from seatrial_aggregator.diagnosis.planner.follow_ups import FollowUps
from seatrial_aggregator.diagnosis.planner.groups import GroupSearches
from seatrial_aggregator.diagnosis.planner.islands import IslandSearch
from seatrial_aggregator.diagnosis.planner.oversubscription import uplinks_in_doubt
from seatrial_aggregator.diagnosis.planner.pool import Pool
from seatrial_aggregator.diagnosis.planner.retests import Retests
from seatrial_aggregator.diagnosis.planner.round_builder import RoundBuilder
from seatrial_aggregator.diagnosis.planner.standing import Standing
from seatrial_aggregator.diagnosis.planner.surveys import Surveys
from seatrial_aggregator.diagnosis.planner.sweeps import Sweeps
from seatrial_aggregator.diagnosis.planner.uplink_loads import UplinkLoads
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.topology.domains import common_domain
from seatrial_catalog.results.faults import FabricFault, FailedNode, Judge
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import OpenCause, OpenNode, Verdict
from seatrial_common.errors import listed

_SMALL_POOL = 8
"""A few faulty nodes can spoil every trial of one this small, until partners have changed twice."""


class PoolPlanner:
    def __init__(self, pool: Pool, barred: Collection[str], *, is_planned: bool) -> None:
        """`barred` nodes did not pass over NVLink, and so join no closing group."""
        self.pool, self.standing = pool, Standing(pool, is_planned=is_planned)
        self._barred, self._is_planned = barred, is_planned
        self._sweeps, self._uplinks = Sweeps(self.standing), UplinkLoads(self.standing)
        self._builder = RoundBuilder(self.standing)
        self._retests = Retests(self._builder)
        self._coverage, self._follow_ups = Coverage(self._retests), FollowUps(self._retests)

    def next_trials(self) -> list[Trial]:
        pool, builder, sweeps, follow_ups = self.pool, self._builder, self._sweeps, self._follow_ups
        if all(pool.nodes[name].borrowed for name in pool.present):
            return []
        if self._runs_nowhere:
            if sweeps.done < (
                3 if self.pool.sweeps_by_rail or len(pool.nodes) <= _SMALL_POOL else 2
            ):
                sweeps.add_next(builder)
            return builder.trials
        if sweeps.are_due:
            if not self.pool.sweeps_by_rail:
                self._coverage.after_voids()
            sweeps.add_next(builder)
            self._retests.finish()
        if not builder.trials:
            self._settle()
        if not builder.trials:
            self._uplinks.add_trials(builder)
        if not builder.trials:
            for group in self._closing.wanted:
                builder.add(group)
            if builder.trials:
                follow_ups.pair_off_failed()
            else:
                self._groups.add_trials(builder, can_wait=True)
        return builder.trials

    def _settle(self) -> None:
        """In the order in which they get their pick of the nodes."""
        builder, sweeps, follow_ups = self._builder, self._sweeps, self._follow_ups
        surveys = Surveys(self._retests)
        self._coverage.after_voids()
        self._islands.add_trials(builder)
        sweeps.add_controls(builder)
        surveys.send_lone_flows()
        follow_ups.settle_doubts()
        follow_ups.compare_failed()
        self._coverage.prove_the_rest(every_rail=self.pool.sweeps_by_rail)
        sweeps.add_laggards(builder)
        surveys.weigh_scatter()
        follow_ups.after_a_failed_group()
        if self._groups.suggest_bad_routes:
            surveys.sweep_again()
        self._groups.add_trials(builder, can_wait=False)
        self._retests.finish()
        if builder.trials or sweeps.wants_peer_groups():
            self._groups.add_trials(builder, can_wait=True)
            surveys.rerun_slow_routes()
            follow_ups.watch(everything=self.pool.is_parallel)
            sweeps.add_peer_groups(builder)

    def verdict(self) -> Verdict:
        pool, standing, closing_trial = self.pool, self.standing, self._is_planned
        setup_error = self._setup_error()
        failed = {} if setup_error else standing.failed
        did_badly = failed.keys() | standing.wrong_data.keys()
        targets = [n for n, node in pool.nodes.items() if not node.borrowed or n in did_badly]
        doubts = self._doubts()
        passed, undecided, untested = [], [], []
        for name in (name for name in targets if name not in failed):
            doubt = doubts.get(name)
            if why := self._why_untested(name, is_set_up=not setup_error):
                untested.append(OpenNode(name=name, message=why))
            elif doubt:
                message = f"{doubt.message} {pool.absent.get(name, '')}".rstrip()
                undecided.append(doubt.model_copy(update={"message": message}))
            else:
                passed.append(name)

        passing = set(passed)
        ran_well = self._closing.certified
        if not closing_trial:
            ran_well = largest_good_groups(pool.large, passing | (pool.nodes.keys() - set(targets)))
        certified = (
            tuple(name for name in group if name in passing)
            for group in ran_well
            if all(name in passing or pool.nodes[name].borrowed for name in group)
        )
        return Verdict(
            passed=tuple(passed),
            failed=tuple(self._failure(name) for name in targets if name in failed),
            undecided=tuple(undecided),
            untested=tuple(untested),
            certified_groups=tuple(filter(None, certified)),
            fabric=() if setup_error else tuple(self._fabric()),
            setup_error=setup_error,
            notes=() if setup_error else tuple(self._notes()),
            unloaded_uplinks=self._uplinks.spared() if closing_trial else None,
            oversubscribed=tuple(filter(None, (tier.measured for tier in pool.facts.tiers))),
            noise=round(pool.facts.noise, 3) if pool.facts.is_noisy else None,
        )

    @cached_property
    def _islands(self) -> IslandSearch:
        return IslandSearch(self.standing)

    @cached_property
    def _groups(self) -> GroupSearches:
        return GroupSearches(self.standing)

    @cached_property
    def _closing(self) -> Closing:
        return Closing(self.standing, {*self._barred, *self._islands.unplaced, *self._unproven})

    @cached_property
    def _unproven(self) -> dict[str, str]:
        """Why, for each node that lacks a good trial which it needs."""
        unproven, every_rail = {}, self.pool.sweeps_by_rail
        for name in self.pool.nodes:
            if rails := self._coverage.unproven_rails(name, every_rail=every_rail):
                nics = listed(map(self.pool.nodes[name].nic, rails))
                unproven[name] = f"It has had no good trial on {nics}. Run it again."
            elif self._coverage.lacks_all_rails(name):
                unproven[name] = "It has had no good trial on all its rails together. Run it again."
        return unproven

    @property
    def _runs_nowhere(self) -> bool:
        """A launcher's word that a partner is good is a sign that the workload does run."""
        pool = self.pool
        is_vouched = pool.nvlink or any(node.borrowed for node in pool.nodes.values())
        return bool(pool.graph.trials) and not (
            pool.has_run or is_vouched or self.standing.wrong_data
        )

    def _setup_error(self) -> str | None:
        bad = self.pool.graph.odd
        if not self._runs_nowhere or len({trial.round for trial in bad}) < 2:
            return None
        return (
            f"All {len(bad)} trials {faults.symptom(bad)}, so no node is blamed. Likely causes: "
            "the wrong interface in NCCL_SOCKET_IFNAME, a firewall between the nodes, fabrics that "
            "are not joined, no access to the RDMA devices, or a workload that cannot start. Read "
            "one trial's log."
        )

    def _doubts(self) -> dict[str, OpenNode]:
        """Later reasons are the more telling, and replace earlier ones."""
        pool, standing, why = self.pool, self.standing, dict[str, str]()
        if self._is_planned:
            why |= self._uplinks.doubts()
            for group in self._closing.wanted:
                why |= dict.fromkeys(group, "The run ended before its closing trial.")
            for group in self._closing.never_ran:
                why |= dict.fromkeys(group, "Its closing group trial gave no result.")
        if any(tier.wants_controls for tier in pool.facts.tiers):
            unknown = "Traffic between racks was slow under load, and was not tried without it."
            why |= dict.fromkeys(pool.nodes, unknown)
        for uplink in uplinks_in_doubt(pool.facts.tiers):
            why |= dict.fromkeys(
                pool.graph.members.get(uplink, ()),
                f"The uplink of {uplink[-1]} was slow under load, and no other was loaded enough "
                "to show whether that is by design. Run again with more nodes at once.",
            )
        why |= self._unproven | self._groups.doubts
        why |= dict.fromkeys(
            self._islands.unplaced,
            "Trials fail between parts of the fleet, and it is not known which part it is in.",
        )
        causes: dict[str, OpenCause] = dict.fromkeys(standing.wrong_data, OpenCause.WRONG_DATA)
        for name, trials in pool.small_of.items() if pool.facts.is_noisy else ():
            if name not in why and not any(map(self._has_firm_reference, trials)):
                why[name] = "Speeds varied too much to compare, and there is no floor or threshold."
                causes.setdefault(name, OpenCause.NOISY)
        why |= standing.held
        return {n: OpenNode(name=n, message=text, cause=causes.get(n)) for n, text in why.items()}

    def _has_firm_reference(self, trial: Observation) -> bool:
        floor = trial.result.floor_gbps or self.pool.options.floor_gbps
        return bool(trial.good and (floor or trial.judge is Judge.THRESHOLDS))

    def _why_untested(self, name: str, *, is_set_up: bool) -> str:
        pool, trials = self.pool, self.pool.graph.trials_of[name]
        if name in pool.absent:
            is_suspect = name in self.standing.held and any(trial.bad for trial in trials)
            return "" if is_suspect and is_set_up else pool.absent[name]
        if not is_set_up:
            return "The workload did not run on any node. See the set-up error."
        if pool.small_of[name] or any(trial.bad for trial in trials):
            return ""
        if len(pool.present) < pool.unit:
            return "No other node of its hardware and zone could run with it. Add one that passed."
        return "None of its trials gave a usable result."

    def _failure(self, name: str) -> FailedNode:
        failure = faults.failed_node(name, self.standing.failed[name], self.pool.graph)
        is_nvlink = self.pool.nvlink and failure.remedy is Remedy.CHECK_NODE
        return failure.model_copy(update={"remedy": Remedy.CHECK_NVLINK}) if is_nvlink else failure

    def _fabric(self) -> Iterator[FabricFault]:
        pool, standing = self.pool, self.standing
        for finding in (one for one in standing.fabric if one.is_sure):
            if finding.is_located or finding.element.kind is Kind.DOMAIN:
                for fault in faults.fabric_faults(finding, standing.inference):
                    is_nvlink = pool.nvlink and fault.kind == "unlocated"
                    update = {"remedy": Remedy.CHECK_NVLINK_SWITCHES} if is_nvlink else {}
                    yield fault.model_copy(update=update)
            else:
                yield self._either(finding)
        yield from (self._either(one) for one in standing.inference.findings if one.is_stuck)
        if standing.scatter_odds > 0 and not self._islands.unplaced:
            bad = standing.scattered
            seen = (
                f"{len(bad)} trials of different healthy nodes {faults.symptom(bad)}, which is "
                "more than chance allows, and no one part accounts for them."
            )
            domain = common_domain(pool.places(name for trial in bad for name in trial.nodes))
            yield faults.unlocated(bad, domain, seen, Remedy.CHECK_CONGESTION)
        yield from self._closing.faults

    def _either(self, finding: Finding) -> FabricFault:
        """There is a fault, and the trials cannot say in which of these parts."""
        pool, bad = self.pool, finding.evidence
        names = listed(faults.title(one, pool.graph) for one in finding.candidates)
        domain = common_domain(pool.places(self.standing.nodes_in(finding.element)))
        seen = f"{len(bad)} trials {faults.symptom(bad)}. They cannot tell these apart: {names}."
        return faults.unlocated(bad, domain, seen, Remedy.CHECK_RACK_SWITCHES)

    def _notes(self) -> Iterator[str]:
        standing = self.standing
        noted = standing.inference.explained.union(
            standing.scattered if standing.scatter_odds > 0 else ()
        )
        trusted = set(standing.trusted)
        left = [
            t
            for t in self.pool.graph.odd
            if t.bad and t not in noted and trusted.issuperset(t.nodes)
        ]
        repeats = Counter(trial.nodes for trial in left if trial.is_group and trial.is_slow)
        if low := [listed(group, most=3) for group, count in repeats.items() if count > 1]:
            yield f"These groups were often slower than others, cause unknown: {'; '.join(low)}."
        if once := [trial for trial in left if not trial.is_group]:
            trials = listed("+".join(trial.nodes) for trial in once)
            yield f"These trials {faults.symptom(once)} only once, so no node is blamed: {trials}."
