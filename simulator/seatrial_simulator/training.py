"""A training trial on simulated GPUs. Its events go through the product's own accounting."""

import random
from math import log, prod

from seatrial_catalog.protocol.trials import Ending, FailureLog, NodeResult
from seatrial_catalog.readers.goodput import events
from seatrial_catalog.readers.goodput.accounting import account
from seatrial_catalog.readers.goodput.model import Goodput
from seatrial_catalog.spec.training import RankTime, Training, TrainingAccount
from seatrial_catalog.spec.training_shape import Shape
from seatrial_simulator.fabric import SimulatedTrial
from seatrial_simulator.faults import FaultKind
from seatrial_simulator.node import SimulatedNode

_SHARE_OF_GEMM_RATE = 0.65
_START_SECONDS = 15.0
_RESTART_SECONDS = 45.0
"""The others must first give up waiting for the dead rank."""
_DISK_BYTES_PER_SECOND = 2e9
_STATE_BYTES_PER_PARAMETER = 12
_GRADIENT_BYTES = 4
_REPORTS = 20
_PAUSES = 4
_DIES_AFTER = 0.9
"""The share of the steps that a dying rank completes."""
_KILLED = "a rank was ended by signal 9 (Killed)"


def survives_a_dead_rank(training: Training) -> bool:
    saved_in_time = training.save_interval <= training.steps * _DIES_AFTER
    return training.checkpoint and training.max_restarts > 0 and saved_in_time


class TrainingRun:
    def __init__(
        self,
        trial: SimulatedTrial,
        shape: Shape,
        *,
        bus_gbps: float,
        noise: float,
        rng: random.Random,
    ) -> None:
        training = shape.training
        self._trial, self._training, self._shape = trial, training, shape
        healthy = shape.flops_per_step / (trial.hardware.tflops * 1e12 * _SHARE_OF_GEMM_RATE)
        self._compute = {
            (node, gpu): healthy
            / _speed(node, gpu, FaultKind.SLOW_GPU)
            * rng.lognormvariate(0, noise / 2)
            for node in trial.nodes
            for gpu in trial.gpus
        }
        ranks = trial.assignment.world_size
        sent = shape.parameters * _GRADIENT_BYTES * 2 * (ranks - 1) / ranks
        self._step = max(self._compute.values()) + sent / (bus_gbps * 1e9)
        self._steps = max(2, min(training.steps, int(training.exit_minutes * 60 / self._step)))
        self._paused = {
            rank: self._steps * self._step * (1 / _speed(*rank, FaultKind.PAUSING_GPU) - 1)
            for rank in self._compute
        }

    def results(self, transport: str | None) -> list[NodeResult]:
        trial = self._trial
        if any(self._corrupt_parts(node) for node in trial.nodes):
            return list(map(self._diverged, trial.nodes))
        goodput = self._goodput()
        return [
            NodeResult(
                ending=Ending.COMPLETED,
                transport=transport,
                goodput=goodput,
                training=self._account(node),
            )
            for node in trial.nodes
        ]

    def _corrupt_parts(self, node: SimulatedNode) -> tuple[str, ...]:
        faults = node.having(FaultKind.CORRUPTING_NODE)
        return tuple(f"GPU {fault.gpu}" for fault in faults if fault.gpu in self._trial.gpus)

    def _diverged(self, node: SimulatedNode) -> NodeResult:
        # Between two replicas there is no majority to say which is wrong.
        parts = self._corrupt_parts(node) if self._trial.assignment.world_size > 2 else ()
        whose = f"{parts[0]}'s replica differs from the others" if parts else "replicas disagree"
        return NodeResult(
            ending=Ending.CORRUPT,
            message=f"{whose} after step {self._steps}",
            corrupt_parts=parts,
            failure_log=FailureLog(reason="Corrupt"),
        )

    def _account(self, node: SimulatedNode) -> TrainingAccount:
        return TrainingAccount(
            parameters=self._shape.parameters,
            first_loss=log(self._training.vocabulary),
            last_loss=log(self._training.vocabulary) / 2,
            ranks=tuple(
                RankTime(
                    component=f"GPU {gpu}",
                    compute_seconds=self._compute[node, gpu],
                    wait_seconds=self._step - self._compute[node, gpu],
                    paused_seconds=self._paused[node, gpu],
                )
                for gpu in self._trial.gpus
            ),
            interruptions=(_KILLED,) if node.having(FaultKind.DYING_RANK) else (),
        )

    def _goodput(self) -> Goodput | None:
        history: list[events.Event] = [events.Began(0)]
        restored, now = 0, _START_SECONDS
        if any(node.having(FaultKind.DYING_RANK) for node in self._trial.nodes):
            dies_at = int(self._steps * _DIES_AFTER)
            now = self._train(history, range(1, dies_at + 1), now)
            restored = dies_at - dies_at % self._training.save_interval
            history += [events.Interrupted(now), events.Resumed(now, restored)]
            now += _RESTART_SECONDS
        self._train(history, range(restored + 1, self._steps + 1), now)
        goodput = account(history)
        if not goodput or not goodput.mean_step_seconds:
            return goodput
        tflops = self._shape.flops_per_step / goodput.mean_step_seconds / 1e12
        saves = self._saves_before(self._steps)
        return goodput.model_copy(update={"tflops_per_gpu": tflops, "checkpoints": saves})

    def _train(self, history: list[events.Event], steps: range, now: float) -> float:
        """Only some steps are reported, so that a long run costs no more to simulate."""
        save = self._shape.parameters * _STATE_BYTES_PER_PARAMETER / _DISK_BYTES_PER_SECOND
        reported = sorted({*steps[:: max(1, len(steps) // _REPORTS)], *steps[-1:]})
        pausing = reported[1:][:: max(1, len(reported) // _PAUSES)]
        paused = max(self._paused.values()) * len(steps) / self._steps
        done = steps.start - 1
        for step in reported:
            if saves := self._saves_before(step) - self._saves_before(max(done, steps.start)):
                now += saves * save
                saved = self._saves_before(step) * self._training.save_interval
                history.append(events.CheckpointSaved(now, saved, saves * save))
            now += (step - done) * self._step + (paused / len(pausing) if step in pausing else 0)
            history.append(events.Step(now, done := step))
        return now

    def _saves_before(self, step: int) -> int:
        return (step - 1) // self._training.save_interval if self._training.checkpoint else 0


def _speed(node: SimulatedNode, gpu: int, kind: FaultKind) -> float:
    return prod(fault.speed for fault in node.having(kind) if fault.gpu == gpu)
