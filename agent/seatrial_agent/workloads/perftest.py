"""RDMA writes between two nodes, by perftest, on one rail or on all of them at once.

The nodes go in step. Each starts perftest on every rail that has something left to measure, and
tells the other how each run ended. Both then know the same, and so choose the same next runs.
"""

import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from seatrial_agent.executor import SetupError
from seatrial_agent.workers import process
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.rank import StopError
from seatrial_agent.workloads.perftest_command import Memory, RailCommand, rail_command, run_seconds
from seatrial_agent.workloads.perftest_partner import Greeting, Partner, meet
from seatrial_agent.workloads.perftest_results import RunResult, RunStatus, joint_status, result_of
from seatrial_agent.workloads.tool import Tool
from seatrial_catalog.protocol.rdma import GPU_DIRECT_FAILED, RdmaSpeeds
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.readers.perftest import Cause, read_version
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.spec.workloads import RdmaTest
from seatrial_common.model import Model
from seatrial_common.retrying import BackOff
from seatrial_common.units import format_duration

_START_SECONDS = 15.0
"""What a run may take beyond its duration. It needs about two seconds to connect."""
_CUDA_START_SECONDS = 60.0
"""The same with a GPU. The driver makes a node's CUDA contexts largely in turn."""
_LEAST_START_SECONDS = 1.5
_QUERY_SECONDS = 30
_MOST_REPEATS = 2
"""For a rail. On a busy CPU, perftest sometimes fails to time its clock and prints no rate."""
_ENDINGS = {
    # Where rails end in different ways, the first of these is the node's.
    RunStatus.SET_UP_WRONGLY: Ending.SETUP_ERROR,
    RunStatus.PORT_DOWN: Ending.FAILED,
    RunStatus.DEAD: Ending.FAILED,
    RunStatus.HUNG: Ending.TIMEOUT,
    RunStatus.HINDERED: Ending.INCONCLUSIVE,
    RunStatus.UNREADABLE: Ending.INCONCLUSIVE,
    RunStatus.ECHO: Ending.INCONCLUSIVE,
}
_AT_THE_PARTNER: dict[RunStatus | None, str] = {
    RunStatus.PORT_DOWN: "its partner's port is down",
    RunStatus.DEAD: "its partner's writes did not arrive",
    RunStatus.HUNG: "its partner's run did not end",
}


class _RunEnded(Model):
    rail: int
    status: RunStatus
    will_try_gpu: bool
    """Whether it still has a way to use its GPU's memory."""


@dataclass
class _RailRuns:
    """One rail's progress."""

    number: int
    command: RailCommand
    directions: int
    gpu_memories: list[Memory]
    partner_tries_gpu: bool
    host: list[float] = field(default_factory=list)
    gpu: list[float] = field(default_factory=list)
    repeats: int = 0
    gpu_refusal: str = ""
    own: RunResult | None = None
    """Of its latest run."""
    failure: RunStatus | None = None

    @property
    def is_in_gpu_pass(self) -> bool:
        return len(self.host) == self.directions

    @property
    def figures(self) -> list[float]:
        """Of the pass that it is in."""
        return self.gpu if self.is_in_gpu_pass else self.host

    @property
    def memory(self) -> Memory:
        return self.gpu_memories[0] if self.is_in_gpu_pass and self.gpu_memories else ()

    @property
    def is_done(self) -> bool:
        has_gpu_pass = self.gpu_memories or self.partner_tries_gpu
        return self.is_in_gpu_pass and (len(self.gpu) == self.directions or not has_gpu_pass)

    def note_own(self, result: RunResult) -> _RunEnded:
        self.own = result
        if result.status is RunStatus.NO_GPU_MEMORY:
            self.gpu_refusal = result.why
            del self.gpu_memories[0]
        return _RunEnded(
            rail=self.number, status=result.status, will_try_gpu=bool(self.gpu_memories)
        )

    def note_partner(self, other: _RunEnded) -> None:
        assert self.own is not None
        self.partner_tries_gpu = other.will_try_gpu
        status = joint_status(self.own.status, other.status)
        if status is RunStatus.MEASURED:
            self.figures.append(self.own.figure)
        elif status is RunStatus.NO_GPU_MEMORY:
            # Both directions must be from the same memory.
            self.gpu.clear()
        elif status in (RunStatus.UNREADABLE, RunStatus.ECHO) and self.repeats < _MOST_REPEATS:
            self.repeats += 1
        else:
            # The rail has just worked, so it is more likely CUDA that did not start or stop.
            self.failure = (
                RunStatus.HINDERED if status is RunStatus.HUNG and self.is_in_gpu_pass else status
            )


