"""How much of a large group's time was its ring's latency, which says nothing about its links.

A ring pays a latency on each of its steps, and has more steps the more ranks it has. By NCCL's own
model, 1,024 healthy InfiniBand nodes read half of what a pair does at 8 GiB, and 256 EFA nodes
less. So groups of different sizes are compared with that latency taken out. What is reported,
stored, or held to a floor or a threshold stays as it was measured.
"""

from collections.abc import Sequence
from typing import NamedTuple

from seatrial_aggregator.model.records import Member, TrialRecord
from seatrial_catalog.entries.category import Category
from seatrial_catalog.protocol.trials import SizeTiming
from seatrial_catalog.spec.collectives import Collective

MOST_GAIN = 4.0
"""Here three quarters of the time is latency, and subtracting it makes noise seven times larger.
Past that, a sweep is too short to show what the links carry."""


class _Latency(NamedTuple):
    """Of one step of a ring, in seconds."""

    inside_node: float
    between_nodes: float


_USUAL = _Latency(1.9e-6, 4e-6)
"""NCCL's figures for a ring with the LL128 protocol, in its graph/tuning.cc."""
_ON_EFA = _Latency(1.9e-6, 79e-6)
"""aws-ofi-nccl adds up to 75 microseconds to them."""
_LONGEST = _Latency(12e-6, 160e-6)
"""What the floors allow a step, and twice EFA's hop. A longer wait is a stall, and still counts."""


def latency_gain(record: TrialRecord, category: Category, member: Member) -> float:
    """How many times faster the trial would have read without its ring's latency.

    It is 1 for the smallest trials, which the rest are compared with, and which a remainder may
    make a little larger. So it is for CPUs, which run no NCCL.
    """
    is_small = len(record.nodes) < 2 * category.min_group_size
    if is_small or not record.timings or member.device == "cpu":
        return 1.0
    return gain_of_sweep(
        record.timings,
        _collective_of(category),
        nodes=len(record.nodes),
        ranks_per_node=record.ranks_per_node,
        on_efa=member.inventory.fabric == "efa",
    )


def gain_of_sweep(
    timings: Sequence[SizeTiming],
    collective: Collective,
    *,
    nodes: int,
    ranks_per_node: int,
    on_efa: bool = False,
) -> float:
    """From the two largest sizes. NCCL sends smaller ones by a protocol with another latency."""
    hops = collective.steps(nodes)
    inside = collective.steps(nodes * ranks_per_node) - hops

    def whole_ring(each: _Latency) -> float:
        return inside * each.inside_node + hops * each.between_nodes

    large = timings[-1]
    if small := next((t for t in reversed(timings) if 2 * t.size_bytes <= large.size_bytes), None):
        per_byte = (large.seconds - small.seconds) / (large.size_bytes - small.size_bytes)
        latency = large.seconds - per_byte * large.size_bytes
    else:
        latency = whole_ring(_ON_EFA if on_efa else _USUAL)
    # Noise must neither make a trial slower than it was measured, nor any amount faster.
    latency = min(max(latency, 0), whole_ring(_LONGEST))
    sending = large.seconds - latency
    return large.seconds / sending if sending * MOST_GAIN > large.seconds else MOST_GAIN


def _collective_of(category: Category) -> Collective:
    workload = category.gpu.workload if category.gpu else None
    if workload and workload.collective:
        return workload.collective.collective
    measured = workload.job.bandwidth_measurement if workload and workload.job else None
    return Collective.of_test(measured.test_type if measured else None)
