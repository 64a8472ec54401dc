"""What a finished category means for the fleet's state. Pure, and too slow for the event loop."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from seatrial_aggregator.evidence.proof import Proof
from seatrial_aggregator.evidence.recovery import (
    JudgedRounds,
    JudgedTrial,
    Places,
    ran_well,
    site_of,
)
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.model.check_results import CheckResult, FailureDetail
from seatrial_aggregator.model.conditions import (
    PARTNERS,
    FleetReference,
    Load,
    OpenCheck,
    RetestConditions,
)
from seatrial_aggregator.model.fabric_faults import OpenFabricFault, fault_id
from seatrial_aggregator.model.part_places import place_of
from seatrial_aggregator.model.records import Judgement, TrialRecord
from seatrial_aggregator.model.retest_command import Retest, nameable
from seatrial_aggregator.model.state import CategoryState, Judged, RunState
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.faults import FabricFault, FailedNode, Symptom
from seatrial_catalog.results.verdict import OpenCause, OpenNode
from seatrial_catalog.spec.certification import Scale

NOT_ITS_DOING = (OpenCause.NO_REFERENCE, OpenCause.UNMET_THRESHOLD)
_LOADED_DCGM_LEVEL = 3
"""The first that runs its stress tests."""


class NodeOutcome(NamedTuple):
    result: CheckResult
    conditions: RetestConditions | None = None
    """For a node that did badly, what its retest must meet."""


class CategoryOutcome:
    def __init__(
        self,
        run: RunState,
        state: CategoryState,
        at: datetime,
        faults: Iterable[OpenFabricFault],
        fleet: Places,
    ) -> None:
        """`faults` are those that were open before, and `fleet` is where all nodes sit."""
        assert run.admitted
        assert state.conclusion
        self.category, self._verdict = state.category, state.conclusion.verdict
        self._run, self._state, self.run_ended_at, self._fleet = run, state, at, fleet
        self._references = References(state.category, run.admitted, state.rounds)
        self._judgements = state.conclusion.judgements
        self.proof = Proof(self._references, state.rounds, self._judgements)
        self._retest = Retest.of(self._references.to_retest, run.submitted.topology_keys)
        self._blamed = {node.name for node in self._verdict.failed}
        self._places = {name: member.domains for name, member in run.members.items()}

        self.nodes = dict(self._node_outcomes())
        self._passed = set(self._verdict.passed)
        borrowed = {name for name, member in run.members.items() if member.borrowed}
        self._sound = self._passed | (borrowed - self.nodes.keys())
        # The probes opened those, and will close them.
        by_trials = (one for one in self._verdict.fabric if one not in run.admitted.dead_leaves)
        self.found = list(map(self._opened, by_trials))
        is_whole = state.category.spans_nodes and not state.conclusion.is_cut_short
        self.closes = {one.id for one in faults if is_whole and self._shows_gone(one)}
        self.references = list(self._new_references())

    def _node_outcomes(self) -> Iterator[tuple[str, NodeOutcome]]:
        """A node that ran nothing, or nothing that could be judged, keeps what it had."""
        verdict, proves = self._verdict, _what_it_proves(self.category)
        met = self._references.to_retest.thresholds or None
        # One object for all the nodes that passed alike.
        passed = cache(partial(self._result, "passed", thresholds=met))
        for name in verdict.passed:
            load, gap = self.proof.load_on(name), self.proof.gap(name)
            proven = proves if self.proof.shows_slow_links(name) else "load"
            yield name, NodeOutcome(passed(proves=proven, load=load, gap=gap))
        for failed in verdict.failed:
            yield failed.name, self._failure(failed)
        for node in verdict.undecided:
            if node.cause is OpenCause.CUT_SHORT:
                yield from self._if_it_ended_badly(node)
            elif node.cause not in NOT_ITS_DOING:
                yield node.name, self._doubt(node, self.proof.load_on(node.name))
        for node in verdict.untested:
            yield from self._if_it_ended_badly(node)

    def _if_it_ended_badly(self, node: OpenNode) -> Iterator[tuple[str, NodeOutcome]]:
        """As when no trial ran anywhere. That suspends an older pass until any new one."""
        unmet = self._references.misses_unmet
        if node.name in self.proof.ends_badly and any(
            not unmet(record) for record, _ in self._unexplained(node.name)
        ):
            yield node.name, self._doubt(node, None)

    def _failure(self, node: FailedNode) -> NodeOutcome:
        bad = self.proof.bad[node.name]
        conditions = self.proof.conditions_after(bad, self.proof.load_on(node.name))
        if bad and node.symptom is Symptom.SLOW and all(r.rail is not None for r, _ in bad):
            limits = (*conditions.limits, *self.proof.limits_from_low_trials(node.name))
            conditions = conditions.model_copy(update={"limits": limits})
        # A probe's fault is the node's in a group of any size, whatever trial it happened to be in.
        if self.category.scale is Scale.DIAGNOSE and node.symptom is not Symptom.FINDING:
            group = min((len(record.nodes) for record, _ in bad), default=0)
            conditions = conditions.model_copy(update={"group": group if group > PARTNERS else 0})
        inventory, cabled = self._run.members[node.name].inventory, node.switch_ports or ()
        detail = FailureDetail(
            symptom=node.symptom,
            shortfall=node.shortfall,
            seen=node.seen,
            remedy=node.remedy,
            places=tuple(place_of(part, inventory, cabled) for part in node.parts),
            node_serial=inventory.serial,
        )
        result = self._result(
            "failed",
            message=node.message,
            reason=node.reason,
            components=node.components,
            parts=node.parts,
            codes=node.codes,
            retest=self._retest.command([node.name]),
            detail=detail,
        )
        return NodeOutcome(result, conditions)

    def _doubt(self, node: OpenNode, load: Load | None) -> NodeOutcome:
        narrows = self.category.spans_nodes and not self.category.burn_ins
        retest = replace(self._retest, scale=Scale.DIAGNOSE) if narrows else self._retest
        result = self._result("undecided", message=node.message, retest=retest.command([node.name]))
        return NodeOutcome(result, self.proof.conditions_after(self._unexplained(node.name), load))

    def _unexplained(self, name: str) -> list[Judged]:
        return [one for one in self.proof.bad[name] if self._blamed.isdisjoint(one[0].nodes)]

    def _result(
        self, status: Literal["passed", "failed", "undecided"], **fields: Any
    ) -> CheckResult:
        return CheckResult(
            category=self.category.name,
            scale=self.category.scale,
            status=status,
            certification=self._run.name,
            # A pass ages from when it was measured, however long the rest of its run took.
            at=(status == "passed" and self._state.ended_at) or self.run_ended_at,
            **fields,
        )

    def _opened(self, fault: FabricFault) -> OpenFabricFault:
        site, members = (
            site_of(fault, self._places, self._rounds(set(self._places))),
            self._run.members,
        )
        bad = {id(one[0]): one for name in site.nodes for one in self._unexplained(name)}
        conditions = self.proof.conditions_after(
            list(bad.values()), self.proof.load_on(site.nodes[0])
        )
        leaf = fault.domains if fault.kind == "rail" else None
        behind = (name for name, own in self._fleet.items() if leaf and own[: len(leaf)] == leaf)
        to_retest = tuple(dict.fromkeys([*self._run.all_targets, *site.nodes]))
        return OpenFabricFault(
            id=fault_id(fault, site),
            # Its trials are in the run's report.
            fault=fault.model_copy(update={"evidence": ()}),
            site=site,
            others=tuple(sorted(set(behind).difference(site.nodes))),
            conditions=(conditions,),
            device=",".join(sorted({members[name].device for name in site.nodes})),
            saturated=not self._verdict.unloaded_uplinks,
            certification=self._run.name,
            at=self.run_ended_at,
            retest=self._retest.command(fault.nodes or nameable(to_retest)),
        )

    def _shows_gone(self, open_: OpenFabricFault) -> bool:
        fault, site, proof = open_.fault, open_.site, self.proof
        if not (tried := self._passed.intersection(site.nodes)):
            return False
        if fault.kind == "unlocated" and open_.saturated and self._verdict.unloaded_uplinks:
            return False
        checks = (OpenCheck(status="fabric", nodes=(), conditions=one) for one in open_.conditions)
        if owed := next((one for one in checks if one.is_retested_by(self.category)), None):
            too_easy = {name for name in tried if proof.gap_to(owed, name)}
        elif _what_it_proves(self.category) == "network" and self._has_controls(open_):
            too_easy = {n for n in tried if proof.gap(n) or not proof.shows_slow_links(n)}
        else:
            return False
        return ran_well(fault, site, self._places, self._rounds(self._sound - too_easy))

    def _has_controls(self, open_: OpenFabricFault) -> bool:
        """Another collective has nothing stored, so it needs trials that avoid the fault."""
        if open_.fault.kind not in ("rail", "unlocated"):
            return self.category.scale is Scale.DIAGNOSE
        affected = set(open_.site.nodes)
        by_floor = not any(one.limits or one.baseline for one in open_.conditions)
        good = (record for name in self._sound - affected for record in self.proof.good[name])
        return by_floor or any(affected.isdisjoint(record.nodes) for record in good)

    def _rounds(self, sound: set[str]) -> JudgedRounds:
        """A failed node's trials say nothing. A good one counts only among `sound` nodes."""
        is_all = len(sound) == len(self._places)
        return [
            [
                JudgedTrial(
                    record.nodes,
                    record.rail,
                    judgement.good if is_all or self._counts(record, judgement, sound) else None,
                )
                for record, judgement in zip(records, judged, strict=True)
            ]
            for records, judged in zip(self._state.rounds, self._judgements, strict=False)
        ]

    def _counts(self, record: TrialRecord, judgement: Judgement, sound: set[str]) -> bool:
        if judgement.good:
            return sound.issuperset(record.nodes)
        return self._blamed.isdisjoint(record.nodes)

    def _new_references(self) -> Iterator[FleetReference]:
        """Not from a run in which a threshold alone passed them."""
        blocked = {name for one in self.found for name in one.blocked}
        levels = {} if self.category.thresholds_only else self.proof.levels(self._passed - blocked)
        for (device, settings, _), level in levels.items():
            yield FleetReference(
                device=device,
                settings=settings,
                level=level,
                certification=self._run.name,
                at=self.run_ended_at,
            )


def outcomes_of(
    run: RunState, at: datetime, faults: Sequence[OpenFabricFault], fleet: Places
) -> list[CategoryOutcome]:
    return [
        CategoryOutcome(run.part(index), state, at, faults, fleet)
        for index, state in enumerate(run.binding)
        if state.conclusion
    ]


def _what_it_proves(category: Category) -> Literal["network", "load"] | None:
    if not (recipe := category.gpu or category.cpu):
        return None
    workload = recipe.workload
    if workload.site or workload.storage or workload.rdma:
        return None
    # Over NVLink, a collective may use no NIC at all.
    if category.spans_nodes and workload.collective and workload.collective.path != "nvlink":
        return "network"
    is_loaded = workload.dcgm.level >= _LOADED_DCGM_LEVEL if workload.dcgm else True
    return "load" if is_loaded else None
