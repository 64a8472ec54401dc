"""The Certification that a user submits. Field names are NVCRE's, where it has them."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from seatrial_catalog.spec import environment
from seatrial_catalog.spec.baseline import Baseline
from seatrial_catalog.spec.job import Placement
from seatrial_catalog.spec.kubernetes import ObjectName, Quantity
from seatrial_catalog.spec.pods import PodOptions
from seatrial_catalog.spec.training import Minutes, Restarts, SaveInterval, Steps
from seatrial_catalog.spec.workloads import MAX_RANKS_PER_NODE, Cycles, HostAndPort, Iterations
from seatrial_common.model import UserModel
from seatrial_common.names import check_run_name
from seatrial_common.units import Bytes, Seconds

RETEST_CATEGORY = "communication/nccl-all-reduce"
"""What is run on nodes that are named with no category."""

ApiVersion = Literal[
    "seatrial.dev/v1alpha1", "nvcre.nvidia.com/v1alpha1", "cre.nvidia.com/v1alpha1"
]
"""Ours, NVCRE's, and the one that NVCRE had before."""

_UNSUPPORTED = {
    "sourceRepo": "nothing is cloned at run time. Set image to one that holds the source",
    "saveTopK": "no category ranks its checkpoints",
    "measurementTimeout": "a measurement arrives with its trial, which timeoutPerJob bounds",
    "gemmFloorTFLOPS": 'the same is written as thresholds: {avgTFLOPsPerGPU: "value >= 50"}',
}
NOT_UNPINNED = (
    "placement Unpinned is not supported on a Certification: it would run one job on nodes that "
    "the scheduler picks, and leave the other targets untested. Remove it, and choose the nodes "
    "with target or maxNodes. A WorkloadRun takes it as orchestration.placement."
)
GUARDS = frozenset(
    "target nodeSelector matchExpressions nodeNames taintSelectors maxNodes maxConcurrent "
    "thresholds baseline".split()
)
"""Leaving one of these out loads more nodes or drops a check, so none may be left empty."""
_HARMLESS = frozenset(
    "target categories suite deadline wait_for_idle wait_for_agents wait_for_partners "
    "without_partner max_nodes test_scale nodes_per_job max_concurrent repeat_count "
    "saturate_uplinks".split()
)
_SERVERS_METADATA = (
    "creationTimestamp finalizers generation managedFields resourceVersion uid".split()
)


class Scale(StrEnum):
    INTRA_NODE = "intra-node"
    INTRA_RACK = "intra-rack"
    FULL_SCALE = "full-scale"
    DIAGNOSE = "diagnose"


