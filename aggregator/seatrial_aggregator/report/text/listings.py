"""The aggregator's lists, from their JSON to text."""

import json
from collections import Counter
from collections.abc import Iterator

import yaml

from seatrial_aggregator.model.listings import CategoryList, NodeList, RunList
from seatrial_aggregator.model.notices import silence_of
from seatrial_common.layout import paragraph, table


def run_lines(document: str) -> Iterator[str]:
    runs = RunList.model_validate_json(document).certifications
    if not runs:
        yield "No certifications yet. Start one with: seatrial certification run"
        return
    rows = [
        (
            run.name,
            run.result,
            *(
                "-" if count is None else str(count)
                for count in (run.total_nodes, run.passed, run.failed)
            ),
            f"{run.started_at:%Y-%m-%d %H:%M}",
        )
        for run in runs
    ]
    yield from table([("NAME", "RESULT", "NODES", "PASSED", "FAILED", "STARTED (UTC)"), *rows])


def category_lines(document: str) -> Iterator[str]:
    listing = CategoryList.model_validate_json(document)
    categories = listing.categories
    yield from table([("CATEGORY", "RUNS"), *((one.name, one.description) for one in categories)])
    if listing.suites:
        yield from ("", "SUITES")
    for suite in listing.suites:
        variants = ", ".join(name.partition("/")[2] for name in suite.categories)
        yield from paragraph(f"{suite.name}: {suite.description}. Runs {variants}.")


def node_lines(document: str, *, none: str = "No agent has connected yet.") -> Iterator[str]:
    nodes = NodeList.model_validate_json(document).nodes
    if not nodes:
        yield none
        return
    rows = []
    for node in nodes:
        hardware = node.hardware or "-"
        quiet = [
            bool(silence_of(node.silences or (), one.code, one.entity))
            for one in node.findings
            if one.status == "warn"
        ]
        silenced = sum(quiet) + sum(bool(fault.silence) for fault in node.faults or ())
        counts = {"warnings": quiet.count(False), "silenced": silenced}
        notes = [node.reason, *(f"{what}: {count}" for what, count in counts.items() if count)]
        if node.maintenance and node.readiness == "not-ready":
            notes.append(f"in maintenance: {node.maintenance}")
        notes += [f"busy: {node.busy}"] if node.busy else []
        notes += [f"in {node.held_by}"] if node.held_by else []
        label = f"{hardware} (simulated)" if node.device == "simulated" else hardware
        rows.append((node.name, node.readiness, label, "; ".join(notes)))
    yield from table([("NODE", "READINESS", "HARDWARE", "REASON"), *rows])
    if len(nodes) > 1:
        states = Counter(node.readiness for node in nodes)
        yield ""
        yield ", ".join(f"{states[state]} {state}" for state in ("ready", "not-ready", "unknown"))


def yaml_lines(document: str) -> list[str]:
    return yaml.safe_dump(json.loads(document), sort_keys=False).splitlines()
