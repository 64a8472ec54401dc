"""Joins a spec with the catalog: every default filled in, and every mistake found before a run."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.job_options import (
    JOB_OPTIONS,
    merged_labels,
    pod_options,
    with_options,
)
from seatrial_catalog.entries.library import Entry, Recipe, suites_in
from seatrial_catalog.entries.schedule import deadline_of
from seatrial_catalog.entries.unused_options import notes_on, with_unused_options
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.certification import (
    CategorySpec,
    Certification,
    CertificationSpec,
    Options,
    Scale,
    Target,
)
from seatrial_catalog.spec.job import Job
from seatrial_catalog.spec.pods import PodOptions
from seatrial_catalog.spec.storage import StorageTest, split_metric
from seatrial_catalog.spec.thresholds import Threshold
from seatrial_catalog.spec.training import Training
from seatrial_catalog.spec.workloads import (
    CollectiveSweep,
    DcgmDiagnostic,
    Gemm,
    MemoryCopy,
    MemoryTest,
    NvlinkPairs,
    RdmaTest,
    SiteCheckRun,
    Workload,
)
from seatrial_common.errors import InputError, suggest
from seatrial_common.model import Document

_LARGEST_DIAGNOSED_GROUP = 1024
_ONLY_FOR_GROUPS = ("nodes_per_job", "min_group_size", "saturate_uplinks")
_NOT_FOR_PAIRS = ("nodes_per_job", "min_group_size", "test_scale", "gpus_per_node", "enable_mnnvl")
_LONGEST_TIMEOUT = 30 * 86400

# The options that change a workload: for each kind that has it, the parameter that it sets.
_PARAMETERS: dict[str, dict[type, str]] = {
    "max_bytes": {CollectiveSweep: "max_bytes"},
    "num_iterations": {
        CollectiveSweep: "iterations",
        MemoryCopy: "iterations",
        MemoryTest: "iterations",
        NvlinkPairs: "iterations",
    },
    "num_cycles": {CollectiveSweep: "cycles"},
    "duration": {Gemm: "duration", BurnIn: "duration", RdmaTest: "duration"},
    "ramp_duration": {BurnIn: "ramp"},
    "dcgm_host": {DcgmDiagnostic: "host"},
    "max_steps": {Training: "steps"},
    "exit_duration_mins": {Training: "exit_minutes"},
    "startup_stall_timeout_seconds": {Training: "startup_stall_timeout"},
    "enable_checkpoint": {Training: "checkpoint"},
    "max_restarts": {Training: "max_restarts"},
    "save_interval": {Training: "save_interval"},
}
_ALONE = (
    "communication/nccl-loopback",
    "communication/nccl-loopback-nvswitch",
    "diagnostics/node-health",
)


class Rendered(Document):
    kind: Literal["Certification", "WorkloadRun"] = "Certification"
    name: str | None
    target: Target
    deadline: float
    wait_for_idle: float | None
    wait_for_agents: float | None = None
    wait_for_partners: float | None = None
    max_nodes: int | None
    topology_keys: tuple[str, ...] | None
    categories: tuple[Category, ...]
    fallbacks: tuple[Category, ...] | None = None
    """What a node with no partner runs in place of a category across nodes, the best first."""
    notes: tuple[str, ...] = ()


def render(certification: Certification, catalog: Mapping[str, Entry]) -> Rendered:
    spec = certification.spec
    categories = resolve(spec, catalog)
    return Rendered(
        name=certification.metadata.name,
        target=spec.target,
        deadline=deadline_of(spec, categories),
        wait_for_idle=spec.wait_for_idle,
        wait_for_agents=spec.wait_for_agents,
        wait_for_partners=spec.wait_for_partners,
        max_nodes=spec.max_nodes,
        topology_keys=spec.topology_keys,
        categories=tuple(categories),
        fallbacks=tuple(resolve_named(name, catalog) for name in _ALONE)
        if spec.without_partner == "Loopback"
        else None,
        notes=notes_on(categories),
    )


def resolve_named(name: str, catalog: Mapping[str, Entry]) -> Category:
    """With no options."""
    domain, _, variant = name.partition("/")
    spec = CertificationSpec(categories=(CategorySpec(domain=domain, variant=variant),))
    return resolve(spec, catalog)[0]


def resolve(spec: CertificationSpec, catalog: Mapping[str, Entry]) -> list[Category]:
    if spec.suite is not None:
        return _resolve_suite(spec.suite, spec, catalog)
    return _resolve_listed(spec, catalog, field="spec.categories")


def _resolve_listed(
    spec: CertificationSpec, catalog: Mapping[str, Entry], *, field: str
) -> list[Category]:
    """`field` is what an error calls the list of categories."""
    entries = []
    for index, wanted in enumerate(spec.categories):
        name = f"{wanted.domain}/{wanted.variant}"
        if name not in catalog:
            raise InputError(
                f"{field}[{index}]: unknown category {name!r:.80}. {suggest(name, catalog)}"
            )
        entries.append(catalog[name])
        _check(wanted.options, [catalog[name]], field=f"{field}[{index}].options")
    _check(spec, entries, field="spec")
    # Beside a burn-in, the spec's duration is the burn-in's: hours of each soak would double it.
    has_burn_in = any(entry.is_burn_in for entry in entries)
    others = spec.model_copy(update={"duration": None}) if has_burn_in else spec
    categories = [
        _category(entry, spec if entry.is_burn_in else others, wanted.options)
        for entry, wanted in zip(entries, spec.categories, strict=True)
    ]
    return with_unused_options(categories, spec, [wanted.options for wanted in spec.categories])


def _resolve_suite(
    name: str, spec: CertificationSpec, catalog: Mapping[str, Entry]
) -> list[Category]:
    suites = suites_in(catalog)
    if name not in suites:
        raise InputError(f"spec.suite: unknown suite {name!r:.80}. {suggest(name, suites)}")
    parts = suites[name].categories
    listed = {"suite": None, "categories": tuple(part.under(spec) for part in parts)}
    as_listed = spec.model_copy(update=listed)
    categories = _resolve_listed(as_listed, catalog, field=f"suite {name}: categories")
    return [
        category.model_copy(update={"gpu_only": part.gpu_only, "needs": part.needs})
        for category, part in zip(categories, parts, strict=True)
    ]


def _check(options: Options, entries: list[Entry], *, field: str) -> None:
    """Refuse an option that none of the categories that it is meant for would use."""
    names = ", ".join(dict.fromkeys(entry.name for entry in entries))
    for option in _meaningless_for(entries):
        if getattr(options, option) is not None:
            alias = Options.model_fields[option].alias
            raise InputError(f"{field}.{alias}: it has no meaning for {names}. Remove it.")
    across_nodes = options.test_scale in (Scale.INTRA_RACK, Scale.FULL_SCALE, Scale.DIAGNOSE)
    if across_nodes and all(entry.scope != "group" for entry in entries):
        raise InputError(f"{field}.testScale: {names} runs on each node alone. Remove it.")
    measured = {metric: entry.metrics for entry in entries for metric in entry.metrics}
    for metric, source in options.thresholds.items():
        where = f"{field}.thresholds.{metric}"
        if (base := split_metric(metric)[0]) not in measured:
            raise InputError(f"{where}: {names} has no such metric. {suggest(metric, measured)}")
        try:
            if base in StorageTest.metrics:
                Threshold.on_storage(metric, source)
            else:
                Threshold(metric, source, measured=measured[metric])
        except InputError as error:
            raise InputError(f"{where}: {error}") from None


def _category(entry: Entry, shared: CertificationSpec, own: Options) -> Category:
    chosen: dict[str, Any] = {
        name: getattr(shared if getattr(own, name) is None else own, name)
        for name in Options.model_fields
    }
    # All of it is NCCL's, and a retest must not repeat it for a category that has no use for it.
    uses_nccl = any(recipe.workload.uses_nccl for recipe in entry.recipes)
    chosen["env"] = (*shared.env, *own.env) if uses_nccl else ()
    chosen["workload_metadata"] = merged_labels(shared, own)
    chosen |= dict.fromkeys(_NOT_FOR_PAIRS if entry.is_rdma or entry.is_storage else ())
    chosen |= {"gpus_per_node": None} if entry.site_metrics is not None else {}
    options = Options.model_construct(**chosen)
    scale = (options.test_scale if entry.scope == "group" else None) or entry.default_scale
    if entry.is_burn_in and scale is Scale.DIAGNOSE:
        scale = Scale.FULL_SCALE  # It narrows its own faults, at any scale.
    if options.nodes_per_job == 1 and scale is not Scale.INTRA_NODE:
        raise InputError(
            f"nodesPerJob: {entry.name} at testScale {scale} needs at least 2. To run each node "
            "alone, set testScale: intra-node."
        )
    thresholds = {**shared.thresholds, **own.thresholds}
    largest = entry.nodes_per_job or _LARGEST_DIAGNOSED_GROUP
    is_diagnosis = scale is Scale.DIAGNOSE
    return Category(
        name=entry.name,
        scale=scale,
        nodes_per_job=options.nodes_per_job or (largest if is_diagnosis else None),
        small_groups=(is_diagnosis and bool(entry.nodes_per_job) and not options.nodes_per_job)
        or None,
        min_group_size=max(options.min_group_size or 2, 2),
        max_concurrent=options.max_concurrent or 0,
        repeat_count=options.repeat_count or 1,
        saturate_uplinks=options.saturate_uplinks,
        gpus_per_node=options.gpus_per_node,
        enable_mnnvl=options.enable_mnnvl,
        peer_tolerance=entry.peer_tolerance,
        min_goodput=entry.min_goodput,
        thresholds={
            name: source
            for metric in entry.metrics
            for name, source in thresholds.items()
            if split_metric(name)[0] == metric
        },
        thresholds_only=bool(options.thresholds_only),
        baseline=shared.baseline and shared.baseline.for_category(entry.name),
        gpu=entry.gpu and _adjusted(entry.gpu, options),
        cpu=entry.cpu and _adjusted(entry.cpu, options),
        site_metrics=entry.site_metrics or None,
        pods=pod_options(options) if entry.gpu and entry.gpu.workload.collective else None,
        options=options.model_dump(mode="json", exclude_defaults=True, exclude=_not_for(entry)),
    )


def _not_for(entry: Entry) -> set[str]:
    """The options that a category has fields for, or that a spec sets for its other categories."""
    alone = () if entry.scope == "group" else _ONLY_FOR_GROUPS
    return {"thresholds", "test_scale", "placement", *alone, *_meaningless_for([entry])}


def _meaningless_for(entries: list[Entry]) -> Iterator[str]:
    kinds = {type(recipe.workload.parameters) for entry in entries for recipe in entry.recipes}
    in_groups = {type(e.gpu.workload.parameters) for e in entries if e.gpu and e.scope == "group"}
    for option in dict.fromkeys([*_PARAMETERS, *JOB_OPTIONS]):
        users = {*_PARAMETERS.get(option, ()), *([Job] if option in JOB_OPTIONS else [])}
        for_its_pods = option in PodOptions.model_fields and CollectiveSweep in in_groups
        if kinds.isdisjoint(users) and not for_its_pods:
            yield option
    if kinds == {RdmaTest}:
        yield from _NOT_FOR_PAIRS
    if kinds == {StorageTest}:
        yield from (option for option in _NOT_FOR_PAIRS if option != "test_scale")
    if kinds == {SiteCheckRun}:
        yield "gpus_per_node"
    if kinds == {BurnIn}:
        yield "repeat_count"  # Its duration says how long it goes on.


def _adjusted(recipe: Recipe, options: Options) -> Recipe:
    parameters = recipe.workload.parameters
    if isinstance(parameters, Job):
        parameters = with_options(parameters, options, recipe.workload.env)
    changes = {
        users[type(parameters)]: getattr(options, option)
        for option, users in _PARAMETERS.items()
        if type(parameters) in users and getattr(options, option) is not None
    }
    kind = next(name for name, value in recipe.workload if value is recipe.workload.parameters)
    env = {**recipe.workload.env, **{variable.name: variable.value for variable in options.env}}
    # A longer soak must not run into the timeout that suited the shorter one.
    runs = 4 if isinstance(parameters, RdmaTest) else 1  # Each way, from each kind of memory.
    longer = runs * changes.get("duration", 0) + 60 * changes.get("exit_minutes", 0)
    timeout = options.timeout_per_job or min(recipe.timeout + longer, _LONGEST_TIMEOUT)
    if isinstance(parameters, Training):
        parameters.check_changes(changes)
    workload = Workload.model_validate({kind: parameters.model_copy(update=changes), "env": env})
    if workload.burn_in:
        overrun = options.timeout_per_job or recipe.timeout
        timeout = min(workload.burn_in.trial_seconds + overrun, _LONGEST_TIMEOUT)
    return Recipe(workload=workload, timeout=timeout)
