import itertools
import json
import re

import pytest

from tests.support.command import seatrial
from tests.support.logs import XID_79, ibstat_adapter, nccl_run, text


def test_json_has_the_public_fields(tmp_path):
    (tmp_path / "a.log").write_text(text(nccl_run(["n0"], 93.89)))
    done = seatrial("analyze", tmp_path, "-o", "json")
    report = json.loads(done.stdout)
    [file] = report["files"]
    assert (done.returncode, report["verdict"]) == (0, None)
    assert file.items() >= {"kind": "nccl", "status": "pass", "transport": None}.items()
    run = {
        "rows": 3,
        "maxSizeBytes": 2**28,
        "busBandwidthGBps": 93.89,
        "wrong": 0,
        "complete": True,
    }
    assert file["runs"][0].items() >= run.items()


@pytest.mark.parametrize(
    ("content", "options", "status", "said"),
    [
        (XID_79, [], 1, "FAIL    Xid79 GPU 0000:3b:00"),
        ("hello", [], 3, "Unrecognised"),
        (text(ibstat_adapter("mlx5_0")), ["--expect-ports", "2x400"], 1, "1 of 2 InfiniBand"),
        ("", ["--expect-ports", "many"], 2, "such as 8x400"),
        ("", ["--topology", "nowhere.csv"], 2, "nowhere.csv: cannot read it"),
    ],
    ids=range(5),
)
def test_the_exit_status_follows_what_was_read(content, options, status, said):
    done = seatrial("analyze", "-", *options, input=content)
    assert done.returncode == status
    assert said in done.stdout + done.stderr


def test_a_verdict_leads_to_the_files_in_both_formats(tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    for pair in itertools.combinations(["n0", "n1", "n2", "n3", "n4", "n5"], 2):
        (logs / "_".join(pair)).write_text(text(nccl_run(pair, 40 if "n0" in pair else 100)))
    (tmp_path / "racks.csv").write_text("node,rack\nn[0-4],r0\n")
    shown = seatrial("analyze", logs, "--topology", tmp_path / "racks.csv")
    assert shown.returncode == 1
    assert re.search(rf"are in\s+{logs}/\n\nEvidence on n0\n  n0_", shown.stdout)
    assert "does not list n5" in shown.stdout
    [failed] = json.loads(seatrial("analyze", logs, "-o", "json").stdout)["verdict"]["failed"]
    assert (failed["name"], failed["reason"]) == ("n0", "ThresholdViolation")
    assert failed["files"][0].startswith(f"{logs}/n0_")


def test_names_and_lines_from_logs_stay_text(tmp_path):
    (tmp_path / "\x1b]0;x\x07\udcff").write_text("n0:1:1 [0] NCCL WARN \x1b]0;x\x07\n")
    assert not {"\x1b", "\x07"} & set(seatrial("analyze", tmp_path).stdout)
    assert json.loads(seatrial("analyze", tmp_path, "-o", "json").stdout)["status"] == "unknown"
