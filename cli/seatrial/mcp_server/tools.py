"""The tools. A method's docstring is its description, and its parameters are its arguments.

Each verdict comes from the document that the command line prints, so the two cannot disagree.
"""

import json
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from seatrial.client.connection import Connection
from seatrial.mcp_server.answers import Json, answer
from seatrial.options import flags
from seatrial_aggregator.model.listings import RunList
from seatrial_aggregator.model.requests import LONGEST_NAME, StatusRequest
from seatrial_aggregator.topology.hostlist import expand
from seatrial_common.errors import InputError

_Word = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
_Name = Annotated[_Word, Field(description="A name from list_certifications.")]
_Namespace = Annotated[
    str,
    Field(
        max_length=63,
        description="The Kubernetes namespace. Default: the one that the server was started with.",
    ),
]
_Path = Annotated[
    str, Field(max_length=1000, description="To read on: a JSON Pointer from an answer's `cut`.")
]
_Offset = Annotated[int, Field(ge=0, description="Where to start in what `path` names.")]
_Duration = Annotated[str, Field(max_length=40, description="A duration, such as 24h or 7d.")]

_STANDINGS = ("passed", "failed", "undecided", "untested")


class Tools:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list_categories(self, path: _Path = "", offset: _Offset = 0) -> Json:
        """List the categories (domain/variant) and suites that a certification can run."""
        listing = json.loads(self._connection.client().categories())
        for category in listing["categories"]:
            category["domain"], _, category["variant"] = category["name"].partition("/")
        return answer(listing, path, offset)

    def list_certifications(
        self, namespace: _Namespace = "", path: _Path = "", offset: _Offset = 0
    ) -> Json:
        """List the certifications, newest first, with the name and result of each.

        Only get_certification_status says whether one was measured on GPUs, or simulated.
        """
        runs = json.loads(self._in(namespace).client().certifications())["certifications"]
        if namespace and self._connection.aggregator:
            runs = [one for one in runs if _namespace_of(one.get("resource")) == namespace]
        return answer({"certifications": runs[::-1]}, path, offset)

    def get_certification_status(
        self, name: _Name, namespace: _Namespace = "", path: _Path = "", offset: _Offset = 0
    ) -> Json:
        """Say how one certification came out: PASSED, FAILED, INCOMPLETE or RUNNING.

        Only PASSED is a pass. A run can fail with no failed node, as when the fabric is at fault.
        `counts` is complete even if a list is cut. For the nodes' state now, use check_gate.
        """
        report = self._report(name, namespace)
        verdict = report["verdict"]
        status = _heading(report, namespace) | {
            "totalNodes": report["totalNodes"],
            "counts": {standing: len(verdict[standing]) for standing in _STANDINGS},
            "failedNodes": report["failedNodes"],
            "undecidedNodes": [node["name"] for node in verdict["undecided"]],
            "excludedNodes": [node["name"] for node in verdict["untested"]],
            "notReleasedNodes": report.get("notReleasedNodes", []),
            "fabric": verdict["fabric"],
            "categories": [
                _only(one, "domain", "variant", "status", "failureReason")
                for one in report["categories"]
            ],
        }
        return answer(status | _only(report, "startedAt", "endedAt"), path, offset)

    def get_certification_report(
        self, name: _Name, namespace: _Namespace = "", path: _Path = "", offset: _Offset = 0
    ) -> Json:
        """Get a certification's report: verdicts, faults, measurements and the ends of logs.

        Single trials, the rail matrix and per-group figures come only if `path` names them.
        """
        report = self._report(name, namespace)
        document = _only(report, "result", "devices") | {"report": report}
        return answer(document, path, offset, bulky={"rounds", "railMatrix", "groupBandwidth"})

    def list_failed_nodes(
        self, name: _Name, namespace: _Namespace = "", path: _Path = "", offset: _Offset = 0
    ) -> Json:
        """List the nodes that a certification failed, each once, with part, evidence and repair.

        An empty list does not mean a pass: read `result`. A fabric fault fails no node.
        """
        report = self._report(name, namespace)
        failed, fabric = report["verdict"]["failed"], report["verdict"]["fabric"]
        fields = ("name", "reason", "message", "components", "symptom", "shortfall", "remedy")
        listing = _heading(report, namespace) | {
            "totalFailedNodes": len(failed),
            "totalFabricFaults": len(fabric),
            "failedNodes": [_only(node, *fields, "category", "switchPorts") for node in failed],
        }
        return answer(listing, path, offset)

    def get_fleet_status(
        self,
        since: _Duration = "",
        suite: Annotated[
            str, Field(max_length=LONGEST_NAME, description="The suite whose progress to show.")
        ] = "",
        path: _Path = "",
        offset: _Offset = 0,
    ) -> Json:
        """Say how the fleet is now: counts, open node and fabric faults, and runs under way.

        It also gives maintenance, silences and progress towards a suite. `since` adds what has
        changed in that time. A node that is `unknown` is not proven, so it is not ready.
        """
        client = self._connection.client()
        request = StatusRequest(since_seconds=_seconds(since, "since"), suite=suite or None)
        status = json.loads(client.ask(request) if since or suite else client.status())
        del status["references"]
        return answer(status, path, offset)

    def get_node_evidence(self, node: _Word, path: _Path = "", offset: _Offset = 0) -> Json:
        """Say why one node is ready or not: its findings, results, speeds and history.

        `history` and each series' `points` are newest first.
        """
        detail = json.loads(self._connection.client().node(node))
        for entries in (detail["history"], *(series["points"] for series in detail["series"])):
            entries.reverse()
        return answer(_only(detail["node"], "device") | detail, path, offset)

    def check_gate(
        self,
        nodes: Annotated[
            str | list[str],
            Field(max_length=100_000, description="Names, or ranges such as gpu-[01-16,20]."),
        ],
        require: Annotated[
            tuple[_Word, ...], Field(description="Suites or categories that each must have passed.")
        ] = (),
        max_age: _Duration = "",
        path: _Path = "",
        offset: _Offset = 0,
    ) -> Json:
        """Say whether a job may start on these nodes. It runs no test.

        Only the `result` PASSED means yes. FAILED means a fault, and INCOMPLETE a lack of proof.
        `max_age` is the oldest that a pass may be.
        """
        # The aggregator takes no names to mean the whole fleet.
        given = [nodes] if isinstance(nodes, str) else nodes
        if not all(map(str.strip, given)) or not (names := expand(",".join(given))):
            raise InputError("nodes: it, or one of its entries, names no node.")
        client, age = self._connection.client(), _seconds(max_age, "max_age")
        gate = json.loads(client.gate(names, require=require, max_age=age))
        return answer({"totalHeldBack": len(gate["heldBack"])} | gate, path, offset)

    def _in(self, namespace: str) -> Connection:
        keeps = self._connection.aggregator or not namespace
        return self._connection if keeps else replace(self._connection, namespace=namespace)

    def _report(self, name: str, namespace: str) -> Json:
        client = self._in(namespace).client()
        if namespace and self._connection.aggregator:
            runs = RunList.model_validate_json(client.certifications()).certifications
            found = [
                run.name
                for run in runs
                if _namespace_of(run.resource) == namespace
                and (run.name == name or run.resource == f"{namespace}/{name}")
            ]
            if not found:
                raise InputError(f"namespace {namespace!r} has no certification named {name!r}.")
            name = found[-1]
        return dict(json.loads(client.report(name)))


def _namespace_of(resource: str | None) -> str:
    """NVCRE's callers say `default` even where there is no Kubernetes."""
    return resource.partition("/")[0] if resource else "default"


def _only(document: Json, *fields: str) -> Json:
    return {field: document[field] for field in fields if field in document}


def _heading(report: Json, namespace: str) -> Json:
    heading = _only(report, "name", "result", "failureReason", "devices")
    return heading | ({"namespace": namespace} if namespace else {})


def _seconds(duration: str, argument: str) -> float | None:
    return flags.seconds(duration, flag=argument, least=1, most_days=3650) if duration else None
