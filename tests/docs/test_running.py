"""Each page's `seatrial` lines, run in order against a healthy simulated fleet."""

import json
import os
import re
import sys
import tarfile
from itertools import combinations
from pathlib import Path

import pytest

from tests.docs.in_process import exit_status
from tests.docs.pages import PAGES
from tests.support import infiniband, logs
from tests.support.cluster import ALL_REDUCE, Services
from tests.support.needs import ROOT
from tests.support.played import members, play, slow_nics

ONLY_PARSED = re.compile(
    "|".join(
        [
            # They do not end. test_first_certification.py starts the services.
            r"seatrial (aggregator|agent) |seatrial console|--follow",
            # They need Kubernetes, as in tests/kubernetes.
            r"seatrial workloadrun (?!render)| -n |kubectl seatrial",
            # They need Slurm, as in tests/e2e/slurm.
            r"seatrial slurm ",
            # They read or change the host that they are on.
            r"seatrial check|--install-completion|/var/lib/seatrial|\| seatrial",
            # Each takes seconds, and tests/cli/test_demo.py runs their like.
            r"seatrial demo",
        ]
    )
)
STAND_INS = {"gpu-0413": "gpu-0007", "NAME": "nightly", "gate-$BUILD_ID": "gate-17"}
RUNS = ("nightly", "acceptance", "after-upgrade")
SAVED_REPORTS = ("march.json", "april.json", "acceptance.json")
# test_first_certification.py types the other lines of this page into a shell.
SCRIPTS = PAGES | {"install": PAGES["install"].without("On one machine")}
# It needs a served demo, which tests/cli/test_demo_served.py gives it.
del SCRIPTS["reference/simulator"]
# test_accept_a_cluster.py walks through it.
del SCRIPTS["accept-a-cluster"]


def runnable(page):
    return [command for command in page.commands if not ONLY_PARSED.search(command.line)]


@pytest.fixture(scope="module")
def aggregator(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("fleet")) as services:
        services.start_aggregator()
        path = os.pathsep.join([str(ROOT), *sys.path])
        services.start(
            "fleet", [sys.executable, "-m", "tests.docs.simulated_fleet"], {"PYTHONPATH": path}
        )
        services.await_log("fleet", "connected")
        for name in RUNS:
            run = ("--category", ALL_REDUCE, "--name", name, "--aggregator", services.address)
            assert exit_status("certification", "run", *run, "--wait") == 0
        yield services.address


def example(kind, *pages):
    return next(text for page in pages for text in page.blocks("yaml") if kind in text)


def write_the_files_that_pages_name(page):
    """Where the manual shows such a file, it is that one."""
    passing_test = {"name": "memory", "test_summary": {"status": "Pass"}, "results": []}
    shipped = "manifests/examples/certification.yaml"
    with_a_fault = play(members(4, device="gpu"), ailing=slow_nics({"gpu-00002": 0}))
    files = {
        shipped: (ROOT / shipped).read_text(),
        "rack-7.yaml": example("kind: Certification", page, PAGES["certify"]),
        "smoke.yaml": example("kind: WorkloadRun", PAGES["your-own-image"]),
        "topology.conf": PAGES["reference/topology"].blocks("")[0],
        "my-catalog/log-profiles/mine.yaml": example("patterns:", PAGES["extend"]),
        "train.log": logs.text([*(f"batch {n} took 900ms" for n in range(1, 30)), "all done"]),
        "dmesg.txt": logs.text(["[    0.000000] Linux version 6.8.0"]),
        "slurm-4182.out": logs.text(["[rank1]: KeyError: 'labels'"]),
        "links.txt": infiniband.iblinkinfo(infiniband.rail_optimised()),
        "errors.txt": infiniband.ibqueryerrors("u1-rail0", 1, SymbolErrorCounter=2),
        "dcgm.json": json.dumps(logs.dcgm_document(passing_test)),
        **dict.fromkeys(SAVED_REPORTS, play(members(4, device="gpu")).report().json_text()),
        "seatrial-14.json": with_a_fault.report().json_text(),
    }
    for pair in combinations(["gpu-001", "gpu-002", "gpu-017", "gpu-018"], 2):
        files[f"logs/{'+'.join(pair)}.log"] = logs.text(logs.nccl_run(pair))
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    with tarfile.open("all-pairs.tar.gz", "w:gz") as archive:
        archive.add("logs")


@pytest.mark.parametrize("page", list(filter(runnable, SCRIPTS.values())), ids=str)
def test_commands_exit_as_the_page_says(page, aggregator, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEATRIAL_AGGREGATOR", aggregator)
    write_the_files_that_pages_name(page)
    for command in runnable(page):
        status = exit_status(*(STAND_INS.get(word, word) for word in command.arguments))
        printed = capsys.readouterr()
        assert status == command.exits, f"{command.line}\n{printed.err}{printed.out[:2000]}"
        assert printed.out, command.line
        if command.saves_to:
            Path(command.saves_to).write_text(printed.out)
