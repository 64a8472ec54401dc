"""What the engine makes of a burn-in's intervals: who failed, who is suspected, what is left."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from seatrial_aggregator.diagnosis.blame import FORGIVEN, JudgedTrial, OwnAccounts, in_order, infer
from seatrial_aggregator.diagnosis.burn_in.degradation import FLAPPING
from seatrial_aggregator.diagnosis.burn_in.intervals import Intervals
from seatrial_aggregator.diagnosis.engine.inference import PURSUE, Finding, Inference
from seatrial_aggregator.diagnosis.engine.observations import Observation
from seatrial_aggregator.diagnosis.explain import shortfall_of
from seatrial_aggregator.diagnosis.grouping import Group
from seatrial_aggregator.model.planning import ClueSource, Node
from seatrial_catalog.results.faults import FailedNode, Symptom
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.errors import listed


@dataclass
class NodeRecord:
    """One node's intervals."""

    good: list[JudgedTrial] = field(default_factory=list)
    bad: list[JudgedTrial] = field(default_factory=list)
    unexplained: list[JudgedTrial] = field(default_factory=list)
    """The bad ones that no other node, failed or suspected, accounts for."""

    @property
    def ended_badly(self) -> bool:
        last_good = self.good[-1].round if self.good else -1
        return bool(self.unexplained) and self.unexplained[-1].round > last_good

    @property
    def has_run_well_in_a_group(self) -> bool:
        return any(len(trial.record.nodes) > 2 for trial in self.good)

    def partners_when_bad(self, name: str) -> list[str]:
        pairs = (one.record.nodes for one in self.unexplained if len(one.record.nodes) == 2)
        return list(dict.fromkeys(other for pair in pairs for other in pair if other != name))


