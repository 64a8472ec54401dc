"""May a job start on these nodes? If anything is not known, it may not."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from seatrial_aggregator.fleet.questions.view import FleetView
from seatrial_aggregator.fleet.readiness import ReadinessCode, by_passes
from seatrial_aggregator.fleet.requirement import MissingPass, RequiredChecks, SharedNeeds
from seatrial_aggregator.model.gate import Gate, GateCode, HeldBack
from seatrial_aggregator.model.listings import FabricFaultSummary, NodeSummary
from seatrial_aggregator.topology.domains import Domain
from seatrial_catalog.results.verdict import Result
from seatrial_common.errors import listed

_Why = tuple[GateCode, str]


def judge(view: FleetView, require: Sequence[str] = (), max_age: float | None = None) -> Gate:
    demands = Demands(view, require, max_age)
    in_runs = dict(_in_runs(view))
    held_back = tuple(filter(None, (_held_back(one, demands, in_runs) for one in view.nodes)))
    faults = faults_between(view)
    result = Result.INCOMPLETE if held_back or not view.nodes else Result.PASSED
    return Gate(
        result=Result.FAILED if faults or any(one.is_faulty for one in held_back) else result,
        at=view.at,
        devices=view.devices,
        total_nodes=len(view.nodes),
        required=tuple(dict.fromkeys([*view.required, *require])),
        max_age_seconds=max_age,
        held_back=held_back,
        fabric_faults=faults,
        is_from_published_view=view.is_published or None,
    )


class Demands:
    """What the aggregator requires and what a request adds to it, both within the request's age."""

    def __init__(self, view: FleetView, require: Sequence[str], max_age: float | None) -> None:
        since = view.at - timedelta(seconds=max_age) if max_age else None
        self._usual = SharedNeeds(RequiredChecks.among(view.required, view.known), since)
        added = RequiredChecks.among(require, view.known)
        self._added = SharedNeeds(added, since) if require else None

    def unmet_by(self, node: NodeSummary) -> list[MissingPass]:
        about = node.certifications, node.device or "gpu", node.features or ()
        return [
            *(self._added.of(*about) if self._added else ()),
            *self._usual.of(*about, has_partner=not node.is_without_partner),
        ]


def faults_between(view: FleetView) -> tuple[FabricFaultSummary, ...]:
    places = {node.name: node.domains for node in view.nodes}
    return tuple(one for one in view.fabric_faults if _may_cross(one, places, view.place_of))


def _held_back(node: NodeSummary, demands: Demands, in_runs: dict[str, _Why]) -> HeldBack | None:
    needs, code, reason = demands.unmet_by(node), node.reason_code, node.reason
    categories = tuple(dict.fromkeys(need.category for need in needs))
    if code == ReadinessCode.FAILED:
        parts = dict.fromkeys(fault.part.name for fault in node.faults or () if fault.part)
        reason += f", for {listed(parts, most=3)}" if parts else ""
    elif node.readiness == "ready":
        if node.name in in_runs:
            code, reason = in_runs[node.name]
        elif not needs:
            return None
        elif all(old and not old.lapsed and not gap for _, _, old, gap in needs):
            code = GateCode.PASS_TOO_OLD
            reason = f"its pass of {listed(categories, most=3)} is too old"
        else:
            code, reason = GateCode.MISSING_PASS, by_passes(node.certifications, needs).reason
    return HeldBack(
        name=node.name,
        is_faulty=node.readiness == "not-ready",
        reason_code=code,
        reason=reason,
        needs=categories,
    )


def _in_runs(view: FleetView) -> Iterator[tuple[str, _Why]]:
    """A long run's verdicts take effect only at its end, and must not be passed over until then."""
    for node in (node for node in view.nodes if node.held_by and view.is_published):
        yield (
            node.name,
            (GateCode.IN_RUN, f"it is in the run {node.held_by}, whose result is not known"),
        )
    failing = GateCode.FAILING_IN_RUN
    for run in view.runs:
        if run.fabric_faults and len(view.nodes) > 1:
            why = f"{run.name} is still running, and has found: {listed(run.fabric_faults, most=3)}"
            yield from (
                (node.name, (failing, why)) for node in view.nodes if node.held_by == run.name
            )
        for name in run.failing_nodes:
            yield name, (failing, f"it has bad results in {run.name}, which is still running")


def _may_cross(
    fault: FabricFaultSummary, places: dict[str, Domain], place_of: Callable[[str], Domain]
) -> bool:
    concerned = places.keys() & fault.nodes
    if fault.blocks_nodes:
        return bool(concerned)
    if len(places) < 2:
        return False
    if fault.kind == "path":
        return len(concerned) == len(set(fault.nodes))
    if fault.kind == "boundary":
        return bool(concerned) and not any(places.keys() <= set(one) for one in fault.sides or ())
    domain = fault.domains or ()
    if fault.kind == "unlocated" and not domain:
        return bool(concerned)
    # The run that found it may have gone by other labels, which place no node here.
    is_placed = any(place_of(name)[: len(domain)] == domain for name in fault.nodes)
    unplaced = {name for name, own in places.items() if not (own and is_placed)}
    inside = concerned | {name for name, own in places.items() if own[: len(domain)] == domain}
    if not inside and not unplaced:
        return False
    if fault.kind == "uplink":
        return len(inside) < len(places) or not domain
    if fault.kind == "spine" and not unplaced:
        return len({own[: len(domain) + 1] for own in places.values()}) > 1
    return True
