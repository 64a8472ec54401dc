"""What each release stored opens whole in this one. tools/state_fixture.py wrote the folders."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from seatrial_agent.probes.memory import MemoryFile
from seatrial_aggregator.fleet.stored_state import METRICS_CACHE, open_state
from seatrial_aggregator.journal import FORMAT, Journal
from seatrial_aggregator.model.state import replay
from seatrial_aggregator.report.build import build_report
from seatrial_aggregator.webhooks.events import WebhookEvent
from seatrial_aggregator.webhooks.outbox import Outbox
from tests.aggregator.fleet.support import Yard
from tests.aggregator.report.test_golden import assert_keeps
from tests.support.cluster import Services
from tests.support.command import seatrial
from tests.support.simulated import fleet
from tools.state_fixture import IN_MAINTENANCE, RECEIVER, RELEASES, WITH_AN_XID

EVERY_RELEASE = sorted(RELEASES.iterdir())
SINCE_0_2_0 = EVERY_RELEASE[1:]
FOR_EVER = "3650d"


def copied(release, folder):
    return shutil.copytree(release, folder, dirs_exist_ok=True)


def saved_reports(state):
    return {path.stem: json.loads(path.read_text()) for path in (state / "reports").iterdir()}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files}


@pytest.fixture(scope="module", params=EVERY_RELEASE, ids=lambda path: path.name)
def upgraded(request, tmp_path_factory):
    with Services(copied(request.param, tmp_path_factory.mktemp("state"))) as services:
        kept = "--keep-history", FOR_EVER, "--keep-runs", FOR_EVER
        services.start_aggregator("--lease", "2s", *kept)
        yield services


def test_its_reports_are_served_as_they_were(upgraded):
    for name, saved in saved_reports(upgraded.folder).items():
        assert upgraded.json("certification", "report", name) == saved


def test_its_nodes_keep_their_faults_and_histories(upgraded):
    nodes = upgraded.json("nodes")["nodes"]
    assert len(nodes) == 8
    failed = {node["name"] for node in nodes if node["readiness"] == "not-ready"}
    assert failed == {WITH_AN_XID, "gpu-0006"}
    assert {event["node"] for event in upgraded.json("events")["events"]} == failed
    history = upgraded.json("nodes", "show", "gpu-0006")["history"]
    assert {entry.get("certification") for entry in history} >= {"network", "compute"}


def test_its_interrupted_run_keeps_its_rounds_and_can_be_ended(upgraded):
    upgraded.run("certification", "cancel", "interrupted")
    report = upgraded.json("certification", "report", "interrupted")
    assert report["result"] != "RUNNING"
    assert report["categories"][0]["rounds"][0]


@pytest.mark.parametrize("release", EVERY_RELEASE, ids=lambda path: path.name)
async def test_its_steps_replay_to_the_verdicts_that_it_reported(release, tmp_path):
    with closing(Journal(copied(release, tmp_path) / "aggregator")) as journal:
        for name, saved in saved_reports(tmp_path).items():
            report = build_report(replay(await journal.steps(name)), ended_at=None)
            verdict = json.loads(report.json_text())["verdict"]
            assert_keeps(verdict, saved["verdict"], name)


@pytest.mark.parametrize("release", EVERY_RELEASE, ids=lambda path: path.name)
def test_its_saved_reports_and_its_agents_state_are_read(release, tmp_path):
    state = copied(release, tmp_path)
    shown = seatrial("report", state / "reports" / "network.json")
    assert (shown.returncode, "mlx5_2" in shown.stdout) == (1, True)
    agent = state / "agents" / WITH_AN_XID
    events = json.loads(seatrial("events", "--state", agent, "-o", "json").stdout)["events"]
    assert ("Xid48", "open") in {(event["code"], event["state"]) for event in events}
    boot = json.loads((agent / "probes.json").read_text())["bootId"]
    assert MemoryFile(agent, boot).memory.kernel.records


@pytest.mark.parametrize("release", SINCE_0_2_0, ids=lambda path: path.name)
async def test_its_notices_and_its_queued_webhooks_are_kept(release, tmp_path):
    state = copied(release, tmp_path) / "aggregator"
    with closing(Journal(state)) as journal:
        notices = (await open_state(journal, pass_lifetime=timedelta(days=30))).notices
    assert [window.nodes for window in notices.maintenance] == [(IN_MAINTENANCE,)]
    assert [(one.nodes, one.code) for one in notices.silences] == [((WITH_AN_XID,), "Xid48")]
    with closing(Outbox(state)) as outbox:
        assert (await outbox.backlogs())[RECEIVER].events >= len(saved_reports(tmp_path))
    with closing(sqlite3.connect(state / "webhooks.sqlite3")) as database:
        queued = [event for (event,) in database.execute("SELECT event FROM queue")]
    types = {WebhookEvent.model_validate_json(event).type for event in queued}
    assert types >= {"fault.opened", "run.ended"}


@pytest.mark.parametrize("kept", ["runs", "cache"])
async def test_an_open_fabric_fault_of_0_1_0_stays_open_until_its_retest(kept, tmp_path):
    """There, all twelve nodes were `ready`: a tenant's, and four behind a slow leaf."""
    async with Yard(tmp_path) as yard:
        copied(RELEASES.with_name("open_fault") / "0.1.0", yard.state)
        if kept == "runs":
            (yard.state / METRICS_CACHE).unlink()
        else:
            with closing(Journal(yard.state)) as journal:
                await journal.prune_run("leaf", remember=False)
        await yard.start(fleet(12), pass_lifetime=timedelta(days=36500))
        await yard.serve(pass_lifetime=timedelta(days=36500))
        await yard.operator.wait_for(yard.nodes)
        readiness = [node.readiness for node in (await yard.operator.nodes()).values()]
        assert readiness == ["unknown"] + ["ready"] * 3 + ["not-ready"] * 4 + ["ready"] * 4
        [fault] = json.loads(await yard.type("seatrial status -o json"))["fabricFaults"]
        assert (fault["domains"], fault["rail"], len(fault["categories"])) == (["rack-2"], 3, 2)
        await yard.type(f"{fault['retest']} --wait")
        assert {node.readiness for node in (await yard.operator.nodes()).values()} == {"ready"}


def test_the_newest_folder_has_the_present_format(tmp_path):
    journal = copied(EVERY_RELEASE[-1], tmp_path) / "aggregator" / "journal.sqlite3"
    with closing(sqlite3.connect(journal)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (FORMAT,)


@pytest.mark.parametrize(
    "file",
    [
        "aggregator/journal.sqlite3",
        "aggregator/events.json",
        f"agents/{WITH_AN_XID}/events.json",
        f"agents/{WITH_AN_XID}/probes.json",
    ],
)
def test_state_from_a_newer_release_is_refused_untouched(file, tmp_path):
    path = copied(EVERY_RELEASE[-1], tmp_path) / file
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"schemaVersion": 2}))
    else:
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = contents(tmp_path)
    command = ["aggregator", "--listen", "127.0.0.1:0"]
    if file.startswith("agents"):
        command = ["agent", "--aggregator", "127.0.0.1:1", "--node-name", "n", "--device", "cpu"]
    done = seatrial(*command, "--state", path.parent)
    assert (done.returncode, "newer Seatrial" in done.stderr) == (2, True)
    assert contents(tmp_path) == before
