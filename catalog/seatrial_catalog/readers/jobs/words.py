"""The only place where the facts of a job's failure become sentences and commands."""

import re
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import groupby

from seatrial_catalog.readers.jobs.blame import Blame
from seatrial_catalog.readers.jobs.model import (
    Action,
    Cause,
    Collective,
    JobAdvice,
    JobEvent,
    JobStory,
    Sign,
)
from seatrial_catalog.results.scheduling import Scheduling, suite_command
from seatrial_common.errors import counted, listed
from seatrial_common.layout import Tone, command, labelled, paragraph, toned
from seatrial_common.units import format_number

_INDENT = 10
_MOST_FINDINGS = 5
_MOST_NAMED = 64
"""Hosts in a command that is still fit to paste."""
_NODE_NAME = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_TITLES = {
    Cause.GPU: "The job failed on a GPU error",
    Cause.NETWORK: "The job failed on a network error",
    Cause.HANG: "The job hung",
    Cause.SLOWDOWN: "The job slowed down",
    Cause.OUT_OF_MEMORY: "The job ran out of memory",
    Cause.DIVERGED: "Training diverged",
    Cause.SOFTWARE: "The job failed on an error in its program or settings",
    Cause.PREEMPTED: "The job was stopped from outside",
    Cause.UNKNOWN: "The job failed",
}
_HAPPENED = {
    Sign.GPU_MEMORY_ERROR: "{who} had an uncorrectable ECC error in GPU memory",
    Sign.GPU_ERROR: "{who} had a CUDA error that points to a GPU or its driver",
    Sign.HOST_FAULT: "{who} reported a hardware fault",
    Sign.NIC_ERROR: "{who} had an error on its own network port",
    Sign.RDMA_ERROR: "{who} had an RDMA request fail{peer}",
    Sign.NODE_FAILED: "Slurm lost contact with {host}",
    Sign.GPU_OUT_OF_MEMORY: "{who} ran out of GPU memory",
    Sign.HOST_OUT_OF_MEMORY: "{who} ran out of host memory",
    Sign.NOT_FINITE: "{who} found a NaN or an infinity",
    Sign.LAUNCH_MISTAKE: "{who} could not start, because of how the job was launched",
    Sign.PROGRAM_ERROR: "{who} had a CUDA error of a kind that programs cause",
    Sign.EXCEPTION: "{who} raised an exception",
    Sign.MISMATCH: "{who} found that the ranks ran different collectives",
    Sign.CRASHED: "{who} crashed",
    Sign.KILLED: "{who} was killed with SIGKILL, as happens when a host runs out of memory",
    Sign.ABORTED: "{who} aborted",
    Sign.EXITED: "{who} exited with an error",
    Sign.PREEMPTED: "The scheduler pre-empted the job",
    Sign.TIME_LIMIT: "The job reached its time limit",
    Sign.TERMINATED: "A user or the scheduler told the job to stop",
    Sign.TIMEOUT: "{who} reached its timeout while it waited for other ranks",
    Sign.PEER_LOST: "{who} lost its connection{peer}",
    Sign.COLLECTIVE_ERROR: "{who} had a collective fail",
    Sign.NO_CONNECTION: "{who} could not connect{peer}",
    Sign.WATCHDOG_STUCK: "{who} was stuck in a call to CUDA or NCCL",
}
_STALLS = {
    Sign.NEVER_JOINED: "{who} never joined {what}, and waited for no other rank.",
    Sign.NEVER_FINISHED: "{who} never finished {what}, which the rest of the group did finish.",
    Sign.SILENT: "{who} stopped answering, and the others waited in {what}.",
    Sign.MISMATCH: "{who} ran a different collective, or a different size, in place of {what}.",
    Sign.DEADLOCK: "{who} ran collectives in a different order, while others waited in {what}.",
}
_STALLS_OF_NOBODY = {
    Sign.SILENT: "Ranks waited in {what}. Too many others left no dump, so the one that stopped "
    "is not known.",
    Sign.DEADLOCK: "The ranks wait for each other in different groups, as in {what}.",
    Sign.ALL_JOINED: "Every rank of the group began {what}, and it did not finish. The fault is "
    "in a GPU or the network, and the dumps cannot say where.",
    Sign.COUNTS_DIFFER: "The ranks have launched different numbers of collectives. Most are behind "
    "a few, so no rank stands out.",
    Sign.NOT_FINITE: "The loss or the gradient norm became NaN or infinite.",
    Sign.EXITED: "The launcher ended the job, and the log does not say why.",
    Sign.COLLECTIVE_ERROR: "NCCL reports an error in a communicator.",
}
_ADVICE = {
    Action.KEEP_OUT: "Keep {nodes} out of the next run.",
    Action.CERTIFY: "Test {nodes}:",
    Action.FIND_HOSTS: "Find where {ranks} ran, and keep those hosts out of the next run. "
    "torchrun's output, or a log made with NCCL_DEBUG=INFO, would name them.",
    Action.READ_RANKS: "Read the end of the log of {ranks}. A program that is stuck, as in loading "
    "data, looks the same as a bad GPU.",
    Action.ADD_KERNEL_LOGS: "Analyze again with every rank's log and the hosts' kernel logs "
    "(journalctl -k).",
    Action.RECORD: "To have the next hang name its rank, set TORCH_NCCL_DUMP_ON_TIMEOUT=1 and "
    "TORCH_FR_DUMP_TEMP_FILE=DIR/rank_, and analyze DIR.",
    Action.ASK_AGAIN: "A running job can look like this for a moment. Take the same output again "
    "after a minute, and analyze both.",
    Action.FIX_PROGRAM: "Fix the program or its input. Nothing shows a fault in any node.",
    Action.FIX_LAUNCH: "Check the launch: ranks for each host, addresses, ports and versions. "
    "Nothing shows a fault in any node.",
    Action.USE_LESS_MEMORY: "Use a smaller batch, or give the job more memory. Nothing shows a "
    "fault in any node.",
    Action.ROLL_BACK: "Resume from an earlier checkpoint, and check the data and the learning "
    "rate. Suspect a GPU only if NaNs keep starting on the same one.",
    Action.RESUBMIT: "Submit the job again. Nothing shows a fault in any node.",
}
_OF_THE_PROGRAM = {
    Cause.SOFTWARE: Action.FIX_PROGRAM,
    Cause.OUT_OF_MEMORY: Action.USE_LESS_MEMORY,
    Cause.DIVERGED: Action.ROLL_BACK,
    Cause.PREEMPTED: Action.RESUBMIT,
}


