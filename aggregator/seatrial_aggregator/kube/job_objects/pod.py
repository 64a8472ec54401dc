"""The pod of a job. It has no token and no privilege but what its spec or RDMA asks for."""

from seatrial_aggregator.kube.job_objects.devices import Devices, ranks_per_pod
from seatrial_aggregator.kube.job_objects.launch import Launch
from seatrial_aggregator.kube.job_objects.placement import placement
from seatrial_aggregator.kube.job_objects.recorder import DUMP_NAMES, PIPE_NAME
from seatrial_catalog.entries import megatron
from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.spec.job import CHECKPOINTS, CONTAINER, OWN_PREFIX, Job
from seatrial_catalog.spec.kubernetes import Json, without_empty

SCRIPTS = ("start.py", "recorder.py")
_START = "/seatrial"
_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
_GRACE_SECONDS = 10
_IPC_LOCK = "IPC_LOCK"
_FLIGHT_RECORDER = {
    ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"): "2000",
    ("TORCH_NCCL_DUMP_ON_TIMEOUT",): "1",
    DUMP_NAMES: "/dev/shm/seatrial-dump-",
}
"""Each setting under all its names, since torch has renamed some."""


def pod_spec(job: Job, launch: Launch, platform: Platform, devices: Devices) -> Json:
    claims = {name: f"{launch.name}-{name}" for name in devices.claims}
    if launch.compute_domain and launch.claims_imex:
        claims["imex"] = launch.compute_domain
    volumes = _volumes(job, launch, devices)
    mounts = [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()]
    container = {
        "name": CONTAINER,
        "image": job.image,
        **_command(job, launch, platform),
        "env": _environment(job, launch, platform, devices),
        "resources": without_empty(
            resources(job, devices) | {"claims": [{"name": name} for name in claims]}
        ),
        "volumeMounts": [*mounts, *job.volume_mounts],
        "securityContext": _security_context(job, launch, devices),
    }
    return without_empty(
        {
            "restartPolicy": "Never",
            "subdomain": launch.name,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "runtimeClassName": job.runtime_class_name,
            "schedulerName": job.gang_scheduler and job.gang_scheduler.scheduler_name,
            "imagePullSecrets": [{"name": one.name} for one in job.image_pull_secrets or ()],
            **placement(launch),
            "resourceClaims": [
                {"name": name, "resourceClaimTemplateName": template}
                for name, template in claims.items()
            ],
            "initContainers": [*devices.host.sidecars, *job.init_containers],
            "containers": [without_empty(container)],
            "volumes": [*volumes.values(), *devices.host.sidecar_volumes, *job.volumes],
        }
    )


def _command(job: Job, launch: Launch, platform: Platform) -> Json:
    """Always a list of arguments. No shell reads any of them."""
    start = ["python3", f"{_START}/start.py"]
    if torch := job.framework.torch:
        what = ["--module", "--", torch.module] if torch.module else ["--", torch.script]
        model = megatron.arguments(job, platform, launch.pods, ranks_per_pod(job, launch, platform))
        return {"command": [*start, "torch"], "args": [*what, *model, *torch.args]}
    if mpi := job.framework.mpi:
        # The binary is named twice, so that the script can look for it without parsing mpirun's.
        return {
            "command": [*start, "mpi", mpi.mpirun_path, mpi.binary],
            "args": [*mpi.mpi_args, mpi.binary, *mpi.args],
        }
    assert job.framework.exec
    return {"command": list(job.framework.exec.command), "args": list(job.framework.exec.args)}


def _environment(job: Job, launch: Launch, platform: Platform, devices: Devices) -> list[Json]:
    """Weakest first: the rendezvous, the platform's settings, the spec's, and the trial's."""
    rendezvous: dict[str, Json] = {
        "MASTER_ADDR": {"value": f"{launch.name}-0.{launch.name}.{launch.namespace}.svc"},
        "MASTER_PORT": {"value": str(launch.port)},
        "NNODES": {"value": str(launch.pods)},
        "NPROC_PER_NODE": {"value": str(ranks_per_pod(job, launch, platform))},
        "NODE_RANK": _field(_INDEX),
    }
    settings = {**_flight_recorder(job), **platform.env, **platform.pod_env, **devices.host.env}
    if job.pretraining:
        settings |= megatron.ENVIRONMENT
    if _uses_nvlink(launch, platform):
        settings["NCCL_MNNVL_ENABLE"] = "1"
        if not launch.compute_domain:
            # The host's IMEX, whose channel NVIDIA's container toolkit adds.
            settings["NVIDIA_IMEX_CHANNELS"] = "0"
    variables = {
        **rendezvous,
        # The names under which torchrun reads the same.
        **{f"PET_{name}": source for name, source in rendezvous.items()},
        "NODE_NAME": _field("spec.nodeName"),
        "POD_IP": _field("status.podIP"),
        "PYTHONUNBUFFERED": {"value": "1"},
        **({"CHECKPOINT_DIR": {"value": CHECKPOINTS}} if job.checkpoint else {}),
        **{name: {"value": value} for name, value in settings.items()},
    }
    for variable in job.env:
        # Moved to the end, because $(NAME) sees only the variables before it.
        variables.pop(variable.name, None)
        variables[variable.name] = variable.model_dump(exclude={"name"}, exclude_none=True)
    if launch.mnnvl is False:
        variables["NCCL_MNNVL_ENABLE"] = {"value": "0"}
    if not job.framework.exec:
        secret = {"secretKeyRef": {"name": launch.name, "key": "token"}}
        variables["SEATRIAL_TOKEN"] = {"valueFrom": secret}
    return [{"name": name, **source} for name, source in variables.items()]


