"""The main tutorial, line by line, on its 256 simulated nodes."""

import csv
import json
from pathlib import Path

import pytest

from seatrial_aggregator.topology.hostlist import expand
from tests.cli.test_demo_served import serving
from tests.docs.in_process import exit_status
from tests.docs.pages import PAGES

PAGE = PAGES["accept-a-cluster"]
LATE, FAULTY = expand("gpu-[0251-0256]"), expand("gpu-[0007,0130,0201]")
ACCEPTED = expand("gpu-[0001-0129,0131-0256]")


@pytest.mark.timeout(1200)
def test_a_fleet_goes_from_delivery_to_sign_off(tmp_path, monkeypatch, capsys):
    def follow(section):
        """What its last command printed."""
        for command in PAGE.section(section).commands:
            status, printed = exit_status(*command.arguments), capsys.readouterr()
            assert status == command.exits, f"{command.line}\n{printed.err}{printed.out[:2000]}"
            if command.saves_to:
                Path(command.saves_to).write_text(printed.out)
        return printed.out

    def ask(*words):
        exit_status(*words, "-o", "json")
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    [serve] = PAGE.section("Start the fleet").commands
    with serving(*serve.arguments[serve.arguments.index("--nodes") :]) as (_, fleet):
        monkeypatch.setenv("SEATRIAL_AGGREGATOR", fleet["aggregator"])

        follow("Test it")
        [progress] = ask("status")["progress"]
        assert (progress["name"], progress["done"]) == ("acceptance", 247)
        needs = {need["category"]: need["nodes"] for need in progress["needs"]}
        assert needs["stress/burn-in"] == FAULTY + LATE

        follow("Hand out the repairs")
        work = csv.DictReader(Path("repairs.csv").read_text().splitlines())
        assert [(row["rack"], row["node"], row["part"], row["serial"]) for row in work] == [
            ("rack-1", "gpu-0007", "mlx5_3", "SIM-gpu-0007-nic3"),
            ("rack-9", "gpu-0130", "GPU 5", "SIM-gpu-0130-5"),
            ("rack-13", "gpu-0201", "GPU 2", "SIM-gpu-0201-2"),
        ]

        follow("Retest what is left")
        rest = ask("certification", "report", "rest")
        assert (rest["totalNodes"], rest["failedNodes"]) == (9, ["gpu-0130"])
        for part in rest["categories"]:
            ran = {*part["verdict"]["passed"], *(one["name"] for one in part["verdict"]["failed"])}
            assert ran <= set(needs[f"{part['domain']}/{part['variant']}"]) | {"gpu-0130"}
        status = ask("status")
        assert (status["progress"][0]["done"], status["notReady"]) == (255, 1)
        assert all("silence" in fault for fault in status["nodeFaults"])

        follow("Check that a job may start")
        gate = ask("gate", "--nodes", "gpu-[0001-0256]", "--require", "acceptance")
        assert [node["name"] for node in gate["heldBack"]] == ["gpu-0130"]

        for_the_vendor = follow("Sign it off")
        assert "SIM-gpu-0130-5" in for_the_vendor
        assert [name for name in ACCEPTED if name in for_the_vendor] == []
        page = Path("accepted.html").read_text()
        assert [name for name in ACCEPTED if f"SIM-{name}-7" not in page] == []
        assert "gpu-0130" not in page
        [node] = ask("sign-off", "--nodes", "gpu-0007", "--require", "acceptance")["nodes"]
        runs = {check["category"]: check["certification"] for check in node["checks"]}
        assert (runs["compute/gemm"], runs["stress/burn-in"]) == ("delivery", "rest")
