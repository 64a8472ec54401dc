"""Failed runs that are no evidence against a host, because something else accounts for them.

A job's first host is in every job that it launches, so being common to failures proves little.
"""

from collections import Counter
from collections.abc import Sequence

from seatrial_aggregator.analysis.series import Sample
from seatrial_catalog.results.faults import Symptom
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.results.verdict import OpenNode, Verdict
from seatrial_common.errors import counted, listed


def failed_starts(samples: Sequence[Sample]) -> list[Sample]:
    """Runs that died before any data moved, on hosts that ran well together in the same series.

    That is how a launch or a setting fails. A log that names a NIC or a host's own error says more.
    """
    worked = {one.hosts for one in samples if _ran_well(one)}
    return [
        one
        for one in samples
        if one.run.errored and not one.run.row_count and one.hosts in worked
        if not one.file.reading.nic_errors and not _at_fault(one)
    ]


def after_failed_starts(samples: Sequence[Sample]) -> Verdict:
    """One such run blames nobody, and several leave their hosts unproven."""
    if not samples:
        return Verdict()
    times = Counter(name for one in samples for name in one.hosts)
    undecided = (
        OpenNode(
            name=name,
            message=f"{counted(count, 'run')} with it failed as NCCL started, though the same "
            "hosts ran well together in others. That points to settings or the launch. Run again "
            "with NCCL_DEBUG=INFO.",
        )
        for name, count in times.items()
        if count > 1
    )
    paths = listed(dict.fromkeys(one.file.path for one in samples), most=3)
    note = f"No host is blamed for the failure to start in {paths}."
    return Verdict(undecided=tuple(undecided), notes=(note,))


def bystander(name: str, samples: Sequence[Sample]) -> OpenNode | None:
    """For a host that the failed runs have in common, if others' own errors ended them."""
    failed = [one for one in samples if name in one.hosts and one.run.errored]
    others = [hosts for one in failed if (hosts := _at_fault(one)) and name not in hosts]
    # One bad run blames nobody.
    if not others or len(failed) - len(others) > 1:
        return None
    culprits = listed(sorted(frozenset.union(*others)), most=3)
    why = (
        f"It was in {counted(len(failed), 'run')} that failed, but the errors arose on {culprits}."
    )
    return OpenNode(name=name, message=why)


def with_tcp_as_the_cause(verdict: Verdict, samples: Sequence[Sample]) -> Verdict:
    """The planner counts a fallback to TCP as a crash. The verdict must say what happened."""
    on_tcp = Counter(name for one in samples if one.run.fell_back for name in one.hosts)
    for one in samples:
        for name in one.hosts if one.run.errored or one.run.corrupt else ():
            del on_tcp[name]
    remedy = Remedy.CHECK_RDMA_ACCESS
    seen = {
        name: f"NCCL used TCP, not RDMA, in {counted(count, 'run')} with it."
        for name, count in on_tcp.items()
    }
    failed = tuple(
        node.model_copy(
            update={"symptom": Symptom.TCP_FALLBACK, "seen": seen[node.name], "remedy": remedy}
        )
        if node.name in seen and node.symptom is Symptom.CRASHES
        else node
        for node in verdict.failed
    )
    undecided = tuple(
        node.model_copy(update={"message": f"{seen[node.name]} {remedy.advice}."})
        if node.name in seen and not node.cause
        else node
        for node in verdict.undecided
    )
    return verdict.model_copy(update={"failed": failed, "undecided": undecided})


def _ran_well(sample: Sample) -> bool:
    run = sample.run
    return not (run.shortfall or run.errored or run.corrupt)


def _at_fault(sample: Sample) -> frozenset[str]:
    """The hosts that reported an error of their own in it."""
    return sample.file.reading.local_errors.intersection(sample.run.failed_hosts)
