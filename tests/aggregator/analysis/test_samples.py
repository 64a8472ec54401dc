"""Other projects' real output, against the model-labelled readings that come with it."""

import json

import pytest

from seatrial_aggregator.analysis.report import analyze
from tests.support.needs import samples

RUN_FIELDS = {
    "collective": "collective",
    "ranks": "ranks",
    "rows": "rows",
    "max_size_bytes": "maxSizeBytes",
    "busbw_out_of_place": "busBandwidthGBps",
    "busbw_in_place": "inPlaceBusBandwidthGBps",
    "wrong": "wrong",
    "max_error": "maxError",
    "out_of_bounds": "outOfBounds",
    "avg_busbw": "averageBusBandwidthGBps",
    "complete": "complete",
    "failed_hosts": "failedHosts",
}


def readings(folder, kind, suffix=""):
    labels = json.loads((samples(folder) / "expected.json").read_text())
    names = [name for name in labels if name != "_about" and name.endswith(suffix)]
    assert names
    for name in names:
        [file] = analyze([samples(folder) / name]).to_json()["files"]
        assert file["kind"] == kind, name
        yield name, file, labels[name]


def parts(file, status, kind):
    entities = [each["entity"] for each in file["findings"] if each["status"] == status]
    return {entity["value"] for entity in entities if entity and entity["type"] == kind}


def test_nccl_logs_give_their_runs():
    for name, file, label in readings("nccl", "nccl"):
        assert (file["transport"], file["gdrdma"]) == (label["transport"], label["gdrdma"]), name
        for run, expected in zip(file["runs"], label["runs"], strict=True):
            read = {key: run[field] for key, field in RUN_FIELDS.items()}
            assert read | {"hosts": len(run["hosts"]) or None} == expected, name


def test_dcgm_output_gives_its_verdict():
    for name, file, label in readings("dcgm", "dcgm"):
        assert (file["status"], file["dcgmVersion"]) == (label["verdict"], label["dcgm_version"])
        assert file["passedTests"] == label.get("passed", []), name
        assert file["skippedTests"] == label.get("skipped", []), name
        failed = label.get("failed", [])
        assert file["failedTests"] == [each["test"] for each in failed], name
        assert sum(each["status"] in ("warn", "fail") for each in file["findings"]) == len(failed)


def test_kernel_logs_give_their_xids():
    for name, file, label in readings("kmsg", "kmsg"):
        assert file["status"] == label["verdict"], name
        assert parts(file, "fail", "GPU") == set(label["faulty_gpus"]), name
        xids = {(f"Xid{x['xid']}", x["pci"], x["lines"]) for x in label["xids"]}
        sxids = {(f"SXid{x['sxid']}", x["pci"], x["events"]) for x in label["sxids"]}
        assert {(e["code"], e["pci"], e["lines"]) for e in file["events"]} == xids | sxids, name


def test_ibstat_gives_its_bad_ports_without_being_told_the_profile():
    for name, file, label in readings("infiniband", "ibstat", ".txt"):
        assert file["status"] == label["verdict"], name
        assert parts(file, "fail", "NICPort") == set(label["bad_ports"]), name
        rates = {port: fields["rate_gbps"] for port, fields in label["ports"].items()}
        assert {port["name"]: port["rateGbps"] for port in file["ports"]} == rates, name


@pytest.mark.parametrize("name", ["h100-10-nodes-healthy.tar.gz", "h100-17-nodes-troubled.tar.gz"])
def test_all_pairs_logs_give_the_islands_and_fail_no_node(name):
    label = json.loads((samples("pairwise") / "expected.json").read_text())[name]
    analysis = analyze([samples("pairwise") / name])
    verdict = analysis.verdict
    assert (len(verdict.passed), verdict.failed) == (label["nodes"], ())
    sides = [sorted(map(sorted, f.sides)) for f in verdict.fabric if f.kind == "boundary"]
    assert sides == ([label["boundary"]] if "boundary" in label else [])
    assert analysis.status == ("fail" if sides else "pass")


@pytest.mark.parametrize(
    ("name", "doubted"),
    [
        ("set-shared-host-blamed-for-init-errors.tar.gz", "ada-09"),
        ("set-tuning-sweep-called-fabric-fault.tar.gz", "px01"),
    ],
)
def test_logs_of_several_settings_blame_nothing(name, doubted):
    label = json.loads((samples("field") / "expected.json").read_text())[name]
    analysis = analyze([samples("field") / name])
    assert analysis.status in (label["status"], *label["also_acceptable"])
    assert (analysis.verdict.failed, analysis.verdict.fabric) == ((), ())
    assert doubted in [node.name for node in analysis.verdict.undecided]


def test_a_fifth_of_pairs_slow_across_all_hosts_is_a_fabric_fault():
    name = "set-a-fifth-of-pairs-slow-all-hosts-pass.tar.gz"
    label = json.loads((samples("field") / "expected.json").read_text())[name]
    analysis = analyze([samples("field") / name])
    assert (analysis.status, analysis.verdict.failed) == (label["status"], ())
    assert analysis.verdict.fabric


def test_kernel_logs_from_the_field_name_their_devices():
    labels = json.loads((samples("field") / "expected.json").read_text())
    names = [name for name in labels if name.startswith("kmsg-")]
    assert names
    for name in names:
        [file] = analyze([samples("field") / name]).to_json()["files"]
        assert (file["kind"], file["status"]) == ("kmsg", labels[name]["status"]), name
        named = [one["entity"]["value"] for one in file["findings"] if one["entity"]]
        for address in labels[name].get("names", ()):
            assert any(one.startswith(address) for one in named), name
