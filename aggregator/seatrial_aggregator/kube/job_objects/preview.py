"""`render --platform --gpu-arch`: what a run would do on such nodes, with no cluster at hand."""

import math
from dataclasses import replace

from seatrial_aggregator.kube.job_objects.launch import Launch, object_name
from seatrial_aggregator.kube.job_objects.pod import SCRIPTS
from seatrial_aggregator.kube.job_objects.render import render
from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.megatron import least_gpus
from seatrial_catalog.entries.resolve import Rendered
from seatrial_catalog.hardware.platforms.model import Platform, settings_for_agents
from seatrial_catalog.spec.certification import Scale, Target
from seatrial_catalog.spec.kubernetes import Json
from seatrial_common.errors import InputError
from seatrial_common.model import Model

_TOKEN = "drawn-anew-for-each-launch"
_SCRIPT = "# Left out here: a script by which the pods meet, and start torchrun or mpirun."


class TrialPreview(Model):
    category: str
    agent_env: dict[str, str] | None = None
    """The NCCL settings of a trial in the agents, unless an agent's own environment has them."""
    objects: tuple[Json, ...] | None = None
    """Those of a trial that is a Job."""


class Preview(Rendered):
    platform: Platform
    trials: tuple[TrialPreview, ...]
    """One for each category."""


def preview(rendered: Rendered, platform: Platform, *, namespace: str | None = None) -> Preview:
    """Multi-node NVLink is shown through a ComputeDomain, as where the hosts run no IMEX."""
    trials = []
    for place, category in enumerate(rendered.categories):
        stem = rendered.name or "run"
        launch = Launch(
            name=object_name(stem, place),
            namespace=namespace or "default",
            may_add_ipc_lock=rendered.kind == "Certification",
        )
        if platform.mnnvl and category.spans_nodes and category.enable_mnnvl is not False:
            launch = replace(launch, compute_domain=object_name(stem))
        try:
            trials.append(_trial(category, launch, rendered.target, platform))
        except InputError as error:
            raise InputError(f"{category.name}: {error}") from None
    return Preview(**dict(rendered), platform=platform, trials=tuple(trials))


def _trial(category: Category, launch: Launch, target: Target, platform: Platform) -> TrialPreview:
    env, objects = None, None
    if category.gpu and not category.job:
        workload = category.gpu.workload
        defaults = settings_for_agents(platform, workload, spans_nodes=category.spans_nodes)
        env = defaults | workload.env
    if launch.compute_domain:
        category = category.model_copy(update={"imex": "compute-domain"})
    if job := category.job:
        count = _group_size(category, target, platform)
        named = (*target.node_names, *(f"node-{place}" for place in range(count)))
        launch = replace(
            launch,
            nodes=named[:count] if job.placement == "Pinned" else (),
            count=count,
            hostnames={name: name for name in named},
            target=target,
            token=_TOKEN,
            gpus_per_node=category.gpus_per_node,
            mnnvl=category.enable_mnnvl,
        )
        objects = tuple(render(job, launch, platform))
        for item in objects:
            if item["kind"] == "Secret":
                item["stringData"] |= dict.fromkeys(SCRIPTS, _SCRIPT)
    return TrialPreview(category=category.name, agent_env=env, objects=objects)


def _group_size(category: Category, target: Target, platform: Platform) -> int:
    """That which the spec gives, or else the smallest that would run."""
    if not category.spans_nodes:
        return 1
    if category.nodes_per_job and category.scale is not Scale.DIAGNOSE:
        return category.nodes_per_job
    least = category.min_group_size
    if model := category.job and category.job.pretraining:
        gpus = category.gpus_per_node or platform.gpus_per_node or 1
        least = max(least, math.ceil(least_gpus(model, platform.gpu_architecture) / gpus))
    size = len(target.node_names) or least
    return min(size, category.nodes_per_job or size)
