"""The verdict on the hosts that a set of logs names.

Each series of similar runs goes to the planner as trials that have already run. A host passes only
if it does in every series that it is in, and its own logs show no failure and no gap.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from pydantic import computed_field

from seatrial_aggregator.analysis.batches import Batch, batches
from seatrial_aggregator.analysis.files import File
from seatrial_aggregator.analysis.other_causes import (
    after_failed_starts,
    bystander,
    failed_starts,
    with_tcp_as_the_cause,
)
from seatrial_aggregator.analysis.series import Sample, SeriesKey, series
from seatrial_aggregator.diagnosis.planner import Case
from seatrial_aggregator.model.planning import Node, Options, Outcome, Trial, TrialResult
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_catalog.readers.host_names import short_name
from seatrial_catalog.readers.job_story import JobStory
from seatrial_catalog.readers.nccl_runs import Run
from seatrial_catalog.results.faults import FabricFault, FailedNode, Symptom
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.results.verdict import OpenNode, Verdict, merge
from seatrial_common.errors import listed

_MUCH_SLOWER = 0.8
"""As slow as a fault would make a run. A batch above this is told apart, and doubts nobody."""


class FailedHost(FailedNode):
    files: tuple[str, ...] = ()
    """The logs that support it, in place of `evidence`."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def components(self) -> tuple[str, ...]:
        """As the logs name them."""
        return tuple(part.value for part in self.parts)


class LoggedFault(FabricFault):
    files: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class JudgedSeries:
    shape: SeriesKey
    samples: Sequence[Sample]
    verdict: Verdict

    @property
    def is_lone(self) -> bool:
        return len(_measured(self.samples)) == 1


def judge_series(files: Sequence[File], topology: Cabling | None = None) -> list[JudgedSeries]:
    judged = []
    for shape, samples in series(files).items():
        unstarted = failed_starts(samples)
        aside = set(map(id, unstarted))
        parts = batches([sample for sample in samples if id(sample) not in aside])
        # What concerns the whole series goes with its first batch.
        whole = [after_failed_starts(unstarted), _after_slow_batches(parts)]
        for batch in parts:
            key = replace(shape, batch=batch.name)
            verdict = merge([_series_verdict(batch.samples, topology), *whole])
            if len(measured := _measured(batch.samples)) == 1:
                verdict = _without_peers(verdict, measured[0])
            judged.append(JudgedSeries(key, batch.samples, _labelled(verdict, str(key))))
            whole = []
    return judged


def judge(
    files: Sequence[File],
    judged: Sequence[JudgedSeries],
    topology: Cabling | None = None,
    job: JobStory | None = None,
) -> Verdict | None:
    """None for files that speak for themselves: one host's, or listings that show no fault."""
    ran = {host.name for one in judged for each in one.samples for host in each.run.hosts}
    probed = _own_findings(files, ran)
    logged = (one for file in files for one in file.reading.timed if one.host)
    proven = (job and job.faulty_nodes) or any(one.finding.status is Status.FAIL for one in logged)
    has_failure = any(one.status is Status.FAIL for own in probed.values() for _, one in own)
    is_tested = ran or has_failure or (job and job.nodes)
    if not proven and (len(ran | probed.keys()) < 2 or not is_tested):
        return None
    verdicts = [_hardware_verdict(probed, ran), *(one.verdict for one in judged)]
    if job:
        verdicts.append(_job_verdict(job, ran | probed.keys()))
    lone = [str(one.shape) for one in judged if one.is_lone]
    notes = []
    if lone:
        notes.append(
            f"The speed was not judged for {listed(lone)}: there is no similar run to compare with."
        )
    if topology and (unplaced := [name for name in sorted(ran) if not topology.place(name)]):
        notes.append(f"The topology file does not list {listed(unplaced)}.")
    return merge([*verdicts, Verdict(notes=tuple(notes))])


