"""From each node's account of a trial to the trial's one record."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from seatrial_aggregator.evidence import burn_in, hangs, paths, rdma, site
from seatrial_aggregator.evidence.rails import rail_record
from seatrial_aggregator.evidence.storage import StorageReader
from seatrial_aggregator.evidence.training import readings_of, with_goodput_judged, with_training
from seatrial_aggregator.model.planning import Outcome, Trial
from seatrial_aggregator.model.records import (
    FloorRecord,
    GpuFloor,
    Hang,
    Member,
    MissedThreshold,
    NodeFailureLog,
    TrialRecord,
)
from seatrial_aggregator.model.state import join_findings
from seatrial_catalog.entries.category import Category
from seatrial_catalog.hardware.profiles.library import Profiles
from seatrial_catalog.protocol.pairs import PairRates, pairs
from seatrial_catalog.protocol.paths import PathFault
from seatrial_catalog.protocol.secondary_errors import first_hand_clue, is_an_echo
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading, mean_timings
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.readers.jobs.model import JobStory
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import (
    ALG_BANDWIDTH,
    BUS_BANDWIDTH,
    PEER_COPY,
    CollectiveSweep,
    Workload,
)

# The first that any node reports is the trial's. When a node is lost, busy or wrongly set up, its
# partners crash or hang because of that, so their errors are no evidence. Wrong data always is.
_OUTCOMES = {
    Ending.CORRUPT: Outcome.CORRUPT,
    Ending.SETUP_ERROR: Outcome.NOT_RUN,
    Ending.BUSY: Outcome.NOT_RUN,
    Ending.LOST: Outcome.NOT_RUN,
    Ending.INCONCLUSIVE: Outcome.NOT_RUN,
    Ending.FAILED: Outcome.FAILED,
    Ending.TIMEOUT: Outcome.TIMEOUT,
    Ending.CANCELLED: Outcome.NOT_RUN,
    Ending.COMPLETED: Outcome.COMPLETED,
}
_PRECEDENCE = {ending: place for place, ending in enumerate(_OUTCOMES)}
_BROKE = (Ending.FAILED, Ending.TIMEOUT)
_MOST_WRONG = 8


@dataclass(frozen=True, slots=True)
class Launched:
    results: Mapping[str, NodeResult]
    start_seconds: float | None = None
    seconds: float = 0
    story: JobStory | None = None


class TrialReader:
    def __init__(
        self, category: Category, members: Mapping[str, Member], profiles: Profiles
    ) -> None:
        self._category = category
        self._members = members
        self._profiles = profiles
        self._thresholds = category.compile_thresholds()
        self._storage = StorageReader(category, members)
        self._kernels = Counter(m.inventory.boot_id for m in members.values() if m.device == "cpu")
        # Every rail of a node has the same floor, in every round.
        self._floor = cache(partial(_floor_of, profiles, members))

    def read(self, trial: Trial, ranks_per_node: int, launched: Launched) -> TrialRecord:
        results = launched.results
        node, worst = min(results.items(), key=lambda item: _telling_first(item[1]))
        transports = {result.transport for result in results.values() if result.transport}
        hang = (
            hangs.hang_in(results, trial.nodes, ranks_per_node) if worst.ending in _BROKE else None
        )
        # The first node to give up on a hang makes the others crash.
        if hang and not first_hand_clue(worst):
            hung = [item for item in results.items() if item[1].ending is Ending.TIMEOUT]
            named = {one.node for one in hang.suspects}
            node, worst = min(hung or [(node, worst)], key=lambda item: item[0] not in named)
        member, outcome = self._members[node], _OUTCOMES[worst.ending]
        recipe = self._category.recipe(member.device)
        assert recipe is not None
        workload = recipe.workload
        transport = "socket" if "socket" in transports else min(transports, default=None)
        fields: dict[str, Any] = {
            "nodes": trial.nodes,
            "rail": trial.rail,
            "mnnvl": trial.mnnvl,
            "outcome": outcome,
            "message": _account(node, worst, hang),
            "ranks_per_node": ranks_per_node,
            "transport": transport,
            "path": paths.joined_path(results.values()),
            "hang": hang,
            "shared_cores": self._shares_cores(trial.nodes),
            "corrupt_parts": worst.corrupt_parts,
            "story": launched.story,
            "start_seconds": launched.start_seconds,
            "seconds": launched.seconds,
            **_signs_of_trouble(results),
        }
        if log := worst.failure_log:
            fields["failure_log"] = NodeFailureLog(node_name=node, **dict(log))
        if trial.rail is not None and member.inventory.fabric == "efa":
            fields["busiest_devices"] = _busiest_devices(results)
        # Sweeps come by the ten thousand, so their records are built once and not amended.
        if (sweep := workload.collective) and outcome is Outcome.COMPLETED:
            fields |= self._sweep(trial, ranks_per_node, transport, sweep, list(results.values()))
        record = with_training(TrialRecord(**fields), results, self._category)
        if workload.storage:
            is_whole = record.outcome is Outcome.COMPLETED
            # Its worker reports a folder's trouble itself, so any other ending is the worker's own.
            return (
                self._storage.measured(record, results)
                if is_whole
                else _no_evidence(record, record.message)
            )
        if record.outcome is Outcome.COMPLETED and not sweep:
            record = self._measure(record, workload, results)
        if record.outcome in (Outcome.NOT_RUN, Outcome.CORRUPT):
            return record
        if faults := paths.path_faults(record, results, self._members, self._category, workload):
            return _on_wrong_path(record, faults, in_pods=bool(workload.job))
        if record.outcome is Outcome.COMPLETED:
            record = self._apply_thresholds(self._with_gpu_floors(record, workload))
        if record.outcome is not Outcome.COMPLETED:
            return record
        return with_goodput_judged(record, self._category)

    def _shares_cores(self, nodes: Sequence[str]) -> bool:
        """Containers with addresses of their own have links of their own, but the same cores."""
        if self._category.site:
            return False
        first = self._members[nodes[0]]
        boot = first.inventory.boot_id if len(nodes) == 1 and first.device == "cpu" else None
        on_one_kernel = bool(boot) and self._kernels[boot] > 1 and not self._category.storage
        return on_one_kernel or any(self._members[name].shares_cores for name in nodes)

    def _measure(
        self, record: TrialRecord, workload: Workload, by_node: Mapping[str, NodeResult]
    ) -> TrialRecord:
        results = list(by_node.values())
        if workload.site:
            return site.measured(record, results[0], self._category)
        if workload.burn_in:
            return burn_in.measured(record, by_node)
        if workload.rdma:
            found = rdma.measured(record, by_node, workload.rdma, self._members, self._profiles)
            return found or _no_evidence(
                record, "perftest's figures are missing or are not numbers"
            )
        if workload.training or workload.job:
            return _measure_group(record, workload, results)
        readings = tuple(reading for result in results for reading in result.readings)
        for metric in workload.parameters.metrics:
            values = [reading.value for reading in readings if reading.metric == metric]
            if len(values) < record.ranks_per_node or not all(map(_is_measurement, values)):
                return _no_evidence(record, f"{metric} is missing or is not a number")
        if workload.nvlink_pairs:
            return _measure_pairs(record, readings)
        return replace(record, readings=readings)

    def _sweep(
        self,
        trial: Trial,
        ranks_per_node: int,
        transport: str | None,
        sweep: CollectiveSweep,
        results: Sequence[NodeResult],
    ) -> dict[str, Any]:
        """What it measured, as fields of its record."""
        if not (timings := mean_timings(results)) or timings[-1].size_bytes <= 0:
            return _not_run("the size sweep is missing or stopped early")
        algorithm = timings[-1].size_bytes / timings[-1].seconds / 1e9
        bus = algorithm * sweep.collective.bus_factor(ranks_per_node * len(trial.nodes))
        if not _is_measurement(bus):
            return _not_run("its bus bandwidth is not a number above zero")
        rail = rail_record(results, bus_factor=bus / algorithm)
        if not rail and any(result.rail for result in results):
            return _not_run("its rail's times are missing or are not numbers")
        members = [self._members[name] for name in trial.nodes]
        domains = [member.inventory.nvlink_domain for member in members]
        nvlink_allowed = False not in (trial.mnnvl, self._category.enable_mnnvl)
        floor = self._floor(
            trial.nodes[0],
            collective=sweep.collective,
            nodes=len(members),
            size_bytes=timings[-1].size_bytes,
            ranks_per_node=ranks_per_node,
            single_rail=trial.rail is not None,
            nvlink_domains=tuple(domains) if nvlink_allowed else (),
            path=sweep.path,
        )
        readings = Reading(BUS_BANDWIDTH, bus), Reading(ALG_BANDWIDTH, algorithm)
        # TCP that was asked for uses no RDMA port. TCP that was not is a fault of its own.
        floor = None if transport == "socket" and members[0].inventory.fabric else floor
        return {"timings": timings, "readings": readings, "floor": floor, "rail_record": rail}

    def _with_gpu_floors(self, record: TrialRecord, workload: Workload) -> TrialRecord:
        if not (workload.gemm or workload.memory_copy or workload.burn_in or workload.nvlink_pairs):
            return record
        member = self._members[record.nodes[0]]
        floors = tuple(
            GpuFloor(metric, floor.value, floor.source)
            for metric in workload.parameters.metrics
            if member.device != "cpu"
            and (floor := self._profiles.gpu_floor(member.inventory, workload, metric))
        )
        return replace(record, gpu_floors=floors) if floors else record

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
        if self._category.site and not record.readings:
            return record  # It failed, or could not tell.
        return replace(record, thresholds_met=not missed, missed=tuple(missed))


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
        return _no_evidence(record, "a node did not report its training results")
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
    return replace(record, readings=tuple(readings), timings=timings)


def _measure_pairs(record: TrialRecord, readings: Sequence[Reading]) -> TrialRecord:
    """One reading stands for them all, since a fleet's would be most of the journal."""
    gpus = tuple(dict.fromkeys(one.component for one in readings))
    senders = [sender for sender, _ in pairs(gpus)]
    if len(gpus) != record.ranks_per_node or senders != [one.component for one in readings]:
        return _no_evidence(record, "not every pair of GPUs was measured")
    rates = PairRates(gpus, tuple(float(f"{one.value:.4g}") for one in readings))
    lowest = Reading(PEER_COPY, min(rates.rates))
    return replace(record, readings=(lowest,), pair_rates=rates)


