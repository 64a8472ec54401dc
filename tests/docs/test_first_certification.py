"""The walk-through on one machine, typed into a shell, with real CPU agents."""

import json
import os
import signal
import subprocess
import sysconfig
from contextlib import suppress

from tests.docs.in_process import exit_status
from tests.docs.pages import PAGES, commands_in
from tests.support.cluster import wait_for
from tests.support.ports import free_port


def test_it_goes_as_the_page_says(tmp_path, capsys):
    port = free_port()
    blocks = PAGES["install"].section("On one machine").blocks("sh")
    start, look, certify, ask_too_much, stop = (b.replace("7443", str(port)) for b in blocks)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    statuses = tmp_path / "statuses"
    statuses.touch()

    def enter(block):
        """Its exit status, which is that of its last command."""
        before = statuses.read_text()
        shell.stdin.write(f"{block}echo $? >> statuses\n")
        shell.stdin.flush()
        return int(wait_for(lambda: statuses.read_text().removeprefix(before), block))

    def ask(*arguments):
        capsys.readouterr()
        exit_status(*arguments, "--aggregator", f"127.0.0.1:{port}", "-o", "json")
        return json.loads(capsys.readouterr().out or "{}")

    def readiness():
        return {node["name"]: node["readiness"] for node in ask("nodes").get("nodes", ())}

    with subprocess.Popen(
        ["bash"],
        stdin=subprocess.PIPE,
        text=True,
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        process_group=0,
    ) as shell:
        try:
            enter(start)
            wait_for(lambda: readiness() == {"n0": "unknown", "n1": "unknown"}, "both agents")
            assert enter(look) == 0
            assert enter(certify) == 0
            assert "Certification first" in (tmp_path / "first.html").read_text()
            assert readiness() == {"n0": "ready", "n1": "ready"}

            [command] = commands_in(ask_too_much)
            assert enter(ask_too_much) == command.exits
            last = ask("certification", "list")["certifications"][-1]["name"]
            verdict = ask("certification", "report", last)["verdict"]
            assert [node["name"] for node in verdict["undecided"]] == ["n0", "n1"]

            assert enter(f"{stop}wait\n") == 0
            assert {file.name for file in tmp_path.iterdir()} == {"first.html", "state", "statuses"}
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
