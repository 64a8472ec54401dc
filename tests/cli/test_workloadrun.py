"""What `seatrial workloadrun` does with no cluster."""

import json

import pytest
import yaml

from tests.kubernetes.workloads import workload_run
from tests.support.command import seatrial
from tests.support.control_plane import MANIFESTS
from tests.support.simulated import certify, fleet

EXAMPLE = str(MANIFESTS / "examples" / "workloadrun.yaml")


def test_render_shows_the_example_on_a_platform():
    done = seatrial("workloadrun", "render", EXAMPLE, "--gpu-arch", "h100", "-o", "json")
    job = json.loads(done.stdout)["trials"][0]["objects"][-1]
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert (job["kind"], job["spec"]["completions"]) == ("Job", 4)
    assert int(container["resources"]["limits"]["nvidia.com/gpu"]) == 8


def test_a_mistyped_log_profile_is_named_with_its_file(tmp_path):
    (file := tmp_path / "run.yaml").write_text(
        yaml.safe_dump(workload_run("run", goodputMeasurement={"logProfileRef": "megatorn"}))
    )
    done = seatrial("workloadrun", "render", str(file))
    assert done.returncode == 2
    assert f"{file}: spec.goodputMeasurement.logProfileRef" in done.stderr


def test_outside_kubernetes_it_is_refused_before_anything_is_sent():
    done = seatrial("workloadrun", "run", EXAMPLE, "--aggregator", "127.0.0.1:1", "--insecure")
    assert (done.returncode, "runs as Kubernetes Jobs" in done.stderr) == (2, True)


async def test_an_aggregator_outside_kubernetes_refuses_a_category_of_jobs():
    with pytest.raises(Exception, match="training/nemotron5-8b runs as Kubernetes Jobs"):
        await certify(fleet(2), "training/nemotron5-8b")
