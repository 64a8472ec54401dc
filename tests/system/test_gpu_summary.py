import subprocess
import sys

from tests.support.needs import ROOT


def test_the_gpu_tests_end_with_a_summary_that_says_what_was_skipped():
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider"]
    chosen = "tests/gpu/test_workloads.py::test_dcgm_passes_the_node"
    done = subprocess.run([*command, chosen], cwd=ROOT, env={}, capture_output=True, text=True)
    summary = done.stdout.partition("summary to send back")[2].splitlines()
    assert "0 passed, 0 failed, 0 error, 1 skipped" in summary
    assert sum(line.startswith("skipped 1: ") for line in summary) == 1
