"""The archive for a vendor: whole, verifiable, and with nothing in it that should stay home."""

import csv
import io
import json
import re
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.report.bundle.aliases import Aliases
from seatrial_aggregator.report.bundle.archive import archive, bundle_files
from seatrial_aggregator.report.bundle.excerpting import only_nodes
from seatrial_aggregator.report.bundle.secrets import redact
from seatrial_aggregator.report.digest import read_report
from seatrial_aggregator.topology.hostlist import expand
from seatrial_catalog.protocol.trials import FailureLog
from seatrial_common.errors import InputError
from tests.aggregator.report.runs import CRASH, SLOW_NIC, UPLINK, edited, run, save, with_log
from tests.support.command import seatrial

SECRET = "hunter2swordfish"
LEAKS = [
    f"HF_TOKEN={SECRET}",
    f"export DATASET='two words {SECRET}'",
    f"NCCL_DEBUG=INFO CUSTOMER={SECRET} NCCL_IB_TC=41",
    f"NCCL_DEBUG=INFO;CUSTOMER={SECRET}",
    f"  SITE_ID: {SECRET}",
    f"http_proxy=me:{SECRET}@proxy.example:3128",
    f"environ({{'SITE_ID': '{SECRET}', 'RANK': '3'}})",
    f"n0:1:1 [0] NCCL INFO NCCL_TOPO_FILE set by environment to /{SECRET}.xml",
    f'{{"apiKey": "{SECRET}"}}',
    f'{{\\"client_secret\\":\\"{SECRET}\\"}}',
    f"db.password : a {SECRET}",
    f"wandb_api_key=\x1b[1m{SECRET}\x1b[0m",
    f"PASS\x1b[0mWORD={SECRET}",
    f"  hf_token ........................ {SECRET}",
    f"{{'lr': 0.1, 'db_pass': '{SECRET}'}}",
    f'{{"pass": "{SECRET}"}}',
    f"Wandb_Key={SECRET}",
    f"dbPass: {SECRET}",
    f"Server=db;Uid=me;Pwd={SECRET}",
    f"| github_pat | {SECRET} |",
    f"<password>{SECRET}</password>",
    f"['train.py', '--token', '{SECRET}']",
    f"- name: DB_PASS\n  value: {SECRET}",
    f"the password is {SECRET}",
    f"machine git.example login me password {SECRET}",
    f"aws configure set aws_secret_access_key {SECRET}",
    f"wandb login {SECRET}",
    f"docker login -u me -p {SECRET} registry.example",
    f"mysql -u root -p{SECRET}",
    f"sshpass -p '{SECRET}' ssh n0",
    f"ipmitool -H bmc -U admin -P {SECRET} sel list",
    f"train.py --key {SECRET}",
    f"train.py --auth-token {SECRET} --steps 5",
    f"curl -u admin:{SECRET} localhost",
    f"Authorization: Digest response={SECRET}",
    f"sent Bearer {SECRET}",
    f"cloning https://bot:{SECRET}@git.example/repo.git",
    f"GET https://store.example/a?X-Amz-Signature={SECRET}",
    f"POST https://hooks.example/services/{SECRET}",
    f"loading s3://{SECRET}/checkpoint",
    f"logged in with hf_{SECRET}abcd",
    f"eyJhbGciOiJub25lIn0.{SECRET}.c2ln",
    f"key 0123456789abcdef0123{SECRET} refused",
    f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
    f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}",
    f"{SECRET}\nabc=\n-----END PRIVATE KEY-----",
]
EVIDENCE = [
    "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.",
    "NET/IB: Got completion with status=IBV_WC_RETRY_EXC_ERR(12) vendor err 129 hca mlx5_1",
    "NCCL_IB_HCA=mlx5_0,mlx5_1 NCCL_IB_TC=41 RANK=3",
    "GPU-8f6b1a2c-93d4-4e5f-a6b7-c8d9e0f1a2b3 serial 1652923012345",
    'File "/usr/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py", line 9',
    "  tokenizer_type .................. GPTSentencePieceTokenizer",
    "NET/IB: pkey=0xffff rkey=0x1c2 pass: 3 of 4, bypass=1",
    "KeyError: 'loss' after mkdir -p out",
    "step 20: tokens per second: 41000, loss: 2.5",
]


