"""The life of one forked rank: set up the process, run the workload, report, exit.

A rail's rank waits for its next job instead, if this one completed.
"""

import itertools
import os
import signal
import sys
import traceback
from contextlib import suppress
from types import ModuleType
from typing import NoReturn

from seatrial_agent.executor import SetupError
from seatrial_agent.workers import phases, process
from seatrial_agent.workers.job import RankJob
from seatrial_catalog.protocol.hangs import Phase
from seatrial_catalog.protocol.trials import Ending, NodeResult

RUNNING = b"\n"
"""A rank's report is this, once it has joined its group, and then its result as JSON."""
WAITING = b"\0"
"""It follows the result of a rank that waits for another job."""


class StopError(Exception):
    """Ends a rank with an ending other than a crash."""

    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending = ending


def run_rank(workload: ModuleType, job_json: str, report: int, orders: int | None) -> NoReturn:
    """`orders` is where the next jobs come from, one to a line, for a rank that is to be kept."""
    code = 1
    try:
        next_jobs = iter(()) if orders is None else os.fdopen(orders)
        for job in itertools.chain([job_json], next_jobs):
            code = 1
            result = _attempt(workload, RankJob.model_validate_json(job), report)
            code = int(result.ending not in (Ending.COMPLETED, Ending.CORRUPT))
            waits = orders is not None and result.ending is Ending.COMPLETED
            sys.stdout.flush()
            sys.stderr.flush()
            with os.fdopen(report, "wb", closefd=False) as pipe:
                pipe.write(result.model_dump_json().encode() + WAITING * waits)
            if not waits:
                break
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        # The interpreter's own exit would run the fork server's handlers, and can hang in NCCL.
        os._exit(code)


def _attempt(workload: ModuleType, job: RankJob, report: int) -> NodeResult:
    os.environ.update(job.env)
    process.raise_memlock()
    process.forbid_core_dumps()
    if job.program:
        signal.signal(signal.SIGTERM, _wait_for_the_tool)
    # A tool drives all the GPUs from one process, so no single NUMA node is right for it.
    if job.gpus and not job.program and (node := job.gpus[job.local_rank].numa_node) is not None:
        process.bind_to_numa_node(node)

    def on_running() -> None:
        phases.enter(Phase.RUNNING)
        os.write(report, RUNNING)

    try:
        result: NodeResult = workload.run(job, on_running)
    except StopError as stop:
        return NodeResult(ending=stop.ending, message=str(stop))
    except SetupError as error:
        return NodeResult(ending=Ending.SETUP_ERROR, message=str(error))
    except Exception as error:
        traceback.print_exc()
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        return NodeResult(ending=Ending.FAILED, message=summary[:500])
    return result


def _wait_for_the_tool(*_: object) -> NoReturn:
    """The tool got the signal too. If its rank exited first, it would be killed as it cleans up."""
    with suppress(ChildProcessError):
        os.wait()
    os._exit(0)
