"""What one forked rank is told to do."""

from pathlib import Path
from typing import Literal

from seatrial_catalog.protocol.trials import Assignment
from seatrial_catalog.results.health import Fabric, Gpu, Rail
from seatrial_common.model import Model


class RankJob(Model):
    assignment: Assignment
    device: Literal["gpu", "cpu"]
    local_rank: int = 0
    gpus: tuple[Gpu, ...] = ()
    """The node's GPUs in this trial, by local rank."""
    is_share: bool = False
    """Whether the node has other GPUs, which belong to other jobs."""
    env: dict[str, str] = {}
    program: str | None = None
    """For a workload that wraps a tool: where the agent found it."""
    rails: dict[int, Rail] = {}
    """For perftest: the rails to run, by their numbers."""
    fabric: Fabric | None = None
    storage: dict[str, Path] = {}
    """For fio: the folders to test, by name."""
    folder: Path | None = None
    """In the agent's state directory. For training it is the trial's own."""
    attempt: int = 0
    """For training: how many times the ranks have been restarted."""
    train_until: float | None = None
    """For training: when to stop, on the node's monotonic clock."""

    @property
    def rank(self) -> int:
        return self.assignment.first_rank + self.local_rank

    @property
    def component(self) -> str:
        """What a report calls the part that this rank exercises."""
        return f"GPU {self.gpus[self.local_rank].index}" if self.gpus else f"CPU {self.local_rank}"
