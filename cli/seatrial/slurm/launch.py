"""Hands the process over to the user's command, with the job narrowed to the chosen nodes."""

import fcntl
import os
import re
import shlex
import shutil
import signal
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NoReturn

from seatrial_aggregator.slurm.allocation import Allocation
from seatrial_aggregator.topology.hostlist import expand, host_ranges
from seatrial_common.errors import InputError
from seatrial_common.names import natural_key

_LAUNCHERS = ("srun", "mpirun", "mpiexec")
"""These start their own tasks, and so are run once."""
_SRUN_WRAPPER = Path(__file__).with_name("bin") / "srun"
_LOWEST_DESCRIPTOR = 200
"""Scripts reuse the low numbers."""
_TASKS = re.compile(r"(\d{1,5})(?:\(x(\d{1,6})\))?")


def check_command(command: Sequence[str], *, once: bool) -> None:
    """Before the run, so that a typing mistake does not waste one."""
    if not os.access(_SRUN_WRAPPER, os.X_OK):
        raise InputError(f"{_SRUN_WRAPPER} is not executable. Run chmod +x on it.")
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
    srun = env.get("SEATRIAL_SRUN") or shutil.which("srun")
    if not srun:
        raise InputError("cannot run srun. Put Slurm on PATH.")
    env |= {
        "PATH": f"{_SRUN_WRAPPER.parent}:{env.get('PATH', os.defpath)}",
        "SEATRIAL_SRUN": srun,
        "SEATRIAL_SPARES": host_ranges(allocation.gpus.keys() - tasks),
    }
    if not _runs_once(command, once=once):
        command = [srun, "--export=ALL", "/bin/sh", "-c", _in_each_task(tasks), "sh", *command]
    # Python ignores it, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        env["SLURM_HOSTFILE"] = _in_memory("".join(f"{name}\n" * n for name, n in tasks.items()))
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        raise InputError(f"cannot start the command: {error.filename}: {error.strerror}.") from None


def _runs_once(command: Sequence[str], *, once: bool) -> bool:
    return once or Path(command[0]).name in _LAUNCHERS


def _in_memory(text: str) -> str:
    """The path of a file that ends with this process. After the exec, nothing could delete one."""
    with os.fdopen(os.memfd_create("seatrial-hosts"), "w") as file:
        file.write(text)
        # Unlike the first, this descriptor stays open through the exec.
        kept = fcntl.fcntl(file, fcntl.F_DUPFD, _LOWEST_DESCRIPTOR)
    return f"/proc/{os.getpid()}/fd/{kept}"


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