def _flight_recorder(job: Job) -> dict[str, str]:
    """A setting that the spec gives under one name must not lose to ours under the other."""
    written = {variable.name for variable in job.env}
    # Only the script that starts torchrun asks for dumps.
    asking = {(PIPE_NAME,): "/dev/shm/seatrial-ask-"} if job.framework.torch else {}
    unset = (pair for pair in (_FLIGHT_RECORDER | asking).items() if written.isdisjoint(pair[0]))
    settings = {name: value for names, value in unset for name in names}
    if written.isdisjoint(DUMP_NAMES):
        # Naming the frames takes seconds, and nobody sees those of a dump that goes with its pod.
        settings["TORCH_INCLUDE_STACK_TRACE"] = "0"
    return settings


def _uses_nvlink(launch: Launch, platform: Platform) -> bool:
    by_default = platform.mnnvl or bool(launch.compute_domain)
    return launch.pods > 1 and (by_default if launch.mnnvl is None else launch.mnnvl)


def _field(path: str) -> Json:
    return {"valueFrom": {"fieldRef": {"fieldPath": path}}}


def resources(job: Job, devices: Devices) -> dict[str, dict[str, str]]:
    requests, limits = (job.resources.requests, job.resources.limits) if job.resources else ({}, {})
    ours = {name: str(count) for name, count in devices.resources.items()}
    # Kubernetes refuses a device whose request and limit differ.
    written = {name: count for name, count in (requests | limits).items() if "/" in name}
    return {"requests": ours | requests | written, "limits": ours | limits | written}


def adds_ipc_lock(job: Job, launch: Launch, devices: Devices) -> bool:
    """RDMA locks more memory than most runtimes allow. A spec that drops it has its way."""
    written = job.security_context or {}
    if not (launch.may_add_ipc_lock and devices.has_rdma) or written.get("privileged"):
        return False
    capabilities = written.get("capabilities", {})
    # What is malformed is left as it is, for the API server to refuse by name.
    return isinstance(capabilities, dict) and all(
        isinstance(names, list) and _IPC_LOCK not in names and "ALL" not in names
        for names in capabilities.values()
    )


def _security_context(job: Job, launch: Launch, devices: Devices) -> Json | None:
    if not adds_ipc_lock(job, launch, devices):
        return job.security_context
    written = job.security_context or {}
    capabilities = written.get("capabilities", {})
    added = [*capabilities.get("add", ()), _IPC_LOCK]
    return written | {"capabilities": capabilities | {"add": added}}


def _volumes(job: Job, launch: Launch, devices: Devices) -> dict[str, Json]:
    """By where each is mounted. A mount in the spec takes the place of ours."""
    sources: dict[str, Json] = {"/dev/shm": {"emptyDir": {"medium": "Memory"}}}
    if not job.framework.exec:
        files = [{"key": name, "path": name} for name in (*SCRIPTS, "nodes")]
        sources[_START] = {"secret": {"secretName": launch.name, "items": files}}
    if job.config:
        existing = job.config.config_map_ref
        name = existing.name if existing else f"{launch.name}-config"
        sources["/config"] = {"configMap": {"name": name, "defaultMode": 0o755}}
    if job.checkpoint:
        claim = launch.checkpoint_claim or launch.name
        sources[CHECKPOINTS] = {"persistentVolumeClaim": {"claimName": claim}}
    names = {path: "start" if path == _START else path.rpartition("/")[2] for path in sources}
    volumes = {path: {"name": OWN_PREFIX + names[path], **sources[path]} for path in sources}
    volumes |= devices.host_volumes
    taken = {mount["mountPath"].rstrip("/") for mount in job.volume_mounts}
    return {path: volume for path, volume in volumes.items() if path not in taken}
