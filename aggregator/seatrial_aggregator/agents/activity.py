"""A node's place in one trial, from dispatch until its workers are known to be gone."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_proto.v1 import agent_pb2 as pb


@dataclass(slots=True, eq=False)
class ActiveTrial:
    trial: pb.TrialId
    overdue_at: float
    """When to stop waiting for an agent that lives but does not answer."""
    began_at: float = field(default_factory=time.monotonic)
    running_at: float | None = None
    ended_at: float = 0
    cancelled: bool = False
    spoiled_by: str | None = None
    result: NodeResult | None = None
    on_end: Callable[[NodeResult], None] | None = None
    """A future for each would cost a round tens of thousands of turns of the event loop."""

    def end(self, result: NodeResult, *, seconds_ago: float = 0) -> None:
        if self.spoiled_by:
            result = NodeResult(ending=Ending.BUSY, message=self.spoiled_by)
        if self.result is None:
            self.ended_at = time.monotonic() - seconds_ago
            self.result, on_end, self.on_end = result, self.on_end, None
            if on_end:
                on_end(result)


class PreparedWorkload:
    def __init__(self) -> None:
        self.skipped_prepare = False
        """Preparing includes a look for tenants, which the agent must now take as it starts."""
        self._workload = pb.Workload()
        self._seconds = 0.0
        self._until = 0.0

    def begin(self, workload: pb.Workload, seconds: float) -> None:
        self._workload, self._seconds = workload, seconds
        self.after(Ending.COMPLETED)

    def after(self, ending: Ending) -> None:
        """Whatever broke a trial may have broken the workers too, however its siblings end."""
        if ending is not Ending.COMPLETED:
            self._seconds = 0
        self._until = time.monotonic() + self._seconds if self._seconds else 0

    def holds(self, workload: pb.Workload) -> bool:
        self.skipped_prepare = time.monotonic() < self._until and workload == self._workload
        return self.skipped_prepare