def parts(files):
    return list(csv.DictReader(io.StringIO(files["parts.csv"].decode())))


@pytest.mark.parametrize("line", LEAKS)
def test_a_secret_is_removed(line):
    assert SECRET not in redact(line)


@pytest.mark.parametrize("line", EVIDENCE)
def test_evidence_is_kept(line):
    assert redact(line) == line


@given(st.text(max_size=60), st.sampled_from(LEAKS[:-1]), st.text(max_size=60))
def test_no_lines_around_a_secret_let_it_through(before, leak, after):
    assert SECRET not in redact(f"{before}\n{leak}\n{after}")


def test_no_file_holds_a_secret_from_a_log_or_a_message():
    report = edited(run(SLOW_NIC, CRASH), ("a rank exited", f"API_TOKEN={SECRET} and it exited"))
    report = with_log(report, "\n".join([*LEAKS[:-2], EVIDENCE[0], "\x1b]0;title\x07"]))
    assert SECRET in report.json_text()
    files = bundle_files(report)
    assert [name for name, data in files.items() if SECRET.encode() in data] == []
    [log] = [data.decode() for name, data in files.items() if name.startswith("logs/")]
    assert EVIDENCE[0] in log
    assert "\x1b" not in log


def test_it_marks_the_blamed_part_and_gives_its_serial_number():
    report = run(SLOW_NIC, "xid:node=gpu-0002,gpu=4")
    files = bundle_files(report)
    blamed = {(row["node"], row["part"]): row for row in parts(files) if row["blamed"] == "yes"}
    assert blamed.keys() == {("gpu-0002", "GPU 4"), ("gpu-0006", "mlx5_3/1")}
    serial, guid = report.inventory["gpu-0002"].gpus[4].serial, blamed["gpu-0006", "mlx5_3/1"]["id"]
    assert serial == blamed["gpu-0002", "GPU 4"]["serial"]
    readme = files["README.txt"].decode()
    assert all(text and text in readme for text in (serial, guid, "SIMULATED"))


def test_chosen_nodes_keep_their_evidence_and_others_leave_only_a_partners_name():
    whole = run(SLOW_NIC, CRASH)
    files = bundle_files(only_nodes(whole, ["gpu-0006"]))
    cut = read_report(files["report.json"])
    [node], rounds = cut.verdict.failed, cut.categories[0].rounds
    assert [rounds[ref.round][ref.trial].bus_gbps for ref in node.evidence] == [
        trial.bus_gbps
        for ref in whole.verdict.failed[0].evidence
        if "gpu-0006" in (trial := whole.categories[0].rounds[ref.round][ref.trial]).nodes
    ]
    assert {row["node"] for row in parts(files)} == {"gpu-0006"}
    partners = {name for ref in node.evidence for name in rounds[ref.round][ref.trial].nodes}
    strangers = {*whole.verdict.passed, "gpu-0011"} - partners
    everything = b"".join(files.values()).decode()
    assert strangers
    assert [name for name in strangers if name in everything] == []
    assert whole.inventory["gpu-0011"].serial not in everything


def test_a_node_behind_a_bad_uplink_is_bundled_with_it():
    assert [fault.kind for fault in only_nodes(run(UPLINK), ["gpu-0005"]).faults] == ["uplink"]


