"""What the manual promises to those who bring NVCRE's files and scripts."""

import json
import re

import pytest
import yaml

from tests.docs.in_process import exit_status
from tests.docs.pages import PAGES

PAGE = PAGES["reference/nvcre"]
[CERTIFICATION] = PAGE.blocks("yaml")
[WORKLOAD_RUN] = [text for text in PAGES["your-own-image"].blocks("yaml") if "WorkloadRun" in text]
REFUSED = re.findall(r"^\| `(\w+)`", PAGE.section("What is refused").text, re.MULTILINE)


@pytest.mark.parametrize("field", REFUSED)
def test_a_field_is_refused_by_name_with_the_reason(field, tmp_path, capsys):
    document = yaml.safe_load(WORKLOAD_RUN if field == "overrides" else CERTIFICATION)
    document["apiVersion"] = "nvcre.nvidia.com/v1alpha1"
    document["spec"][field] = 1
    (tmp_path / "file").write_text(json.dumps(document))
    assert exit_status(document["kind"].lower(), "render", tmp_path / "file") == 2
    assert f"{field} is not supported: " in capsys.readouterr().err
