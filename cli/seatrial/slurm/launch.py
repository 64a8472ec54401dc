"""Hands the process over to the user's command, with the job narrowed to the chosen nodes."""

import os
import re
import shlex
import shutil
import signal
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from tempfile import mkdtemp
from typing import NoReturn

from seatrial_aggregator.slurm.allocation import Allocation
from seatrial_aggregator.topology.hostlist import expand, host_ranges
from seatrial_common.errors import InputError
from seatrial_common.names import natural_key

_LAUNCHERS = ("srun", "mpirun", "mpiexec")
"""These start their own tasks, and so are run once."""
_TASKS = re.compile(r"(\d{1,5})(?:\(x(\d{1,6})\))?")


def check_command(command: Sequence[str], *, once: bool) -> None:
    """Before the run, so that a slip of the hand does not cost one."""
    if _runs_once(command, once=once) and not shutil.which(command[0]):
        raise InputError(f"cannot run {command[0]!r}: it is not on PATH, or is not executable.")


def launch(
    command: Sequence[str], allocation: Allocation, nodes: Sequence[str], *, once: bool
) -> NoReturn:
    """`nodes` are in the order of their ranks."""
    asked = tasks_by_node(os.environ, list(allocation.gpus))
    tasks = {name: asked[name] for name in nodes}
    env = {name: text for name, text in os.environ.items() if name != "SLURM_DISTRIBUTION"}
    env |= {name: text for name, text in shape_of(tasks).items() if name in env}
    if "SLURM_GPUS" in env:
        env["SLURM_GPUS"] = str(sum(allocation.gpus[name] for name in nodes))
    srun = shutil.which("srun") or "srun"
    if not _runs_once(command, once=once):
        command = [srun, "--export=ALL", "/bin/sh", "-c", _in_each_task(tasks), "sh", *command]
    # Python ignores it, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        folder = Path(mkdtemp(prefix="seatrial-launch-"))
        (folder / "hosts").write_text("".join(f"{name}\n" * n for name, n in tasks.items()))
        (folder / "srun").write_text(_srun_script(srun, allocation.gpus.keys() - tasks))
        (folder / "srun").chmod(0o700)
        path = f"{folder}:{env.get('PATH', os.defpath)}"
        os.execvpe(
            command[0], list(command), env | {"SLURM_HOSTFILE": f"{folder}/hosts", "PATH": path}
        )
    except OSError as error:
        raise InputError(f"cannot start the command: {error.filename}: {error.strerror}.") from None


def _runs_once(command: Sequence[str], *, once: bool) -> bool:
    return once or Path(command[0]).name in _LAUNCHERS


def _srun_script(srun: str, spares: Collection[str]) -> str:
    """Only a file of hosts keeps srun to an order, but it also fixes the number of tasks.

    So a step that gives its own number is kept off the spares instead.
    """
    exclude = [f"--exclude={host_ranges(spares)}"] if spares else []
    return f"""#!/bin/sh
case " $* " in *" -n"* | *" --ntasks"*)
  unset SLURM_HOSTFILE
  exec {shlex.join([srun, *exclude])} "$@"
esac
exec {shlex.quote(srun)} "$@"
"""


def tasks_by_node(env: Mapping[str, str], nodes: Sequence[str]) -> dict[str, int]:
    """As the job asked for them. Where it did not, Slurm's variable counts CPUs."""
    if (each := env.get("SLURM_NTASKS_PER_NODE", "")).isdigit():
        return dict.fromkeys(nodes, int(each))
    runs = _TASKS.findall(env.get("SLURM_TASKS_PER_NODE", "") if "SLURM_NTASKS" in env else "")
    counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
    return (
        dict(zip(nodes, counts, strict=True))
        if len(counts) == len(nodes)
        else dict.fromkeys(nodes, 1)
    )


def shape_of(tasks: Mapping[str, int]) -> dict[str, str]:
    """The variables from which srun, mpirun and training scripts take a job's shape."""
    runs = [f"{count}(x{len(list(same))})" for count, same in groupby(tasks.values())]
    return {
        **dict.fromkeys(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], _in_order(list(tasks))),
        **dict.fromkeys(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], str(len(tasks))),
        **dict.fromkeys(["SLURM_NTASKS", "SLURM_NPROCS"], str(sum(tasks.values()))),
        "SLURM_TASKS_PER_NODE": ",".join(runs),
    }


def _in_each_task(tasks: Mapping[str, int]) -> str:
    """Slurm may give a task the whole job's list again, and numbers the nodes by their names."""
    shape, (each, *others) = shape_of(tasks), set(tasks.values())
    exports = [
        f"{n}={shlex.quote(shape[n])}" for n in ("SLURM_JOB_NODELIST", "SLURM_JOB_NUM_NODES")
    ]
    if not others:
        exports.append(f"SLURM_NODEID=$((SLURM_PROCID / {each}))")
    return f'export {" ".join(exports)}; exec "$@"'


def _in_order(nodes: Sequence[str]) -> str:
    """Scripts take the list's first node for rank 0's."""
    stretches: list[list[str]] = []
    for name in nodes:
        if stretches and natural_key(stretches[-1][-1]) < natural_key(name):
            stretches[-1].append(name)
        else:
            stretches.append([name])
    ranges = ",".join(map(host_ranges, stretches))
    return ranges if expand(ranges) == list(nodes) else ",".join(nodes)
