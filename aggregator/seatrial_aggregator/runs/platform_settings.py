"""The platform's NCCL settings for a trial in the agents."""

from collections.abc import Sequence

from seatrial_aggregator.runs.records import Member
from seatrial_catalog.platforms.agents import settings_for_agents
from seatrial_catalog.platforms.detect import ON_PREMISES, architecture_of
from seatrial_catalog.platforms.library import Platforms
from seatrial_catalog.workloads import Workload


def platform_env(library: Platforms, group: Sequence[Member], workload: Workload) -> dict[str, str]:
    """The first node's, for all: NCCL hangs if its ranks disagree on a setting."""
    first = group[0]
    gpus = first.inventory.gpus if first.device != "cpu" else ()
    platform = library.settings(
        first.platform or ON_PREMISES,
        architecture_of(gpus[0].product) if gpus else None,
        first.inventory.fabric,
    )
    return settings_for_agents(platform, workload, spans_nodes=len(group) > 1)
