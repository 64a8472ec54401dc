"""The WorkloadRun that a user submits, and the one category that it runs as."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from seatrial_catalog.entries.category import Category, NoEffect
from seatrial_catalog.entries.library import Recipe
from seatrial_catalog.entries.resolve import Rendered
from seatrial_catalog.entries.unused_options import RULES, notes_on
from seatrial_catalog.spec.certification import Resource, Scale, Target
from seatrial_catalog.spec.job import BANDWIDTH_METRICS, GOODPUT_METRICS, Job, Placement, Program
from seatrial_catalog.spec.kubernetes import SpecModel
from seatrial_catalog.spec.thresholds import Threshold
from seatrial_catalog.spec.workloads import MAX_RANKS_PER_NODE, Workload
from seatrial_common.errors import InputError, suggest
from seatrial_common.units import Seconds

UNSUPPORTED = {
    "overrides": "it patches Kubeflow's objects, which Seatrial does not create. Platform settings "
    "are catalog data, and env, resources and volumes win over them",
}
_MEASURED_BY = {
    **dict.fromkeys(BANDWIDTH_METRICS, "bandwidthMeasurement"),
    **dict.fromkeys(GOODPUT_METRICS, "goodputMeasurement"),
}
_PEER_TOLERANCE = 0.15
_DAY = 24 * 3600.0


class Orchestration(SpecModel):
    test_scale: Scale = Scale.FULL_SCALE
    repeat_count: int = Field(default=1, ge=1, le=100)
    max_concurrent: int = Field(default=0, ge=0)
    min_group_size: int = Field(default=2, ge=1, le=16_384)
    timeout_per_job: Seconds = _DAY
    placement: Placement = "Pinned"

    @model_validator(mode="after")
    def _chooses_nodes_only_if_pinned(self) -> Self:
        if self.placement == "Unpinned" and self.test_scale is not Scale.FULL_SCALE:
            raise ValueError(
                f"testScale {self.test_scale} chooses the nodes, and placement Unpinned leaves "
                "that to the scheduler. Remove one."
            )
        return self


class WorkloadRunSpec(Program):
    num_nodes: int = Field(ge=1, le=16_384)
    """In each group. The target is cut into groups of this size."""
    target: Target = Field(default_factory=Target)
    gpus_per_node: int | None = Field(default=None, ge=1, le=MAX_RANKS_PER_NODE)
    enable_mnnvl: bool | None = Field(default=None, alias="enableMNNVL")
    orchestration: Orchestration = Field(default_factory=Orchestration)
    thresholds: dict[str, str] = {}
    deadline: Seconds | None = None
    """For the whole run, queued time included. By default, a day more than its jobs may take."""
    wait_for_idle: Seconds | None = None
    """How long to wait for tenants to leave. By default a busy node is skipped."""
    max_nodes: int | None = Field(default=None, ge=1)
    topology_keys: tuple[str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_cannot_be_honoured(cls, fields: Any) -> Any:
        for name, why in UNSUPPORTED.items():
            if isinstance(fields, dict) and fields.get(name) is not None:
                raise ValueError(f"{name} is not supported: {why}. Remove it.")
        return fields


class WorkloadRun(Resource, SpecModel):
    kind: Literal["WorkloadRun"]
    spec: WorkloadRunSpec


def resolve_run(run: WorkloadRun) -> Rendered:
    """The run in the form that a Certification resolves to, so that one driver serves both."""
    spec, plan = run.spec, run.spec.orchestration
    category = category_of(spec)
    return Rendered(
        kind="WorkloadRun",
        name=run.metadata.name,
        target=spec.target,
        deadline=spec.deadline or plan.timeout_per_job * plan.repeat_count + _DAY,
        wait_for_idle=spec.wait_for_idle,
        max_nodes=spec.max_nodes,
        topology_keys=spec.topology_keys,
        categories=(category,),
        notes=notes_on([category]),
    )


def category_of(spec: WorkloadRunSpec) -> Category:
    _check_thresholds(spec)
    plan = spec.orchestration
    if spec.num_nodes == 1 and plan.test_scale is Scale.DIAGNOSE:
        raise InputError(
            "spec.numNodes: testScale diagnose needs at least 2. To run each node alone, remove "
            "testScale."
        )
    alone = (spec.num_nodes, plan.test_scale) == (1, Scale.FULL_SCALE)
    given = {name: getattr(spec, name) for name in Program.model_fields}
    job = Job.model_validate({**given, "placement": plan.placement})
    recipe = Recipe(workload=Workload(job=job), timeout=plan.timeout_per_job)
    category = Category(
        name=f"workload/{next(kind for kind, given in spec.framework if given)}",
        scale=Scale.INTRA_NODE if alone else plan.test_scale,
        nodes_per_job=None if plan.test_scale is Scale.INTRA_RACK else spec.num_nodes,
        min_group_size=max(plan.min_group_size, 2),
        max_concurrent=plan.max_concurrent,
        repeat_count=plan.repeat_count,
        saturate_uplinks=None,
        gpus_per_node=spec.gpus_per_node,
        enable_mnnvl=spec.enable_mnnvl,
        peer_tolerance=_PEER_TOLERANCE,
        thresholds=spec.thresholds,
        thresholds_only=True,
        gpu=recipe,
        cpu=recipe,
    )
    return category.model_copy(update={"unused": _unused(spec, category)})


def _unused(spec: WorkloadRunSpec, category: Category) -> dict[str, NoEffect]:
    """Wherever it stands in the spec, a field means what a Certification's of that name does."""
    parts = {"": spec, "orchestration.": spec.orchestration, "checkpoint.": spec.checkpoint}
    unused = {
        f"{path}{field.alias}": why
        for path, part in parts.items()
        if part
        for name, field in type(part).model_fields.items()
        if name in part.model_fields_set and name in RULES and (why := RULES[name](category))
    }
    if category.scale is Scale.INTRA_RACK:
        unused["numNodes"] = NoEffect.WHOLE_RACKS
    elif spec.num_nodes > 1 and not category.spans_nodes:
        unused["numNodes"] = NoEffect.EACH_NODE_ALONE
    return unused


def _check_thresholds(spec: WorkloadRunSpec) -> None:
    for metric, source in spec.thresholds.items():
        where = f"spec.thresholds.{metric}"
        if metric not in _MEASURED_BY:
            raise InputError(f"{where}: there is no such metric. {suggest(metric, _MEASURED_BY)}")
        if metric not in spec.metrics:
            raise InputError(f"{where}: nothing measures it. Add {_MEASURED_BY[metric]}: {{}}.")
        try:
            Threshold(metric, source, measured=spec.metrics)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
