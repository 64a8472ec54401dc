"""The cluster's nodes, as one run's Jobs would find them."""

from collections import Counter
from collections.abc import Iterable

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.scheduler import Listing, Maintenance
from seatrial_aggregator.kube.cluster.scheduler import KubernetesScheduler
from seatrial_aggregator.kube.job_objects.devices import Devices
from seatrial_aggregator.kube.job_objects.fit import TooFewDevices, Unfit, misfit
from seatrial_aggregator.kube.job_objects.placement import HOSTNAME
from seatrial_catalog.hardware.platforms.detect import detect
from seatrial_catalog.hardware.platforms.library import Platforms
from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.hardware.platforms.nodes import PRODUCT, NodeFacts
from seatrial_catalog.results.health import Inventory, NodeHealth
from seatrial_catalog.spec.certification import Taint
from seatrial_catalog.spec.job import Job

_UNLISTED = Listing(labels={})
_UNSEEN = NodeHealth(inventory=Inventory(hardware=""))


class Nodes:
    def __init__(self, fleet: Fleet, scheduler: KubernetesScheduler, platforms: Platforms) -> None:
        self._fleet, self._scheduler, self._platforms = fleet, scheduler, platforms
        self._evicted_from: set[str] = set()

    def hostnames(self) -> dict[str, str]:
        """By node, the label's value, where it picks out that node alone."""
        listings = self._scheduler.listings
        labelled = {name: one.labels.get(HOSTNAME) for name, one in listings.items()}
        counts = Counter(labelled.values())
        return {name: label for name, label in labelled.items() if label and counts[label] == 1}

    def taints_on(self, node: str) -> list[Taint]:
        """Those that keep a pod away."""
        return [one for one in self._listing(node).taints if one.effect != "PreferNoSchedule"]

    def cordoned(self, nodes: Iterable[str]) -> list[str]:
        return list(filter(self._scheduler.is_cordoned, nodes))

    def note_eviction(self, node: str) -> None:
        self._evicted_from.add(node)

    def under_maintenance(self, nodes: Iterable[str]) -> dict[str, Maintenance]:
        """A pinned pod tolerates a cordon, so nothing else keeps it off these."""
        return {name: why for name in nodes if (why := self._maintenance_on(name))}

    def platform_of(self, nodes: Iterable[str]) -> Platform:
        return detect(list(map(self._facts, nodes)), self._platforms)

    def misfits(
        self, nodes: Iterable[str], job: Job, devices: Devices, platform: Platform
    ) -> dict[str, Unfit | TooFewDevices]:
        """Those on which the job's pods could never be placed."""
        by_kai = job.gang_scheduler and job.gang_scheduler.is_kai
        found = {
            name: Unfit.CORDONED
            if by_kai and self._scheduler.is_cordoned(name)
            else misfit(job, devices, platform, self._facts(name))
            for name in nodes
        }
        return {name: why for name, why in found.items() if why}

    def _maintenance_on(self, node: str) -> Maintenance | None:
        # As with a placeholder, a cordon and an eviction are all that shows of `kubectl drain`.
        drained = node in self._evicted_from and self._scheduler.is_cordoned(node)
        return self._scheduler.maintenance_on(node) or (Maintenance.DRAIN if drained else None)

    def _listing(self, node: str) -> Listing:
        return self._scheduler.listings.get(node, _UNLISTED)

    def _facts(self, node: str) -> NodeFacts:
        listing, agent = self._listing(node), self._fleet.registry.agents.get(node)
        health = (agent and agent.health) or _UNSEEN
        inventory = health.inventory
        # Without GPU Feature Discovery, only the agent knows the product.
        product = {PRODUCT: inventory.gpus[0].product} if inventory.gpus else {}
        seen = health if agent and agent.about.device != "cpu" else _UNSEEN
        seen = seen if listing.has_device_plugins else _UNSEEN
        return NodeFacts(
            product | self._fleet.labels_of(node),
            listing.allocatable,
            inventory.fabric,
            gpus=len(seen.inventory.gpus),
            mig_gpus=seen.gpus_in_mig_mode,
            nics=_nics(seen.inventory),
            dra_gpus=listing.dra_gpus,
            gpu_replicas=listing.gpu_replicas,
        )


def _nics(inventory: Inventory) -> int:
    """A GPU uses several EFA devices. Elsewhere, a NIC that is on no rail is for storage."""
    if inventory.fabric == "efa":
        return inventory.rdma_devices
    return len({rail.nic for rail in inventory.rails if rail.nic})
