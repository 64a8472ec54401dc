"""A node of shim GPUs, a written sysfs tree and a kernel log in a file, under the real probes."""

from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.results.findings import Status
from tests.support.nvml import H100, FakeNvml
from tests.support.sysfs import Sysfs, gpu_address


class ProbedNode:
    def __init__(self, folder, monkeypatch, *, gpus=8, model=H100, **ports):
        self.nvml = FakeNvml(folder, gpus=gpus, model=model)
        self.tree = Sysfs.server(folder / "sys", gpus=gpus, **ports)
        self.state = folder / "state"
        self.kmsg = folder / "kmsg"
        self.kmsg.touch()
        self._sequence = 100
        for name, value in self.nvml.environment.items():
            monkeypatch.setenv(name, value)

    def monitor(self, **settings):
        defaults = {"state_dir": self.state, "sysfs": self.tree.root, "kmsg": self.kmsg}
        defaults |= {"settle_seconds": 0}
        return open_monitor(ProbeSettings(**defaults | settings))

    def record(self, text, *, priority=4):
        self._sequence += 1
        return f"{priority},{self._sequence},{self._sequence * 1000},-;{text}\n"

    def log(self, text, **options):
        with self.kmsg.open("a") as file:
            file.write(self.record(text, **options))


def xid(number, gpu, detail="pid=4411, name=python3, details"):
    return f"NVRM: Xid (PCI:{gpu_address(gpu).removesuffix('.0')}): {number}, {detail}"


def concerns(report):
    """Every finding that is not a pass, as `status Code part`."""
    return {
        " ".join([each.status, each.code, *([each.entity.value] if each.entity else [])])
        for each in report.findings
        if each.status is not Status.PASS
    }
