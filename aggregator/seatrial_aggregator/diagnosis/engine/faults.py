"""What the engine blamed, as a verdict's faults."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil
from statistics import median
from typing import Any

from seatrial_aggregator.diagnosis.engine.graph import Element, Graph, Kind, When
from seatrial_aggregator.diagnosis.engine.inference import Finding, Inference
from seatrial_aggregator.diagnosis.engine.observations import Observation, refs
from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.topology.domains import Domain
from seatrial_catalog.results.faults import FabricFault, FailedNode, Judge, Shortfall, Symptom
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.errors import counted

_MOST_EVIDENCE = 16
"""A rack's worth."""
_PHRASES = {
    Symptom.CRASHES: "crashed",
    Symptom.HANGS: "timed out",
    Symptom.WRONG_DATA: "returned wrong data",
}


def failed_node(name: str, findings: Sequence[Finding], graph: Graph) -> FailedNode:
    findings = sorted(findings, key=lambda one: (one.element.rail or 0, one.element.place))
    evidence = [trial for finding in findings for trial in finding.evidence]
    named = [one for one in findings if one.is_located and one.element.kind is not Kind.HOST]
    sentences = [_against_node(one, graph) for one in findings]
    rails = graph.rails_of(name)
    if any(one.element.kind is Kind.NIC for one in named):
        tried = {trial.rail for trial in graph.trials_of[name]}
        if untried := len(set(rails) - tried):
            sentences.append(f"{untried} of its {len(rails)} rails were not tried alone.")
    worst = max(findings, key=lambda one: one.odds)
    return FailedNode(
        name=name,
        parts=tuple(Part.named(_part_name(one, graph)) for one in named),
        seen=" ".join(sentences),
        remedy=_remedy(findings, named),
        **facts(evidence) | {"shortfall": _shortfall(_telling(worst))},
    )


def fabric_faults(finding: Finding, inference: Inference) -> Iterator[FabricFault]:
    """Two for an uplink that cannot be told from the one at its other end."""
    kind, domain, rail = finding.element
    graph, bad = inference.graph, _telling(finding)
    # A spine can spoil thousands of trials, and a sample from all its rounds says as much.
    sample = bad[:: ceil(len(bad) / _MOST_EVIDENCE)]
    fault = partial(FabricFault, rail=rail, **facts(bad) | {"evidence": refs(sample)})
    on_rail = "" if rail is None else f" on rail {rail}"
    tally, what = f"{len(bad)} of {_comparable(finding, bad)} trials", symptom(bad)
    match kind:
        case Kind.LEAF:
            seen = f"In {place(domain)}, {tally}{on_rail} {what}, and the other rails ran well."
            yield fault(kind="rail", domains=domain, seen=seen, remedy=Remedy.CHECK_LEAF)
        case Kind.UPLINK:
            twin = graph.twin_of(domain)
            for end, other in [(domain, twin), (twin, domain)] if twin else [(domain, ())]:
                seen = f"{tally} that left {place(end)}{on_rail} {what}, and those inside ran well."
                seen += f" They also crossed {place(other)}: it may be either end." if other else ""
                yield fault(kind="uplink", domains=end, seen=seen, remedy=Remedy.CHECK_UPLINK)
        case Kind.SPINE:
            parts = counted(len(graph.children[domain]), "domain")
            seen = f"{tally} between the {parts} of {place(domain)}{on_rail} {what}."
            yield fault(kind="spine", domains=domain, seen=seen, remedy=Remedy.CHECK_SPINE)
        case Kind.PATH:
            ends = tuple(name for name in graph.nodes if name in domain)
            seen = f"{tally} with both nodes {what}, and each ran well with other nodes."
            yield fault(kind="path", nodes=ends, seen=seen, remedy=Remedy.CHECK_ROUTE)
        case Kind.BOUNDARY:
            sides = sides_of(inference)
            seen = (
                f"The nodes fall into {len(sides)} islands that each run well inside. All "
                f"{len(bad)} trials between them were bad; most {what}."
            )
            yield fault(kind="boundary", sides=sides, seen=seen, remedy=Remedy.CHECK_BOUNDARY)
        case _:
            seen = (
                f"Trials throughout {place(domain)} {what}, whichever nodes took part, so it is "
                "uniformly slow or down and no node is blamed."
            )
            yield unlocated(finding.evidence, domain, seen, Remedy.CHECK_SHARED)


def sides_of(inference: Inference) -> tuple[tuple[str, ...], ...]:
    """In rank order, as is each side."""
    assert inference.pieces
    sides: dict[int, list[str]] = {}
    for name in inference.graph.nodes:
        if (piece := inference.pieces.of[name]) in inference.pieces.sides:
            sides.setdefault(piece, []).append(name)
    return tuple(map(tuple, sides.values()))


