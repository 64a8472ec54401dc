"""Starts the job's agents with srun, and notices those that do not start or that exit."""

import asyncio
import logging
import os
import re
import sys
from asyncio.subprocess import PIPE, STDOUT, Process
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from seatrial.slurm.task import JobAccess
from seatrial_aggregator.slurm.allocation import Allocation
from seatrial_aggregator.topology.hostlist import expand, host_ranges
from seatrial_common.errors import InputError
from seatrial_common.layout import shortened

log = logging.getLogger(__name__)

_STOP_SECONDS = 8
"""Well within the 30 s that Slurm leaves by default between SIGTERM and SIGKILL."""
_LONGEST_LINE = 300
_KEPT_VARIABLES = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_WORKING_CLUSTER")
"""srun takes the others as options, which the job has set for its own program."""
_OPTIONS = (
    "--job-name=seatrial --overlap --whole --ntasks-per-node=1 --cpu-bind=none --mpi=none "
    "--export=ALL --input=all --label --no-kill --kill-on-bad-exit=0 --wait=0"
).split()
_TASK_OUTPUT = re.compile(
    r" *(\d+): (?:error: |\S+ \S+ (?:WARNING|ERROR) |slurmstepd\S* error: )?(.*)"
)
_ROUTINE = re.compile(r"\S+ \S+ INFO ")
_EXITED = re.compile(r"srun: error: (\S+): tasks? ([\d,-]+): (.*)")
_NOT_LAUNCHED = re.compile(r"srun: error: Task launch for \S+ failed on node (\S+): (.*)")


class SrunOutput:
    """What srun's lines say of each node."""

    def __init__(self) -> None:
        self.unreachable: dict[str, str] = {}
        self.last_error = ""
        self._last_lines: dict[str, str] = {}

    def read(self, line: str) -> dict[str, str]:
        """The nodes whose tasks this line shows to have ended, and why."""
        if said := _TASK_OUTPUT.fullmatch(line):
            words = "" if _ROUTINE.match(said[2]) else said[2]
            self._last_lines[said[1]] = shortened(words, _LONGEST_LINE)
        elif failed := _NOT_LAUNCHED.fullmatch(line):
            self.unreachable[failed[1]] = f"srun could not start it: {failed[2]}"
        elif exited := _EXITED.fullmatch(line):
            with suppress(InputError):
                tasks = zip(expand(exited[1]), expand(f"[{exited[2]}]"), strict=False)
                return {name: self._last_lines.get(task) or exited[3] for name, task in tasks}
        elif line:
            self.last_error = shortened(line, _LONGEST_LINE)
        return {}


class AgentStep:
    """One srun, for nodes on which the job has the same number of GPUs."""

    def __init__(
        self,
        nodes: Collection[str],
        gpus: int | None,
        allocation: Allocation,
        flags: Sequence[str],
        on_gone: Callable[[Mapping[str, str]], None],
    ) -> None:
        """`gpus` is None where Slurm does not hand them out, and so all are the job's."""
        self._nodes, self._gpus, self._flags, self._on_gone = set(nodes), gpus, flags, on_gone
        self._allocation = allocation
        self._srun: Process | None = None
        self._is_stopping = False

    async def run(self, access: JobAccess) -> None:
        """One node that it cannot reach makes srun end all its tasks. The rest then start again."""
        while self._nodes and not self._is_stopping:
            output = SrunOutput()
            await self._run_once(access, output)
            if not (unreachable := output.unreachable.keys() & self._nodes):
                self._lose(dict.fromkeys(self._nodes, output.last_error or "its task has ended"))
            self._lose({name: output.unreachable[name] for name in unreachable})

    async def stop(self) -> None:
        self._is_stopping = True
        if not (srun := self._srun) or not srun.stdin:
            return
        srun.stdin.close()
        # Told to terminate, srun kills its tasks.
        for send_signal in (srun.terminate, srun.kill):
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    await srun.wait()
            with suppress(ProcessLookupError):
                send_signal()
        await srun.wait()

    async def _run_once(self, access: JobAccess, output: SrunOutput) -> None:
        try:
            srun = self._srun = await asyncio.create_subprocess_exec(
                *self._command(),
                stdin=PIPE,
                stdout=PIPE,
                stderr=STDOUT,
                env=self._environment(),
                # Ctrl-C is for this process, which first stops the run.
                process_group=0,
            )
        except OSError as error:
            raise InputError(f"cannot run srun: {error.strerror}.") from None
        assert srun.stdin
        assert srun.stdout
        srun.stdin.write(f"{access.model_dump_json()}\n".encode())
        async for raw in srun.stdout:
            line = raw.decode(errors="replace").rstrip()
            log.info("%s", line)
            ended = output.read(line)
            if not output.unreachable:
                self._lose(ended)
        await srun.wait()
        srun.stdin.close()

    def _lose(self, reasons: Mapping[str, str]) -> None:
        lost = {name: why for name, why in reasons.items() if name in self._nodes}
        self._nodes -= lost.keys()
        self._on_gone(lost)

    def _command(self) -> list[str]:
        count = len(self._nodes)
        where = [f"--nodes={count}", f"--ntasks={count}", f"--nodelist={host_ranges(self._nodes)}"]
        gres = self._allocation.gpu_option(self._gpus, count) if self._gpus else None
        task = [sys.executable, "-P", "-m", "seatrial.commands.slurm_agent", *self._flags]
        expected = [] if self._gpus is None else [f"--slurm-gpus={self._gpus}"]
        return ["srun", *_OPTIONS, *where, *filter(None, [gres]), *task, *expected]

    def _environment(self) -> dict[str, str]:
        """The GPUs that this process was given say nothing of those on other nodes."""
        dropped = ("SLURM_", "SRUN_", *["CUDA_VISIBLE_DEVICES"] * (self._gpus is not None))
        env = os.environ.items()
        return {k: text for k, text in env if k in _KEPT_VARIABLES or not k.startswith(dropped)}
