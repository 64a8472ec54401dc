"""From each node's account of a completed interval to its record."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite

from seatrial_aggregator.model.planning import Outcome
from seatrial_aggregator.model.records import IntervalRecord, TrialRecord
from seatrial_catalog.protocol.trials import NodeResult, Reading
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH


def measured(record: TrialRecord, results: Mapping[str, NodeResult]) -> TrialRecord:
    slowest: dict[str, list[Reading]] = {TFLOPS: [], BUS_BANDWIDTH: []}
    for name in record.nodes:
        for metric, found in slowest.items():
            own = [one for one in results[name].readings if one.metric == metric]
            sound = all(isfinite(one.value) and one.value > 0 for one in own)
            if len(own) < record.ranks_per_node or not sound:
                why = f"{name}: {metric} is missing or is not a number"
                return replace(record, outcome=Outcome.NOT_RUN, message=why)
            found.append(min(own, key=lambda one: one.value))
    shares = [results[name].power_share or 0 for name in record.nodes]
    stint = IntervalRecord(
        power_shares=tuple(round(one, 3) for one in shares)
        if all(0 < s < 2 for s in shares)
        else (),
        tflops=tuple(float(f"{one.value:.4g}") for one in slowest[TFLOPS]),
        gpus=tuple(one.component for one in slowest[TFLOPS]),
    )
    readings = tuple(
        Reading(metric=metric, value=min(one.value for one in found))
        for metric, found in slowest.items()
    )
    return replace(record, readings=readings, stint=stint)
