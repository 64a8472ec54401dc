"""A size sweep of one collective inside one node, measured by that node's nccl-tests."""

from collections.abc import Callable

from seatrial_agent.executor import SetupError
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads.cuda_errors import busy_or_setup_error
from seatrial_agent.workloads.tool import Output, Tool
from seatrial_catalog.protocol.trials import Ending, NodeResult, SizeTiming
from seatrial_catalog.readers.nccl_runs import Run
from seatrial_catalog.readers.nccl_tests import read_nccl_tests
from seatrial_catalog.results.findings import Status
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.workloads import CollectiveSweep


def check(device: str) -> None:
    if device != "gpu":
        raise SetupError("nccl-tests runs only on GPUs, and this agent runs with --device cpu.")


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    sweep, ranks = job.assignment.workload.collective, job.assignment.local_ranks
    assert sweep is not None
    # These would split the group, move it to other GPUs, or judge it.
    tool = Tool(job, without="NCCL_TESTS_")
    on_running()
    output = tool.run(*_arguments(sweep, ranks))
    runs = read_nccl_tests(output.stdout.splitlines()).runs
    measured = runs[0] if runs else Run()
    if trouble := _trouble(output, measured) or _gap(output, measured, ranks):
        ending, why = trouble
        return NodeResult(ending=ending, message=f"nccl-tests' {tool.name} {why}")
    timings = _timings(measured, sweep.collective)
    return NodeResult(
        ending=Ending.COMPLETED,
        message=f"measured by nccl-tests' {tool.name}",
        timings=timings,
        planned_sizes=len(timings),
    )


def _arguments(sweep: CollectiveSweep, ranks: int) -> list[str]:
    sizes = sweep.sizes(most=sweep.max_bytes)
    flags = {
        "-b": sizes[0],
        "-e": sizes[-1],
        "-f": sweep.step_factor,
        "-g": ranks,
        "-w": sweep.warmups,
        # Older builds have no flag for cycles, and the mean is the same.
        "-n": sweep.iterations * sweep.cycles,
        "-c": 1,
    }
    return [str(word) for flag in flags.items() for word in flag]


def _trouble(output: Output, measured: Run) -> tuple[Ending, str] | None:
    """What went wrong, where the output says."""
    if measured.corrupt:
        extent = f"{measured.wrong:,} wrong values" if measured.wrong else "wrong values"
        return Ending.CORRUPT, f"received {extent}"
    if output.timed_out:
        return Ending.TIMEOUT, output.how_it_ended
    if not output.status:
        return None
    # NCCL logs at INFO what it goes on to recover from.
    lines = [x for x in f"{output.stdout}\n{output.stderr}".splitlines() if "NCCL INFO" not in x]
    if stop := busy_or_setup_error("\n".join(lines), subject="found that a GPU"):
        return stop.ending, str(stop)
    errors = [f for f in read_nccl_tests(lines).log.findings if f.status is Status.FAIL]
    if errors:
        return Ending.FAILED, f"{output.how_it_ended}: {errors[0].message}"
    if measured == Run():
        return Ending.SETUP_ERROR, f"did not start. It {output.how_it_ended}: {output.last_line}"
    return None


def _gap(output: Output, measured: Run, ranks: int) -> tuple[Ending, str] | None:
    """Why the table is no evidence either way, if it is not."""
    if output.status != 0:
        why = f"{output.how_it_ended}, and named no error"
    elif measured.shortfall or measured.largest is None:
        why = str(measured.shortfall)
    elif measured.largest_broken_row is not None:
        why = "printed a row that cannot be read"
    elif measured.ranks != ranks:
        why = f"ran on {measured.ranks or 0} GPUs, not {ranks}"
    elif not measured.largest.out_of_place.checked:
        why = "did not check its data"
    else:
        return None
    return Ending.INCONCLUSIVE, why


def _timings(measured: Run, collective: Collective) -> tuple[SizeTiming, ...]:
    """The half of the table that the torch worker would have measured, so that the two compare."""
    in_place = collective is Collective.ALL_REDUCE
    return tuple(
        SizeTiming(
            size_bytes=row.size_bytes,
            seconds=(row.in_place if in_place else row.out_of_place).time_us / 1e6,
        )
        for row in measured.rows
        if row.size_bytes
    )
