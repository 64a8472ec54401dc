"""The rules of a verdict that hold for every category, whichever strategy ran its trials.

Each takes a conclusion and gives a more careful one. None of them passes or fails a node.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain

from seatrial_aggregator.diagnosis.explain import missed_thresholds
from seatrial_aggregator.evidence.proof import Proof
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.model.conditions import Gap
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import Admitted, Conclusion, Member, Rounds
from seatrial_aggregator.model.state import CategoryState
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.faults import Symptom, TrialRef
from seatrial_catalog.results.parts import NVLINK, PartType
from seatrial_catalog.results.verdict import OpenCause, OpenNode, Verdict, merge

_PROCESSORS = (PartType.GPU, PartType.CPU)
_OF_LOAD = (Symptom.SLOW, Symptom.PAUSES)


def with_wrong_data(conclusion: Conclusion, rounds: Rounds) -> Conclusion:
    """Wrong data is never chance, so the nodes that could have caused it do not pass."""
    verdict = conclusion.verdict
    blamed = {node.name for node in verdict.failed}
    doubts: dict[str, str] = {}
    for record in chain.from_iterable(rounds):
        if record.outcome is Outcome.CORRUPT and blamed.isdisjoint(record.nodes):
            seen_by = record.failure_log if record.corrupt_parts else None
            why = f"one of its trials gave wrong data ({record.message.rstrip('.')}). Run it again."
            doubts |= dict.fromkeys([seen_by.node_name] if seen_by else record.nodes, why)
    doubts |= {node.name: node.message for node in verdict.undecided if node.name in doubts}
    return _with_doubts(conclusion, doubts, OpenCause.WRONG_DATA)


def with_neighbours_required(
    conclusion: Conclusion, admitted: Admitted, proof: Proof
) -> Conclusion:
    """A node that ran only with other racks cannot be told from its own rack's switches."""
    verdict, members = conclusion.verdict, admitted.by_name
    ran = Counter(m.domains for name, m in members.items() if proof.good[name] or proof.bad[name])
    doubts = {
        node.name: f"{node.seen} No other node of its rack ran, so the fault may be in the node or "
        "in the rack's switches. Run it again with a node of that rack."
        for node in verdict.failed
        if node.symptom in (Symptom.SLOW, Symptom.CRASHES, Symptom.HANGS)
        and not any(part == NVLINK or part.type in _PROCESSORS for part in node.parts)
        and (rack := members[node.name].domains) in admitted.shared_racks
        and ran[rack] == 1
    }
    if not doubts:
        return conclusion
    return _with_blame_withdrawn(conclusion, doubts, None).model_copy(update={"failed": True})


def with_shared_nodes(conclusion: Conclusion, state: CategoryState) -> Conclusion:
    """Another job's load looks just like a slow node, or like a slow link between its nodes."""
    verdict, advice = conclusion.verdict, "Test it with --exclusive."
    doubts = {
        node.name: f"{node.seen} Another job was using it too. {advice}"
        for node in verdict.failed
        if node.name in state.shared and node.symptom in _OF_LOAD
    }
    fabric = []
    for fault in verdict.fabric:
        trials = [state.rounds[ref.round][ref.trial].nodes for ref in fault.evidence]
        shared = [nodes for nodes in trials if not state.shared.isdisjoint(nodes)]
        if fault.symptom in _OF_LOAD and 2 * len(shared) > len(trials):
            why = f"Its trials were slow while other jobs were using some of their nodes. {advice}"
            doubts = dict.fromkeys(set(chain(*trials)).intersection(verdict.passed), why) | doubts
        else:
            fabric.append(fault)
    if not doubts and len(fabric) == len(verdict.fabric):
        return conclusion
    verdict = verdict.model_copy(update={"fabric": tuple(fabric)})
    conclusion = conclusion.model_copy(update={"verdict": verdict})
    conclusion = _with_blame_withdrawn(conclusion, dict(sorted(doubts.items())), OpenCause.BUSY)
    return conclusion.model_copy(update={"failed": bool(conclusion.verdict.failed or fabric)})


def with_reboots(conclusion: Conclusion, state: CategoryState) -> Conclusion:
    """A reboot under load that nobody explained is never chance, so the node does not pass."""
    rebooted = (name for name, cause in state.causes.items() if cause is OpenCause.REBOOTED)
    doubts = {name: state.sidelined[name] for name in rebooted}
    return _with_doubts(conclusion, doubts, OpenCause.REBOOTED)


