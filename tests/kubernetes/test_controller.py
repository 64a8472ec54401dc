"""The controller's own failures, against a real API server."""

import asyncio
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import pytest

from seatrial_aggregator.kube import controller, published, results
from seatrial_aggregator.kube.client import names
from seatrial_aggregator.kube.client.api import ApiError
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.model.report import Report
from seatrial_catalog.results.verdict import Result, Verdict
from seatrial_common.background import running
from seatrial_common.errors import InputError
from tests.kubernetes.installed import ALL_REDUCE
from tests.support.cluster import wait_for
from tests.support.control_plane import NAMESPACE

NOW = datetime.now(UTC)


def report(started_at=NOW):
    return Report(
        name="run",
        result=Result.PASSED,
        devices=(),
        gpu="",
        total_nodes=1,
        started_at=started_at,
        ended_at=NOW,
        failed_nodes=(),
        failed_node_details=(),
        verdict=Verdict(passed=("n0",)),
        findings=(),
        categories=(),
    ).json_text()


class EndedRuns:
    """Stands in for a manager, to which no input can give a bug."""

    def __init__(self, cursed):
        self._cursed = cursed

    def running(self):
        return []

    def knows(self, run):
        return True

    def progress(self, run):
        return None

    def request_cancel(self, run):
        pass

    async def report(self, run):
        if run == self._cursed:
            raise KeyError("a bug")
        return report()


@pytest.fixture
async def reconciled(api, control_plane):
    async def reconcile(*wanted):
        for name in wanted:
            resource = {"apiVersion": names.API_VERSION, "kind": "Certification"}
            spec = {"categories": [ALL_REDUCE]}
            control_plane.create(resource | {"metadata": {"name": name}, "spec": spec})

        def ended():
            found = [control_plane.get("certification", name) for name in wanted]
            return all("completionTime" in one.get("status", {}) for one in found) and found

        cursed = control_plane.find("certification", "cursed")
        manager = EndedRuns(cursed and names.run_of(cursed, home=NAMESPACE))
        scheduler = KubernetesScheduler(api, None, namespace=NAMESPACE, dra=None)
        one = controller.Controller(api, manager, namespace=NAMESPACE, scheduler=scheduler)
        async with running(one.informer.follow(), one.reconcile_forever()):
            await asyncio.to_thread(wait_for, ended, "the runs to end")
        return ended()

    yield reconcile
    await api.delete(names.certifications("default"))


async def test_a_bug_ends_the_one_certification_that_meets_it(api, reconciled):
    cursed, sound = await reconciled("cursed", "sound")
    (holds,) = (one for one in cursed["status"]["conditions"] if one["status"] == "True")
    assert (holds["type"], holds["reason"]) == ("Failed", "InternalError")
    assert sound["status"]["result"] == "PASSED"
    with pytest.raises(InputError, match=r"has ended with no report.*a bug"):
        await published.report(api, cursed)


async def test_results_that_can_never_be_stored_do_not_keep_it_open(reconciled, monkeypatch):
    async def refuse(*_):
        raise ApiError(HTTPStatus.FORBIDDEN, "denied by policy")

    monkeypatch.setattr(controller, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(controller.Controller, "_store", refuse)
    (resource,) = await reconciled("refused")
    status = resource["status"]
    assert (status["result"], status["passedNodes"], "reportRefs" in status) == ("PASSED", 1, False)
    assert status["progress"] == "its results could not be stored: denied by policy"


def test_a_run_that_began_again_does_not_adopt_the_config_maps_of_its_first_attempt():
    first, _ = results.finished("run", report(NOW - timedelta(minutes=1)))
    second, _ = results.finished("run", report())
    assert first["reportRefs"] != second["reportRefs"]
