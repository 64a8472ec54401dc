"""What the driver needs of whatever starts its trials: the agents, or Kubernetes Jobs."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from seatrial_aggregator.evidence.readings import Launched
from seatrial_aggregator.model.origin import Origin
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.records import Sidelined, Submitted
from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.library import Recipe
from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.protocol.trials import TrialId
from seatrial_catalog.spec.workloads import Workload


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    round: TrialId
    """What the round's trials share."""
    index: int
    category: Category
    trial: Trial
    recipe: Recipe
    ranks_per_node: int
    mnnvl: bool | None
    platform_env: Mapping[str, str] = field(default_factory=dict)

    @property
    def id(self) -> TrialId:
        return self.round.model_copy(update={"index": self.index})

    def as_run(self, launched: Launched) -> Trial:
        """The trial on the nodes that it had, which a scheduler may have picked."""
        same = launched.results.keys() == set(self.trial.nodes)
        return self.trial if same else replace(self.trial, nodes=tuple(sorted(launched.results)))


class Launcher(Protocol):
    """One run's. Before each round the driver calls the first three, in this order."""

    def tenants_on(self, nodes: Iterable[str]) -> dict[str, str]:
        """Why, for each node that must be left alone."""

    async def reserve(self, nodes: Sequence[str]) -> dict[str, str]:
        """Claim all the nodes that the category may use. Returns why, for each that cannot be."""

    async def prepare(
        self, workloads: dict[str, Workload], trials: Sequence[Trial]
    ) -> list[Sidelined]:
        """Return once the trials can start, with the nodes on which they cannot."""

    def run_round(self, orders: Sequence[Order]) -> AsyncIterator[tuple[Order, Launched]]:
        """Each trial once it has ended, in any order."""

    async def drain(self) -> None:
        """Stop what is running, and return once every worker is known to be gone."""

    async def close(self) -> None:
        """Stop what is running without waiting for it, and give up what was reserved."""


class JobsLauncher(Launcher, Protocol):
    @property
    def why_queued(self) -> str | None:
        """What the scheduler says of the Jobs that are waiting now, if anything."""


class Jobs(Protocol):
    """A place where containers can be started. Only Kubernetes is one."""

    def check(self, category: Category, origin: Origin) -> None:
        """Raises InputError if the category's Jobs cannot be started for that resource."""

    async def require_rights(self, origin: Origin) -> None:
        """Raises InputError unless the operator has allowed Jobs in that resource's namespace."""

    def launcher(self, run: Submitted, announce: Callable[[str], None]) -> JobsLauncher: ...

    async def offers_compute_domains(self, origin: Origin) -> bool: ...

    def platform_of(self, nodes: Iterable[str]) -> Platform: ...
