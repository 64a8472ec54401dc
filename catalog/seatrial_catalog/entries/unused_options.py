"""Which of a spec's options have no effect on a category, and the notes that say so.

An option that a category could never use is refused as the spec is resolved. Those here are
accepted, as they would count at another scale, with other options or on other nodes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from seatrial_catalog.entries.category import Category, NoEffect
from seatrial_catalog.spec.certification import Options, Scale
from seatrial_catalog.spec.pods import PodOptions
from seatrial_catalog.spec.workloads import Workload
from seatrial_common.errors import listed

_WORDS = {
    NoEffect.NO_TRIALS: "only the probes run",
    NoEffect.NO_PODS: "the trials run in the agents, with no pod of their own and in no queue",
    NoEffect.NO_PODS_YET: "the trials run in the agents, with no pod of their own and in no queue, "
    "unless multi-node NVLink needs a ComputeDomain",
    NoEffect.NO_NCCL: "NCCL is not used",
    NoEffect.EACH_NODE_ALONE: "each node runs alone",
    NoEffect.WHOLE_RACKS: "at testScale intra-rack, each group is a rack",
    NoEffect.FIXED_GROUPS: "the groups are fixed, and only testScale diagnose chooses them",
    NoEffect.ONE_JOB: "placement Unpinned runs one job at a time",
    NoEffect.BURN_IN: "a burn-in plans its own trials, for as long as its duration",
    NoEffect.NO_CHECKPOINT: "nothing is saved without enableCheckpoint: true",
    NoEffect.NO_RESTARTS: "at testScale diagnose, a job is never restarted",
    NoEffect.NICS_CHOSEN: "networkAttachments chooses the NICs",
    NoEffect.NO_NICS: "mlnxPerNode: 0 asks for no NIC",
}


def _workload(category: Category) -> Workload | None:
    recipe = category.gpu or category.cpu
    return recipe.workload if recipe else None


def _always_counts(category: Category) -> None:
    return None


def _needs_trials(category: Category) -> NoEffect | None:
    return None if category.runs_trials else NoEffect.NO_TRIALS


def _needs_groups(category: Category) -> NoEffect | None:
    return _needs_trials(category) or (None if category.spans_nodes else NoEffect.EACH_NODE_ALONE)


def _needs_a_diagnosis(category: Category) -> NoEffect | None:
    if category.scale is Scale.DIAGNOSE:
        return None
    return _needs_groups(category) or (
        NoEffect.BURN_IN if category.burn_ins else NoEffect.FIXED_GROUPS
    )


def _needs_a_choice_of_racks(category: Category) -> NoEffect | None:
    if category.burn_ins and category.spans_nodes:
        return NoEffect.WHOLE_RACKS if category.scale is Scale.INTRA_RACK else None
    return _needs_a_diagnosis(category)


def _needs_several_trials(category: Category) -> NoEffect | None:
    unpinned = category.job and category.job.placement == "Unpinned"
    return NoEffect.ONE_JOB if unpinned else _needs_trials(category)


def _needs_nccl(category: Category) -> NoEffect | None:
    one = _workload(category)
    return None if one and one.uses_nccl else NoEffect.NO_NCCL


def _needs_a_checkpoint(category: Category) -> NoEffect | None:
    one = _workload(category)
    trainer = one and (one.training or one.job)
    return None if trainer and trainer.checkpoint else NoEffect.NO_CHECKPOINT


def _needs_restarts(category: Category) -> NoEffect | None:
    if category.job and category.scale is Scale.DIAGNOSE:
        return NoEffect.NO_RESTARTS
    return _needs_a_checkpoint(category)


def _needs_pods(category: Category) -> NoEffect | None:
    if category.job:
        return None
    collective = category.gpu and category.gpu.workload.collective
    may_claim = collective and category.spans_nodes and category.enable_mnnvl is not False
    return _needs_trials(category) or (NoEffect.NO_PODS_YET if may_claim else NoEffect.NO_PODS)


def _needs_the_platforms_nics(category: Category) -> NoEffect | None:
    attached = category.job and category.job.network_attachments
    return NoEffect.NICS_CHOSEN if attached else _needs_pods(category)


def _needs_nics(category: Category) -> NoEffect | None:
    none = category.job and category.job.mlnx_per_node == 0
    return NoEffect.NO_NICS if none else _needs_the_platforms_nics(category)


_REFUSED_UNLESS_USED = """
    dcgm_host duration enable_checkpoint exit_duration_mins max_bytes max_steps num_cycles
    num_iterations placement ramp_duration save_retain_interval startup_stall_timeout_seconds
    storage_class_name storage_size test_scale thresholds thresholds_only
""".split()

RULES: dict[str, Callable[[Category], NoEffect | None]] = {
    **dict.fromkeys(_REFUSED_UNLESS_USED, _always_counts),
    **dict.fromkeys(PodOptions.model_fields, _needs_pods),
    "mlnx_per_node": _needs_the_platforms_nics,
    "nic_resource_name": _needs_nics,
    # Even with no trial, a node with fewer GPUs fails.
    "gpus_per_node": _always_counts,
    "nodes_per_job": _needs_groups,
    "enable_mnnvl": _needs_groups,
    "min_group_size": _needs_a_diagnosis,
    "saturate_uplinks": _needs_a_choice_of_racks,
    "max_concurrent": _needs_several_trials,
    "repeat_count": lambda category: (
        NoEffect.BURN_IN if category.burn_ins else _needs_trials(category)
    ),
    "timeout_per_job": _needs_trials,
    "env": _needs_nccl,
    "save_interval": _needs_a_checkpoint,
    "max_restarts": _needs_restarts,
}
"""For every option, why it has no effect on a category, if it has none."""


def with_unused_options(
    categories: Sequence[Category], shared: Options, own: Sequence[Options]
) -> list[Category]:
    """An option on the spec is meant for the categories that can use it, so one is enough.

    That does not hold for those about pods: whoever names a queue expects all load to go by it.
    """
    whys = [{name: rule(category) for name, rule in RULES.items()} for category in categories]
    of_all = {name for name in _given(shared) if all(each[name] for each in whys)}
    of_pods = _given(shared) & PodOptions.model_fields.keys()
    noted = []
    for category, options, why in zip(categories, own, whys, strict=True):
        names = _given(options) | of_all | (of_pods if category.runs_trials else set())
        unused = {
            field.alias: why[name]
            for name, field in Options.model_fields.items()
            if name in names and why[name]
        }
        if category.burn_ins and (options.test_scale or shared.test_scale) is Scale.DIAGNOSE:
            unused["testScale"] = NoEffect.BURN_IN
        noted.append(category.model_copy(update={"unused": unused}))
    return noted


def _given(options: Options) -> set[str]:
    return {name for name in RULES if getattr(options, name) not in (None, (), {})}


def notes_on(categories: Iterable[Category]) -> tuple[str, ...]:
    """One for all the categories that leave the same options unused for the same reason."""
    alike: dict[tuple[NoEffect, tuple[str, ...]], dict[str, None]] = defaultdict(dict)
    for category in categories:
        options = defaultdict(list)
        for option, why in category.unused.items():
            if not (why is NoEffect.NO_PODS_YET and category.job):
                options[why].append(option)
        for why, names in options.items():
            alike[why, tuple(names)][category.name] = None
    return tuple(
        f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no effect on "
        f"{listed(affected)}: {_WORDS[why]}."
        for (why, names), affected in alike.items()
    )
