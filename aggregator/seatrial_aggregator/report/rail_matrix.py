"""Each NIC's speed and state, from a category's single-rail trials and its verdict."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.report import CategoryReport, Report, TrialReport
from seatrial_aggregator.model.report_parts import RailCell, RailRow, RailState
from seatrial_aggregator.topology.domains import Domain
from seatrial_catalog.results.faults import FailedNode
from seatrial_catalog.results.health import Inventory

_Trials = dict[int, list[TrialReport]]
"""One node's, by rail."""


def rail_matrix(report: Report, category: CategoryReport) -> tuple[RailRow, ...]:
    """Empty for a category that measures no bandwidth, such as one of latency."""
    ran: dict[str, _Trials] = defaultdict(lambda: defaultdict(list))
    for trials in category.rounds:
        for trial in trials:
            if trial.outcome is Outcome.COMPLETED and trial.passed and not trial.bus_gbps:
                return ()
            if trial.rail is not None:
                for name in trial.nodes:
                    ran[name][trial.rail].append(trial)
    widths: dict[str, int] = defaultdict(int)
    for rack in report.topology:
        rails = (rail + 1 for name in rack.nodes for rail in ran.get(name, ()))
        widths[rack.hardware] = max(widths[rack.hardware], max(rails, default=0))
    blamed = _blamed(report, category, ran)
    whole = {node.name for node in category.verdict.failed if not node.parts}

    def is_explained(trial: TrialReport) -> bool:
        """It went badly with a part that is blamed, so it says nothing of the other end."""
        return trial.passed is False and any(
            name in whole or trial.rail in blamed.get(name, ()) for name in trial.nodes
        )

    def cell(name: str, rail: int) -> RailCell:
        own = blamed[name].get(rail)
        trials = ran[name][rail]
        if not own and name not in whole:
            trials = [trial for trial in trials if not is_explained(trial)]
        return _cell(trials, own)

    return tuple(
        RailRow(node=name, rails=tuple(cell(name, rail) for rail in range(widths[rack.hardware])))
        for rack in report.topology
        for name in filter(ran.__contains__, rack.nodes)
    )


def _blamed(
    report: Report, category: CategoryReport, ran: Mapping[str, _Trials]
) -> dict[str, dict[int, RailState]]:
    """By node and rail."""
    blamed: dict[str, dict[int, RailState]] = {}
    for rack in report.topology:
        blamed |= dict.fromkeys(rack.nodes, _bad_switches(category, rack.domains))
    for node in (node for node in category.verdict.failed if node.name in ran):
        nics = _bad_nics(node, (report.inventory or {}).get(node.name), ran[node.name])
        blamed[node.name] = blamed.get(node.name, {}) | dict.fromkeys(nics, RailState.BAD_NIC)
    return blamed


def _bad_switches(category: CategoryReport, rack: Domain) -> dict[int, RailState]:
    """By rail. A bad leaf hides whatever lies above it."""
    return {
        fault.rail: state
        for kind, state in (("uplink", RailState.BAD_UPLINK), ("rail", RailState.BAD_LEAF))
        for fault in category.verdict.fabric
        if fault.kind == kind and fault.rail is not None
        if rack[: len(fault.domains or ())] == (fault.domains or ())
    }


def _bad_nics(node: FailedNode, inventory: Inventory | None, ran: _Trials) -> Iterator[int]:
    """Where a trial cannot choose its NIC, as on EFA, a rail goes by the name of its GPU."""
    named = {name.partition("/")[0] for name in node.components}
    rails = (inventory.rails or inventory.with_rdma_rails().rails) if inventory else ()
    for number, rail in enumerate(rails):
        ran_badly = any(trial.passed is False for trial in ran.get(number, ()))
        if rail.nic in named or (ran_badly and f"GPU {rail.gpu_index}" in named):
            yield number


def _cell(trials: Sequence[TrialReport], blamed: RailState | None) -> RailCell:
    """A pair is as slow as its slower end, so a NIC's fastest trial owes the least to partners.

    A blamed part shows its middle bad trial, as it may be fast in others.
    """
    ran = sorted((one for one in trials if one.outcome is not Outcome.NOT_RUN), key=_speed)
    if not ran:
        return RailCell(blamed or RailState.UNMEASURED)
    good = [one for one in ran if one.passed]
    bad = [one for one in ran if one.passed is False]
    state = blamed or (RailState.GOOD if good else RailState.BAD if bad else RailState.UNJUDGED)
    shown = bad[(len(bad) - 1) // 2] if blamed and bad else (good or bad or ran)[-1]
    return RailCell(state, _speed(shown) or None, shown.expected_gbps)


def _speed(trial: TrialReport) -> float:
    return (trial.bus_gbps or 0) if trial.outcome is Outcome.COMPLETED else 0
