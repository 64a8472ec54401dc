import re
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial_aggregator.history.retention import Retention
from seatrial_aggregator.model.sign_off import SignOff
from seatrial_aggregator.model.worklist import WorkItem, Worklist
from seatrial_aggregator.report.exports.worklist import worklist_csv
from seatrial_aggregator.report.other_nodes import HIDDEN, OtherNodes
from seatrial_aggregator.report.sign_off.page import sign_off_page
from tests.aggregator.fleet.questions.support import ask, run
from tests.aggregator.fleet.steps import GEMM, QUICK, plant
from tests.support.needs import need
from tests.support.simulated import ALL_REDUCE, fleet, spec
from tools.browser import browsing, find_chromium


async def test_it_covers_chosen_nodes_across_runs_and_names_no_other(yard):
    await yard.start(fleet(8))
    await plant(yard, "bad-path:nodes=gpu-0001+gpu-0002", "crashing-node:node=gpu-0006")
    await yard.operator.certify(QUICK, name="first")
    yard.clock.move_date(days=1)
    await yard.operator.certify(spec(GEMM), name="after-gpu-0003")
    why = "like gpu-[0007-0008] and GPU-0005.example.com"
    await ask(yard, f"maintenance start gpu-0006 --for 1h --reason '{why}'")

    command = "sign-off --nodes gpu-0001,gpu-0006 --require quick --require stress/burn-in"
    for form in ("text", "json", "html"):
        done = await run(yard, f"{command} -o {form}")
        assert done.status == 1
        assert set(re.findall(r"gpu-\[?(\d{4})\b", done.out.lower())) == {"0001", "0006"}, form
        assert "SIM-gpu-0001-7" in done.out
        assert "simulated" in done.out.lower()

    record = SignOff.model_validate(await ask(yard, command))
    sound, faulty = record.nodes
    assert (sound.status, faulty.status) == ("unproven", "faulty")
    assert (sound.serial, len(sound.gpus), len(sound.ports)) == ("SIM-gpu-0001", 8, 8)
    assert sound.driver
    checks = {check.category: check for check in sound.checks}
    assert (checks[GEMM].at - checks[ALL_REDUCE].at).days == 1
    for category in (GEMM, ALL_REDUCE):
        [figure] = checks[category].figures
        assert figure.value > figure.floor > 0
        assert figure.value > figure.least
    untested = {one.category: one for one in record.not_tested}
    assert untested["stress/burn-in"].nodes == ("gpu-0001", "gpu-0006")
    assert untested["stress/burn-in"].is_required
    assert not untested["training/transformer"].is_required
    assert (await run(yard, "sign-off --nodes gpu-0004 --require quick")).status == 0


async def test_nodes_that_are_all_behind_one_faulty_uplink_are_signed_with_a_warning(yard):
    await yard.start(fleet(12, "slow-uplink:domain=rack-2"))
    await yard.operator.certify(spec())
    command = "sign-off --nodes gpu-[0005-0008]"
    record = SignOff.model_validate(await ask(yard, command))
    assert record.result == "PASSED"
    assert [[one.code for one in node.findings] for node in record.nodes] == [["FabricFault"]] * 4
    assert 'id="warnings"' in sign_off_page(record)
    assert not (await ask(yard, "sign-off --nodes gpu-0001"))["nodes"][0]["findings"]


async def test_a_figure_that_the_history_has_lost_is_not_made_up(yard):
    await yard.start(fleet(2), retention=Retention(entries_per_node=1))
    for category in (ALL_REDUCE, GEMM):
        await yard.operator.certify(spec(category))
    [node] = (await ask(yard, "sign-off --nodes gpu-0001"))["nodes"]
    assert ["figures" in check for check in node["checks"]] == [False, True]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("gpu-1 and gpu-10, gpu-2.", f"gpu-1 and {HIDDEN}, {HIDDEN}."),
        ("retest-gpu-2-again", f"retest-{HIDDEN}-again"),
        ("gpu-2:41822 [10.0.0.2:80]", f"{HIDDEN}:41822 [{HIDDEN}:80]"),
        ("gpu-[1-2] gpu-[1,3]", "(several nodes) gpu-[1,3]"),
        ("gpu-20 at 10.0.0.21", "gpu-20 at 10.0.0.21"),
    ],
)
def test_other_nodes_are_taken_out_of_text(text, shown):
    others = OtherNodes(["gpu-1", "gpu-2", "gpu-10", "10.0.0.2"], kept=["gpu-1"])
    assert others.removed_from(text) == shown


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(*[st.text("ab1-._:[], /(", max_size=12)] * 2, *[st.sampled_from(" -._:/([,")] * 2)
def test_a_name_between_separators_never_stays(before, after, left, right):
    text = f"{before}{left}node-7{right}{after}"
    assert "node-7" not in OtherNodes(["node-7"], kept=[]).removed_from(text)


def test_a_work_list_runs_nothing_in_a_spreadsheet():
    item = WorkItem(kind="node", title="", node="=cmd()", evidence=("@SUM(1)\x1b[2J\n",))
    _, row = worklist_csv(Worklist(devices=(), items=(item,))).splitlines()
    assert ('"\'=cmd()"' in row, "\"'@SUM" in row, "\x1b" in row) == (True, True, False)


def test_it_prints_a_node_to_a_page_and_keeps_hostile_text_as_text(tmp_path):
    need(find_chromium(), "chromium")
    need(shutil.which("pdftotext"), "pdftotext")
    hostile, now = "<img src=x onerror=alert(1)>", datetime.now(UTC)
    gpus = [
        {"index": n, "uuid": f"GPU-{n}", "pciAddress": "0000:18:00.0", "product": hostile}
        for n in range(8)
    ]
    figure = {"metric": "busBandwidthGBps", "value": 371, "nodesPerTrial": 2, "floor": 301}
    check = {"category": ALL_REDUCE, "scale": "diagnose", "status": "passed", "at": now}
    node = {"status": "accepted", "hardware": "h100", "gpus": gpus}
    node["ports"] = [{"name": f"mlx5_{n}/1", "gbps": 400, "guid": f"guid-{n}"} for n in range(8)]
    node["checks"] = [check | {"certification": hostile, "figures": [figure]}] * 16
    nodes = [node | {"name": f"n{n}", "serial": f"SERIAL{n}"} for n in range(3)]
    record = SignOff(result="PASSED", at=now, version="1", devices=("gpu",), nodes=nodes)
    with browsing() as browser:
        page = browser.new_page()
        page.set_content(sign_off_page(record))
        assert page.locator("img").count() == 0
        page.pdf(path=tmp_path / "out.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", tmp_path / "out.pdf", "-"], text=True)
    _, *pages = filter(str.strip, text.split("\f"))
    assert [re.findall(r"SERIAL\d", one) for one in pages] == [[f"SERIAL{n}"] for n in range(3)]
    assert all("guid-7" in one and one.count("371.0") == 16 for one in pages)
