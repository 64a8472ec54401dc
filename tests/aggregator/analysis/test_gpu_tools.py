"""What holds for the output of every GPU tool, however it was saved."""

import json
from itertools import chain, zip_longest

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.analysis.report import analyze
from seatrial_catalog.readers import senders
from tests.support import gpu_tools as tools
from tests.support.gpu_tools import read, troubles
from tests.support.logs import dcgm_document
from tests.support.needs import samples

HOST = "host_to_device_memcpy_ce"
GOOD_AND_BAD = {
    "smi": (tools.smi_text([{}, {}]), tools.smi_text([{}, {"remapping": "Yes"}])),
    "xml": (tools.smi_xml([{}, {}]), tools.smi_xml([{}, {"remapping": "Yes"}])),
    "dcgm": tuple(tools.dcgm_table(("PCIe", f"{said} - GPU: 1")) for said in ("Pass", "Fail")),
    "nvbandwidth": tuple(tools.nvbandwidth_text({HOST: [[55, 55, 55, n]]}) for n in (55, 13)),
    "burn": (tools.burn_text({}, {}), tools.burn_text({}, {"wrong_at": 40})),
}
TOOLS = pytest.mark.parametrize(("good", "bad"), GOOD_AND_BAD.values(), ids=GOOD_AND_BAD)


def prefixed(text, prefix):
    return [f"{prefix.format(n=n % 60)}{line}\n" for n, line in enumerate(text.split("\n"))]


@TOOLS
@pytest.mark.parametrize(
    "prefix",
    [
        " 3: ",
        "[1,0]<stdout>:",
        "2026-03-01T10:00:{n:02}.123456789Z stdout F ",
        "[pod/check-x7/main] 2026-03-01T10:00:{n:02}Z ",
        "[2026-03-01 10:00:{n:02},120] ",
        "Mar  1 10:00:{n:02} gpu-07 prolog[311]: ",
        "check-1  | ",
        "\n",
    ],
)
def test_a_prefix_changes_nothing(good, bad, prefix):
    assert read("".join(prefixed(good, prefix))).status == "pass"
    assert troubles("".join(prefixed(bad, prefix))) == troubles(bad) != set()


def dcgm_json(status):
    test = {"name": "pcie", "results": [{"entity_id": 1, "status": status}]}
    return json.dumps(dcgm_document(test), indent=1)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        *GOOD_AND_BAD.values(),
        (dcgm_json("Pass"), dcgm_json("Fail")),
        tuple(tools.nvbandwidth_json({HOST: [[55, 55, 55, n]]}) for n in (55, 13)),
    ],
    ids=[*GOOD_AND_BAD, "dcgm-json", "nvbandwidth-json"],
)
def test_hosts_whose_lines_are_mixed_are_judged_apart(good, bad):
    mixed = zip_longest(prefixed(good, "n1: "), prefixed(bad, "n10: "), fillvalue="")
    hosts = read("".join(chain.from_iterable(mixed))).reading.hosts
    statuses = {host: {str(each.status) for each in found} for host, found in hosts.items()}
    assert statuses == {"n1": {"pass"}, "n10": {"fail"}}


@TOOLS
def test_outputs_that_follow_each_other_are_all_judged(good, bad):
    assert read(good + good).status == "pass"
    assert troubles(good + bad + good) == troubles(bad)


@TOOLS
def test_output_past_the_limit_does_not_pass(good, bad, monkeypatch):
    monkeypatch.setattr(senders, "MAX_VALUES", 1000)
    assert ("unknown", "Unreadable", None) in troubles(good * 60 + bad)


@TOOLS
@given(data=st.data())
def test_any_lines_read_without_error(good, bad, data):
    lines = st.sampled_from((good + bad).replace("\r", "\n").split("\n"))
    spliced = st.tuples(lines, st.integers(0, 60), st.text(max_size=6))
    damaged = spliced.map(lambda one: one[0][: one[1]] + one[2] + one[0][one[1] + 1 :])
    head = good[: data.draw(st.integers(0, len(good)))]
    assert read("\n".join([head, *data.draw(st.lists(lines | damaged))])).reading.findings


def test_the_field_samples_read_as_labelled():
    folder = samples("field")
    labels = json.loads((folder / "expected.json").read_text())
    names = [name for name in labels if name.startswith(("nvidia-", "dcgm", "nvband", "gpu-burn"))]
    assert names
    for name in names:
        [file], label = analyze([folder / name]).to_json()["files"], labels[name]
        assert file["kind"] == label["kind"], name
        assert file["status"] in (label["status"], *label.get("also_acceptable", ())), name
        found = json.dumps(file["findings"]).lower()
        assert all(word.lower() in found for word in label.get("names", ())), name
