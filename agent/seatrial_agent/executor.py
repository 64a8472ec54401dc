"""What the agent needs from whatever runs its trials."""

from collections.abc import Callable
from typing import Protocol

from seatrial_agent.deadline import TrialDeadline
from seatrial_catalog.protocol.trials import Assignment, NodeResult
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.spec.workloads import Workload


class SetupError(Exception):
    """The workload cannot run on this node as it is set up. That is no hardware fault."""


class Executor(Protocol):
    @property
    def ready_seconds(self) -> float:
        """For how long after `prepare`, or after a trial, the workload stays loaded."""

    async def prepare(self, workload: Workload) -> None:
        """Load all that the workload needs, or raise SetupError."""

    async def run(
        self,
        assignment: Assignment,
        inventory: Inventory,
        deadline: TrialDeadline,
        on_running: Callable[[], None],
    ) -> NodeResult:
        """Run this node's part until the deadline. Trials on different rails run side by side.

        Return once its workers are gone, or are kept for their rail's next trial.
        """

    def keep_workers(self, until: float) -> None:
        """Until then, on the monotonic clock, a rail's process may wait for its next trial."""

    async def release_workers(self) -> None:
        """Stop the processes that wait for a next trial, and return once they are gone."""

    def watch_kept(self, listener: Callable[[frozenset[int]], None]) -> None:
        """`listener` gets the rails on which a process is kept, whenever they change."""

    async def close(self) -> None: ...
