"""Starts the policy's runs. In Kubernetes, another `Runner` creates Certifications for them."""

from typing import Any, Protocol

from seatrial_aggregator.model.origin import POLICY_LABEL
from seatrial_aggregator.runs.manager import Manager
from seatrial_catalog.spec.certification import Certification
from seatrial_common import documents

Json = dict[str, Any]


class RunnerError(Exception):
    pass


class Runner(Protocol):
    async def start(self, name: str, spec: Json, *, trigger: str) -> None: ...

    async def is_running(self, name: str) -> bool: ...


def certification(metadata: Json, spec: Json) -> Json:
    return {
        "apiVersion": "seatrial.dev/v1alpha1",
        "kind": "Certification",
        "metadata": metadata,
        "spec": spec,
    }


class DirectRunner:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    async def start(self, name: str, spec: Json, *, trigger: str) -> None:
        document = certification({"name": name, "labels": {POLICY_LABEL: trigger}}, spec)
        await self._manager.start(documents.validate(document, Certification, source=""))

    async def is_running(self, name: str) -> bool:
        return self._manager.progress(name) is not None
