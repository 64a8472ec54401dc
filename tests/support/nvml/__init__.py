"""Builds the NVML shim and writes the scenarios that drive it. shim.c lists the keys.

nvml = FakeNvml(tmp_path)           # eight healthy H100s
run(command, env=os.environ | nvml.environment)
nvml.set(3, ecc_uncorrected=1)      # seen by the next call, in any process
"""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.support.needs import need
from tests.support.sysfs import gpu_address

HANG, DEADLOCK, CRASH = "!hang", "!deadlock", "!crash"
LOST, UNSUPPORTED = "!15", None

H100 = {
    "handle": 0,
    "product": "NVIDIA H100 80GB HBM3",
    "pci_id": 0x2330,
    "vbios": "96.00.99.00.01",
    "serial": "1650000000001",
    "inforom": 0,
    "persistence": 1,
    "mig": 0,
    "utilization": 0,
    "clock": 1980,
    "clock_reasons": 0x1,
    "temperature": 34,
    "slowdown_temperature": 89,
    "field_82": 40,  # memory temperature
    "max_memory_temperature": 95,
    "power": 71_000,
    "power_limit": 700_000,
    "default_power_limit": 700_000,
    "field_230": 0,  # recovery action
    "ecc": 1,
    "ecc_corrected": 0,
    "ecc_uncorrected": 0,
    "ecc_lifetime": 3,
    "sram_exceeded": 0,
    "remapped_rows": 0,
    "remap_pending": 0,
    "remap_failed": 0,
    "channel_repair": 0,
    "tpc_repair": 0,
    "unrepairable": 0,
    "pcie_generation": 5,
    "pcie_width": 16,
    "max_pcie_generation": 5,
    "max_pcie_width": 16,
    "pcie_replays": 0,
    "nvlinks": 18,
    "active_nvlinks": 18,
    "nvlink_recoveries": 0,
    "nvlink_errors": 0,
    "nvlink_far_end": 2,  # a switch
    "field_138/all": 5_000_000,  # KiB sent
    "field_139/all": 5_000_000,  # KiB received
    "p2p_status": 0,
    "fabric_version": 3,
    "fabric_state": 3,
    "fabric_health": 1,
    "fabric_mask": 0xAA,
    "pid": 0,
    "memory_used": 450 << 20,
    "memory_total": 81_559 << 20,
}
H100_PCIE = H100 | {
    "product": "NVIDIA H100 PCIe",
    "pci_id": 0x2331,
    "active_nvlinks": 0,
    "fabric_state": 0,
}
L40S = H100 | {
    "product": "NVIDIA L40S",
    "pci_id": 0x26B9,
    "pcie_generation": 1,
    "max_pcie_generation": 4,
    **dict.fromkeys(["nvlinks", "fabric_version", "mig", "field_82"], UNSUPPORTED),
}


@cache
def library_folder():
    compiler = shutil.which("cc")
    need(compiler, "a C compiler")
    folder = Path(tempfile.mkdtemp(prefix="nvml-shim-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source, library = Path(__file__).with_name("shim.c"), folder / "libnvidia-ml.so.1"
    subprocess.run([compiler, "-shared", "-fPIC", "-pthread", source, "-o", library], check=True)
    return folder


class FakeNvml:
    def __init__(self, folder, *, gpus=8, model=H100):
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / "nvml-scenario"
        self._driver = {"init": 0, "driver": "580.95.05"}
        self._gpus = [
            model | {"address": gpu_address(index), "uuid": f"GPU-5ea7{index:04x}-0000-4000-8000"}
            for index in range(gpus)
        ]
        self.environment = {
            "LD_LIBRARY_PATH": str(library_folder()),
            "NVML_SHIM_SCENARIO": str(self._path),
        }
        self._write()

    def set(self, index, **values):
        self._gpus[index].update(values)
        self._write()

    def set_links(self, index, key, by_link):
        """`by_link` has links' numbers, and "all" for the rest."""
        self.set(index, **{f"{key}/{link}": value for link, value in by_link.items()})

    def set_all(self, **values):
        for gpu in self._gpus:
            gpu.update(values)
        self._write()

    def set_driver(self, **values):
        self._driver.update(values)
        self._write()

    def remove(self, index):
        """The GPUs after it move up, as they do in the driver's list."""
        del self._gpus[index]
        self._write()

    def _write(self):
        entries = {**self._driver, "count": len(self._gpus)}
        for index, gpu in enumerate(self._gpus):
            entries |= {f"{index}.{key}": value for key, value in gpu.items()}
        draft = self._path.with_suffix(".new")
        draft.write_text("".join(f"{key} {v}\n" for key, v in entries.items() if v is not None))
        draft.replace(self._path)