def _on_wrong_path(
    record: TrialRecord, faults: dict[str, PathFault], *, in_pods: bool
) -> TrialRecord:
    """NCCL takes a slower way without a word, and a whole fleet that does looks uniform."""
    return replace(
        record,
        outcome=Outcome.FAILED,
        message=paths.describe(faults, in_pods=in_pods),
        path_faults=faults,
        fell_back_to_tcp=PathFault.TCP_FALLBACK in faults.values(),
    )


def _signs_of_trouble(results: Mapping[str, NodeResult]) -> dict[str, Any]:
    """As fields of a record. Most trials have none."""
    signs: dict[str, Any] = defaultdict(dict)
    lost = []
    for name, result in results.items():
        if result.findings:
            signs["findings"] |= join_findings([{name: result.findings}])
        if result.clues:
            signs["clues"][name] = result.clues
        if result.counter_rises:
            signs["counter_rises"][name] = result.counter_rises
        if result.wrong_data and "wrong_data" not in signs:
            signs["wrong_data"] = _wrong_data(results)
        if result.ending is Ending.LOST:
            lost.append(name)
    # When all go at once, the cause is more likely on this side.
    if 0 < len(lost) < len(results):
        signs["lost"] = tuple(lost)
    return signs


def _wrong_data(results: Mapping[str, NodeResult]) -> dict[str, tuple[WrongData, ...]]:
    """A wrong sum reaches every node of a group, and a few show it as well as all do."""
    seen = [(name, one) for name, one in results.items() if one.wrong_data]
    seen.sort(key=lambda item: not item[1].corrupt_parts)
    return {name: one.wrong_data[:_MOST_WRONG] for name, one in seen[:_MOST_WRONG]}