def as_trials(
    samples: Sequence[Sample], topology: Cabling | None
) -> tuple[list[Node], list[tuple[Sample, TrialResult]]]:
    """The runs that gave a result, and their hosts, as the planner takes them."""
    usable = [(sample, result) for sample in samples if (result := _result(sample.run))]
    hardware = {host.name: host.gpu for sample, _ in usable for host in sample.run.hosts}
    nodes = []
    for name, gpu in sorted(hardware.items()):
        domains, zone = (topology and topology.place(name)) or ((), "")
        nodes.append(Node(name, domains=domains, hardware=gpu, zone=zone))
    return nodes, usable


def as_case(nodes: Sequence[Node], usable: Sequence[tuple[Sample, TrialResult]]) -> Case:
    """Logs do not show what ran at the same time, so no two runs are said to have.

    Nor can smaller groups be asked for: a series' runs are all that there is to pass a host on.
    """
    size = max([2, *(len(sample.hosts) for sample, _ in usable)])
    return Case(nodes, Options(min_group_size=size), [[result] for _, result in usable])


def _measured(samples: Sequence[Sample]) -> list[Run]:
    return [sample.run for sample in samples if not sample.run.shortfall]


def _series_verdict(samples: Sequence[Sample], topology: Cabling | None) -> Verdict:
    nodes, usable = as_trials(samples, topology)
    without_result = [sample for sample in samples if not _result(sample.run)]
    silent = _silence(without_result, {node.name for node in nodes})
    if not usable:
        return silent
    verdict = as_case(nodes, usable).conclude(closing_trial=False)
    verdict = with_tcp_as_the_cause(verdict, samples)

    def supporting(part: FailedNode | FabricFault) -> list[File]:
        files = (usable[ref.round][0].file for ref in part.evidence)
        return list({file.path: file for file in files}.values())

    def cited(part: FailedNode | FabricFault) -> dict[str, object]:
        return dict(part) | {"evidence": (), "files": [file.path for file in supporting(part)]}

    excused = {
        node.name: excuse
        for node in verdict.failed
        if node.symptom is Symptom.CRASHES and (excuse := bystander(node.name, samples))
    }
    failed = tuple(
        FailedHost.model_validate(
            cited(node) | {"parts": _failing_nics(node.name, supporting(node))}
        )
        for node in verdict.failed
        if node.name not in excused
    )
    fabric = tuple(LoggedFault.model_validate(cited(fault)) for fault in verdict.fabric)
    verdict = verdict.model_copy(update={"failed": failed, "fabric": fabric})
    return merge([verdict, Verdict(undecided=tuple(excused.values())), silent])


def _after_slow_batches(parts: Sequence[Batch]) -> Verdict:
    """Other settings and a fault that came and went look the same, so neither is claimed."""
    slow = [batch for batch in parts if batch.name and batch.share < _MUCH_SLOWER]
    if not slow:
        return Verdict()
    told = listed((f"{batch.name} ({batch.share:.0%})" for batch in slow), most=4)
    why = (
        f"These runs fell short of the same hosts' best: {told}. The logs do not say whether "
        "NCCL's settings differed. Analyze each setting's logs alone, or set NCCL_DEBUG=INFO."
    )
    hosts = {name for batch in slow for sample in batch.samples for name in sample.hosts}
    # One bad run is no evidence.
    if sum(len(batch.samples) for batch in slow) == 1:
        return Verdict(notes=(why,))
    return Verdict(undecided=tuple(OpenNode(name=name, message=why) for name in hosts))


def _silence(samples: Sequence[Sample], measured: Container[str]) -> Verdict:
    """What follows from runs that gave no result: nothing, for hosts that have other results."""
    undecided = tuple(
        OpenNode(name=host.name, message=f"Its run in {sample.file.path} {sample.run.shortfall}.")
        for sample in samples
        for host in sample.run.hosts
        if host.name not in measured
    )
    paths = listed(dict.fromkeys(sample.file.path for sample in samples), most=3)
    note = f"There is no result in {paths}, so it neither passes nor fails a host."
    return Verdict(undecided=undecided, notes=(note,) if samples else ())


def _without_peers(verdict: Verdict, run: Run) -> Verdict:
    """A run with no similar one shows that its hosts work, but not that they are fast."""
    why = "Bandwidth collapsed at the largest size, and no other run shows whose fault that is."
    doubted = [host.name for host in run.hosts if run.collapsed]
    doubts = Verdict(undecided=tuple(OpenNode(name=name, message=why) for name in doubted))
    return merge([verdict.model_copy(update={"certified_groups": ()}), doubts])