def test_a_bundle_of_one_rack_has_its_parts_and_does_not_name_the_fleet(tmp_path):
    whole = run(UPLINK, size=32)
    [rack] = [group.nodes for group in whole.topology if group.domains[-1] == "rack-2"]
    flags = ("--nodes", ",".join(rack), "--to", tmp_path / "rma.tgz")
    seatrial("certification", "bundle", save(whole, tmp_path / "run.json"), *flags)
    with tarfile.open(tmp_path / "rma.tgz") as tar:
        files = {one.name.partition("/")[2]: tar.extractfile(one).read() for one in tar}
    assert {row["node"] for row in parts(files) if row["id"]} == set(rack)
    everything = b"".join(files.values()).decode()
    named = {
        n for hosts in re.findall(r"gpu-(?:\d+|\[[\d,-]+\])", everything) for n in expand(hosts)
    }
    assert set(rack) <= named
    assert len(named) <= len(rack) + len(whole.verdict.fabric[0].evidence) < 24


def test_a_healthy_nodes_trials_keep_their_size_and_it_has_a_row_of_its_own():
    files = bundle_files(only_nodes(run(), ["gpu-0003"]))
    [closing] = read_report(files["report.json"]).categories[0].rounds[-1]
    assert len(set(closing.nodes)) == 16
    assert [name for name in closing.nodes if name.startswith("gpu-")] == ["gpu-0003"]
    assert [(row["node"], row["part"]) for row in parts(files)] == [("gpu-0003", "server")]


def test_other_nodes_are_hidden_in_a_log_however_it_writes_them():
    tail = "gpu-0001:7:9 [0] lost GPU-0002.hall.example on gpu-[0001-0003,0011]. gpu-0001[0] x[2]"
    aliases = Aliases(["gpu-0001", "gpu-0002", "gpu-0003"], kept=["gpu-0011"])
    hidden = "other-1:7:9 [0] lost other-2 on gpu-0011,other-[1-3]. other-1[0] x[2]"
    assert aliases.applied_to(FailureLog(tail=tail)).tail == hidden


def test_a_name_inside_a_longer_word_is_hidden_too():
    aliases = Aliases(["gpu-0001", "gpu", "7"], kept=["gpu-0011"])
    log = aliases.applied_to(FailureLog(tail="retest-gpu-0001 pod-gpu-0011-7 gpu-0001_2.log"))
    assert "gpu-0001" not in log.tail
    assert "pod-gpu-0011-7" in log.tail.split()


def test_an_unknown_node_is_refused():
    with pytest.raises(InputError, match=r"has no gpu-006\. Did you mean"):
        only_nodes(run(), ["gpu-006"])


def test_a_name_from_a_report_cannot_leave_the_folder():
    report = edited(
        run(SLOW_NIC, CRASH), ("gpu-0011", "../../x"), (run(SLOW_NIC, CRASH).name, "/a/..")
    )
    with tarfile.open(fileobj=io.BytesIO(archive(report, bundle_files(report)))) as tar:
        assert all(name.startswith("a-evidence/") and "/.." not in name for name in tar.getnames())


def test_the_command_writes_what_sha256sum_verifies_and_replaces_a_file_only_by_force(tmp_path):
    report = run(SLOW_NIC, CRASH)
    command = ("certification", "bundle", save(report, tmp_path / "run.json"), "--to", "rma.tgz")
    first = seatrial(*command, cwd=tmp_path)
    subprocess.run(["sha256sum", "-c"], input=first.stdout, text=True, cwd=tmp_path, check=True)
    subprocess.run(["tar", "xzf", "rma.tgz"], cwd=tmp_path, check=True)
    folder = tmp_path / f"{report.name}-evidence"
    checked = subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd=folder, capture_output=True)
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert (checked.returncode, checked.stdout.count(b": OK")) == (0, len(files) - 1)
    assert json.loads((folder / "report.json").read_text())["failedNodes"] == list(
        report.failed_nodes
    )

    (tmp_path / "rma.tgz").write_text("precious")
    refused = seatrial(*command, cwd=tmp_path)
    assert (refused.returncode, (tmp_path / "rma.tgz").read_text()) == (2, "precious")
    assert "--force" in refused.stderr
    assert seatrial(*command, "--force", cwd=tmp_path).stdout == first.stdout
    assert not list(tmp_path.glob(".seatrial-*"))