def check(device: str) -> None:
    """It needs neither a GPU nor torch, and the agent has found perftest."""


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    assignment, test = job.assignment, job.assignment.workload.rdma
    assert test is not None
    if (assignment.world_size, assignment.local_ranks) != (2, 1):
        raise SetupError("perftest runs between two nodes, with one rank on each.")
    if not job.rails:
        raise SetupError("it has no RDMA port. For Soft-RoCE, start its agent with --soft-roce.")
    tool = Tool(job, without="CUDA_VISIBLE_DEVICES")
    usage = tool.run("--help", within=_QUERY_SECONDS, logged=False)
    if "--ib-dev" not in usage.stdout:
        raise SetupError(f"{tool.name} does not start. It {usage.how_it_ended}: {usage.last_line}")
    commands = {number: rail_command(job, number, usage.stdout) for number in job.rails}
    own = Greeting(
        trial=assignment.id,
        version=read_version(tool.run("--version", within=_QUERY_SECONDS).stdout),
        rails=tuple(commands),
        gpu_rails=tuple(number for number, one in commands.items() if one.gpu_memories),
    )
    directions = 2 if test.test == "bandwidth" else 1
    runs = directions * (2 if own.gpu_rails else 1)
    if runs * (run_seconds(test) + _LEAST_START_SECONDS) > tool.seconds_left:
        each = format_duration(test.duration)
        raise SetupError(f"its timeout is too short for {runs} runs of {each}. Raise the timeout.")
    patience = min(test.join_timeout, tool.seconds_left)
    partner, other = meet(assignment.rendezvous, own, is_server=job.rank == 0, patience=patience)
    with partner:
        rails = [
            _RailRuns(n, commands[n], directions, [*commands[n].gpu_memories], n in other.gpu_rails)
            for n in _shared_rails(own, other)
        ]
        on_running()
        runner = _Runner(job, test, tool, partner)
        while not any(rail.failure for rail in rails) and (
            unfinished := [rail for rail in rails if not rail.is_done]
        ):
            # No rail may read its GPU while another still times the host's memory.
            runner.run([rail for rail in unfinished if not rail.is_in_gpu_pass] or unfinished)
    return _result(job, test, tool.name, rails)


def _shared_rails(own: Greeting, other: Greeting) -> list[int]:
    """A mismatch is not one node's fault, and each node may do well with another partner."""
    if own.version != other.version:
        versions = f"its perftest is version {own.version} and its partner's is {other.version}"
        raise StopError(Ending.INCONCLUSIVE, f"{versions}. Install the same on every node.")
    if not (shared := sorted({*own.rails} & {*other.rails})):
        raise StopError(Ending.INCONCLUSIVE, "it has no rail that its partner has too")
    return shared


@dataclass(frozen=True)
class _Runner:
    job: RankJob
    test: RdmaTest
    tool: Tool
    partner: Partner

    def run(self, rails: Sequence[_RailRuns]) -> None:
        """The next run of each, all at once."""
        allowed = _CUDA_START_SECONDS if rails[0].is_in_gpu_pass else _START_SECONDS
        connect_by = time.monotonic() + allowed
        heard: dict[int, _RunEnded] = {}
        given_up: set[int] = set()

        def run_one(rail: _RailRuns) -> None:
            def is_wanted() -> bool:
                return rail.number not in given_up

            try:
                result = self._run_until_connected(rail, connect_by, is_wanted)
            except SetupError as error:
                result = RunResult(RunStatus.SET_UP_WRONGLY, str(error))
            self.partner.tell(rail.note_own(result))

        numbers = {rail.number for rail in rails}
        until = connect_by + run_seconds(self.test) + self.tool.reserve
        with ThreadPoolExecutor(len(rails)) as threads:
            running = [threads.submit(run_one, rail) for rail in rails]
            while heard.keys() != numbers:
                ended = self.partner.hear(_RunEnded, until=until)
                if not ended or ended.rail not in numbers - heard.keys():
                    given_up.update(numbers)
                    break
                heard[ended.rail] = ended
                if ended.status not in (RunStatus.MEASURED, RunStatus.ECHO):
                    given_up.add(ended.rail)
        for one in running:
            one.result()
        if heard.keys() != numbers:
            raise StopError(Ending.INCONCLUSIVE, "it lost the connection to its partner")
        for rail in rails:
            rail.note_partner(heard[rail.number])

    def _run_until_connected(
        self, rail: _RailRuns, connect_by: float, is_wanted: Callable[[], bool]
    ) -> RunResult:
        """A client gives up at once if its server is not listening yet."""
        command, test = rail.command, self.test
        if command.numa_node is not None:
            # For this thread and its children. Memory on the other socket would slow the NIC.
            process.bind_to_numa_node(command.numa_node)
        arguments = command.arguments(rail.memory, back=len(rail.figures) == rail.directions - 1)
        env = {"CUDA_VISIBLE_DEVICES": command.gpu.uuid} if command.gpu and rail.memory else {}
        sys.stderr.write(f"{shlex.join([self.tool.name, *arguments])}\n")
        sys.stderr.flush()
        back_off = BackOff(first=0.2, longest=1)
        while True:
            within = connect_by + run_seconds(test) - time.monotonic()
            is_cut_short = within > self.tool.seconds_left
            output = self.tool.run(*arguments, within=within, env=env, is_wanted=is_wanted)
            result = result_of(output, test, self.job.fabric, on_gpu=bool(rail.memory))
            if result.status is RunStatus.HUNG and is_cut_short:
                return RunResult(RunStatus.HINDERED, "the trial's time ran out. Raise the timeout")
            if result.cause is not Cause.NO_SERVER:
                return result
            if not is_wanted():
                return RunResult(RunStatus.ECHO, "its partner left")
            if time.monotonic() > connect_by - _LEAST_START_SECONDS:
                return result
            time.sleep(back_off.failed())


