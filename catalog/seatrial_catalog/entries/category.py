"""A category as it will run: a catalog entry with a spec's options applied."""

from collections.abc import Collection
from enum import StrEnum
from typing import Any, Literal

from seatrial_catalog.entries.library import Recipe
from seatrial_catalog.entries.nccl_tests_job import collective_job
from seatrial_catalog.results.health import Device, Feature
from seatrial_catalog.spec.baseline import Baseline
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.certification import Scale
from seatrial_catalog.spec.job import Job
from seatrial_catalog.spec.pods import PodOptions
from seatrial_catalog.spec.site_checks import SiteMetric
from seatrial_catalog.spec.storage import StorageTest
from seatrial_catalog.spec.thresholds import Threshold
from seatrial_catalog.spec.workloads import RdmaTest, SiteCheckRun
from seatrial_common.model import Model


class NoEffect(StrEnum):
    """Why an option has no effect. It is journalled: add to it, and change nothing."""

    NO_TRIALS = "no-trials"
    NO_PODS = "no-pods"
    NO_PODS_YET = "no-pods-yet"
    NO_NCCL = "no-nccl"
    EACH_NODE_ALONE = "each-node-alone"
    WHOLE_RACKS = "whole-racks"
    FIXED_GROUPS = "fixed-groups"
    ONE_JOB = "one-job"
    BURN_IN = "burn-in"
    NO_CHECKPOINT = "no-checkpoint"
    NO_RESTARTS = "no-restarts"
    NICS_CHOSEN = "nics-chosen"
    NO_NICS = "no-nics"


class Category(Model):
    """A category as it will run. It is journalled, so a changed catalog cannot change a run."""

    name: str
    scale: Scale
    nodes_per_job: int | None
    small_groups: bool | None = None
    """The catalog keeps its groups small, so their size says nothing against larger ones."""
    min_group_size: int
    max_concurrent: int
    repeat_count: int
    saturate_uplinks: bool | None
    gpus_per_node: int | None
    enable_mnnvl: bool | None
    peer_tolerance: float
    min_goodput: float | None = None
    thresholds: dict[str, str]
    thresholds_only: bool = False
    gpu: Recipe | None
    cpu: Recipe | None
    site_metrics: tuple[SiteMetric, ...] | None = None
    baseline: Baseline | None = None
    pods: PodOptions | None = None
    """For a collective, whose trials become Jobs where only a ComputeDomain offers IMEX."""
    imex: Literal["host", "compute-domain", "none"] | None = None
    """How its trials reach multi-node NVLink. Set as it begins, if its nodes have that."""
    options: dict[str, Any] = {}
    """Those that the spec set for it, as a spec writes them, so that a retest can repeat them."""
    gpu_only: bool = False
    """Its suite leaves it out of a run on CPU agents."""
    needs: Feature | None = None
    """Its suite skips the nodes that are built without this."""
    notes: tuple[str, ...] = ()
    unused: dict[str, NoEffect] = {}
    """The options that were given and have no effect on it, as a spec writes them."""

    @property
    def burn_ins(self) -> list[BurnIn]:
        """Its workload on each kind of device, if it is a burn-in."""
        return [plan for r in (self.gpu, self.cpu) if r and (plan := r.workload.burn_in)]

    @property
    def rdma(self) -> RdmaTest | None:
        recipe = self.gpu or self.cpu
        return recipe.workload.rdma if recipe else None

    @property
    def storage(self) -> StorageTest | None:
        recipe = self.gpu or self.cpu
        return recipe.workload.storage if recipe else None

    @property
    def site(self) -> SiteCheckRun | None:
        recipe = self.gpu or self.cpu
        return recipe.workload.site if recipe else None

    @property
    def runs_trials(self) -> bool:
        return bool(self.gpu or self.cpu)

    @property
    def job(self) -> Job | None:
        """What its trials run, if they run as Kubernetes Jobs and not in the agents."""
        recipe = self.gpu or self.cpu
        if recipe and recipe.workload.collective and self.imex == "compute-domain":
            return collective_job(recipe.workload, self.pods)
        return recipe.workload.job if recipe else None

    @property
    def spans_nodes(self) -> bool:
        return self.scale is not Scale.INTRA_NODE

    @property
    def needs_peers(self) -> bool:
        """As partners, or as the reference and the control for nodes that run alone."""
        recipe = self.gpu or self.cpu
        measures = bool(recipe and recipe.workload.parameters.metrics)
        compares = any(
            one.better or one.in_trials in self.thresholds for one in self.site_metrics or ()
        )
        return self.spans_nodes or measures or compares

    def applies_to(self, device: Device, features: Collection[Feature]) -> bool:
        """Whether its suite asks it of such a node."""
        return not (self.gpu_only and device == "cpu") and self.needs in (None, *features)

    def recipe(self, device: Device) -> Recipe | None:
        return self.cpu if device == "cpu" else self.gpu

    def compile_thresholds(self) -> list[Threshold]:
        if self.storage:
            return [Threshold.on_storage(*item) for item in self.thresholds.items()]
        recipe = self.gpu or self.cpu
        measured = recipe.workload.parameters.metrics if recipe else ()
        measured += tuple(metric.in_trials for metric in self.site_metrics or ())
        return [Threshold(*item, measured=measured) for item in self.thresholds.items()]
