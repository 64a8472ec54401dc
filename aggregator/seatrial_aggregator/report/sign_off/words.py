"""The sentences and table rows of a sign-off."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from seatrial_aggregator.model.sign_off import (
    Figure,
    SignedCheck,
    SignedFabricFault,
    SignedFinding,
    SignedNode,
    SignOff,
)
from seatrial_aggregator.report.text import places
from seatrial_aggregator.report.text.measures import metric_title
from seatrial_aggregator.report.text.status import requirement
from seatrial_aggregator.topology.hostlist import host_ranges
from seatrial_catalog.results.faults import Judge
from seatrial_common.errors import counted
from seatrial_common.units import format_duration, format_number, format_size

STATUSES = {"accepted": "accepted", "faulty": "faulty", "unproven": "not proven"}
SCOPE = (
    "Each figure is the node's best result in its smallest trials. Each node passed in the runs "
    "named for it. The nodes may never have run all together."
)
NO_INVENTORY = "Its agent has not reported, so its parts and versions are not known."
_JUDGES = {
    Judge.PEERS: "similar nodes",
    Judge.OWN_GPUS: "its other GPUs",
    Judge.START: "its own start",
    Judge.BASELINE: "the baseline",
    Judge.HISTORY: "the fleet's earlier passes",
    Judge.FAILED_RUN: "an earlier run",
}


class PartRow(NamedTuple):
    part: str
    model: str
    place: str
    serial: str
    version: str


class FigureRow(NamedTuple):
    what: str
    value: str = ""
    reference: str = ""


class Untested(NamedTuple):
    nodes: tuple[str, ...]
    categories: list[str]
    is_required: bool


def headline(record: SignOff) -> str:
    counts = Counter(node.status for node in record.nodes)
    rest = [f"{counts[one]:,} {STATUSES[one]}" for one in ("faulty", "unproven") if counts[one]]
    if record.fabric_faults:
        rest.append(counted(len(record.fabric_faults), "open fabric fault"))
    accepted = f"{counts['accepted']:,} of {counted(len(record.nodes), 'node')} accepted"
    if record.fabric_faults and counts["accepted"] > 1:
        accepted += " one by one, but not as a group"
    return "; ".join([accepted, ", ".join(rest)]) if rest else accepted


def required(record: SignOff) -> str:
    return requirement(record.required, record.max_age_seconds)


def versions(node: SignedNode) -> str:
    known = {"driver": node.driver, **(node.software or {}), "agent": node.agent_version}
    return ", ".join(f"{name} {version}" for name, version in known.items() if version)


def parts(node: SignedNode) -> Iterator[PartRow]:
    if node.hardware:
        yield PartRow("Server", node.machine or node.hardware, "", node.serial or "not read", "")
    for gpu in node.gpus or ():
        serial = gpu.serial or gpu.uuid
        yield PartRow(f"GPU {gpu.index}", gpu.product, gpu.pci_address, serial, gpu.vbios or "")
    for port in node.ports or ():
        rate = f"{port.gbps:g} Gb/s" if port.gbps else "down"
        place = ", ".join(filter(None, [port.pci_address, rate]))
        yield PartRow(
            port.name, port.card or "", place, port.guid or "not read", port.firmware or ""
        )


def outcome(check: SignedCheck) -> str:
    if check.expired:
        return f"expired: {check.expired}"
    if check.gap:
        return f"does not count: it {check.gap.phrase}"
    load = f", {format_duration(check.load_seconds)} under load" if check.load_seconds else ""
    return check.status + load


def figures(check: SignedCheck) -> list[FigureRow]:
    if check.figures is None and check.certification:
        return [FigureRow("The history no longer has its figures")]
    thresholds = check.thresholds or {}
    rows = [_figure(one, thresholds.get(one.metric)) for one in check.figures or ()]
    shown = {one.metric for one in check.figures or ()}
    return rows + [
        FigureRow(metric_title(metric), "met", text)
        for metric, text in thresholds.items()
        if metric not in shown
    ]


def finding(one: SignedFinding) -> str:
    where = ", ".join(filter(None, [places.slot(one), one.serial and f"serial {one.serial}"]))
    part = " ".join(filter(None, [one.part.name if one.part else "", where and f"({where})"]))
    what = places.trouble(one.code, one.symptom, one.shortfall)
    text = ": ".join(filter(None, [part, what, one.message]))
    return f"{text.removesuffix('.')}. Silenced: {one.silence}" if one.silence else text


def warnings(record: SignOff) -> list[str]:
    """Of the accepted nodes, for a reader who sees only the first page."""
    alike: dict[str, list[tuple[str, SignedFinding]]] = defaultdict(list)
    for node in (node for node in record.nodes if node.status == "accepted"):
        for one in node.findings:
            alike[one.code].append((node.name, one))
    lines = []
    for code, found in alike.items():
        texts = {finding(one) for _, one in found}
        what = texts.pop() if len(texts) == 1 else f"{code}. See each node for details"
        lines.append(f"{host_ranges(dict.fromkeys(name for name, _ in found))}: {what}")
    return lines


def fabric_fault(one: SignedFabricFault) -> str:
    short = f": {places.shortfall(one.shortfall)}" if one.shortfall else ""
    silence = f". Silenced: {one.silence}" if one.silence else ""
    return f"{one.title}, found {one.found_at:%Y-%m-%d}{short}{silence}"


def untested(record: SignOff) -> list[Untested]:
    alike = defaultdict(list)
    for one in record.not_tested:
        alike[one.is_required, one.nodes].append(one.category)
    return [Untested(nodes, names, is_required) for (is_required, nodes), names in alike.items()]


def _figure(one: Figure, threshold: str | None) -> FigureRow:
    how = [counted(one.nodes_per_trial, "node")] if one.nodes_per_trial > 1 else []
    how += [format_size(one.size_bytes)] if one.size_bytes else []
    references = []
    if one.expected and one.judge in _JUDGES:
        least = f", at least {format_number(one.least)}" if one.least else ""
        references.append(f"{format_number(one.expected)} by {_JUDGES[one.judge]}{least}")
    if floor := one.floor or (one.judge is Judge.FLOOR and one.expected):
        references.append(f"floor {format_number(floor)}")
    references += [threshold] if threshold else []
    return FigureRow(
        metric_title(one.metric) + (f" ({', '.join(how)})" if how else ""),
        format_number(one.value),
        "; ".join(references) or "none recorded",
    )
