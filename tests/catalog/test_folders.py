"""Nothing in an operator's catalog is passed over without a word."""

import re

import pytest

from seatrial_catalog.folders import files_in
from seatrial_common.errors import InputError
from tests.support.command import seatrial


def catalog(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("rule/a.yaml", "rule"),
        ("Rules/a.yaml", "Rules"),
        ("log_profiles/a.txt", "log_profiles"),
        ("a.yaml", "a.yaml"),
        ("site/rules/a.yml", "site/rules/a.yml"),
        ("rules/gpu/a.yaml", "rules/gpu/a.yaml"),
        ("rules/a.json", "rules/a.json"),
        ("rules/a.yaml.txt", "rules/a.yaml.txt"),
        ("rules/a.ymal", "rules/a.ymal"),
        ("rules/ecc", "rules/ecc"),
        ("rules", "rules"),
    ],
)
def test_what_nothing_reads_is_refused_whichever_folder_is_wanted(tmp_path, path, named):
    with pytest.raises(InputError, match=f"^{re.escape(str(tmp_path / named))}: "):
        files_in([catalog(tmp_path, path)], "profiles")


def test_notes_backups_hidden_files_and_another_catalog_may_lie_in_it(tmp_path):
    others = ("README.md", "docs/a.md", ".github/ci.yml", "rules/README", "rules/a.yaml.bak")
    catalog(tmp_path, "rules/a.yaml", "site/rules/b.yaml", "__MACOSX/rules/a.yaml", *others)
    found = files_in([tmp_path, tmp_path / "site"], "rules")
    assert found == [tmp_path / "rules/a.yaml", tmp_path / "site/rules/b.yaml"]


@pytest.mark.parametrize(
    ("mount", "key", "link"), [("rules", "a.yaml", "a.yaml"), ("", "rules/a.yaml", "rules")]
)
def test_a_mounted_config_map_is_read_once(tmp_path, mount, key, link):
    folder = catalog(tmp_path / mount, f"..2026_01_02/{key}")
    (folder / "..data").symlink_to("..2026_01_02")
    (folder / link).symlink_to(f"..data/{link}")
    assert files_in([tmp_path], "rules") == [tmp_path / "rules/a.yaml"]


def test_the_aggregator_does_not_start_with_a_misspelt_folder(tmp_path):
    own = catalog(tmp_path / "catalog", "rule/a.yaml")
    flags = ("--listen", "127.0.0.1:0", "--state", tmp_path / "state", "--catalog", own)
    done = seatrial("aggregator", *flags)
    assert done.returncode == 2
    assert f"{own / 'rule'}: " in done.stderr
