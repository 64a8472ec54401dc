"""The mounts that the operator requires: each is there, and answers."""

from collections.abc import Sequence

from seatrial_agent.probes.host_checks.file_systems import FileSystems, PathStat
from seatrial_agent.probes.host_checks.probe import HostResult, SweepContext
from seatrial_catalog.results.findings import Finding
from seatrial_common.text import printable


class MountProbe:
    def __init__(self, file_systems: FileSystems, paths: Sequence[str]) -> None:
        self._file_systems, self._paths = file_systems, paths

    async def sweep(self, context: SweepContext) -> HostResult:
        stats = await self._file_systems.read(self._paths, context)
        mounted = [stat for stat in stats if not _is_missing(stat)]
        return HostResult(
            [self._judge(stat, context) for stat in stats],
            readings={"mounts": [facts for stat in mounted if (facts := stat.facts)]},
            shared_mounts=self._file_systems.shared_mounts(mounted, context),
        )

    def _judge(self, stat: PathStat, context: SweepContext) -> Finding:
        if not _is_missing(stat):
            kind = printable(stat.mount.type) if stat.mount else ""
            answers = stat.about.ok("MountAnswers", f"It is mounted ({kind}), and answers.")
            return self._file_systems.trouble(stat, context) or answers
        return nothing_mounted(stat, context)


def nothing_mounted(stat: PathStat, context: SweepContext) -> Finding:
    if context.is_starting:
        message = "Nothing is mounted there yet. The node has only just booted."
        return stat.about.unknown("MountMissing", message)
    message = "Nothing is mounted there. Check /etc/fstab and the system log, then mount it."
    return stat.about.fail("MountMissing", message)


def _is_missing(stat: PathStat) -> bool:
    """The folder alone proves nothing: a job would write to the disk beneath it."""
    is_a_folder = stat.sizes and stat.mount and stat.mount.point != stat.reached
    return stat.is_absent or bool(is_a_folder and not stat.is_down)
