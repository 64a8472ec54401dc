"""How far the fleet has come towards a suite."""

from collections.abc import Sequence

from seatrial_aggregator.fleet.questions.view import FleetView
from seatrial_aggregator.fleet.requirement import RequiredChecks, SharedNeeds
from seatrial_aggregator.model.listings import NodesInNeed, NodeSummary, SuiteProgress


def progress_of(view: FleetView, suite: str | None) -> tuple[SuiteProgress, ...]:
    names = [suite] if suite else dict.fromkeys([*view.required, *_longest_suite_run(view)])
    return tuple(
        _towards(RequiredChecks.among([name], view.known, flag="--suite"), view.nodes)
        for name in names
    )


def _towards(required: RequiredChecks, nodes: Sequence[NodeSummary]) -> SuiteProgress:
    lacking = {(check.category, check.scale): dict[str, None]() for check in required.checks}
    done, shared = 0, SharedNeeds(required)
    for node in nodes:
        needs = shared.of(node.certifications, node.device or "gpu", node.features or ())
        done += not needs and node.readiness != "not-ready"
        for need in needs:
            lacking[need.category, need.scale][node.name] = None
    return SuiteProgress(
        name=required.names[0],
        total_nodes=len(nodes),
        done=done,
        needs=tuple(
            NodesInNeed(category=category, scale=scale, nodes=tuple(names))
            for (category, scale), names in lacking.items()
            if names
        ),
        faulty=tuple(node.name for node in nodes if node.readiness == "not-ready"),
    )


def _longest_suite_run(view: FleetView) -> list[str]:
    """Of those whose every check some node has run, or a run under way is to run."""
    ran = {result.category for node in view.nodes for result in node.certifications}
    ran.update(category for run in view.runs for category in run.categories)
    kinds = {(node.device, node.features or ()) for node in view.nodes if node.device}
    lengths = {}
    for name, checks in view.known.items():
        wanted = {one.category for one in checks if any(one.applies_to(*kind) for kind in kinds)}
        if "/" not in name and wanted and wanted <= ran:
            lengths[name] = len(wanted)
    return [max(lengths, key=lengths.__getitem__)] if lengths else []
