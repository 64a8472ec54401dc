"""One Slurm job: its nodes, its GPUs on each, and an aggregator that lives only inside it."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from seatrial_aggregator.environment import Standalone
from seatrial_aggregator.fleet.scheduler import Listing, Scheduler
from seatrial_aggregator.security.tokens import BadTokenError, Caller, Tokens
from seatrial_aggregator.slurm.commands import SlurmError, run
from seatrial_aggregator.slurm.nodes import SlurmNode
from seatrial_aggregator.slurm.scheduler import listings_of
from seatrial_aggregator.topology.hostlist import Expander, host_ranges
from seatrial_catalog.results.scheduling import Scheduling, SlurmJob
from seatrial_common.errors import InputError

_DETAIL = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)", re.MULTILINE)
_GPU_COUNT = re.compile(r"(?:^|,)gpu(?::[^:,(]+)?:(\d{1,4})(?=[(,]|$)")
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):(\d+):(\d+)")
_STATE_SECONDS = 2
"""Slurm kills the job soon after its signal, and the report must be saved by then."""
_REPEATED = {
    "Partition": "partition",
    "Account": "account",
    "QOS": "qos",
    "Reservation": "reservation",
}


@dataclass(frozen=True, kw_only=True)
class Allocation:
    id: str
    gpus: Mapping[str, int]
    """For every node of the job, how many of its GPUs Slurm gave the job."""
    has_gpus_by_task: bool = False
    seconds_left: float | None = None
    salloc_options: tuple[str, ...] = ()
    """The options with which salloc would ask for similar nodes."""

    def gpu_option(self, count: int, nodes: int) -> str | None:
        """What gives a step all of the job's `count` GPUs on each node. None if nothing does.

        Left to inherit the job's request, a task may get only one of them, or none.
        """
        if count == min(self.gpus.values()):
            return f"--gres=gpu:{count}"
        if nodes == 1:
            return f"--gpus={count}"
        return None if self.has_gpus_by_task else f"--gpus-per-task={count}"

    def as_job(self, certify_options: Sequence[str]) -> SlurmJob:
        return SlurmJob(
            id=self.id,
            node_list=host_ranges(self.gpus),
            node_count=len(self.gpus),
            salloc_options=self.salloc_options,
            certify_options=tuple(certify_options),
        )


async def read_allocation() -> Allocation:
    """Of the job that this process is in. Its variables go stale if the job shrinks."""
    if not (job := os.environ.get("SLURM_JOB_ID", "")).isdigit():
        raise InputError(
            "this is not a Slurm job. Run it inside sbatch or salloc, as in: "
            "salloc --nodes=4 --exclusive seatrial slurm certify"
        )
    if "SLURM_HET_SIZE" in os.environ:
        raise InputError("this job is heterogeneous. Certify each kind of node in its own job.")
    if os.environ.get("SLURM_PROCID", "0") != "0":
        raise InputError("this command runs srun itself. Start it once, without srun.")
    return parse_job(job, await run("scontrol", "--details", "show", "job", job))


async def has_timed_out(job: str) -> bool:
    """Slurm sends the same signal at the time limit as for scancel."""
    with suppress(SlurmError, TimeoutError):
        async with asyncio.timeout(_STATE_SECONDS):
            asked = f"--jobs={job}", "--states=all", "--format=%A %r"
            rows = (await run("squeue", "--noheader", *asked)).splitlines()
            return [job, "TimeLimit"] in map(str.split, rows)
    return False


def parse_job(job: str, listing: str) -> Allocation:
    # For the last task of an array, scontrol lists all the array's jobs.
    text = next((one for one in listing.split("\n\n") if one.startswith(f"JobId={job} ")), "")
    # The job's name comes first and its command last, and either may look like other fields.
    fields = dict(reversed(re.findall(r"(?<= )([\w/]+)=(\S*)", text.partition("\n")[2])))
    expand = Expander()
    gpus = {
        name: sum(map(int, _GPU_COUNT.findall(gres)))
        for names, gres in _DETAIL.findall(text)
        for name in expand(names)
    }
    if fields.get("JobState") != "RUNNING" or not gpus:
        raise SlurmError(f"job {job} is not running, or scontrol shows none of its nodes.")
    options = [
        f"--{option}={value}"
        for field, option in _REPEATED.items()
        if (value := fields.get(field, "(null)")) != "(null)"
    ]
    if most := max(gpus.values()):
        options.append(f"--gres=gpu:{most}")
    # Another job's load would be taken for a fault.
    options.append("--exclusive")
    limit, used = (_seconds(fields.get(name, "")) for name in ("TimeLimit", "RunTime"))
    left = limit - (used or 0) if limit else None
    return Allocation(
        id=job,
        gpus=gpus,
        seconds_left=left,
        salloc_options=tuple(options),
        has_gpus_by_task="TresPerTask" in fields,
    )


def _seconds(clock: str) -> int | None:
    found = _CLOCK.fullmatch(clock)
    parts = zip(found.groups("0"), (86400, 3600, 60, 1), strict=True) if found else None
    return sum(int(count) * unit for count, unit in parts) if parts else None


class JobScheduler(Scheduler):
    """The job holds its nodes already. Other jobs matter only for the uplinks that they share."""

    def __init__(
        self, job: SlurmJob, own: Mapping[str, int], nodes: Mapping[str, SlurmNode]
    ) -> None:
        super().__init__()
        self.scheduling = Scheduling(scheduler="slurm", job=job)
        self.nodes = nodes
        self.agent_errors: dict[str, str] = {}
        """By node, why its agent did not start or has exited."""
        self._shared = set(own)
        """At squeue's last answer. Until its first, any node may be."""
        self._job, self._own = job, own
        self._listings = listings_of({**nodes, **dict.fromkeys(own, SlurmNode(frozenset(), True))})

    @property
    def listings(self) -> Mapping[str, Listing]:
        return self._listings

    def tenant_on(self, node: str) -> str | None:
        is_taken = node not in self._own and node in self.nodes and self.nodes[node].has_jobs
        return "another job is using it" if is_taken else None

    def why_no_agent(self, node: str) -> str | None:
        return self.agent_errors.get(node)

    async def shared_nodes(self) -> set[str]:
        asked = f"--nodelist={self._job.node_list}", "--states=running", "--format=%A %N"
        try:
            rows = map(str.split, (await run("squeue", "--all", "--noheader", *asked)).splitlines())
        except SlurmError:
            return self._shared
        expand = Expander()
        others = (name for job, names in rows if job != self._job.id for name in expand(names))
        self._shared = self._own.keys() & others
        return self._shared


class _AgentsOnly(Tokens):
    """Every task of the job is sent the key, so no token may give control."""

    async def identify(self, token: str) -> Caller:
        if (caller := await super().identify(token)).node is None:
            raise BadTokenError("this aggregator serves only the agents of its own job.")
        return caller


class InJob(Standalone):
    def identifier(self) -> Tokens:
        return _AgentsOnly(self._state)
