"""Notices that someone is resetting a GPU or changing the driver, so that the GPU probe waits.

An NVML client can make either fail, and what it reads meanwhile says nothing of the hardware.
"""

import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.memory import Memory
from seatrial_catalog.readers.gpu.facts import GpuFacts, NvmlError

LONGEST_PAUSE_SECONDS = 1800
"""A reset or an upgrade that takes longer has failed, and must not hide the GPUs for good."""

# The kernel keeps 15 characters of a name.
_INSTALLERS = (b"nvidia-installe\n", b"driver-manager\n")
_RESET_FLAGS, _GPU_FLAGS = {"-r", "--gpu-reset"}, {"-i", "--id"}


class MaintenanceSign(NamedTuple):
    why: str
    by_operator: bool = False
    resets: tuple[str, ...] | None = None
    """For a reset, its GPUs by index, UUID or PCI address. Empty for all of them."""


class HostMaintenance:
    def __init__(self, root: Path, *, proc: Path | None, marker: Path | None) -> None:
        self._module, self._proc, self._marker = root / "module/nvidia", proc, marker
        self._thread = sysfs.OffLoop[MaintenanceSign | None]()
        self._others: set[str] = set()
        self._present: set[str] = set()

    async def read(self, *, again: bool) -> MaintenanceSign | None:
        with suppress(TimeoutError):
            return await self._thread.run(lambda: self._read(again))
        return None

    def _read(self, again: bool) -> MaintenanceSign | None:
        if self._marker and self._marker.exists():
            return MaintenanceSign(f"{self._marker} exists", by_operator=True)
        if sysfs.text(self._module / "initstate") in ("coming", "going"):
            return MaintenanceSign("the driver is being loaded or unloaded")
        if self._proc is None:
            return None
        # A large server has thousands of processes, so the second look is at new ones only.
        present = set(filter(str.isdigit, os.listdir(self._proc)))  # noqa: PTH208
        fresh = present - self._others if again else present
        signs = {pid: sign for pid in fresh if (sign := _sign(self._proc / pid))}
        # A new process may be a shell's child that has yet to become nvidia-smi, so it gets two.
        self._others = (present & self._present if again else present) - signs.keys()
        self._present = present
        return next(iter(signs.values()), None)


def _sign(process: Path) -> MaintenanceSign | None:
    name = sysfs.raw(process / "comm", 16)
    if name in _INSTALLERS:
        sign = MaintenanceSign("the driver is being installed")
    elif name == b"nvidia-smi\n":
        words = (
            sysfs.raw(process / "cmdline").decode(errors="replace").replace("=", "\0").split("\0")
        )
        if _RESET_FLAGS.isdisjoint(words):
            return None
        named = (gpus.split(",") for flag, gpus in pairwise(words) if flag in _GPU_FLAGS)
        sign = MaintenanceSign("a GPU is being reset", resets=tuple(next(named, ())))
    else:
        return None
    # Only root can do either, and anyone can choose a process's name.
    return sign if b"\nUid:\t0\t" in sysfs.raw(process / "status") else None


class Pause:
    """Decides, from the signs, whether the GPU probe waits. It reads no hardware and no clock."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def allows_reading(self, sign: MaintenanceSign | None, now: float) -> bool:
        return sign is None or not (sign.by_operator or self._may_still_wait(now))

    def decide(
        self, sign: MaintenanceSign | None, facts: GpuFacts | None, now: float
    ) -> str | None:
        """Why this sweep's facts, if it has any, are not to be judged."""
        memory = self._memory
        gone = facts and facts.error in (NvmlError.DRIVER_NOT_LOADED, NvmlError.VERSION_MISMATCH)
        if sign is None and gone and memory.driver:
            sign = MaintenanceSign(f"driver {memory.driver} is being replaced")
        elif gone and not memory.driver:
            memory.gpus_started_at = now  # The driver has yet to be loaded in this boot.
        if facts and facts.gpus and facts.driver and facts.driver != memory.driver:
            if memory.driver:
                self._note_restart(now)
            memory.driver = facts.driver
        if sign is None:
            memory.paused_at = None
        elif not self.allows_reading(sign, now):
            if memory.paused_at is None or sign.by_operator:
                memory.paused_at = now
            self._note_restart(now)
            return sign.why
        return None

    def _may_still_wait(self, now: float) -> bool:
        began = self._memory.paused_at
        return began is None or now - began < LONGEST_PAUSE_SECONDS

    def _note_restart(self, now: float) -> None:
        """The GPUs will retrain their links and rejoin their fabric, as after a boot."""
        self._memory.gpus_started_at = now
        for address in self._memory.gpus:
            self._memory.counters.rebase(address)
