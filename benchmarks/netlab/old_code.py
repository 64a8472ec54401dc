"""The last commit that ran one rail a round, taken from git's history to be timed in the lab.

It knew rails only on GPUs. Three edits give it the lab's interfaces as rails, in the way that the
present agent uses them. Its planner, its processes and its measurement are its own.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

COMMIT = "6d122cd"

_ROOT = Path(__file__).parents[2]
_FOLDERS = ("proto", "catalog", "agent", "aggregator", "simulator", "cli")


@contextmanager
def old_code(nics: Sequence[str]) -> Iterator[dict[str, str]]:
    """Gives the environment in which `python -m seatrial` is that commit's.

    With no `nics`, it is not edited.
    """
    # The lab runs as root, often in a clone that is somebody else's.
    git = ["git", "-c", f"safe.directory={_ROOT}", "-C", str(_ROOT)]
    archive = subprocess.run([*git, "archive", COMMIT, *_FOLDERS], capture_output=True, check=False)
    if archive.returncode:
        sys.exit(
            f"The baseline is commit {COMMIT}, which git cannot read here. Use a full clone, or "
            f"give --old-runs 0. git said: {archive.stderr.decode().strip()}"
        )
    with tempfile.TemporaryDirectory(prefix="seatrial-old-") as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        for name, before, after in _edits(tuple(nics)) if nics else ():
            path = Path(folder, name)
            head, tail = path.read_text().split(before)
            path.write_text(head + after + tail)
        # Or each of its commands would be timed while it compiles its modules.
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        yield {"PYTHONPATH": ":".join(f"{folder}/{name}" for name in _FOLDERS)}


def _edits(nics: tuple[str, ...]) -> list[tuple[str, str, str]]:
    return [
        (
            "agent/seatrial_agent/probes/assessment.py",
            "tuple(map_rails(gpus, host.gpus, members))",
            repr([{"gpu_index": rail, "nic": name} for rail, name in enumerate(nics)]),
        ),
        (
            "agent/seatrial_agent/workers/environment.py",
            '"GLOO_SOCKET_IFNAME": reaching',
            f'"GLOO_SOCKET_IFNAME": {",".join(nics)!r} if assignment.rail is None '
            f"else {nics}[assignment.rail]",
        ),
        (
            "aggregator/seatrial_aggregator/judging/category.py",
            "by_rail = uses_all_gpus and ",
            "by_rail = ",
        ),
    ]
