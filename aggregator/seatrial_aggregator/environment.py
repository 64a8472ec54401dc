"""What the aggregator takes from the place where it runs."""

from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, Protocol

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.scheduler import Scheduler
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.policy.runner import DirectRunner, Runner
from seatrial_aggregator.runs.launcher import Jobs
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.security.certificates import Authority, authority_in
from seatrial_aggregator.security.tokens import Identifier, Tokens
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_common.clock import Clock


class Environment(Protocol):
    @property
    def scheduler(self) -> Scheduler: ...

    @property
    def tls_names(self) -> tuple[str, ...]: ...

    @property
    def cabling(self) -> Cabling | None:
        """Where the scheduler says that nodes sit, unless it does so by their labels."""

    def identifier(self) -> Identifier: ...

    async def authority(self) -> Authority:
        """The certificate authority, created or renewed as needed."""

    def runner(self, manager: Manager) -> Runner:
        """For the runs that the policy starts."""

    def jobs(self, fleet: Fleet, catalog_dirs: Sequence[Path]) -> Jobs | None:
        """Where workloads with an image of their own can be started, if anywhere."""

    def duties(
        self, fleet: Fleet, manager: Manager, history: HistoryRecorder
    ) -> list[Coroutine[Any, Any, None]]:
        """What to run for as long as the aggregator serves."""


class Standalone:
    """Outside Kubernetes, everything is in the state directory."""

    tls_names = ()

    def __init__(self, state: Path, clock: Clock, scheduler: Scheduler | None = None) -> None:
        self.scheduler = scheduler or Scheduler()
        self._state, self._clock = state, clock

    @property
    def cabling(self) -> Cabling | None:
        return None

    def identifier(self) -> Identifier:
        return Tokens(self._state)

    async def authority(self) -> Authority:
        return authority_in(self._state, self._clock)

    def runner(self, manager: Manager) -> Runner:
        return DirectRunner(manager)

    def jobs(self, fleet: Fleet, catalog_dirs: Sequence[Path]) -> None:
        return None

    def duties(
        self, fleet: Fleet, manager: Manager, history: HistoryRecorder
    ) -> list[Coroutine[Any, Any, None]]:
        return []
