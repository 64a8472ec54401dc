"""A short burn-in on this machine's real GPUs, which are taken to be healthy and idle."""

import pytest

from tests.agent.workloads.certifying import certify
from tests.gpu.test_workloads import BY_TORCH, cuda, gpus, services, several, values  # noqa: F401
from tests.gpu.test_workloads import pytestmark as pytestmark


@pytest.mark.usefixtures("cuda", "several")
def test_the_gpus_multiply_and_reduce_at_once_without_error(request):
    options = {"testScale": "intra-node", "duration": "20s", "rampDuration": "2s"}
    report = certify(request.getfixturevalue("services"), ["stress/burn-in"], [BY_TORCH], **options)
    assert report["verdict"]["passed"] == [BY_TORCH], report["verdict"]
    stints = [trials[0] for trials in report["categories"][0]["rounds"]]
    assert len(stints) == 4
    for stint in stints:
        assert 1 < values(stint, "avgTFLOPsPerGPU")[""] < 10_000
        assert stint["busBandwidthGBps"] > 1
        assert stint["runtimeSeconds"] > 9
