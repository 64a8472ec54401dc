import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.netlab.layout import UNDER_SLURM
from benchmarks.netlab.services import wait_for
from benchmarks.netlab.slurm import GPUS, HOOKS, running
from tests.e2e.cluster import FOLDER_VARIABLE
from tests.support.nvml import H100_PCIE, FakeNvml, library_folder
from tests.support.sysfs import Sysfs


@pytest.fixture(scope="session")
def lab():
    assert FOLDER_VARIABLE in os.environ, "Run these tests with make e2e"
    # In make e2e's own mount namespace.
    subprocess.run("mount --mkdir -t tmpfs none /run/netns".split(), check=True)
    with running(Path(os.environ[FOLDER_VARIABLE]), UNDER_SLURM) as slurm:
        yield slurm


@pytest.fixture
def slurm(lab):
    """With every node idle, before and after."""
    yield lab
    for hook in HOOKS:
        lab.set_hook(hook)
    lab.run("scancel", "--partition=gpu")

    def is_idle():
        lab.run("scontrol", "update", "nodename=ALL", "state=resume", check=False)
        return lab.idle_nodes() == len(lab.hosts)

    wait_for(is_idle, "the nodes to be idle")


class Hardware:
    """Each node has GPUs of its own at the same paths, and a kernel log that only root can read."""

    FOLDER = "/run/hardware"

    def __init__(self, slurm, folder):
        folder.mkdir()
        Sysfs.server(folder / "sys", gpus=GPUS, ports=0)
        self.nvml, self.folder = {}, folder
        for name in slurm.hosts:
            self.nvml[name] = FakeNvml(folder / name, gpus=GPUS, model=H100_PCIE)
            shutil.copy(library_folder() / "libnvidia-ml.so.1", folder / name)
            (folder / name / "kmsg").touch(0o600)
            slurm.run("mount", "--mkdir", "--bind", str(folder / name), self.FOLDER, on=name)
        self.flags = ["--sysfs", str(folder / "sys"), "--kmsg", f"{self.FOLDER}/kmsg"]
        self.flags += ["--settle-time", "0s"]
        self.variables = [
            f"LD_LIBRARY_PATH={self.FOLDER}",
            f"NVML_SHIM_SCENARIO={self.FOLDER}/nvml-scenario",
        ]

    def set_kernel_log(self, node, text):
        (self.folder / node / "kmsg").write_text(text)


@pytest.fixture
def hardware(slurm):
    return Hardware(slurm, slurm.folder / f"hardware-{secrets.token_hex(4)}")
