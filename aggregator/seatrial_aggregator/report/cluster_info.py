"""What was detected in a cluster, and what is missing or mismatched, before anything runs. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from seatrial_aggregator.model.listings import NodeSummary
from seatrial_aggregator.topology.labels import DEFAULT_KEYS, ZONE_KEY
from seatrial_catalog.hardware.platforms.detect import PLATFORM_LABEL, architecture_of
from seatrial_catalog.results.findings import Finding, Status
from seatrial_common.model import Document

_PRODUCT, _COUNT = "nvidia.com/gpu.product", "nvidia.com/gpu.count"
_LEAST_DRIVER = {"11": 450, "12": 525, "13": 580}
"""For each major version of CUDA, by NVIDIA's table of minor-version compatibility."""

_Problem = tuple[Status, str, str]


class ClusterFinding(Finding):
    nodes: tuple[str, ...] = ()


class ClusterInfo(Document):
    status: Status
    gpu_nodes: int
    connected_agents: int
    detected: dict[str, dict[str, int]]
    """For each subject, how many nodes have each value."""
    findings: tuple[ClusterFinding, ...]


def describe_cluster(nodes: Sequence[NodeSummary], no_aggregator: str | None = None) -> ClusterInfo:
    alike: dict[_Problem, list[str]] = defaultdict(list)
    if no_aggregator:
        alike[Status.FAIL, "NoAggregator", no_aggregator[0].upper() + no_aggregator[1:]] = []
    if not nodes:
        alike[Status.FAIL, "NoGpuNodes", "No node has GPUs or an agent."] = []
    for node in nodes:
        for problem in (*_of_labels(node), *(() if no_aggregator else _of_agent(node))):
            alike[problem].append(node.name)
    detected = _detected(nodes)
    if len(detected.get("agentVersion", ())) > 1:
        alike[Status.WARN, "MixedAgents", "The agents have different versions."] = []
    if len(detected.get("platform", ())) > 1:
        advice = f"so no Job can span them. If that is wrong, label them all {PLATFORM_LABEL}=NAME."
        alike[Status.WARN, "MixedPlatforms", f"The nodes are on different platforms, {advice}"] = []
    findings = [
        ClusterFinding(status=status, code=code, message=message, nodes=tuple(names))
        for (status, code, message), names in alike.items()
    ]
    findings.sort(key=lambda finding: finding.status is not Status.FAIL)
    return ClusterInfo(
        status=findings[0].status if findings else Status.PASS,
        gpu_nodes=len(nodes),
        connected_agents=sum(node.connected for node in nodes),
        detected=detected,
        findings=tuple(findings),
    )


def _detected(nodes: Sequence[NodeSummary]) -> dict[str, dict[str, int]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for node in nodes:
        software = node.software or {}
        facts: dict[str, Sequence[str | None]] = {
            "platform": [node.labels.get(PLATFORM_LABEL)],
            "gpu": [node.labels.get(_PRODUCT)],
            "gpuArchitecture": [architecture_of(node.labels.get(_PRODUCT))],
            "hardware": [node.hardware],
            "device": [node.device],
            "fabric": [node.fabric],
            "driver": [node.driver],
            "torch": [software.get("torch")],
            "cuda": [software.get("cuda")],
            "ncclPlugin": [software.get("ncclPlugin")],
            "agentVersion": [node.agent_version],
            "zone": [node.labels.get(ZONE_KEY)],
            "topologyKey": [key for key in DEFAULT_KEYS if key in node.labels],
        }
        for subject, values in facts.items():
            counts[subject].update(filter(None, values))
    return {subject: dict(values.most_common()) for subject, values in counts.items() if values}


def _of_labels(node: NodeSummary) -> Iterator[_Problem]:
    if not node.domains and not any(key in node.labels for key in DEFAULT_KEYS):
        yield (
            Status.WARN,
            "NoTopology",
            "Its rack is not known, so a faulty uplink cannot be located. Label it "
            "seatrial.dev/rack, or give the aggregator --topology-key or --topology.",
        )
    labelled = node.labels.get(_COUNT, "")
    partitioned = "MIG" in node.labels.get(_PRODUCT, "")
    if node.gpus and labelled.isdigit() and int(labelled) != node.gpus and not partitioned:
        yield (
            Status.WARN,
            "GpuCountMismatch",
            f"{_COUNT} is {labelled}; the agent sees {node.gpus}.",
        )


def _of_agent(node: NodeSummary) -> Iterator[_Problem]:
    if not node.connected:
        yield Status.FAIL, "NoAgent", f"It would be untested: {node.reason}."
        return
    if node.busy:
        yield Status.WARN, "Busy", "A tenant is using it, so a run would skip it or wait."
    if any(finding.status in (Status.FAIL, Status.UNKNOWN) for finding in node.findings):
        yield Status.WARN, "ProbeFindings", "Its probes keep it from passing. See: seatrial nodes"
    if node.imex is False:
        yield (
            Status.WARN,
            "NoHostImex",
            "Its host runs no IMEX, so only Jobs that claim a ComputeDomain can test its "
            "multi-node NVLink. That needs NVIDIA's DRA driver.",
        )
    software = node.software or {}
    if node.device != "simulated" and "torch" not in software:
        yield Status.FAIL, "NoTorch", "Its agent has no torch. Install seatrial[torch]."
    elif node.device == "gpu":
        yield from _of_cuda(node, software.get("cuda"))
        yield from _of_network(node, software)


def _of_cuda(node: NodeSummary, cuda: str | None) -> Iterator[_Problem]:
    if node.gpus == 0:
        yield (
            Status.FAIL,
            "NoGpuVisible",
            "Its agent sees no GPU. Check the driver and the runtime.",
        )
    if not cuda:
        yield Status.FAIL, "TorchWithoutCuda", "Its agent's torch was built without CUDA."
        return
    least, branch = (
        _LEAST_DRIVER.get(cuda.partition(".")[0], 0),
        (node.driver or "").partition(".")[0],
    )
    if branch.isdigit() and int(branch) < least:
        yield (
            Status.FAIL,
            "DriverTooOld",
            f"Driver {node.driver} cannot run CUDA {cuda}, which needs {least} or later. Upgrade "
            "it, or use an agent image built for an older CUDA.",
        )


def _of_network(node: NodeSummary, software: dict[str, str]) -> Iterator[_Problem]:
    fallback = "so NCCL would fall back to TCP"
    if not node.fabric:
        yield Status.WARN, "NoRdma", "It has no RDMA port in use, so collectives would run on TCP."
    elif "rdmaDevices" not in software:
        yield Status.FAIL, "NoRdmaDevices", f"Its agent does not see /dev/infiniband, {fallback}."
    elif "verbs" not in software:
        yield Status.FAIL, "NoVerbsLibrary", f"Its agent has no libibverbs, {fallback}."
    if node.fabric == "efa" and software.get("ncclPlugin", "none") == "none":
        yield (
            Status.FAIL,
            "NoNetworkPlugin",
            f"EFA needs aws-ofi-nccl, and its agent has it off or missing, {fallback}. Use the efa "
            "overlay.",
        )
