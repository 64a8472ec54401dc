"""The story of a WorkloadRun's Job, from its pods' logs and from what Kubernetes saw. Pure."""

import base64
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from seatrial_aggregator.kube.jobs.failures import Failure
from seatrial_aggregator.kube.jobs.log_tails import PodTail
from seatrial_aggregator.kube.jobs.states import PodState
from seatrial_aggregator.model.records import OF_THE_WORKLOAD, Cause
from seatrial_catalog.readers.goodput.lines import ProfileFilter
from seatrial_catalog.readers.goodput.model import TrainingSummary
from seatrial_catalog.readers.goodput.profiles import load_log_profiles
from seatrial_catalog.readers.goodput.reader import TrainingLog
from seatrial_catalog.readers.job_story import JobFiles, story_of
from seatrial_catalog.readers.jobs.blame import Blame
from seatrial_catalog.readers.jobs.dumps import Dump, summarize
from seatrial_catalog.readers.jobs.log import JobLog, JobLogReader, LoggedEvent
from seatrial_catalog.readers.jobs.model import Cause as StoryCause
from seatrial_catalog.readers.jobs.model import JobEvent, JobStory, Sign
from seatrial_catalog.readers.jobs.placement import MAX_RANKS
from seatrial_catalog.readers.jobs.words import advice
from seatrial_catalog.readers.lines import plain
from seatrial_catalog.results.findings import Status
from seatrial_common.text import unix_lines

EXPLAINED = (*OF_THE_WORKLOAD, Cause.EVICTED)
"""With any other cause the program never ran, and the failure's own message says all."""

_MOST_UNPACKED_BYTES = 8 << 20
_IDLE_SECONDS = {Cause.STALLED: 1, Cause.ERROR: 5, Cause.TIMEOUT: 120}
"""Dumps of a job that was still moving show ranks that are behind by chance. A stall is known to
be one, while a job that ran out of time may have been saving a checkpoint."""
_CERTAIN = {Cause.OOM_KILLED: Sign.HOST_OUT_OF_MEMORY, Cause.EVICTED: Sign.PREEMPTED}
"""Kubernetes knows these, and the logs show only their side effects."""
_LAST_RESORT = {Cause.ERROR: Sign.EXITED, Cause.TIMEOUT: Sign.TIME_LIMIT}


@dataclass(frozen=True, slots=True)
class JobEvidence:
    name: str
    """The Job's, which begins each pod's host name."""
    pods: Sequence[PodState]
    """In rank order."""
    tails: Mapping[int, PodTail]
    ranks_per_pod: int | None = None
    """None where the program places its own ranks."""
    is_one_log: bool = False
    """mpirun's pod carries every node's output."""
    training: TrainingSummary | None = None


def story_of_success(training: TrainingSummary) -> JobStory | None:
    """A job can exit with 0 after it diverged or slowed."""
    return story_of(JobFiles(training=[training]))


def story_of_failure(failure: Failure, evidence: JobEvidence) -> JobStory | None:
    texts = _texts(evidence)
    logs = [
        (pod.name, _read(text, None if evidence.is_one_log else pod.node)) for pod, text in texts
    ]
    training = [evidence.training] if evidence.training else list(_training(texts))
    if failure.cause is not Cause.TIMEOUT:
        # A slowdown may use up a job's time, but ends it in no other way.
        training = [one.model_copy(update={"slowdown": None}) for one in training]
    files = JobFiles([*logs, (None, _placed(evidence))], _dumps(failure, evidence), (), training)
    if sign := _CERTAIN.get(failure.cause):
        return story_of(_with_event(files, sign, failure))
    if story := story_of(files):
        return story
    if sign := _LAST_RESORT.get(failure.cause):
        return story_of(_with_event(files, sign, failure))
    return _of_silent_stall(failure, evidence, training)


def _texts(evidence: JobEvidence) -> list[tuple[PodState, str]]:
    """With each pod called by its node's name, which is the one that an operator can act on."""
    nodes = {str(pod.index): pod.node for pod in evidence.pods}
    name = re.escape(evidence.name)
    host = re.compile(rf"\b{name}-(\d+)(?:-[a-z0-9]{{5}}\b|\.{name}(?:\.[\w-]+)*)?")
    return [
        (pod, host.sub(lambda found: nodes.get(found[1]) or found[0], plain(unix_lines(tail.text))))
        for pod in evidence.pods
        if (tail := evidence.tails.get(pod.index))
    ]


def _read(text: str, node: str | None) -> JobLog:
    reader = JobLogReader(host=node)
    reader.feed(text)
    return reader.result()


def _training(texts: Sequence[tuple[PodState, str]]) -> Iterator[TrainingSummary]:
    """For a run that measures no goodput. Trainers log from their first rank or their last."""
    profiles = [one for one in load_log_profiles().profiles if one.measures == "goodput"]
    sieve = ProfileFilter(profiles)
    for _, text in [*texts[:1], *texts[1:][-1:]]:
        logs = [TrainingLog(profiles[place]) for place in sorted(sieve.concerned(text, ()))]
        for log in logs:
            for line in text.split("\n"):
                log.feed(line)
        if (best := max(logs, key=lambda one: one.step_lines, default=None)) and best.step_lines:
            yield best.summary()


def _placed(evidence: JobEvidence) -> JobLog:
    log, count = JobLog(), evidence.ranks_per_pod or 0
    for place, pod in enumerate(evidence.pods):
        if pod.node and pod.address:
            log.placement.add_address(pod.address, pod.node)
        for rank in range(place * count, (place + 1) * count):
            log.placement.add_rank(rank, pod.node)
    log.placement.add_world(count * len(evidence.pods))
    return log


def _dumps(failure: Failure, evidence: JobEvidence) -> dict[int, Dump]:
    """Empty unless every log was read. A lost log must not make a rank seem to have no dump."""
    if (least_idle := _IDLE_SECONDS.get(failure.cause)) is None:
        return {}
    dumps = {}
    # The user's program can print anything, in a line that only looks like ours.
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error):
        for pod in evidence.pods:
            packed = base64.b64decode(evidence.tails[pod.index].packed_dumps or "")
            text = zlib.decompressobj().decompress(packed, _MOST_UNPACKED_BYTES)
            for rank, document in json.loads(text).items():
                if document["idle_seconds"] < least_idle or not 0 <= int(rank) < MAX_RANKS:
                    return {}
                dumps[int(rank)] = summarize(document, rank=int(rank))
        return dumps
    return {}


def _with_event(files: JobFiles, sign: Sign, failure: Failure) -> JobFiles:
    event = JobEvent(sign=sign, host=failure.pod and failure.pod.node, text=failure.message)
    return replace(files, logs=[(None, JobLog([LoggedEvent(event)])), *files.logs])


def _of_silent_stall(
    failure: Failure, evidence: JobEvidence, training: Sequence[TrainingSummary]
) -> JobStory:
    hosts = sorted(pod.node for pod in evidence.pods if pod.node)
    found = Blame(StoryCause.HANG, Sign.SILENT)
    return JobStory(
        cause=found.cause,
        sign=found.sign,
        status=Status.FAIL,
        message=f"Seatrial stopped it, because {failure.message}. No rank's log says why.",
        hosts=tuple(hosts),
        step=max((one.last_step for one in training if one.last_step), default=None),
        # The flight recorder was on already.
        next_steps=tuple(advice(found, hosts=hosts, has_dumps=True)),
    )
