"""What a Certification's options do to the job of a catalog entry."""

from collections.abc import Mapping
from typing import Any, TypeVar

from seatrial_catalog.spec.certification import Options
from seatrial_catalog.spec.job import Checkpoint, Job
from seatrial_catalog.spec.pods import PodOptions, Variable, WorkloadMetadata
from seatrial_common import documents
from seatrial_common.errors import InputError

_OF_PRETRAINING = ("max_steps", "exit_duration_mins", "save_interval", "save_retain_interval")
_OF_CHECKPOINT = ("storage_size", "storage_class_name", "max_restarts")
_CHECKPOINT = Checkpoint(storage_size="10Ti", max_restarts=3)

P = TypeVar("P", bound=PodOptions)

JOB_OPTIONS = (
    *PodOptions.model_fields,
    *_OF_PRETRAINING,
    *_OF_CHECKPOINT,
    "enable_checkpoint",
    "startup_stall_timeout_seconds",
)


def merged_labels(*all_options: PodOptions) -> WorkloadMetadata | None:
    """By key, and the last wins."""
    given = [one.workload_metadata for one in all_options if one.workload_metadata]
    labels = {key: value for metadata in given for key, value in metadata.labels.items()}
    return WorkloadMetadata(labels=labels) if given else None


def pod_options(options: Options) -> PodOptions | None:
    given = _given(options, *PodOptions.model_fields)
    return _checked(PodOptions, given) if given else None


def with_options(job: Job, options: Options, env: Mapping[str, str] = {}) -> Job:
    """`env` is the recipe's own."""
    settings = {**env, **{variable.name: variable.value for variable in options.env}}
    changes = _given(options, *PodOptions.model_fields, "startup_stall_timeout_seconds")
    changes["workload_metadata"] = merged_labels(job, options)
    changes["env"] = (*job.env, *(Variable(name=k, value=v) for k, v in settings.items()))
    changes["checkpoint"] = _checkpoint(job, options)
    if model := job.pretraining:
        changes["pretraining"] = model.model_copy(update=_given(options, *_OF_PRETRAINING))
        changes["pretraining"].check_intervals()
    else:
        _refuse(options, _OF_PRETRAINING, "this category's job is not Megatron-LM's")
    return _checked(Job, dict(job) | changes)


def _checkpoint(job: Job, options: Options) -> Checkpoint | None:
    if not (job.checkpoint if options.enable_checkpoint is None else options.enable_checkpoint):
        storage = ("storage_size", "storage_class_name", "save_retain_interval")
        _refuse(options, storage, "nothing is saved without enableCheckpoint: true")
        return None
    return (job.checkpoint or _CHECKPOINT).model_copy(update=_given(options, *_OF_CHECKPOINT))


def _given(options: Options, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _refuse(options: Options, names: tuple[str, ...], why: str) -> None:
    for name in _given(options, *names):
        raise InputError(f"{Options.model_fields[name].alias}: {why}. Remove it.")


def _checked(model: type[P], fields: dict[str, Any]) -> P:
    """Options that are valid apart can conflict once the spec's and a category's are joined."""
    by_alias = {model.model_fields[name].alias: value for name, value in fields.items()}
    return documents.validate(by_alias, model, source="options")
