"""A category at the diagnose scale: the planner's verdict, with what the logs add to it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from seatrial_aggregator.diagnosis import planner, rdma_faults, stragglers
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.explain import (
    NOBODY_BLAMED,
    missed_thresholds,
    symptom_of,
    why_bad,
)
from seatrial_aggregator.diagnosis.planner.ordering import in_rank_order
from seatrial_aggregator.diagnosis.planner_view import (
    judgement_of,
    outcome_of,
    results_of,
    void,
    went_well,
)
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import is_left_to_thresholds
from seatrial_aggregator.evidence.stragglers import culprits
from seatrial_aggregator.evidence.training import lost_time_unexplained
from seatrial_aggregator.model.conditions import PARTNERS
from seatrial_aggregator.model.planning import Node, Options, Outcome, Trial, TrialResult
from seatrial_aggregator.model.records import Conclusion, Judgement, Member, Rounds, TrialRecord
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.faults import FailedNode, TrialRef
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.results.verdict import OpenNode, Verdict, merge
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from seatrial_common.errors import counted


class DiagnoseStrategy:
    def __init__(
        self,
        references: References,
        nodes: Sequence[Node],
        rounds: Rounds,
        uplinks: Options,
        *,
        rails_were_swept: bool = False,
    ) -> None:
        category = references.category
        recipe = category.gpu or category.cpu
        is_collective = bool(recipe and recipe.workload.collective)
        # Thresholds are written for all rails together, so alone they cannot judge one.
        by_rail = is_collective and not is_left_to_thresholds(BUS_BANDWIDTH, category)
        self._options = replace(
            uplinks,
            repeat_count=category.repeat_count,
            min_group_size=category.min_group_size,
            max_concurrent=category.max_concurrent,
            nodes_per_job=category.nodes_per_job or len(nodes),
            pair_advantage=Options().pair_advantage * _pairs_head_start(category, rounds),
            parallel_rails=by_rail or bool(category.rdma),
            rails_were_swept=rails_were_swept,
            measures_slow_nodes=True,
        )
        self._references, self._members = references, references.members
        self._nodes, self._rounds = nodes, rounds
        # An earlier pass makes no borrowed node a witness. It must run well now, like the rest.
        self._as_targets = [replace(one, borrowed=False) if one.borrowed else one for one in nodes]

    @cached_property
    def _results(self) -> list[list[TrialResult]]:
        return results_of(self._rounds, self._references)

    @cached_property
    def _as_measured(self) -> planner.Case:
        return planner.Case(self._as_targets, self._options, self._results)

    @cached_property
    def _expected(self) -> list[list[Observation]]:
        return self._as_measured.observations()

    @cached_property
    def _only_lost_time(self) -> list[TrialRef]:
        """Trials that missed their goodput, with nothing else against them."""
        return [
            TrialRef(round=number, trial=place)
            for number, records in enumerate(self._rounds)
            for place, record in enumerate(records)
            if lost_time_unexplained(record) and self._expected[number][place].good
        ]

    @cached_property
    def _case(self) -> planner.Case:
        """A trial that can neither clear its nodes nor accuse them is given as one to repeat."""
        if not self._only_lost_time:
            return self._as_measured
        results = [list(each) for each in self._results]
        for ref in self._only_lost_time:
            results[ref.round][ref.trial] = void(results[ref.round][ref.trial])
        return planner.Case(self._as_targets, self._options, results)

    @cached_property
    def judgements(self) -> tuple[tuple[Judgement, ...], ...]:
        return tuple(
            tuple(judgement_of(*pair, self._references) for pair in zip(*both, strict=True))
            for both in zip(self._rounds, self._expected, strict=True)
        )

    def went_well(self) -> list[list[bool | None]]:
        """All that progress needs of the judgements, for a small part of the work."""
        both = zip(self._rounds, self._expected, strict=True)
        return [list(map(went_well, records, planned)) for records, planned in both]

    @cached_property
    def _answer(self) -> list[Trial] | Verdict:
        return self._case.plan()

    def next_round(self) -> list[Trial]:
        if all(node.borrowed or node.unavailable for node in self._nodes):
            return []
        if not self._rounds and (controls := self._controls()):
            return controls
        return [] if isinstance(self._answer, Verdict) else self._answer

    def _controls(self) -> list[Trial]:
        """Borrowed nodes run with each other first, or suspects might be in every trial.

        The planner tries every pair of a smaller pool by itself.
        """
        pools, size = defaultdict(list), self._options.min_group_size
        for node in self._nodes if len(self._nodes) > PARTNERS else ():
            if node.borrowed and not node.unavailable:
                pools[node.zone, node.hardware].append(node)
        groups = (
            tuple(node.name for node in pool[start : start + size])
            for pool in map(in_rank_order, pools.values())
            for start in range(0, len(pool) - size + 1, size)
        )
        return list(map(Trial, groups))[: self._options.max_concurrent or None]

    def conclude(self) -> Conclusion:
        answer = self._answer
        verdict = answer if isinstance(answer, Verdict) else self._case.conclude()
        bad = [
            TrialRef(round=number, trial=place)
            for number, judged in enumerate(self.judgements)
            for place, judgement in enumerate(judged)
            if judgement.good is False
        ]
        is_bad = set(bad).__contains__
        cases = [n.evidence for n in verdict.failed] + [fault.evidence for fault in verdict.fabric]
        shown = [ref for case in cases for ref in list(filter(is_bad, case))[-1:]]
        update: dict[str, object] = {"failed": tuple(map(self._detail, verdict.failed))}
        if verdict.setup_error and bad:
            shown.append(bad[-1])
            example = self._record(bad[-1]).message.rstrip(".")
            if all(self._record(ref).path_fault for ref in bad):
                update["setup_error"] = f"No node is blamed, as every trial had a {example}."
            elif example:
                update["setup_error"] = f"A trial ended with {example}. {verdict.setup_error}"
        conclusion = Conclusion(
            verdict=verdict.model_copy(update=update),
            judgements=self.judgements,
            failed_groups=tuple(dict.fromkeys(shown or self._unexplained(bad, verdict))),
        )
        return self._with_lost_time(stragglers.described(conclusion, self._rounds))

    def _with_lost_time(self, conclusion: Conclusion) -> Conclusion:
        """Say why the nodes that kept missing their goodput did not pass."""
        verdict = conclusion.verdict
        open_nodes = {node.name for node in (*verdict.undecided, *verdict.untested)}
        misses: dict[str, list[TrialRef]] = {}
        for ref in self._only_lost_time:
            for name in filter(open_nodes.__contains__, self._record(ref).nodes):
                misses.setdefault(name, []).append(ref)
        if not (repeated := {name: refs for name, refs in misses.items() if len(refs) > 1}):
            return conclusion
        reasons = {
            ref: f"({self._why_bad(ref)}). {NOBODY_BLAMED}"
            for ref in dict.fromkeys(refs[-1] for refs in repeated.values())
        }
        undecided = tuple(
            OpenNode(name=name, message=f"{len(refs)} of its trials were bad {reasons[refs[-1]]}")
            for name, refs in repeated.items()
        )
        return conclusion.model_copy(
            update={
                "verdict": merge([Verdict(undecided=undecided), verdict]),
                "failed_groups": tuple(
                    dict.fromkeys([*conclusion.failed_groups, *list(reasons)[:1]])
                ),
                "failed": True,
            }
        )

    def _why_bad(self, ref: TrialRef) -> str:
        return why_bad(self._record(ref), self.judgements[ref.round][ref.trial])

    def _record(self, ref: TrialRef) -> TrialRecord:
        return self._rounds[ref.round][ref.trial]

    def _unexplained(self, bad: Sequence[TrialRef], verdict: Verdict) -> Sequence[TrialRef]:
        return bad[-1:] if verdict.undecided or verdict.fabric else ()

    def _detail(self, node: FailedNode) -> FailedNode:
        evidence = [self._record(ref) for ref in node.evidence]
        own = [record for record in evidence if node.name in record.nodes]
        if any(one.node == node.name for record in own for one in culprits(record)):
            return node
        bad = [record for record in own if outcome_of(record) is not Outcome.COMPLETED]
        if bad and all(record.path_fault for record in bad) and (fault := bad[-1].path_fault):
            # To the planner these look like crashes, whose advice would be to check hardware.
            seen = f"In {counted(len(bad), 'trial')} with other nodes, {fault.phrase}."
            update = {"symptom": symptom_of(fault), "seen": seen, "remedy": fault.remedy}
            return node.model_copy(update=update)
        if self._references.category.rdma and not bad:
            return rdma_faults.described(
                node, self._rounds, self.judgements, self._members[node.name]
            )
        if caught := [record for record in bad if _corrupt_parts(node, record)]:
            # Its own replica or loss was the odd one, which says more than a rail can.
            names = [part for one in caught for part in _corrupt_parts(node, one)]
            notes = [caught[-1].message.rstrip(".")]
        else:
            nics = self._devices_behind(node, own) or node.components or _logged_nics(node, own)
            names = [*self._gpus_behind(node, bad), *nics]
            notes = [missed_thresholds(record) for record in own if record.missed][-1:]
            notes += [record.message.rstrip(".") for record in bad[-1:]]
        seen = " ".join([node.seen, *(f"Last trial: {note}." for note in notes if note)])
        member = self._members[node.name]
        parts = tuple(_part(name, member) for name in dict.fromkeys(names))
        node = node.model_copy(update={"seen": seen, "parts": parts})
        return rdma_faults.with_gpu_failures(node, bad, member)

    def _gpus_behind(self, node: FailedNode, bad: Sequence[TrialRecord]) -> list[str]:
        """A rail is a GPU and a NIC. Links have checksums, so wrong data suggests the GPU."""
        member = self._members[node.name]
        names = rail_names(member)
        return [
            f"GPU {member.inventory.rails[record.rail].gpu_index}"
            for record in bad
            if record.outcome is Outcome.CORRUPT
            and record.rail is not None
            and names[record.rail] in node.components
            and member.device != "cpu"
        ]

    def _devices_behind(self, node: FailedNode, own: Sequence[TrialRecord]) -> tuple[str, ...]:
        """EFA cannot pin a trial to a device, only to a GPU. The counters say which it used."""
        member = self._members[node.name]
        if member.inventory.fabric != "efa" or self._references.category.rdma:
            return ()
        names = rail_names(member)
        devices = {
            device
            for record in own
            if record.rail is not None and names[record.rail] in node.components
            for device in record.busiest_devices.get(node.name, ())
        }
        return (*node.components, *sorted(devices))


def _part(name: str, member: Member) -> Part:
    """A NIC may have any name, which only the node's inventory knows for one."""
    inventory = member.inventory
    is_nic = name in (*inventory.rail_nics, *(device for device, _ in inventory.fabric_ports))
    return Part(type=PartType.NIC, value=name) if is_nic else Part.named(name)


