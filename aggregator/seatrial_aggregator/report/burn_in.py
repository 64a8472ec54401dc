"""The report's account of a burn-in: how the fleet held up from one round to the next."""

from collections.abc import Mapping, Sequence
from statistics import median

from seatrial_aggregator.diagnosis.burn_in.degradation import FLAPPING, RUNNING_HOT
from seatrial_aggregator.model.records import Judgement, Member, TrialRecord
from seatrial_aggregator.model.report_parts import BurnInReport, BurnInRound
from seatrial_catalog.entries.category import Category
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH

_THROTTLED = (RUNNING_HOT, "GpuThermalSlowdown", "GpuPowerBrake", "GpuHardwareSlowdown")

_Round = Sequence[tuple[TrialRecord, Judgement]]


def burn_in(
    category: Category, rounds: Sequence[_Round], members: Mapping[str, Member]
) -> BurnInReport | None:
    if not (category.burn_ins and rounds):
        return None
    devices = {members[record.nodes[0]].device for record, _ in rounds[0]}
    plan = category.burn_ins[-1 if devices == {"cpu"} else 0]
    return BurnInReport(
        duration_seconds=plan.duration,
        stints=plan.stints,
        ramp_seconds=plan.ramp,
        rounds=tuple(map(_round, rounds)),
    )


def _round(trials: _Round) -> BurnInRound:
    records = [record for record, _ in trials]
    tflops = [one for record in records if record.stint for one in record.stint.tflops]
    power = [one for record in records if record.stint for one in record.stint.power_shares]
    seen = {
        (name, finding.entity, finding.code)
        for record in records
        for name, findings in record.findings.items()
        for finding in findings
    }
    return BurnInRound(
        nodes=sum(len(record.nodes) for record in records),
        groups=len(records),
        bad_groups=sum(judgement.good is False for _, judgement in trials),
        lowest_tflops=min(tflops, default=None),
        median_tflops=median(tflops) if tflops else None,
        lowest_gbps=min(filter(None, (r.reading(BUS_BANDWIDTH) for r in records)), default=None),
        median_power_share=median(power) if power else None,
        lowest_power_share=min(power, default=None),
        flapped_ports=sum(code == FLAPPING for *_, code in seen),
        throttled_gpus=len({(name, gpu) for name, gpu, code in seen if code in _THROTTLED}),
        xids=sum(code.startswith(("Xid", "SXid")) for *_, code in seen),
    )
