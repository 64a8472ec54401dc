"""Whether a node could ever give a pod the devices that Seatrial asks for on its behalf. Pure.

A queue would wait for them until the deadline. What a spec writes under `resources` is left to the
scheduler, since not every such resource is one that a Node lists.
"""

from dataclasses import dataclass
from enum import Enum, auto

from seatrial_aggregator.kube.job_objects.devices import Devices, written_resources
from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.hardware.platforms.nodes import NodeFacts
from seatrial_catalog.spec.job import Job


class Unfit(Enum):
    MIG = auto()
    MPS = auto()
    OTHER_SLICES = auto()
    CORDONED = auto()
    """Only under a scheduler that ignores tolerations."""


@dataclass(frozen=True)
class TooFewDevices:
    resource: str
    offered: int
    asked: int


def misfit(
    job: Job, devices: Devices, platform: Platform, node: NodeFacts
) -> Unfit | TooFewDevices | None:
    if claim := devices.claims.get("gpus"):
        if node.dra_gpus < claim[1]:
            return Unfit.MIG if node.mig_gpus else TooFewDevices(claim[0], node.dra_gpus, claim[1])
    elif asked := devices.resources[platform.gpu_resource]:
        short = node.offers(platform.gpu_resource) < asked
        if node.offers_only_mig_devices or (short and node.mig_gpus):
            return Unfit.MIG
        if node.shares_gpus_by_mps:
            return Unfit.MPS
        if node.gpu_resource and node.gpu_shares != platform.gpu_shares:
            return Unfit.OTHER_SLICES
    written = written_resources(job)
    shortfalls = (
        TooFewDevices(name, node.offers(name), count)
        for name, count in devices.resources.items()
        if name not in written and node.offers(name) < count
    )
    return next(shortfalls, None)
