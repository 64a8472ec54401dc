"""Who hands out a cluster's nodes, which decides the commands that an operator is offered.

These are stored formats: add to them, and change nothing.
"""

import shlex
from collections.abc import Sequence
from typing import Literal

from seatrial_common.model import Model

CERTIFY = ("seatrial", "certification", "run")
_PARTNERS = 3
"""Healthy nodes beside a suspect: one to pair with it, and a pair to compare that with."""


class SlurmJob(Model):
    """What a retest needs where no aggregator stands by, and it must ask Slurm for its nodes."""

    id: str | None = None
    node_list: str = ""
    node_count: int | None = None
    salloc_options: tuple[str, ...] = ("--exclusive",)
    certify_options: tuple[str, ...] = ()
    """Those that say what the nodes are, such as --interface."""

    def command(self, arguments: Sequence[str], node_list: str, count: int) -> list[str]:
        """With no `node_list`, on all of this job's nodes."""
        size = count + max(count, _PARTNERS)
        size = min(size, self.node_count or size) if node_list else self.node_count or size
        where = [f"--nodelist={names}"] if (names := node_list or self.node_list) else []
        salloc = ["salloc", f"--nodes={size}", *where, *self.salloc_options]
        return [*salloc, "seatrial", "slurm", "certify", *self.certify_options, *arguments]


class Scheduling(Model):
    scheduler: Literal["kubernetes", "slurm"]
    job: SlurmJob | None = None


KUBERNETES = Scheduling(scheduler="kubernetes")
SLURM = Scheduling(scheduler="slurm")
ANY_SLURM_JOB = Scheduling(scheduler="slurm", job=SlurmJob())


def suite_command(scheduling: Scheduling | None, suite: str, node_list: str, count: int) -> str:
    if scheduling and scheduling.job:
        return shlex.join(scheduling.job.command(["--suite", suite], node_list, count))
    return shlex.join([*CERTIFY, "--suite", suite, "--nodes", node_list])
