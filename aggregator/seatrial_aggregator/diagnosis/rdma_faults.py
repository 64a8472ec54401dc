"""Tells a bad NIC or cable from a bad PCIe path, for a node that perftest failed."""

from collections.abc import Sequence
from itertools import chain
from statistics import median

from seatrial_aggregator.diagnosis.explain import shortfall_of, why_bad
from seatrial_aggregator.model.records import Judgement, Member, Rounds, TrialRecord
from seatrial_catalog.protocol.rdma import GPU_DIRECT_FAILED
from seatrial_catalog.results.faults import FailedNode
from seatrial_catalog.results.parts import Part, PartType
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.spec.workloads import RDMA_BANDWIDTH, RDMA_LATENCY
from seatrial_common.units import format_number

_AS_FAST = 0.9
"""The planner's own tolerance."""


def described(
    node: FailedNode, rounds: Rounds, judgements: Sequence[Sequence[Judgement]], member: Member
) -> FailedNode:
    bad = [(rounds[r.round][r.trial], judgements[r.round][r.trial]) for r in node.evidence]
    parts = [Part(type=PartType.NIC, value=name) for name in node.components]
    node = node.model_copy(update={"parts": tuple(parts)})
    if bad and bad[-1][0].reading(RDMA_LATENCY):
        seen = f"{node.seen} Last trial: {why_bad(*bad[-1])}."
        return node.model_copy(update={"seen": seen, "shortfall": shortfall_of(*bad[-1])})
    judged = zip(chain.from_iterable(rounds), chain.from_iterable(judgements), strict=True)
    if not (healthy := _from_host([record for record, one in judged if one.good])):
        return node
    sentences, gpus = [node.seen], []
    for number, rail in enumerate(member.inventory.rails):
        own = [record for record, _ in bad if record.rail == number and rail.nic in node.components]
        if not (from_host := _from_host(own)):
            continue
        from_gpu = median(record.reading(RDMA_BANDWIDTH) or 0 for record in own)
        figures = (
            f"{format_number(from_host)} GB/s from host memory (peers {format_number(healthy)})"
        )
        if from_host < _AS_FAST * healthy:
            sentences.append(f"{rail.nic} is slow without the GPU too, at {figures}.")
        # Where the host holds every NIC back, one may be as slow as that, and still at fault.
        elif from_gpu < _AS_FAST * from_host:
            gpus.append(Part(type=PartType.GPU, value=str(rail.gpu_index)))
            sentences.append(f"{rail.nic} runs at {figures}, so the NIC and its cable are good.")
        else:
            sentences.append(
                f"{rail.nic} runs at {figures}, which cannot tell it from its PCIe path."
            )
    remedy = Remedy.CHECK_RAIL if gpus else node.remedy
    return node.model_copy(
        update={
            "seen": " ".join(sentences),
            "parts": (*gpus, *parts),
            "remedy": Remedy.CHECK_PCIE_PATH if gpus and len(gpus) == len(parts) else remedy,
        }
    )


def with_gpu_failures(node: FailedNode, bad: Sequence[TrialRecord], member: Member) -> FailedNode:
    """A NIC that always wrote from host memory, and never from its GPU's, has a sound cable."""
    gpus = []
    for number, rail in enumerate(member.inventory.rails):
        own = [record for record in bad if record.rail == number and rail.nic in node.components]
        codes = [{clue.code for clue in record.clues.get(node.name, ())} for record in own]
        if codes and all(GPU_DIRECT_FAILED in found for found in codes):
            gpus.append(Part(type=PartType.GPU, value=str(rail.gpu_index)))
    if not gpus:
        return node
    remedy = Remedy.CHECK_GPU_DIRECT if len(gpus) == len(node.parts) else Remedy.CHECK_RAIL
    return node.model_copy(update={"parts": (*gpus, *node.parts), "remedy": remedy})


def _from_host(records: Sequence[TrialRecord]) -> float | None:
    rails = (record.rail_record for record in records if record.rail_record)
    rates = [rail.from_host_memory for rail in rails if rail.from_host_memory]
    return median(rates) if rates else None
