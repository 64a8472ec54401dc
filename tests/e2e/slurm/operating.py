"""What users and administrators type."""

import json
import shlex

from benchmarks.netlab.services import wait_for

ON_CPUS = ("--device", "cpu", "--interface", "data0")
ALL_REDUCE = ("--category", "communication/nccl-all-reduce")
CERTIFY = ("seatrial", "slurm", "certify")


def submit(slurm, options, *command, user="user1"):
    sbatch = ["sbatch", "--parsable", *options.split(), f"--wrap={shlex.join(command)}"]
    return slurm.run(*sbatch, user=user).stdout.strip()


def job_state(slurm, job):
    return slurm.run("squeue", "-h", "--states=all", f"--jobs={job}", "-o%T").stdout.strip()


def await_end(slurm, job):
    going = ("PENDING", "RUNNING", "COMPLETING")
    wait_for(lambda: job_state(slurm, job) not in going, f"job {job} to end", seconds=300)
    return job_state(slurm, job)


def output_of(slurm, job):
    path = slurm.home / f"slurm-{job}.out"
    return path.read_text() if path.exists() else ""


def saved_report(slurm, job):
    return json.loads((slurm.home / f"seatrial-{job}.json").read_text())


def left_behind(slurm):
    """The user's processes, on any host."""
    return [one for host in ("head", *slurm.hosts) for one in slurm.processes(host, "user1")]


def drained(slurm):
    """By node, the reason."""
    rows = slurm.run("sinfo", "-hN", "--states=drain", "-o%N %E").stdout.splitlines()
    return dict(row.split(" ", 1) for row in rows)
