"""The CPUs: how many there are, and whether a governor holds them back."""

from pathlib import Path
from typing import NamedTuple

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.host_checks.probe import HostResult, SweepContext
from seatrial_catalog.results.part_findings import NODE
from seatrial_common.errors import listed

_SAVING = ("powersave", "conservative")


class _Cpus(NamedTuple):
    online: int | None
    governors: tuple[str, ...]
    saving: list[str]


class CpuProbe:
    def __init__(self, root: Path) -> None:
        self._cpus = root / "devices/system/cpu"
        self._thread = sysfs.OffLoop[_Cpus]()

    async def sweep(self, context: SweepContext) -> HostResult:
        cpus = await self._thread.run(self._read)
        message = (
            f"The CPU governor is {listed(cpus.saving)}, which slows NCCL's proxy threads and "
            "data loading. Run: cpupower frequency-set -g performance"
        )
        return HostResult(
            [NODE.warn("CpuGovernorSavesPower", message)] if cpus.saving else [],
            parts={"cpus": cpus.online, "governors": cpus.governors or None},
        )

    def _read(self) -> _Cpus:
        policies = sysfs.children(self._cpus / "cpufreq") or [
            cpu / "cpufreq" for cpu in sysfs.children(self._cpus)
        ]
        governors, saving = set(), set()
        for policy in policies:
            if governor := sysfs.text(policy / "scaling_governor"):
                governors.add(governor)
            if governor and governor in _SAVING and not _prefers_speed(policy):
                saving.add(governor)
        return _Cpus(_count(self._cpus / "online"), tuple(sorted(governors)), sorted(saving))


def _prefers_speed(policy: Path) -> bool:
    """With Intel's and AMD's own drivers, `powersave` leaves the choice to this preference."""
    return sysfs.text(policy / "energy_performance_preference") == "performance"


def _count(path: Path) -> int | None:
    """Of a list such as `0-55,112-167`."""
    spans = (span.partition("-") for span in sysfs.raw(path).decode("latin-1").split(","))
    try:
        return sum(int(last or first) - int(first) + 1 for first, _, last in spans)
    except ValueError:
        return None