def _telling_first(result: NodeResult) -> tuple[int, bool, bool, bool]:
    """Every node of a crashed trial has a log, and a bystander's says least."""
    if result.ending is Ending.COMPLETED:
        return _PRECEDENCE[result.ending], True, True, True
    second_hand = first_hand_clue(result) is None
    return _PRECEDENCE[result.ending], not result.corrupt_parts, second_hand, is_an_echo(result)


def _account(node: str, result: NodeResult, hang: Hang | None) -> str:
    clue = first_hand_clue(result) if result.ending is not Ending.COMPLETED else None
    if not (result.message or clue or hang):
        return ""
    told = ". ".join(filter(None, [result.message.rstrip("."), clue.message if clue else ""]))
    told = f"{told.rstrip('.')}. {hangs.describe(hang)}" if hang else told
    return f"{node}: {told}" if told else ""


def _is_measurement(value: float) -> bool:
    return math.isfinite(value) and value > 0


def _no_evidence(record: TrialRecord, why: str) -> TrialRecord:
    return replace(record, **_not_run(why))


def _not_run(why: str) -> dict[str, Any]:
    return {"outcome": Outcome.NOT_RUN, "message": why}


def _busiest_devices(results: Mapping[str, NodeResult]) -> dict[str, tuple[str, ...]]:
    """Every device with a real share of the traffic: a weak one carries less than its siblings."""
    busiest = {}
    for name, result in results.items():
        if most := max(result.traffic_bytes.values(), default=0):
            moved = result.traffic_bytes
            busiest[name] = tuple(sorted(nic for nic in moved if moved[nic] * 20 >= most))
    return busiest