class _FromNvcre(UserModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_what_cannot_be_honoured(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        for name in filter(_UNSUPPORTED.__contains__, fields):
            raise ValueError(f"{name} is not supported: {_UNSUPPORTED[name]}. Remove it.")
        # As in Kubernetes, a key with nothing after it is a key left out.
        return {name: value for name, value in fields.items() if value is not None}


class Requirement(UserModel):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _has_values_only_if_it_compares(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            verb = "takes no" if self.values else "needs"
            raise ValueError(f"operator {self.operator} {verb} values.")
        return self

    def matches(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Taint(UserModel):
    key: str
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None

    def selects(self, taint: "Taint") -> bool:
        """As a selector, a part that is left out matches anything."""
        value, effect = self.value or taint.value, self.effect or taint.effect
        return (self.key, value, effect) == (taint.key, taint.value, taint.effect)


class Target(_FromNvcre):
    """The nodes that meet every part. With no part, all nodes."""

    node_selector: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()
    node_names: tuple[str, ...] = ()
    taint_selectors: tuple[Taint, ...] = ()

    def matches_taints(self, taints: Sequence[Taint]) -> bool:
        return all(any(map(wanted.selects, taints)) for wanted in self.taint_selectors)

    def matches_labels(self, labels: dict[str, str]) -> bool:
        return self.node_selector.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class EnvVar(UserModel):
    name: environment.Name
    value: environment.Value = ""


class Options(_FromNvcre, PodOptions):
    """Set on the spec for all categories, or on one category, which wins."""

    test_scale: Scale | None = None
    nodes_per_job: int | None = Field(default=None, ge=1, le=16_384)
    min_group_size: int | None = Field(default=None, ge=1, le=16_384)
    max_concurrent: int | None = Field(default=None, ge=0)
    repeat_count: int | None = Field(default=None, ge=1, le=100)
    timeout_per_job: Seconds | None = None
    saturate_uplinks: bool | None = None
    gpus_per_node: int | None = Field(default=None, ge=1, le=MAX_RANKS_PER_NODE)
    enable_mnnvl: bool | None = Field(default=None, alias="enableMNNVL")
    max_bytes: Bytes | None = None
    num_iterations: Iterations | None = None
    num_cycles: Cycles | None = None
    duration: Seconds | None = None
    ramp_duration: Seconds | None = None
    dcgm_host: HostAndPort | None = None
    max_steps: Steps | None = None
    exit_duration_mins: Minutes | None = None
    startup_stall_timeout_seconds: int | None = Field(default=None, ge=1, le=30 * 86400)
    enable_checkpoint: bool | None = None
    max_restarts: Restarts | None = None
    save_interval: SaveInterval | None = None
    save_retain_interval: SaveInterval | None = None
    storage_size: Quantity | None = None
    storage_class_name: ObjectName | None = None
    thresholds: dict[str, str] = {}
    thresholds_only: bool | None = None
    """A threshold decides its metric alone, in place of the floor, the peers and earlier runs."""
    env: tuple[EnvVar, ...] = ()
    placement: Placement | None = None

    @model_validator(mode="after")
    def _tests_every_target(self) -> Self:
        if self.placement == "Unpinned":
            raise ValueError(NOT_UNPINNED)
        return self


class CategorySpec(_FromNvcre):
    domain: str
    variant: str
    options: Options = Field(default_factory=Options)


class CertificationSpec(Options):
    target: Target = Field(default_factory=Target)
    categories: tuple[CategorySpec, ...] = Field(default=(), min_length=1, max_length=64)
    suite: str | None = None
    """A named list of categories from the catalog, in place of `categories`."""
    deadline: Seconds = 24 * 3600.0
    """For the whole run, time spent waiting for nodes included."""
    wait_for_idle: Seconds | None = None
    """How long to wait for tenants to leave. By default a busy node is skipped."""
    wait_for_agents: Seconds | None = None
    """How long to wait for the targets' agents to connect, and for their links to train."""
    wait_for_partners: Seconds | None = None
    """How long a lone target waits for a node that has passed to fall idle."""
    without_partner: Literal["Untested", "Loopback"] | None = None
    """Loopback has a lone target run what one node can, in place of a category across nodes."""
    max_nodes: int | None = Field(default=None, ge=1)
    topology_keys: tuple[str, ...] | None = None
    baseline: Baseline | None = None

    @property
    def can_decide_verdicts(self) -> bool:
        """Whether it sets anything with which its author could fail or pass a node at will."""
        own = self.model_fields_set.union(
            *(one.options.model_fields_set for one in self.categories)
        )
        return not own <= _HARMLESS

    @model_validator(mode="after")
    def _says_what_to_run(self) -> Self:
        if self.categories and self.suite is not None:
            raise ValueError("give categories or a suite, not both.")
        if not self.categories and self.suite is None:
            raise ValueError("categories: this field is required, unless a suite is given.")
        return self


class Metadata(UserModel):
    name: Annotated[str, AfterValidator(check_run_name)] | None = None
    namespace: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _drop_what_a_server_wrote(cls, fields: Any) -> Any:
        empty = [key for key in fields if fields[key] is None] if isinstance(fields, dict) else []
        return _without(fields, [*_SERVERS_METADATA, *empty])


class Resource(UserModel):
    keys_that_need_a_value = GUARDS

    api_version: ApiVersion
    kind: str
    metadata: Metadata = Field(default_factory=Metadata)

    @model_validator(mode="before")
    @classmethod
    def _drop_an_earlier_runs_status(cls, fields: Any) -> Any:
        return _without(fields, ["status"])


class Certification(Resource, _FromNvcre):
    kind: Literal["Certification"]
    spec: CertificationSpec


def _without(fields: Any, names: Sequence[str]) -> Any:
    """What `kubectl get -o yaml` adds asks for nothing, so there is nothing to honour."""
    if not isinstance(fields, dict):
        return fields
    return {name: value for name, value in fields.items() if name not in names}
