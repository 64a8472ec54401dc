"""The mounts that the operator requires: each is there, and answers."""

from collections.abc import Sequence

from seatrial_agent.probes.host_checks.file_systems import FileSystems, Look
from seatrial_agent.probes.host_checks.probe import HostResult, Moment
from seatrial_catalog.results.findings import Finding
from seatrial_common.text import printable


class MountProbe:
    def __init__(self, file_systems: FileSystems, paths: Sequence[str]) -> None:
        self._file_systems, self._paths = file_systems, paths

    async def sweep(self, moment: Moment) -> HostResult:
        looks = await self._file_systems.look(self._paths, moment)
        mounted = [look for look in looks if not _is_missing(look)]
        return HostResult(
            [self._judge(look, moment) for look in looks],
            readings={"mounts": [facts for look in mounted if (facts := look.facts)]},
            shared_mounts=self._file_systems.shared_mounts(mounted, moment),
        )

    def _judge(self, look: Look, moment: Moment) -> Finding:
        if not _is_missing(look):
            kind = printable(look.mount.type) if look.mount else ""
            answers = look.about.ok("MountAnswers", f"It is mounted ({kind}), and answers.")
            return self._file_systems.trouble(look, moment) or answers
        return nothing_mounted(look, moment)


def nothing_mounted(look: Look, moment: Moment) -> Finding:
    if moment.is_starting:
        message = "Nothing is mounted there yet, so soon after the boot."
        return look.about.unknown("MountMissing", message)
    message = "Nothing is mounted there. Check /etc/fstab and the system log, then mount it."
    return look.about.fail("MountMissing", message)


def _is_missing(look: Look) -> bool:
    """The folder alone proves nothing: a job would write to the disk beneath it."""
    is_a_folder = look.sizes and look.mount and look.mount.point != look.reached
    return look.is_absent or bool(is_a_folder and not look.is_down)
