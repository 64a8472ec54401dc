"""Suites, and what a burn-in's options come to."""

import pytest

from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.entries.schedule import deadline_of, for_devices, for_features
from seatrial_catalog.spec.certification import CertificationSpec
from seatrial_common import documents
from seatrial_common.errors import InputError

CATALOG = load_entries()
OWN = """
schemaVersion: 1
name: nightly
categories:
  - category: {category}
    options: {{repeatCount: 3, thresholds: {{avgTFLOPsPerGPU: value > 600}}}}
"""


def spec(**fields):
    return documents.validate(fields, CertificationSpec, source="spec")


def with_own(folder, category="compute/gemm"):
    (folder / "suites").mkdir()
    (folder / "suites" / "nightly.yaml").write_text(OWN.format(category=category))
    return load_entries([folder])


@pytest.mark.parametrize("name", ["quick", "return-to-service", "acceptance"])
def test_cpu_agents_can_run_all_that_a_suite_keeps_for_them(name):
    categories = resolve(spec(suite=name), CATALOG)
    kept = for_devices(for_features(categories, ()), {"cpu"})
    assert all(category.cpu for category in kept)
    assert "left out diagnostics/node-health" in kept[0].notes[0]
    assert for_devices(categories, {"cpu", "gpu"}) == categories


def test_duration_is_the_burn_ins_and_moves_the_default_deadline():
    asked = spec(suite="acceptance", duration="3d", rampDuration="10m")
    categories = {one.name: one for one in resolve(asked, CATALOG)}
    recipe = categories["stress/burn-in"].gpu
    assert categories["compute/gemm"].gpu == CATALOG["compute/gemm"].gpu
    assert recipe.workload.burn_in.stint_seconds == 3 * 3600
    assert recipe.timeout == 3 * 3600 + 2 * 600 + 300
    assert deadline_of(asked, list(categories.values())) > 6 * 86400


def test_the_load_rises_and_falls_along_a_line():
    plan = CATALOG["stress/burn-in"].gpu.workload.burn_in
    ranks = [(trial, rank) for trial in range(4) for rank in range(64)]
    full = plan.ramp + plan.stint_seconds
    for share in (0, 0.25, 0.5, 0.75, 1):
        for elapsed in (plan.ramp * share, full + plan.ramp * (1 - share)):
            loaded = sum(plan.is_loaded(trial=t, rank=r, elapsed=elapsed) for t, r in ranks)
            assert loaded / len(ranks) == pytest.approx(share, abs=0.03)


def test_a_spec_wins_over_the_options_of_a_users_suite(tmp_path):
    catalog = with_own(tmp_path)
    [plain] = resolve(spec(suite="nightly"), catalog)
    asked = spec(suite="nightly", repeatCount=1, thresholds={"avgTFLOPsPerGPU": "value > 1"})
    [overridden] = resolve(asked, catalog)
    assert (plain.repeat_count, plain.thresholds) == (3, {"avgTFLOPsPerGPU": "value > 600"})
    assert (overridden.repeat_count, overridden.thresholds) == (1, asked.thresholds)


def test_a_suite_that_names_no_category_is_refused_as_it_loads(tmp_path):
    with pytest.raises(InputError, match=r"nightly.yaml: categories\[0\].*'compute/gemm'\?"):
        with_own(tmp_path, "compute/gem")


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"suite": "acceptence"}, "Did you mean 'acceptance'"),
        ({"suite": "quick", "categories": [{"domain": "a", "variant": "b"}]}, "not both"),
        ({"suite": "quick", "rampDuration": "1m"}, "rampDuration: it has no meaning"),
        ({}, "unless a suite is given"),
    ],
)
def test_a_spec_that_misuses_a_suite_is_refused(fields, refusal):
    with pytest.raises(InputError, match=refusal):
        resolve(spec(**fields), CATALOG)


def test_an_empty_file_does_not_leave_a_built_in_suite_in_force(tmp_path):
    (tmp_path / "suites").mkdir()
    (tmp_path / "suites" / "quick.yaml").touch()
    with pytest.raises(InputError, match=r"quick.yaml: it is empty"):
        load_entries([tmp_path])


def test_a_burn_in_refuses_a_repeat_count_that_only_it_would_get():
    burn_in = [{"domain": "stress", "variant": "burn-in"}]
    with pytest.raises(InputError, match="repeatCount: it has no meaning for stress/burn-in"):
        resolve(spec(categories=burn_in, repeatCount=2), CATALOG)
    assert (
        "repeatCount" not in resolve(spec(suite="acceptance", repeatCount=2), CATALOG)[-1].options
    )