def unlocated(bad: Sequence[Observation], domain: Domain, seen: str, remedy: Remedy) -> FabricFault:
    return FabricFault(
        kind="unlocated",
        domains=domain or None,
        among=tuple(dict.fromkeys(name for trial in bad for name in trial.nodes)),
        seen=seen,
        remedy=remedy,
        **facts(bad),
    )


def facts(bad: Sequence[Observation]) -> dict[str, Any]:
    """The fields of a fault that its bad trials give."""
    return {"symptom": _symptom(bad), "shortfall": _shortfall(bad), "evidence": refs(bad)}


def symptom(bad: Sequence[Observation]) -> str:
    """What these bad trials did, such as `timed out` or `ran at 24.1 GB/s (peers 48.7)`."""
    if phrase := _PHRASES.get(_symptom(bad)):
        return phrase
    if not (slow := _shortfall(bad)):
        return bad[0].result.shortfall
    speed = f"ran at {_figure(slow.measured)} {slow.unit}"
    if slow.expected is None:
        missed = next(one for one in bad if one.judge is slow.judge)
        return f"{speed} and {missed.result.shortfall}"
    judge = "needs at least" if slow.judge is Judge.FAILED_RUN else slow.judge
    return f"{speed} ({judge} {_figure(slow.expected)})"


def place(domain: Domain) -> str:
    return "/".join(domain) or "the fleet"


def title(element: Element, graph: Graph) -> str:
    kind, where, rail = element
    if name := element.node:
        return " ".join([*where, *([] if rail is None else [graph.nodes[name].nic(rail)])])
    on_rail = "" if rail is None else f" on rail {rail}"
    if kind in (Kind.PATH, Kind.BOUNDARY):
        return f"the path between {' and '.join(where)}" if where else "an unlabelled boundary"
    return f"the {'switches' if kind is Kind.DOMAIN else kind} of {place(where)}{on_rail}"


def _against_node(finding: Finding, graph: Graph) -> str:
    bad = _telling(finding)
    what = f"{symptom(bad)} in {len(bad)} of {_comparable(finding, bad)} trials"
    if finding.hypothesis.when is When.IN_GROUPS:
        size = min(len(trial.nodes) for trial in bad)
        return f"Runs well in small trials, but groups of {size} or more that include it {what}."
    company = " with healthy partners" if len(bad[0].nodes) > 1 else ""
    if finding.is_located and finding.element.kind is not Kind.HOST:
        return f"{_part_name(finding, graph)} {what}{company}."
    return f"{what[0].upper()}{what[1:]}{company}."


def _part_name(finding: Finding, graph: Graph) -> str:
    _, (name, *part), rail = finding.element
    return part[0] if rail is None else graph.nodes[name].nic(rail)


def _remedy(findings: Sequence[Finding], named: Sequence[Finding]) -> Remedy:
    if len(named) < len(findings):
        only_in_groups = all(one.hypothesis.when is When.IN_GROUPS for one in findings)
        return Remedy.CHECK_NIC_LIMITS if only_in_groups else Remedy.CHECK_NODE
    only_slow = all(_symptom(one.evidence) is Symptom.SLOW for one in named)
    if any(one.element.kind is Kind.GPU for one in named):
        return Remedy.CHECK_COOLING if only_slow else Remedy.CHECK_GPU
    # A rail is a GPU as well as a NIC, and a cable only ever slows it.
    return Remedy.CHECK_CABLE if only_slow else Remedy.CHECK_RAIL


def _telling(finding: Finding) -> Sequence[Observation]:
    """A rail's own trials say more of it than those on all rails do."""
    rail = finding.element.rail
    own = [trial for trial in finding.evidence if rail is not None and trial.rail == rail]
    return own if len(own) > 1 else finding.evidence


def _comparable(finding: Finding, bad: Sequence[Observation]) -> int:
    """With the good trials of their sort. One that another part spoilt says nothing of this one."""
    shapes = {trial.rail is None for trial in bad}
    good = (trial for trial in finding.hypothesis.trials if not trial.sign)
    return len(bad) + sum((trial.rail is None) in shapes for trial in good)


def _symptom(bad: Sequence[Observation]) -> Symptom:
    outcomes = Counter(trial.result.outcome for trial in bad)
    main = Outcome.CORRUPT if Outcome.CORRUPT in outcomes else outcomes.most_common(1)[0][0]
    return main.symptom


def _shortfall(bad: Sequence[Observation]) -> Shortfall | None:
    slow = [trial for trial in bad if trial.speed]
    # Single-rail figures are on another scale, so the two kinds are never averaged.
    slow = [trial for trial in slow if trial.rail is None] or slow
    if not slow or _symptom(bad) is not Symptom.SLOW:
        return None
    judge = slow[0].judge
    return Shortfall(
        measured=median(trial.speed or 0 for trial in slow),
        expected=median(trial.expected or 0 for trial in slow if trial.judge is judge) or None,
        unit=slow[0].result.unit,
        judge=judge,
    )


def _figure(speed: float) -> str:
    return f"{speed:.0f}" if speed >= 100 else f"{speed:#.3g}"