def _result(job: RankJob, test: RdmaTest, name: str, rails: Sequence[_RailRuns]) -> NodeResult:
    speeds = tuple(_speeds(rail, test, is_client=job.rank != 0) for rail in rails)
    failed = [(_ending(rail), rail) for rail in rails if rail.failure]
    if not failed:
        findings = tuple(_unused_gpus(rails))
        return NodeResult(
            ending=Ending.COMPLETED,
            message=f"measured by perftest's {name}",
            transport=job.fabric,
            findings=findings,
            rdma=speeds,
        )
    ending, worst = min(failed, key=lambda pair: list(_ENDINGS.values()).index(pair[0]))
    is_evidence = (Ending.FAILED, Ending.TIMEOUT)
    return NodeResult(
        ending=ending,
        message=f"{name} on {_describe_failure(worst)}",
        transport=job.fabric,
        clues=tuple(_clue(rail) for own, rail in failed if {own, ending} <= {*is_evidence}),
        # What the host's memory carried tells a GPU's path from the NIC.
        rdma=tuple(one for one, rail in zip(speeds, rails, strict=True) if rail.is_in_gpu_pass),
    )


def _speeds(rail: _RailRuns, test: RdmaTest, *, is_client: bool) -> RdmaSpeeds:
    if test.test == "latency":
        return RdmaSpeeds(rail.number, latency_seconds=sum(rail.host) if is_client else 0)
    gpu = rail.gpu if len(rail.gpu) == rail.directions else []
    return RdmaSpeeds(
        rail.number,
        host_gbps=tuple(rail.host) if is_client else (),
        gpu_gbps=tuple(gpu) if is_client else (),
        used_gpu_memory=bool(gpu and rail.gpu_memories),
    )


def _is_own(rail: _RailRuns) -> bool:
    """Whether this end saw the failure for itself."""
    assert rail.own is not None
    return rail.failure in (
        rail.own.status,
        RunStatus.HINDERED if rail.own.status is RunStatus.HUNG else None,
    )


def _ending(rail: _RailRuns) -> Ending:
    assert rail.failure is not None
    if rail.failure is RunStatus.SET_UP_WRONGLY and not _is_own(rail):
        return Ending.INCONCLUSIVE
    return _ENDINGS[rail.failure]


def _describe_failure(rail: _RailRuns) -> str:
    assert rail.own is not None
    memory = " from GPU memory, after it worked from host memory" if rail.is_in_gpu_pass else ""
    theirs = _AT_THE_PARTNER.get(rail.failure, "its partner could not run perftest")
    why = rail.own.why if _is_own(rail) else theirs
    return f"{rail.command.rail.nic}{memory}: {why}"


def _clue(rail: _RailRuns) -> Finding:
    """A write needs both NICs, so each end names its own, unless one is known to be down."""
    assert rail.own is not None
    nic, gpu = rail.command.rail, rail.command.gpu
    part: Part | None = Part(type=PartType.NIC_PORT, value=f"{nic.nic}/{nic.port}")
    if rail.failure is RunStatus.PORT_DOWN:
        code, part = ("PortDown", part) if _is_own(rail) else ("PeerClosed", None)
    elif rail.is_in_gpu_pass:
        code, part = "PeerClosed", None
        if gpu and rail.gpu_memories:
            code, part = GPU_DIRECT_FAILED, Part(type=PartType.GPU, value=gpu.pci_address)
    elif rail.own.cause is Cause.RETRIES_EXCEEDED:
        code = "RdmaRetriesExceeded"
    else:
        code = "RdmaWritesFailed"
    return Finding(
        status=Status.FAIL, code=code, entity=part, message=f"On {_describe_failure(rail)}."
    )


def _unused_gpus(rails: Sequence[_RailRuns]) -> Iterator[Finding]:
    for rail in rails:
        if rail.gpu_refusal and not rail.gpu_memories and (gpu := rail.command.gpu):
            yield Finding(
                status=Status.WARN,
                code="GpuDirectUnavailable",
                entity=Part(type=PartType.GPU, value=gpu.pci_address),
                message=f"perftest could not use its memory with {rail.command.rail.nic}: "
                f"{rail.gpu_refusal}. Load nvidia-peermem, or use the open driver's DMA-BUF.",
            )
