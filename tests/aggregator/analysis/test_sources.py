import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.analysis import sources
from seatrial_aggregator.analysis.blocks import BLOCK_BYTES
from seatrial_aggregator.analysis.files import read_file
from seatrial_aggregator.analysis.reading import LogExpectations
from seatrial_aggregator.analysis.report import analyze
from seatrial_common.errors import InputError
from tests.support.logs import XID_79, dcgm_document, ibstat_adapter, nccl_json, nccl_run, text

RUN = text(nccl_run()).encode()
QUIET = text(["[    1.000000] eth0: link up"])
FORMS = {
    "nccl": text(nccl_run()),
    "kmsg": text([QUIET, XID_79]),
    "ibstat": text(ibstat_adapter("mlx5_0")),
    "dcgm": json.dumps(dcgm_document({"name": "x", "results": [{"status": "Pass"}]}), indent=1),
}


def tar(members, **options):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", **options) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def read(content):
    data = content.encode() if isinstance(content, str) else content
    return read_file(sources.Source("log", io.BytesIO(data)), LogExpectations())


@pytest.fixture
def analyzed(tmp_path):
    def analyzed(content):
        (tmp_path / "input").write_bytes(content)
        files = analyze([tmp_path / "input"]).files
        assert list(tmp_path.iterdir()) == [tmp_path / "input"]
        return files

    return analyzed


@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize(
    "save",
    [
        lambda plain: plain.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda plain: plain.replace("\n", "\r").encode("utf-16"),
        lambda plain: text(f"\x1b[1m{line}\x1b[0m\n" for line in plain.split("\n")),
        lambda plain: text(f"2026-01-02T03:04:05Z stdout F {line}" for line in plain.split("\n")),
        lambda plain: "starting\n" * BLOCK_BYTES + plain,
        lambda plain: "\0" * 2 * BLOCK_BYTES + plain,
    ],
    ids=["windows", "utf-16", "colours", "prefixed", "after other output", "after a hole"],
)
def test_a_kind_is_told_by_content_however_it_was_saved(kind, save):
    saved = read(save(FORMS[kind]))
    # A collector's prefix gives a line a time that it may have lacked.
    clean = replace(read(FORMS[kind]).reading, timed=saved.reading.timed)
    assert (saved.kind, saved.reading) == (kind, clean)


@pytest.mark.parametrize(
    "line",
    [
        "6,1,100,-;eth0: up",
        "[    1.000000] eth0: up",
        "[Fri Jan  2 03:04:05 2026] eth0: up",
        "2026-01-02T03:04:05,000001+00:00 eth0: up",
        "Jan  2 03:04:05 n0 kernel: eth0: up",
        "Jan 02 03:04:05 kernel: eth0: up",
        "NVRM: loading NVIDIA UNIX x86_64 Kernel Module",
    ],
)
def test_a_quiet_kernel_log_passes_in_each_format(line):
    assert (read(line).kind, read(line).status) == ("kmsg", "pass")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (bytes(4096), "binary"),
        (bytes(range(256)) * 9, "binary"),
        (b"| Diagnostic      | Result |\n", "cut off"),
        (b"PK\x03\x04", "zip"),
        (tar({"a": RUN})[:300], "cut off"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_unknown_with_the_cause(analyzed, content, cause):
    [file] = analyzed(content)
    assert file.status == "unknown"
    assert cause in file.reading.findings[0].message


@pytest.mark.parametrize(
    "content",
    [
        "dmesg: read kernel buffer failed: Operation not permitted\n",
        "[Fri Jan  2 03:04:05 2026] [error] no such page\n",
        "Test timeout in the web suite: Request 7 completed with error\n",
    ],
)
def test_text_that_only_resembles_a_kind_is_not_recognised(content):
    file = read(content)
    assert (file.kind, file.status) == (None, "unknown")
    assert [finding.code for finding in file.reading.findings] == ["Unrecognised"]


def test_a_fault_of_another_kind_in_a_log_is_not_lost():
    file = read(text([*nccl_run(), XID_79]))
    assert (file.kind, file.status) == ("nccl", "fail")


def test_no_kind_quotes_the_environment_in_a_json_file():
    for content in (nccl_json(), nccl_json()[:170]):
        assert read(content).kind == "nccl"
        assert "hunter2" not in repr(read(content))
    assert "hunter2" not in repr(read(FORMS["nccl"] + nccl_json()))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_archives_are_read_in_place_whatever_their_members_are_called(analyzed, compress):
    members = {"../../a.log": RUN, "/b.gz": gzip.compress(RUN), "._a": b"\0", "c": tar({"d": RUN})}
    files = analyzed(compress(tar(members)))
    assert [file.path.partition(":")[2] for file in files] == ["../../a.log", "/b.gz", "c:d"]
    assert {file.status for file in files} == {"pass"}


def test_no_cut_archive_passes(analyzed):
    plain = tar({"a": RUN, "b": RUN})
    packed = gzip.compress(plain)
    cuts = [plain[:length] for length in range(256, len(plain.rstrip(b"\0")) + 300, 256)]
    for cut in [*cuts, *(packed[:length] for length in range(2, len(packed), 17)), packed[:-1]]:
        assert "unknown" in {file.status for file in analyzed(cut)}


def test_a_fault_before_the_damage_still_counts(analyzed):
    log = (FORMS["kmsg"] + QUIET * 50_000).encode()
    [file] = analyzed(gzip.compress(log)[:-20])
    assert [finding.code for finding in file.reading.findings] == ["Unreadable", "Xid79"]


@pytest.mark.parametrize(
    ("limits", "content", "cause"),
    [
        ({"MAX_FILES": 3}, tar(dict.fromkeys("abcdef", RUN)), "limit of 3 files"),
        ({"EXPANSION_BYTES": 9}, gzip.compress(QUIET.encode() * 99_999), "expands past"),
        ({"EXPANSION_BYTES": 9}, gzip.compress(tar({"a": bytes(10**7)})), "expands past"),
        ({"MAX_LAYERS": 2}, gzip.compress(gzip.compress(gzip.compress(RUN))), "nested"),
        ({}, gzip.compress(tar({"n" * 2**21: RUN})), "over 1 MiB"),
    ],
    ids=range(5),
)
def test_input_past_a_limit_is_refused(analyzed, monkeypatch, limits, content, cause):
    for name, value in limits.items():
        monkeypatch.setattr(sources, name, value)
    last = analyzed(content)[-1]
    assert last.status == "unknown"
    assert cause in last.reading.findings[0].message


def test_a_folder_gives_each_file_once_and_blocks_on_nothing(tmp_path):
    (tmp_path / "a.log").write_bytes(RUN)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "lost").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe")
    files = analyze([tmp_path, tmp_path / "a.log"]).files
    assert [(file.path.rpartition("/")[2], file.status) for file in files] == [
        ("a.log", "pass"),
        ("lost", "unknown"),
        ("pipe", "unknown"),
    ]


def test_an_empty_folder_is_unknown_and_a_missing_path_is_an_error(tmp_path):
    assert analyze([tmp_path]).status == "unknown"
    with pytest.raises(InputError, match="nowhere: cannot read it"):
        analyze([tmp_path / "nowhere"])


PIECES = [*(form.encode() for form in FORMS.values()), b"\xff\xfe", b"\xff\xfe\0\0", b"\0"]


@given(st.lists(st.sampled_from(PIECES) | st.binary()))
def test_any_bytes_give_a_finding(pieces):
    assert read(b"".join(pieces)).reading.findings