def _corrupt_parts(node: FailedNode, record: TrialRecord) -> tuple[str, ...]:
    is_its_account = record.failure_log and record.failure_log.node_name == node.name
    return record.corrupt_parts if is_its_account else ()


def rail_names(member: Member) -> tuple[str, ...]:
    """For NCCL, by rail number, with "" for a rail that has no NIC of its own."""
    inventory = member.inventory
    if inventory.fabric != "efa" or member.device == "cpu":
        return inventory.rail_nics
    both = zip(inventory.rails, inventory.rail_nics, strict=True)
    return tuple(nic and f"GPU {rail.gpu_index}" for rail, nic in both)


def _pairs_head_start(category: Category, rounds: Rounds) -> float:
    """Half of a pair's alltoall stays inside its nodes, and almost none of a large group's does."""
    recipe = category.gpu or category.cpu
    sweep = recipe.workload.collective if recipe else None
    if not sweep or sweep.collective is not Collective.ALLTOALL:
        return 1
    return 2 - 1 / max((r.ranks_per_node for records in rounds for r in records), default=1)


def _logged_nics(node: FailedNode, own: Sequence[TrialRecord]) -> tuple[str, ...]:
    """A NIC that one error names may be a bystander. One named with two partners is not."""
    named = {
        (clue.entity.value.partition("/")[0], frozenset(record.nodes))
        for record in own
        for clue in record.clues.get(node.name, ())
        if clue.entity and clue.entity.is_nic
    }
    return tuple(sorted(nic for nic, n in Counter(nic for nic, _ in named).items() if n > 1))