def with_unmet_thresholds(
    conclusion: Conclusion, references: References, rounds: Rounds
) -> Conclusion:
    """A threshold that no similar node meets fails the run, and condemns no node."""
    if not references.unmet:
        return conclusion
    judgements = [list(each) for each in conclusion.judgements]
    doubts: dict[str, str] = {}
    shown: dict[str, TrialRef] = {}
    for number, records in enumerate(rounds):
        for place, record in enumerate(records):
            if references.misses_unmet(record):
                was = judgements[number][place]
                judgements[number][place] = was.model_copy(update={"good": False})
                hardware = references.members[record.nodes[0]].inventory.hardware
                shown.setdefault(hardware, TrialRef(round=number, trial=place))
                why = (
                    f"{missed_thresholds(record, most=1)}. No similar node meets that either, so "
                    "none is blamed. Check the threshold, and then what the nodes share."
                )
                doubts |= dict.fromkeys(record.nodes, why)
    passed = {name: doubts[name] for name in conclusion.verdict.passed if name in doubts}
    return _with_doubts(conclusion, passed, OpenCause.UNMET_THRESHOLD).model_copy(
        update={
            "judgements": tuple(map(tuple, judgements)),
            "failed_groups": tuple(dict.fromkeys([*conclusion.failed_groups, *shown.values()])),
            "failed": True,
            "unmet_thresholds": references.unmet_metrics,
        }
    )


def with_references_required(
    conclusion: Conclusion, references: References, proof: Proof
) -> Conclusion:
    """On GPUs, a speed that nothing judged is no pass."""
    doubts = {
        name: f"nothing could judge its {metric}: there is no floor for it, no healthy similar "
        f"node in the run and no earlier pass. Add a similar node, or give --threshold '{metric} "
        ">= VALUE' or --baseline."
        for name in conclusion.verdict.passed
        if references.members[name].device != "cpu"
        and (metric := proof.metric_without_reference(name))
    }
    return _with_doubts(conclusion, doubts, OpenCause.NO_REFERENCE)


def with_open_checks(conclusion: Conclusion, references: References, proof: Proof) -> Conclusion:
    """A retest passes a node only against what it failed. An easier one says what it left open."""
    passed, gaps = set(conclusion.verdict.passed), defaultdict(list)
    for owed in references.retested:
        for name in filter(passed.__contains__, owed.nodes):
            if gap := proof.gap_to(owed, name):
                gaps[gap].append(name)
    unproven = {
        Gap.BELOW_EXPECTED: (
            OpenCause.BELOW_EXPECTED,
            "it is still below the speed that was expected of it when it did badly. If that speed "
            "no longer applies, run: seatrial nodes clear, or seatrial references reset",
        ),
        Gap.NO_HEALTHY_PEER: (
            OpenCause.NO_REFERENCE,
            "it was slower than its peers before, and no healthy peer was free to compare it with. "
            "Run it again when some are idle.",
        ),
    }
    for gap, (cause, why) in unproven.items():
        conclusion = _with_doubts(conclusion, dict.fromkeys(gaps.pop(gap, ()), why), cause)
    notes = tuple(
        f"{references.category.name}: this pass does not release {brief_ranges(names)}, as each "
        f"{gap.phrase}. `seatrial nodes show` gives the retest that does."
        for gap, names in gaps.items()
    )
    verdict = conclusion.verdict
    verdict = verdict.model_copy(update={"notes": (*verdict.notes, *notes)})
    not_released = tuple(sorted(set(chain(*gaps.values()))))
    return conclusion.model_copy(update={"verdict": verdict, "not_released": not_released})


def without_sound_borrowed(
    conclusion: Conclusion, members: Mapping[str, Member], proof: Proof
) -> Conclusion:
    """A borrowed node is in the verdict only if it did badly."""
    verdict, borrowed = conclusion.verdict, {n for n, one in members.items() if one.borrowed}
    blamed = {node.name for node in verdict.failed}

    def did_badly(node: OpenNode) -> bool:
        own = (record for record, _ in proof.bad[node.name] if blamed.isdisjoint(record.nodes))
        is_excused = node.cause in (OpenCause.UNMET_THRESHOLD, OpenCause.NO_REFERENCE)
        return node.cause is OpenCause.REBOOTED or (any(own) and not is_excused)

    groups = (tuple(n for n in group if n not in borrowed) for group in verdict.certified_groups)
    update = {
        "passed": tuple(name for name in verdict.passed if name not in borrowed),
        "undecided": tuple(n for n in verdict.undecided if n.name not in borrowed or did_badly(n)),
        "untested": tuple(node for node in verdict.untested if node.name not in borrowed),
        "certified_groups": tuple(filter(None, groups)),
    }
    return conclusion.model_copy(update={"verdict": verdict.model_copy(update=update)})


def _with_blame_withdrawn(
    conclusion: Conclusion, doubts: Mapping[str, str], cause: OpenCause | None
) -> Conclusion:
    verdict = conclusion.verdict
    failed = tuple(node for node in verdict.failed if node.name not in doubts)
    verdict = verdict.model_copy(update={"failed": failed})
    return _with_doubts(conclusion.model_copy(update={"verdict": verdict}), doubts, cause)


def _with_doubts(
    conclusion: Conclusion, doubts: Mapping[str, str], cause: OpenCause | None
) -> Conclusion:
    if not doubts:
        return conclusion
    undecided = tuple(OpenNode(name=n, message=why, cause=cause) for n, why in doubts.items())
    verdict = merge([Verdict(undecided=undecided), conclusion.verdict])
    return conclusion.model_copy(update={"verdict": verdict})
