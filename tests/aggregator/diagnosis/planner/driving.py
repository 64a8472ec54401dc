"""Drives the planner to a verdict, checking on the way what must hold of every run."""

from dataclasses import dataclass
from random import Random

from benchmarks.isolation_lib.cluster import Cluster, Faults, Physics
from seatrial_aggregator.diagnosis.planner import plan
from seatrial_aggregator.model.planning import Node, Options, Outcome, TrialResult
from seatrial_catalog.results.verdict import Verdict

QUIET = Physics(chance=0)


def fleet(*racks, **fields):
    """Nodes n0, n1... in racks of these sizes."""
    places = [f"rack-{rack}" for rack, size in enumerate(racks) for _ in range(size)]
    fields.setdefault("hardware", "h100")
    return [Node(f"n{index}", (rack,), **fields) for index, rack in enumerate(places)]


def unlabelled(count, **fields):
    return [Node(f"n{index}", hardware="h100", **fields) for index in range(count)]


def modelled(nodes, /, physics=QUIET, seed=0, **faults):
    return Cluster(nodes, Faults(**faults), physics, Random(seed)).run


def each(answer):
    """A cluster that answers each trial with an outcome, or with a bandwidth."""

    def result(trial):
        given = answer(trial)
        if isinstance(given, TrialResult):
            return given
        if isinstance(given, Outcome):
            return TrialResult(trial, given)
        return TrialResult(trial, Outcome.COMPLETED, given)

    return lambda trials: [result(trial) for trial in trials]


@dataclass
class Run:
    verdict: Verdict
    rounds: list

    @property
    def trials(self):
        return [result.trial for results in self.rounds for result in results]

    @property
    def failed(self):
        return {node.name: node.components for node in self.verdict.failed}

    @property
    def fabric(self):
        return [(fault.kind, fault.domains) for fault in self.verdict.fabric]

    def named(self, standing):
        return {node.name for node in getattr(self.verdict, standing)}


def diagnose(nodes, cluster, rounds=(), **options):
    options, rounds = Options(**options), list(rounds)
    while isinstance(answer := plan(nodes, options, rounds), list):
        check_round(nodes, options, answer)
        rounds.append(cluster(answer))
    check_verdict(nodes, rounds, answer)
    return Run(answer, rounds)


def check_round(nodes, options, trials):
    by_name = {node.name: node for node in nodes}
    names = [name for trial in trials for name in trial.nodes]
    assert trials
    if options.parallel_rails:
        uses = [(name, trial.rail) for trial in trials for name in trial.nodes]
        assert len(uses) == len(set(uses))
        assert all(names.count(name) == 1 for name, rail in uses if rail is None)
    else:
        assert len(names) == len(set(names))
    assert len(trials) <= (options.max_concurrent or len(trials))
    for trial in trials:
        members = [by_name[name] for name in trial.nodes]
        assert len(members) <= options.nodes_per_job
        assert len({(node.zone, node.hardware) for node in members}) == 1
        assert [node.domains for node in members] == sorted(node.domains for node in members)
        assert not any(node.unavailable for node in members)
        assert trial.rail is None or all(trial.rail < node.rails for node in members)
        assert trial.mnnvl is None or all(node.mnnvl for node in members)


def check_verdict(nodes, rounds, verdict):
    results = [result for results in rounds for result in results]
    mentioned = {name for result in results for name in result.trial.nodes}
    targets = ({node.name for node in nodes} | mentioned) - {n.name for n in nodes if n.borrowed}
    others = (*verdict.failed, *verdict.undecided, *verdict.untested)
    # A borrowed node is there only if it did badly.
    bad = {n.name for n in (*verdict.failed, *verdict.undecided)} - targets
    assert all(any(name in one.trial.nodes for one in results) for name in bad)
    assert sorted([*verdict.passed, *(node.name for node in others)]) == sorted(targets | bad)
    assert all(node.message for node in others)

    measured = [set(result.trial.nodes) for result in results if (result.bus_gbps or 0) > 0]
    assert set(verdict.passed) <= set().union(*measured)
    for group in verdict.certified_groups:
        assert set(group) <= set(verdict.passed)
        assert any(set(group) == ran & targets for ran in measured)
    for finding in (*verdict.failed, *verdict.fabric):
        assert finding.remedy
        assert len([rounds[ref.round][ref.trial] for ref in finding.evidence]) >= 2
    for node in verdict.failed:
        assert all(node.name in rounds[ref.round][ref.trial].trial.nodes for ref in node.evidence)
