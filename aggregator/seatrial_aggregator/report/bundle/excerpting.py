"""A report cut down to what bears on some of its nodes."""

from collections.abc import Collection, Mapping, Set
from typing import TypeVar

from seatrial_aggregator.model.report import CategoryReport, Report
from seatrial_aggregator.report.bundle.aliases import Aliases
from seatrial_aggregator.report.category import STATUS_OF_RESULT
from seatrial_aggregator.report.digest import complete, judged_nodes
from seatrial_catalog.results.faults import FabricFault, FailedNode, TrialRef
from seatrial_catalog.results.scheduling import ANY_SLURM_JOB
from seatrial_catalog.results.verdict import Verdict
from seatrial_common.errors import InputError, listed, suggest

_Cited = TypeVar("_Cited", FailedNode, FabricFault)
_Moves = Mapping[str, Mapping[TrialRef, TrialRef]]
"""By category, where each trial that is kept now lies."""


def only_nodes(report: Report, names: Collection[str]) -> Report:
    """The fleet's figures stay as the reference."""
    known = judged_nodes(report.verdict)
    if unknown := sorted(set(names).difference(known)):
        raise InputError(
            f"--nodes: {report.name} has no {listed(unknown)}. {suggest(unknown[0], known)}"
        )
    chosen = set(names)
    topology = [
        group.model_copy(update={"nodes": own})
        for group in report.topology
        if (own := tuple(filter(chosen.__contains__, group.nodes)))
    ]
    # A burn-in repeats its categories, and a verdict cites the first that failed.
    cited_first = sorted(report.categories, key=lambda one: one.status != "Failed")
    moves = {category.name: _moves(category, chosen) for category in reversed(cited_first)}
    verdict = _verdict(report.verdict, chosen, moves)
    inventory = {name: parts for name, parts in (report.inventory or {}).items() if name in chosen}
    note = (
        f"This is an excerpt: {len(chosen):,} of the {report.total_nodes:,} nodes of a run whose "
        f"result was {report.result}. The table of measurements covers the whole run. Other nodes "
        "are called other-1, other-2 and so on, except the partners in a fault's evidence."
    )
    cut = report.model_copy(
        update={
            "result": verdict.result,
            "total_nodes": len(chosen),
            "borrowed_nodes": None,
            # A job's list of nodes names all the others.
            "scheduling": ANY_SLURM_JOB
            if report.scheduling and report.scheduling.job
            else report.scheduling,
            "failed_nodes": tuple(node.name for node in verdict.failed),
            "failed_node_details": tuple(d for d in report.failed_node_details if d.name in chosen),
            "verdict": verdict.model_copy(update={"notes": (note,)}),
            "topology": tuple(topology),
            "inventory": inventory or None,
            "findings": tuple(finding for finding in report.findings if finding.node in chosen),
            "categories": tuple(_category(one, chosen) for one in report.categories),
        }
    )
    named = chosen | _partners_in_evidence(cut)
    hidden = [name for name in (*known, *(report.borrowed_nodes or ())) if name not in named]
    cut = complete(Aliases(hidden, kept=named).applied_to(cut))
    # These nodes alone cannot retest the fabric, and the rest must not be named.
    faults = (
        f if f.kind == "node" else f.model_copy(update={"next_steps": ()}) for f in cut.faults
    )
    return cut.model_copy(update={"faults": tuple(faults)})


def _partners_in_evidence(report: Report) -> set[str]:
    """The other end of each pair that a fault cites, where a bad cable may have to be traced."""
    cited: list[FailedNode | FabricFault] = [*report.verdict.failed, *report.verdict.fabric]
    return {
        name
        for fault in cited
        for category in report.categories
        if category.name == fault.category
        for trial in category.trials_at(fault.evidence)
        if len(trial.nodes) == 2
        for name in trial.nodes
    }


def _moves(category: CategoryReport, chosen: Set[str]) -> dict[TrialRef, TrialRef]:
    return {
        TrialRef(round=number, trial=was): TrialRef(round=number, trial=now)
        for number, trials in enumerate(category.rounds)
        for now, was in enumerate(
            place for place, trial in enumerate(trials) if not chosen.isdisjoint(trial.nodes)
        )
    }


def _verdict(verdict: Verdict, chosen: Set[str], moves: _Moves) -> Verdict:
    def repointed(part: _Cited) -> _Cited:
        own = moves.get(part.category or "", {})
        return part.model_copy(
            update={"evidence": tuple(own[r] for r in part.evidence if r in own)}
        )

    # A fault of the fabric stays if these nodes felt it: a vendor must not be shown only half.
    fabric = [fault for fault in map(repointed, verdict.fabric) if fault.evidence]
    return Verdict(
        passed=tuple(name for name in verdict.passed if name in chosen),
        failed=tuple(repointed(node) for node in verdict.failed if node.name in chosen),
        undecided=tuple(node for node in verdict.undecided if node.name in chosen),
        untested=tuple(node for node in verdict.untested if node.name in chosen),
        fabric=tuple(fabric),
        setup_error=verdict.setup_error,
        oversubscribed=verdict.oversubscribed,
        noise=verdict.noise,
    )


def _category(category: CategoryReport, chosen: Set[str]) -> CategoryReport:
    verdict = _verdict(category.verdict, chosen, {category.name: _moves(category, chosen)})
    rounds = tuple(
        tuple(trial for trial in trials if not chosen.isdisjoint(trial.nodes))
        for trials in category.rounds
    )
    groups = tuple(g for g in category.failed_groups if not chosen.isdisjoint(g.nodes))
    return CategoryReport.model_validate(
        {
            **{name: getattr(category, name) for name in _ABOUT_NO_NODE},
            "status": STATUS_OF_RESULT[verdict.result],
            "jobs": sum(map(len, rounds)),
            "failed_groups": groups,
            "verdict": verdict,
            "rounds": rounds,
        }
    )


# What is not listed is left out, so that a field added later cannot leak the other nodes.
_ABOUT_NO_NODE = (
    "domain variant failure_reason runtime runtime_seconds test_scale nodes_per_job mnnvl env "
    "transport thresholds options measurements"
).split()
