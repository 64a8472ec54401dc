"""From each node's account of a trial to the trial's one record."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from seatrial_aggregator.evidence import burn_in
from seatrial_aggregator.evidence.rails import rail_record
from seatrial_aggregator.evidence.training import readings_of, with_goodput_judged, with_training
from seatrial_aggregator.model.planning import Outcome, Trial
from seatrial_aggregator.model.records import (
    FloorRecord,
    GpuFloor,
    Member,
    MissedThreshold,
    NodeFailureLog,
    TrialRecord,
)
from seatrial_aggregator.model.state import join_findings
from seatrial_catalog.entries.category import Category
from seatrial_catalog.hardware.profiles.library import Profiles
from seatrial_catalog.protocol.secondary_errors import first_hand_clue, is_an_echo
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading, mean_timings
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import ALG_BANDWIDTH, BUS_BANDWIDTH, Workload

# The first that any node reports is the trial's. When a node is lost, busy or wrongly set up, its
# partners crash or hang because of that, so their errors are no evidence.
_OUTCOMES = {
    Ending.SETUP_ERROR: Outcome.NOT_RUN,
    Ending.BUSY: Outcome.NOT_RUN,
    Ending.LOST: Outcome.NOT_RUN,
    Ending.INCONCLUSIVE: Outcome.NOT_RUN,
    Ending.CORRUPT: Outcome.CORRUPT,
    Ending.FAILED: Outcome.FAILED,
    Ending.TIMEOUT: Outcome.TIMEOUT,
    Ending.CANCELLED: Outcome.NOT_RUN,
    Ending.COMPLETED: Outcome.COMPLETED,
}
_PRECEDENCE = {ending: place for place, ending in enumerate(_OUTCOMES)}


@dataclass(frozen=True)
class Launched:
    results: Mapping[str, NodeResult]
    start_seconds: float | None = None
    seconds: float = 0


class TrialReader:
    def __init__(
        self, category: Category, members: Mapping[str, Member], profiles: Profiles
    ) -> None:
        self._category = category
        self._members = members
        self._profiles = profiles
        self._thresholds = category.compile_thresholds()
        self._kernels = Counter(m.inventory.boot_id for m in members.values() if m.device == "cpu")
        # Every rail of a node has the same floor, in every round.
        self._floor = cache(partial(_floor_of, profiles, members))

    def read(self, trial: Trial, ranks_per_node: int, launched: Launched) -> TrialRecord:
        results = launched.results
        node, worst = min(results.items(), key=lambda item: _telling_first(item[1]))
        transports = {result.transport for result in results.values() if result.transport}
        log = worst.failure_log
        lost = tuple(name for name, result in results.items() if result.ending is Ending.LOST)
        on_one_efa_rail = trial.rail is not None and self._members[node].inventory.fabric == "efa"
        seldom: dict[str, Any] = {
            "message": _account(node, worst),
            # When all go at once, the cause is more likely on this side.
            "lost": lost if len(lost) < len(results) else (),
            "shared_cores": self._shares_cores(trial.nodes),
            "findings": join_findings([{name: one.findings for name, one in results.items()}]),
            "clues": {name: result.clues for name, result in results.items() if result.clues},
            "busiest_devices": _busiest_devices(results) if on_one_efa_rail else {},
            "counter_rises": {n: r.counter_rises for n, r in results.items() if r.counter_rises},
            "corrupt_parts": worst.corrupt_parts,
            "failure_log": log and NodeFailureLog(node_name=node, **dict(log)),
        }
        record = TrialRecord(
            nodes=trial.nodes,
            rail=trial.rail,
            mnnvl=trial.mnnvl,
            outcome=_OUTCOMES[worst.ending],
            ranks_per_node=ranks_per_node,
            transport="socket" if "socket" in transports else min(transports, default=None),
            start_seconds=launched.start_seconds,
            seconds=launched.seconds,
            # A model keeps the names of the fields that it was given, which can double its size.
            **{field: value for field, value in seldom.items() if value},
        )
        record = with_training(record, results, self._category)
        if record.outcome is not Outcome.COMPLETED:
            return record
        recipe = self._category.recipe(self._members[node].device)
        assert recipe is not None
        if recipe.workload.burn_in:
            record = burn_in.measured(record, results)
        else:
            record = self._measure(record, recipe.workload, list(results.values()))
        if record.outcome is not Outcome.COMPLETED:
            return record
        if recipe.workload.gemm or recipe.workload.memory_copy or recipe.workload.burn_in:
            record = self._with_gpu_floors(record, recipe.workload)
        record = self._check_transport(record, recipe.workload) or self._apply_thresholds(record)
        if record.outcome is not Outcome.COMPLETED:
            return record
        return with_goodput_judged(record, self._category)

    def _shares_cores(self, nodes: Sequence[str]) -> bool:
        """Containers with addresses of their own have links of their own, but the same cores."""
        first = self._members[nodes[0]]
        boot = first.inventory.boot_id if len(nodes) == 1 and first.device == "cpu" else None
        on_one_kernel = bool(boot) and self._kernels[boot] > 1
        return on_one_kernel or any(self._members[name].shares_cores for name in nodes)

    def _measure(
        self, record: TrialRecord, workload: Workload, results: Sequence[NodeResult]
    ) -> TrialRecord:
        if workload.training or workload.job:
            return _measure_group(record, workload, results)
        if not (sweep := workload.collective):
            readings = tuple(reading for result in results for reading in result.readings)
            for metric in workload.parameters.metrics:
                values = [reading.value for reading in readings if reading.metric == metric]
                if len(values) < record.ranks_per_node or not all(map(_is_measurement, values)):
                    return _no_evidence(record, f"{metric} is missing or is not a number")
            return record.model_copy(update={"readings": readings})
        if not (timings := mean_timings(results)) or timings[-1].size_bytes <= 0:
            return _no_evidence(record, "the size sweep is missing or stopped early")
        algorithm = timings[-1].size_bytes / timings[-1].seconds / 1e9
        bus = algorithm * sweep.collective.bus_factor(record.ranks_per_node * len(record.nodes))
        if not _is_measurement(bus):
            return _no_evidence(record, "its bus bandwidth is not a number above zero")
        if any(result.rail for result in results):
            if not (measured := rail_record(results, bus_factor=bus / algorithm)):
                return _no_evidence(record, "its rail's times are missing or are not numbers")
            record = record.model_copy(update={"rail_record": measured})
        members = [self._members[name] for name in record.nodes]
        domains = [member.inventory.nvlink_domain for member in members]
        nvlink_allowed = False not in (record.mnnvl, self._category.enable_mnnvl)
        floor = self._floor(
            record.nodes[0],
            collective=sweep.collective,
            nodes=len(members),
            size_bytes=timings[-1].size_bytes,
            ranks_per_node=record.ranks_per_node,
            single_rail=record.rail is not None,
            nvlink_domains=tuple(domains) if nvlink_allowed else (),
            path=sweep.path,
        )
        readings = (
            Reading(metric=BUS_BANDWIDTH, value=bus),
            Reading(metric=ALG_BANDWIDTH, value=algorithm),
        )
        # TCP that was asked for uses no RDMA port. TCP that was not is a fault of its own.
        floor = None if record.transport == "socket" and members[0].inventory.fabric else floor
        return record.model_copy(update={"timings": timings, "readings": readings, "floor": floor})

    def _with_gpu_floors(self, record: TrialRecord, workload: Workload) -> TrialRecord:
        member = self._members[record.nodes[0]]
        floors = tuple(
            GpuFloor(metric, floor.value, floor.source)
            for metric in workload.parameters.metrics
            if member.device != "cpu"
            and (floor := self._profiles.gpu_floor(member.inventory, workload, metric))
        )
        return record.model_copy(update={"gpu_floors": floors}) if floors else record

    def _check_transport(self, record: TrialRecord, workload: Workload) -> TrialRecord | None:
        """NCCL falls back to TCP without a word, and a whole fleet that does looks uniform."""
        sweep = workload.collective
        job = workload.job
        # A user's own job may have no use for RDMA, unless its bandwidth is what is measured.
        spans_nodes = len(record.nodes) > 1 and (not job or job.bandwidth_measurement)
        uses_network = spans_nodes or (sweep and sweep.path == "nic-loopback")
        env = workload.env | {one.name: one.value or "" for one in (job.env if job else ())}
        wanted = env.get("NCCL_NET", "").lower() == "socket" or env.get("NCCL_IB_DISABLE") == "1"
        fabrics = [self._members[name].inventory.fabric for name in record.nodes]
        if record.transport != "socket" or not uses_network or wanted or not all(fabrics):
            return None
        who = "each pod" if job else "the agent"
        message = (
            f"transport fault: NCCL fell back to TCP sockets on nodes that have {fabrics[0]} "
            f"ports. Check that {who} sees /dev/infiniband and has the RDMA libraries and "
            "network plugin"
        )
        update = {"outcome": Outcome.FAILED, "message": message, "fell_back_to_tcp": True}
        return record.model_copy(update=update)

    def _apply_thresholds(self, record: TrialRecord) -> TrialRecord:
        # They are written for the category as it normally runs, not for one rail of it.
        if not self._thresholds or not record.is_whole:
            return record
        missed = []
        for component, metrics in metrics_by_part(record).items():
            for threshold in self._thresholds:
                if (met := threshold.is_met(metrics)) is None:
                    return _no_evidence(record, f"{threshold.source!r} could not be evaluated")
                if not met:
                    miss = MissedThreshold(
                        metric=threshold.metric,
                        expression=threshold.source,
                        value=metrics[threshold.metric],
                        component=component or None,
                    )
                    missed.append(miss)
        return record.model_copy(update={"thresholds_met": not missed, "missed": tuple(missed)})


def _floor_of(
    profiles: Profiles, members: Mapping[str, Member], node: str, **shape: Any
) -> FloorRecord | None:
    floor = profiles.floor(members[node].inventory, **shape)
    return FloorRecord(gbps=floor.value, source=floor.source) if floor else None


def metrics_by_part(record: TrialRecord) -> dict[str, dict[str, float]]:
    """A figure of the whole trial is under the empty name."""
    parts: dict[str, dict[str, float]] = defaultdict(dict)
    for reading in record.readings:
        parts[reading.component][reading.metric] = reading.value
    return parts


def _measure_group(
    record: TrialRecord, workload: Workload, results: Sequence[NodeResult]
) -> TrialRecord:
    """Training and Jobs have one figure for the whole group, which any of its nodes may bring."""
    if workload.training and not all(result.goodput for result in results):
        return _no_evidence(record, "a node gave no account of its training")
    values: dict[str, float] = {}
    swept = [result for result in results if result.timings]
    timings = (mean_timings(swept) if swept else None) or ()
    if timings and workload.job and (asked := workload.job.bandwidth_measurement):
        collective = Collective.of_test(asked.test_type)
        algorithm = timings[-1].size_bytes / timings[-1].seconds / 1e9
        factor = collective.bus_factor(record.ranks_per_node * len(record.nodes))
        values = {BUS_BANDWIDTH: algorithm * factor, ALG_BANDWIDTH: algorithm}
    stated = (reading for result in results for reading in result.readings)
    values |= {one.metric: one.value for one in (*stated, *readings_of(record.goodput))}
    readings = []
    for metric in workload.parameters.metrics:
        if _is_measurement(values.get(metric, math.nan)):
            readings.append(Reading(metric=metric, value=values[metric]))
        # Not every trainer logs its TFLOP/s. A threshold on it still finds it missing.
        elif metric != TFLOPS or not workload.job:
            return _no_evidence(record, f"{metric} is missing or is not a number")
    return record.model_copy(update={"readings": tuple(readings), "timings": timings})


def _telling_first(result: NodeResult) -> tuple[int, bool, bool, bool]:
    """Every node of a crashed trial has a log, and a bystander's says least."""
    if result.ending is Ending.COMPLETED:
        return _PRECEDENCE[result.ending], True, True, True
    second_hand = first_hand_clue(result) is None
    return _PRECEDENCE[result.ending], not result.corrupt_parts, second_hand, is_an_echo(result)


def _account(node: str, result: NodeResult) -> str:
    clue = first_hand_clue(result) if result.ending is not Ending.COMPLETED else None
    told = ". ".join(filter(None, [result.message.rstrip("."), clue.message if clue else ""]))
    return f"{node}: {told}" if told else ""


def _is_measurement(value: float) -> bool:
    return math.isfinite(value) and value > 0


def _no_evidence(record: TrialRecord, why: str) -> TrialRecord:
    return record.model_copy(update={"outcome": Outcome.NOT_RUN, "message": why})


def _busiest_devices(results: Mapping[str, NodeResult]) -> dict[str, tuple[str, ...]]:
    """Every device with a real share of the traffic: a weak one carries less than its siblings."""
    busiest = {}
    for name, result in results.items():
        if most := max(result.traffic_bytes.values(), default=0):
            moved = result.traffic_bytes
            busiest[name] = tuple(sorted(nic for nic in moved if moved[nic] * 20 >= most))
    return busiest
