"""Plays a run through the real planner, judges and report builder, on a clock that never varies.

Only the hardware is made up: `ailing` changes how a trial goes.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from seatrial_aggregator.diagnosis.category import CategoryJudge
from seatrial_aggregator.diagnosis.planner.ordering import lot
from seatrial_aggregator.evidence.readings import Launched, TrialReader
from seatrial_aggregator.model import records
from seatrial_aggregator.model.state import RunState
from seatrial_aggregator.report.build import build_report
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.protocol.trials import Ending, NodeResult, SizeTiming
from seatrial_catalog.results.health import Gpu, Inventory, Rail
from seatrial_catalog.results.scheduling import KUBERNETES
from seatrial_catalog.spec.certification import CertificationSpec
from tests.support.simulated import spec

BEGAN = datetime(2026, 3, 2, 9, 0, tzinfo=UTC)
ROUND_SECONDS = 20
GPUS = 4
_SIZES = (1 << 20, 1 << 33)


def name(number):
    return f"gpu-{number:05}"


def members(count, *, per_rack=4, device="simulated"):
    gpus = tuple(
        Gpu(index=i, uuid=f"GPU-{i}", pci_address=f"0000:{i + 1}8:00.0", product="Test GPU")
        for i in range(GPUS)
    )
    rails = tuple(Rail(gpu_index=i, nic=f"mlx5_{i}") for i in range(GPUS))
    inventory = Inventory(hardware="test-4x", gpus=gpus, fabric="ib", rails=rails)
    return [
        records.Member(
            name=name(i + 1),
            device=device,
            inventory=inventory.model_copy(update={"serial": f"SN{i + 1}"}),
            domains=(f"rack-{i // per_rack + 1}",),
        )
        for i in range(count)
    ]


@dataclass(frozen=True)
class Played:
    state: RunState
    progress: list

    def report(self):
        seconds = ROUND_SECONDS * len(self.progress)
        return build_report(self.state, ended_at=BEGAN + timedelta(seconds=seconds))


def play(fleet, *, ailing=lambda trial: 1, findings=None, excluded=None, rounds=None, **options):
    """`ailing` gives a trial's share of full speed, or the NodeResult of each of its nodes.

    After `rounds`, the run is cancelled. `options` are the spec's.
    """
    excluded, scheduling = excluded or {}, options.pop("scheduling", KUBERNETES)
    certification = CertificationSpec.model_validate(spec(*options.pop("of", ()), **options))
    [category] = resolve(certification, load_entries())
    submitted = records.Submitted(
        name="nightly",
        at=BEGAN,
        deadline=BEGAN + timedelta(hours=6),
        categories=(category,),
        targets=tuple(member.name for member in fleet),
        scheduling=scheduling,
    )
    admitted = records.Admitted(
        members=tuple(member for member in fleet if member.name not in excluded),
        findings=findings or {},
        excluded=excluded,
    )
    state = RunState(submitted, admitted).after(records.CategoryBegan(at=BEGAN))
    reader, progress = TrialReader(category, state.members, load_profiles()), []
    while trials := (judge := CategoryJudge(state)).next_round():
        if len(progress) == rounds:
            state = state.after(records.Stopped(why="the run was cancelled"))
            break
        progress.append(judge.progress(trials))
        ran = tuple(_run(reader, trial, ailing(trial), len(progress)) for trial in trials)
        state = state.after(records.RoundEnded(records=ran))
    ended = BEGAN + timedelta(seconds=ROUND_SECONDS * len(progress))
    conclusion = CategoryJudge(state).conclude()
    return Played(state.after(records.CategoryEnded(at=ended, conclusion=conclusion)), progress)


def _run(reader, trial, outcome, round_number):
    ranks = GPUS if trial.rail is None else 1
    if isinstance(outcome, NodeResult):
        results = dict.fromkeys(trial.nodes, outcome)
    else:
        world = ranks * len(trial.nodes)
        gbps = 46 * ranks * outcome * (0.99 + 0.02 * lot(trial.nodes[0], round_number))
        pace = 2 * (world - 1) / world / gbps / 1e9
        timings = tuple(SizeTiming(size_bytes=s, seconds=2e-5 + s * pace) for s in _SIZES)
        result = NodeResult(
            ending=Ending.COMPLETED, timings=timings, planned_sizes=len(_SIZES), transport="ib"
        )
        results = dict.fromkeys(trial.nodes, result)
    return reader.read(trial, ranks, Launched(results, seconds=ROUND_SECONDS))


def slow_nics(rails):
    """By node, the rail that runs at half speed."""

    def ailing(trial):
        slow = (trial.rail in (None, rails[node]) for node in trial.nodes if node in rails)
        return 0.5 if any(slow) else 1

    return ailing