class GroupFailures:
    def __init__(
        self,
        intervals: Intervals,
        nodes: Mapping[str, Node],
        *,
        homes: Sequence[Group],
        faulted: Collection[str],
    ) -> None:
        """`faulted` are the nodes that their own probes have failed."""
        self._intervals, self._nodes = intervals, nodes
        self._no_rack_is_shared = len({node.domains for node in nodes.values()}) == len(nodes)
        self.records = {name: NodeRecord() for name in nodes}
        for trial in intervals.trials:
            for name in trial.record.nodes:
                (self.records[name].good if trial.good else self.records[name].bad).append(trial)
        own = OwnAccounts(nodes, intervals.trials)
        self.failed = {name: self._own_fault(name, parts) for name, parts in own.failed.items()}
        self.doubted = {name: self._own_fault(name, parts) for name, parts in own.doubted.items()}
        """What each would fail for, if its part showed the same more often."""

        broken = {*faulted, *(n for n, f in self.failed.items() if f.symptom is Symptom.WRONG_DATA)}
        self._share_out(broken, self.failed)
        # Each home that keeps going wrong has a cause of its own, so a fault is that much likelier.
        troubles = sum(
            any(len(self.records[name].unexplained) > FORGIVEN for name in home) for home in homes
        )
        inference = infer(nodes, self._observations({*faulted, *self.failed}), troubles=troubles)
        sure = {name: finding for name, (finding, *_) in inference.failed.items()}
        blamed = {name: one for name, one in sure.items() if self._is_confirmed(one, inference)}
        suspected = _suspects(inference, blamed)
        self.suspects = suspected.keys() - self.failed.keys()
        """They stand out from their groups, and are not blamed."""
        self.has_intermittent_nodes = any(
            not one.hypothesis.is_steady and len(_in_small_trials(one)) > FORGIVEN
            for one in (*blamed.values(), *suspected.values())
        )
        self._share_out(broken | blamed.keys(), self.suspects | self.failed.keys())
        self.failed = {n: self._failure(n, one) for n, one in blamed.items()} | self.failed

    def _share_out(self, broken: Collection[str], unsound: Collection[str]) -> None:
        """Give each bad interval to the nodes that could have caused it.

        One that is only `unsound`, or whose link went down, never explains wrong data.
        """
        for record in self.records.values():
            record.unexplained = []
        self._causes: dict[JudgedTrial, tuple[str, ...]] = {}
        for trial in (one for one in self._intervals.trials if not one.good):
            nodes, log = trial.record.nodes, trial.record.failure_log
            causes = {name for name in nodes if name in broken}
            causes |= {log.node_name} if log and trial.record.corrupt_parts else set()
            if not trial.has_wrong_data:
                causes.update(name for name in nodes if name in unsound or _flapped(trial, name))
            self._causes[trial] = tuple(filter(causes.__contains__, nodes)) or nodes
            for name in self._causes[trial]:
                self.records[name].unexplained.append(trial)

    def _observations(self, failed: set[str]) -> Iterator[Observation]:
        if not self._causes:
            return
        for trial in self._intervals.trials:
            if trial.good:
                yield trial.observed(trial.record.nodes)
            elif nodes := tuple(name for name in self._causes[trial] if name not in failed):
                clues = tuple(clue for clue in trial.clues if not clue.is_first_hand)
                observation = trial.observed(nodes, clues)
                observation.may_need_its_size = observation.is_group and not any(
                    self.records[name].has_run_well_in_a_group for name in nodes
                )
                yield observation

    def _is_confirmed(self, finding: Finding, inference: Inference) -> bool:
        # A group's bad interval adds to the odds. It is no repeat: any of its nodes could claim it.
        own = list(_in_small_trials(finding))
        if not (self._intervals.anything_ran and inference.is_repeated(finding.hypothesis, own)):
            return False
        # With partners beyond its rack alone, it would also be bad across a faulty uplink.
        racks = ({self._nodes[name].domains for name in trial.nodes} for trial in own)
        return self._no_rack_is_shared or any(len(each) == 1 for each in racks)

    def _own_fault(self, name: str, parts: dict[str, list[JudgedTrial]]) -> FailedNode:
        wrong = {
            part: found
            for part, trials in parts.items()
            if (found := [trial for trial in trials if trial.is_wrong_data_of(name, part)])
        }
        if not wrong:
            return self._intervals.degradation.described(name, parts)
        trials = in_order(wrong)
        return FailedNode(
            name=name,
            parts=tuple(map(Part.named, wrong)),
            symptom=Symptom.WRONG_DATA,
            seen=f"{self._intervals.why_bad(trials[-1])}, in {len(trials)} intervals.",
            remedy=Remedy.CHECK_GPU,
            evidence=tuple(trial.ref for trial in trials),
        )

    def _failure(self, name: str, finding: Finding) -> FailedNode:
        record, rounds = self.records[name], {trial.round for trial in finding.hypothesis.fits}
        bad = [trial for trial in record.bad if trial.round in rounds]
        last, partners = bad[-1], record.partners_when_bad(name)
        company = f", among them with {listed(partners)}" if partners else ""
        logged = Counter(
            clue.part
            for trial in bad
            for clue in trial.clues
            if clue.node == name and clue.source is ClueSource.LOG
        )
        # A NIC that a few of the errors name may be a bystander.
        nics = sorted(nic for nic, times in logged.items() if times > len(bad) / 2)
        return FailedNode(
            name=name,
            parts=tuple(Part(type=PartType.NIC, value=nic) for nic in nics),
            symptom=last.record.outcome.symptom,
            shortfall=shortfall_of(last.record, self._intervals.judgement_of(last)),
            seen=f"bad in {len(bad)} of {len(record.good) + len(record.bad)} intervals{company} "
            f"({self._intervals.why_bad(last)}).",
            remedy=Remedy.CHECK_RAIL if nics else Remedy.CHECK_NODE,
            evidence=tuple(trial.ref for trial in bad),
        )


def _suspects(inference: Inference, blamed: Collection[str]) -> dict[str, Finding]:
    """The nodes that the engine doubts, and that a pair or a trial alone has singled out."""
    # However long the odds, a node that keeps being there is the best lead that its group has.
    likely = inference.findings + [
        one
        for one in inference.suspicions
        if one.odds > PURSUE or len(one.hypothesis.fits.keys() - inference.explained) > FORGIVEN
    ]
    cases = {one.element.place[0]: (one, _in_small_trials(one)) for one in likely}
    others: dict[Observation, list[set[Observation]]] = defaultdict(list)
    for _, trials in cases.values():
        for trial in trials:
            others[trial].append(trials)
    return {
        name: finding
        for name, (finding, trials) in cases.items()
        # A partner that was bad only beside one node says less than that node does.
        if trials and name not in blamed and not any(trials < o for t in trials for o in others[t])
    }


def _in_small_trials(finding: Finding) -> set[Observation]:
    return {trial for trial in finding.evidence if not trial.is_group}


def _flapped(trial: JudgedTrial, name: str) -> bool:
    return any(finding.code == FLAPPING for finding in trial.record.findings.get(name, ()))