def _labelled(verdict: Verdict, label: str) -> Verdict:
    """The verdict with each message saying which series it is about."""
    changes: dict[str, object] = {"notes": tuple(f"{label}: {note}" for note in verdict.notes)}
    for field in ("undecided", "untested"):
        changes[field] = tuple(
            node.model_copy(update={"message": f"{label}: {node.message}"})
            for node in getattr(verdict, field)
        )
    for field in ("failed", "fabric"):
        changes[field] = tuple(
            fault.model_copy(update={"seen": f"{label}: {fault.seen}", "category": f"logs/{label}"})
            for fault in getattr(verdict, field)
        )
    return verdict.model_copy(update=changes)


def _result(run: Run) -> TrialResult | None:
    """None for a run that stopped without an error, which is no evidence against any host."""
    trial = Trial(tuple(host.name for host in run.hosts))
    if run.corrupt:
        return TrialResult(trial, Outcome.CORRUPT)
    if run.errored or run.fell_back:
        return TrialResult(trial, Outcome.FAILED)
    if run.shortfall:
        return None
    met = False if run.below_minimum else None
    return TrialResult(trial, Outcome.COMPLETED, run.bus_gbps, thresholds_met=met)


def _failing_nics(host: str, files: Iterable[File]) -> tuple[Part, ...]:
    """A NIC that reports an error once may be a bystander. One that keeps doing so is named."""
    reports = Counter(nic for f in files for name, nic in f.reading.nic_errors if name == host)
    repeated = sorted(nic for nic, count in reports.items() if count > 1)
    return tuple(Part(type=PartType.NIC, value=nic) for nic in repeated)


def _own_findings(files: Iterable[File], ran: set[str]) -> dict[str, list[tuple[File, Finding]]]:
    """What each host's kernel log or tools say of it, under its name in the runs."""
    spelling = {short_name(name): name for name in sorted(ran)}
    found: dict[str, list[tuple[File, Finding]]] = defaultdict(list)
    for file in files:
        for host, findings in file.reading.hosts.items():
            name = host if host in ran else spelling.get(short_name(host), host)
            found[name] += [(file, each) for each in findings]
    return found


def _job_verdict(job: JobStory, known: Iterable[str]) -> Verdict:
    """One failed job fails only a host whose own hardware reported the fault."""
    spelling = {short_name(name): name for name in sorted(known)}
    names = {node: spelling.get(short_name(node), node) for node in job.nodes}
    file = job.first_event and job.first_event.file
    failed = (
        FailedHost(
            name=name, symptom=Symptom.FINDING, seen=job.message, files=(file,) if file else ()
        )
        for node, name in names.items()
        if node in job.faulty_nodes
    )
    why = f"It is a suspect in the job's failure. {job.message}"
    suspects = (OpenNode(name=name, message=why) for name in names.values())
    return Verdict(failed=tuple(failed), undecided=tuple(suspects))


def _hardware_verdict(probed: dict[str, list[tuple[File, Finding]]], ran: set[str]) -> Verdict:
    failing = {
        name: [one for one in own if one[1].status is Status.FAIL] for name, own in probed.items()
    }
    failed = [
        FailedHost(
            name=name,
            symptom=Symptom.FINDING,
            seen=failures[0][1].message,
            parts=tuple(dict.fromkeys(f.entity for _, f in failures if f.entity)),
            files=tuple(dict.fromkeys(file.path for file, _ in failures)),
        )
        for name, failures in failing.items()
        if failures
    ]
    undecided = [
        OpenNode(name=name, message=finding.message)
        for name, own in probed.items()
        for _, finding in own
        if finding.status is Status.UNKNOWN
    ]
    message = "Its own logs show no failure, but no nccl-tests run includes it."
    untested = [OpenNode(name=name, message=message) for name in probed if name not in ran]
    return Verdict(failed=tuple(failed), undecided=tuple(undecided), untested=tuple(untested))
