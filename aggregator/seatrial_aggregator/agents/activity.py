"""A node's place in one trial, from dispatch until its workers are known to be gone."""

import asyncio
import time

from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_proto.v1 import agent_pb2 as pb


class ActiveTrial:
    def __init__(self, trial: pb.TrialId, *, overdue_at: float) -> None:
        self.trial = trial
        self.result: asyncio.Future[NodeResult] = asyncio.get_running_loop().create_future()
        self.began_at = time.monotonic()
        self.running_at: float | None = None
        self.ended_at = 0.0
        self.cancelled = False
        self.spoiled_by: str | None = None
        self.overdue_at = overdue_at
        """When to stop waiting for an agent that lives but does not answer."""

    def end(self, result: NodeResult, *, seconds_ago: float = 0) -> None:
        if self.spoiled_by:
            result = NodeResult(ending=Ending.BUSY, message=self.spoiled_by)
        if not self.result.done():
            self.ended_at = time.monotonic() - seconds_ago
            self.result.set_result(result)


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
