"""Runs each method on a case. The baselines see only pass or fail, by an ideal threshold."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.isolation_lib import nvcre, two_pass
from benchmarks.isolation_lib.rail_scenarios import RailCase
from benchmarks.isolation_lib.scenarios import Case
from seatrial_aggregator.diagnosis.planner import plan
from seatrial_aggregator.model.planning import Rounds, Trial, TrialResult
from seatrial_catalog.results.faults import FabricFault, FailedNode, Symptom
from seatrial_catalog.results.verdict import Verdict

_IDEAL_THRESHOLD = 0.9
"""Of the true healthy figure for that very group: between the noise and the mildest fault."""
_MOST_ROUNDS = 1000
"""Far more than any run takes, so that a planner which never ends is an error."""

AnyCase = Case | RailCase


@dataclass(frozen=True)
class Run:
    verdict: Verdict
    rounds: int
    results: Rounds = ()
    slowest_seconds: float = 0.0
    """The CPU time that the slowest round took to plan."""


def seatrial(case: AnyCase) -> Run:
    cluster, options = case.cluster(), case.options
    rounds: list[list[TrialResult]] = []
    slowest = 0.0
    while len(rounds) < _MOST_ROUNDS:
        nodes, start = case.labelled, time.process_time()
        answer = plan(nodes, options, rounds)
        slowest = max(slowest, time.process_time() - start)
        if not isinstance(answer, list):
            return Run(answer, len(rounds), rounds, slowest)
        rounds.append(cluster.run(answer))
    raise RuntimeError(f"no verdict after {_MOST_ROUNDS:,} rounds")


class PassFail:
    def __init__(self, case: AnyCase) -> None:
        self._case, self._cluster = case, case.cluster()
        self.rounds = self.tests = 0

    def __call__(self, groups: Sequence[Sequence[str]]) -> list[bool]:
        """One round. Groups that share a node wait for a later wave, which is not counted."""
        self.rounds += self._case.repeat_count
        self.tests += len(groups)
        waves: list[tuple[set[str], list[int]]] = []
        for index, group in enumerate(groups):
            wave = next((wave for wave in waves if wave[0].isdisjoint(group)), None)
            if wave is None:
                waves.append(wave := (set(), []))
            wave[0].update(group)
            wave[1].append(index)
        passed = [True] * len(groups)
        for _, indices in waves * self._case.repeat_count:
            results = self._cluster.run([Trial(tuple(groups[index])) for index in indices])
            for index, result in zip(indices, results, strict=True):
                threshold = _IDEAL_THRESHOLD * self._cluster.healthy_gbps(result.trial)
                passed[index] &= (result.bus_gbps or 0) >= threshold
        return passed


def _run_of(
    case: AnyCase, test: PassFail, blamed: Sequence[str], fabric: Sequence[FabricFault] = ()
) -> Run:
    failed = tuple(FailedNode(name=name, symptom=Symptom.CRASHES) for name in dict.fromkeys(blamed))
    passed = tuple({node.name for node in case.nodes} - set(blamed))
    return Run(Verdict(passed=passed, failed=failed, fabric=tuple(fabric)), test.rounds)


def nvcre_diagnose(case: AnyCase) -> Run:
    test = PassFail(case)
    blamed, faults = nvcre.diagnose({n.name: "/".join(n.domains) for n in case.labelled}, test)
    # It names two sets of nodes, which is credited as a path wherever they hold the planted one.
    fabric = [
        FabricFault(kind="path", nodes=_planted_pair(case, {*a, *b}) or (*a, *b)) for a, b in faults
    ]
    return _run_of(case, test, blamed, fabric)


def _planted_pair(case: AnyCase, nodes: set[str]) -> tuple[str, ...]:
    pairs = case.faults.pairs if isinstance(case, Case) else {}
    return next((tuple(pair) for pair in pairs if pair <= nodes), ())


def two_pass_pairing(case: AnyCase) -> Run:
    test = PassFail(case)
    kinds = dict.fromkeys(node.hardware for node in case.nodes)
    classes = [[node.name for node in case.nodes if node.hardware == kind] for kind in kinds]
    return _run_of(case, test, two_pass.scan(classes, test, case.random))


METHODS: dict[str, Callable[[AnyCase], Run]] = {
    "Seatrial": seatrial,
    "NVCRE diagnose": nvcre_diagnose,
    "Two-pass pairing": two_pass_pairing,
}
