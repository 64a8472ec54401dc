"""Answers from what the aggregator has published, for a client that may not ask it."""

from datetime import datetime, timedelta

from seatrial_aggregator.fleet.questions import gate
from seatrial_aggregator.fleet.questions.progress import progress_of
from seatrial_aggregator.fleet.questions.view import FleetView, choose, choose_every, in_states
from seatrial_aggregator.fleet.questions.work import worklist_of
from seatrial_aggregator.model import requests
from seatrial_aggregator.model.listings import Changes, NodeList, PublishedFleet
from seatrial_common.errors import InputError
from seatrial_common.model import Document


def answer_from(
    fleet: PublishedFleet, asked: requests.Request, now: datetime, *, why_not: str
) -> Document:
    """`why_not` is why the aggregator was not asked. A change or the history needs that."""
    if not (status := fleet.status):
        raise InputError("the aggregator has not published the fleet's status. Upgrade it.")
    nodes = {node.name: node for node in fleet.nodes}
    labels = {name: node.labels for name, node in nodes.items()}
    view = FleetView(
        at=now,
        nodes=fleet.nodes,
        fabric_faults=status.fabric_faults,
        runs=status.runs,
        required=status.required,
        known=fleet.checks,
        place_of=lambda name: nodes[name].domains if name in nodes else (),
        is_published=True,
    )
    match asked:
        case requests.StatusRequest():
            since = now - timedelta(seconds=asked.since_seconds or 0)
            changes = Changes(since=since, unavailable=why_not) if asked.since_seconds else None
            progress = progress_of(view, asked.suite)
            return status.model_copy(update={"progress": progress, "changes": changes})
        case requests.GateRequest():
            view = view.with_nodes([nodes[name] for name in choose_every(asked, labels)])
            return gate.judge(view, asked.require, asked.max_age_seconds)
        case requests.NodesRequest() | requests.WorklistRequest() if not asked.repeat_offenders:
            named = set(choose(asked, labels))
            chosen = in_states([node for node in fleet.nodes if node.name in named], asked)
            if isinstance(asked, requests.WorklistRequest):
                return worklist_of(view.with_nodes(chosen))
            return NodeList(nodes=tuple(chosen))
    raise requests.NotAllowedError(why_not)
