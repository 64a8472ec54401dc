"""The commands that print reports, as a user runs them."""

import itertools
import json
import os
import shlex
from xml.etree import ElementTree

import pytest
import typer

from seatrial.client.connection import Connection
from seatrial.commands.what_to_run import WhatToRun
from seatrial.main import app
from seatrial.output import ReportFormat
from seatrial.reporting import wait_and_print
from seatrial.saved_reports import load_report
from seatrial_aggregator.analysis.as_report import as_report
from seatrial_aggregator.analysis.reading import LogExpectations
from seatrial_aggregator.analysis.report import analyze
from seatrial_aggregator.report.text.report import report_lines
from seatrial_common.errors import InputError
from tests.aggregator.report.scenes import report_of
from tests.support.command import seatrial
from tests.support.logs import XID_79, nccl_run, text
from tests.support.report_schema import assert_fits_the_schema


def commands(command=None, path=()):
    command = command or typer.main.get_command(app)
    if not (children := getattr(command, "commands", {})) or command.callback:
        yield path, command
    for name, child in children.items():
        yield from commands(child, (*path, name))


def test_every_command_gives_examples_that_fit_and_use_only_its_own_flags():
    known = dict(commands())
    for path, command in known.items():
        _, heading, examples = command.help.partition("Examples:\n")
        assert heading, path
        for example in examples.splitlines():
            assert len(example) <= 78, example
        for example in examples.replace("\\\n", "").splitlines():
            words = shlex.split(example.partition("seatrial ")[2].partition(" | ")[0])
            meant = known[max((p for p in known if tuple(words[: len(p)]) == p), key=len)]
            flags = {flag for one in meant.params for flag in (*one.opts, *one.secondary_opts)}
            assert {word for word in words if word.startswith("--")} <= {*flags, "--"}, example


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("report x -o h", "html hostfile"),
        ("run --category compute/g", "compute/gemm"),
        ("run --suite a", "acceptance"),
    ],
)
def test_the_shell_completes_values(typed, offered):
    words = {
        "COMP_WORDS": f"seatrial certification {typed}",
        "COMP_CWORD": str(typed.count(" ") + 2),
    }
    done = seatrial(env=os.environ | words | {"_SEATRIAL_COMPLETE": "complete_bash"})
    assert done.stdout.split() == offered.split()


def test_a_format_that_needs_the_report_is_refused_before_anything_starts():
    done = seatrial("certification", "run", "--nodes", "n0", "-o", "junit")
    assert done.returncode == 2
    assert done.stderr == "error: -o junit prints the finished report. Add --wait.\n"


def test_an_empty_category_does_not_stand_for_the_default_one():
    with pytest.raises(InputError, match="--category"):
        WhatToRun(category=[""]).submission(None)


class Finished:
    def follow(self, name, on_progress):
        on_progress("round 1")

    def report(self, name):
        return report_of("node-faults").json_text()


@pytest.mark.parametrize("output", ReportFormat)
def test_every_format_has_stdout_to_itself_and_exits_with_the_result(output, capsys):
    with pytest.raises(typer.Exit) as ended:
        wait_and_print(Finished(), "nightly", wait=True, output=output, connection=Connection())
    printed = capsys.readouterr()
    assert ended.value.exit_code == 1
    assert "gpu-" in printed.out
    assert printed.err.startswith("  round 1\n")
    assert not printed.out.startswith("  round 1")


def test_ctrl_c_says_how_to_reattach_or_cancel(capsys):
    class Interrupted(Finished):
        def follow(self, name, on_progress):
            raise KeyboardInterrupt

    with pytest.raises(typer.Exit) as ended:
        wait_and_print(
            Interrupted(),
            "x",
            wait=True,
            output=ReportFormat.JSON,
            connection=Connection(namespace="team"),
        )
    printed = capsys.readouterr()
    assert (ended.value.exit_code, printed.out) == (3, "")
    assert "seatrial certification report x --wait -n team\n" in printed.err
    assert "seatrial certification cancel x -n team\n" in printed.err


def test_a_report_saved_by_powershell_prints_with_no_cluster(tmp_path):
    report = report_of("incomplete")
    (tmp_path / "r.json").write_text(report.json_text(), encoding="utf-16", newline="\r\n")
    done = seatrial("report", tmp_path / "r.json")
    assert (done.returncode, done.stdout.splitlines()) == (3, list(report_lines(report)))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("Certification x: PASSED", "line 1: not JSON"),
        ("[" * 100_000, "not a report"),
        ('{"files": [], "verdict": null}', "an analysis"),
        ('{"schemaVersion": 2, "verdict": {}}', "schemaVersion: 2"),
        ('{"verdict": {}}', "name: Field required"),
    ],
    ids=range(5),
)
def test_what_is_not_a_report_is_refused_by_file_and_field(content, said, tmp_path):
    (tmp_path / "r.json").write_text(content)
    with pytest.raises(InputError, match=rf"r\.json: .*{said}"):
        load_report(tmp_path / "r.json")


def test_pairwise_logs_become_trials_a_sweep_and_a_fault(tmp_path):
    for pair in itertools.combinations([f"n{i}" for i in range(6)], 2):
        (tmp_path / "_".join(pair)).write_text(text(nccl_run(pair, 40 if "n0" in pair else 100)))
    report = as_report(analyze([tmp_path], expectations=LogExpectations(keep_rows=9)))
    assert_fits_the_schema(json.loads(report.json_text()))
    [category], [fault] = report.categories, report.faults
    [trials] = category.rounds
    assert [trial.passed for trial in trials] == ["n0" not in trial.nodes for trial in trials]
    assert category.bandwidth[-1].bus_gbps == 100
    assert fault.nodes == ("n0",)
    assert {"n0" in trials[ref.trial].nodes for ref in fault.trials} == {True}


@pytest.mark.parametrize("output", ["junit", "html"])
def test_one_bad_log_with_no_verdict_still_fails_in_every_format(output):
    done = seatrial("analyze", "-", "-o", output, input=XID_79)
    assert done.returncode == 1
    assert "Xid79" in done.stdout
    assert output != "junit" or ElementTree.fromstring(done.stdout).get("failures") == "1"