def rank_list(ranks: Collection[int]) -> str:
    """`rank 3`, or `ranks 0-8, 10`."""
    runs = [[r for _, r in run] for _, run in groupby(enumerate(sorted(ranks)), _offset)]
    spans = (f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"rank{'s' * (len(ranks) != 1)} {listed(spans, most=8)}"


def _offset(pair: tuple[int, int]) -> int:
    return pair[1] - pair[0]


def event_sentence(event: JobEvent, *, ranks: int = 1) -> str:
    """`ranks` is how many reported the same."""
    who = _who([] if event.rank is None else [event.rank], [event.host] if event.host else [])
    who = who or ("A host" if event.sign is Sign.HOST_FAULT else "A rank")
    peer = f" to {event.peer}" if event.peer else ""
    told = _HAPPENED[event.sign].format(who=who, peer=peer, host=event.host or "a node")
    others = f", as did {counted(ranks - 1, 'other rank')}" if ranks > 1 else ""
    return f"{told}{others}: {event.text.rstrip('.')}."


def message(found: Blame) -> str:
    if slowdown := found.slowdown:
        before, after = map(format_number, (slowdown.before_seconds, slowdown.after_seconds))
        return f"From step {slowdown.step:,}, a step took {after} s. Before, it took {before} s."
    if found.event:
        ranks = len(found.ranks) if found.event.rank in found.ranks else 1
        return " ".join([event_sentence(found.event, ranks=ranks), *_reasons(found)])
    what = _collective(found.collective)
    if who := _who(found.ranks, found.nodes):
        told = _STALLS.get(found.sign, "{who} reported an error in a communicator.")
        several = found.collective and len(found.ranks) > 1 and found.sign is not Sign.SILENT
        return told.format(who=who, what=f"collectives such as {what}" if several else what)
    return _STALLS_OF_NOBODY[found.sign].format(what=what)


def _reasons(found: Blame) -> Iterator[str]:
    nodes = sorted(found.nodes)
    if found.sign is Sign.RDMA_ERROR and len(nodes) == 1 and len(found.involved) > 2:
        yield f"{nodes[0]} is the host that the failed connections have in common."
    elif found.sign is Sign.RDMA_ERROR and nodes:
        yield "The fault is at either end, or on the path between them."
    elif not (nodes or found.ranks) and found.cause not in _OF_THE_PROGRAM:
        yield "The files do not show where it began."


def _who(ranks: Collection[int], hosts: Collection[str]) -> str:
    where = listed(sorted(hosts), most=3)
    if not ranks:
        return where
    return f"{rank_list(ranks).capitalize()}{f' on {where}' if where else ''}"


def _collective(collective: Collective | None) -> str:
    if not collective:
        return "a collective"
    number = "" if collective.sequence is None else f" number {collective.sequence:,}"
    group = f" of group {collective.group}" if collective.group else ""
    return f"{collective.operation}{number}{group}"


def advice(
    found: Blame, *, hosts: Collection[str], has_dumps: bool, scheduling: Scheduling | None = None
) -> Iterator[JobAdvice]:
    def step(action: Action, nodes: Collection[str] = (), run: str | None = None) -> JobAdvice:
        names = tuple(sorted(nodes))
        told = _ADVICE[action].format(
            nodes=listed(names) or "the job's nodes", ranks=rank_list(found.ranks)
        )
        return JobAdvice(action=action, nodes=names, message=told, command=run)

    if found.cause in _OF_THE_PROGRAM:
        launch = found.sign is Sign.LAUNCH_MISTAKE
        yield step(Action.FIX_LAUNCH if launch else _OF_THE_PROGRAM[found.cause])
        return
    if found.is_one_snapshot:
        yield step(Action.ASK_AGAIN)
        return
    if found.sign is Sign.NO_CONNECTION:
        yield step(Action.FIX_LAUNCH)
    if found.nodes:
        yield step(Action.KEEP_OUT, found.nodes)
    elif found.ranks:
        yield step(Action.FIND_HOSTS)
    if found.cause is Cause.HANG and found.ranks:
        yield step(Action.READ_RANKS)
    if found.nodes:
        yield step(
            Action.CERTIFY, found.nodes, _retest(scheduling, "return-to-service", found.nodes)
        )
    elif not found.ranks:
        # The hosts that the files happen to name may be only those that complained.
        tested = found.involved or hosts
        yield step(Action.CERTIFY, tested, _retest(scheduling, "quick", tested))
    if not found.faulty and found.sign is not Sign.HOST_FAULT:
        yield step(Action.ADD_KERNEL_LOGS)
    if found.cause is Cause.HANG and not (found.ranks or found.nodes or has_dumps):
        yield step(Action.RECORD)


def _retest(scheduling: Scheduling | None, suite: str, nodes: Collection[str]) -> str:
    """An address is no node's name, and a name from a log can be anything."""
    usable = 0 < len(nodes) <= _MOST_NAMED and all(map(_NODE_NAME.fullmatch, nodes))
    names = ",".join(sorted(nodes)) if usable else "NODES"
    return suite_command(scheduling, suite, names, len(nodes))


def title(story: JobStory) -> str:
    unsure = any(step.action is Action.ASK_AGAIN for step in story.next_steps)
    told = "The job may have hung" if unsure else _TITLES[story.cause]
    if story.step is None:
        return told
    exact = story.cause in (Cause.SLOWDOWN, Cause.DIVERGED)
    return f"{told} {'at' if exact else 'after'} step {story.step:,}"


def facts(story: JobStory) -> Iterator[tuple[str, str]]:
    """The rows under the title, each with its label."""
    yield "Cause", story.message
    if story.began_at and story.ended_at:
        began, ended = _moment(story.began_at), _moment(story.ended_at)
        yield "When", began if began == ended else f"{began} to {ended}"
    if story.faulty_nodes:
        yield "At fault", listed(story.faulty_nodes)
    if suspects := [node for node in story.nodes if node not in story.faulty_nodes]:
        yield "Suspects", listed(suspects)
    if story.waiting_ranks:
        yield "Waiting", f"{rank_list(story.waiting_ranks).capitalize()} only waited."
    if story.ranks_without_dump:
        yield "No dump", rank_list(story.ranks_without_dump).capitalize()
    quoted = story.first_event and (story.first_event.host or "", story.first_event.text)
    others = [one for one in story.host_findings if (one.host, one.finding.summary) != quoted]
    for one in others[:_MOST_FINDINGS]:
        when = f" at {_moment(one.at)}" if one.at else ""
        yield "Also", f"{one.host or 'A host'}{when}: {one.finding.summary}"
    if story.first_event and story.first_event.file:
        yield "See", story.first_event.file


def _moment(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def story_lines(story: JobStory) -> Iterator[str]:
    yield toned(f"{title(story)}.", Tone.STRONG)
    for label, text in facts(story):
        yield from labelled(label, paragraph(text, indent=_INDENT, hang=0))
    for number, step in enumerate(story.next_steps, 1):
        lines = paragraph(f"{number}. {step.message}", indent=_INDENT, hang=3)
        yield from labelled("Next", lines) if number == 1 else lines
        if step.command:
            yield from command(step.command, indent=_INDENT + 3)
