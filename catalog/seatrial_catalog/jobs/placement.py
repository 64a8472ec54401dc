"""The parts of a pod that the scheduler reads."""

from collections.abc import Sequence

from seatrial_catalog.jobs.kubernetes import Json
from seatrial_catalog.jobs.launch import JOB_LABEL, Launch
from seatrial_catalog.spec import Taint

_OF_GPU_NODES = (
    Taint(key="nvidia.com/gpu", effect="NoSchedule"),
    Taint(key="kubernetes.io/arch", effect="NoSchedule"),
)
_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def placement(launch: Launch) -> Json:
    """Never `nodeName`, which would bypass quotas, queues and gangs."""
    apart = {
        "labelSelector": {"matchLabels": {JOB_LABEL: launch.name}},
        "topologyKey": "kubernetes.io/hostname",
    }
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity: Json = {"podAntiAffinity": {required: [apart]}}
    if terms := _terms(launch):
        affinity["nodeAffinity"] = {required: {"nodeSelectorTerms": terms}}
    # A node is often cordoned because it is to be tested. The scheduler's own pick must not be.
    taints = (*_OF_GPU_NODES, *([_CORDON] if launch.nodes else []), *launch.target.taint_selectors)
    return {
        "affinity": affinity,
        "nodeSelector": {} if launch.nodes else launch.target.node_selector,
        "tolerations": [_toleration(taint) for taint in dict.fromkeys(taints)],
    }


def _terms(launch: Launch) -> list[Json]:
    if launch.nodes:
        return _named(launch.nodes)
    wanted = launch.target.match_expressions
    expressions = [one.model_dump(mode="json", exclude_defaults=True) for one in wanted]
    shared = {"matchExpressions": expressions} if expressions else {}
    return [shared | term for term in _named(launch.target.node_names)] or [shared] * bool(shared)


def _named(nodes: Sequence[str]) -> list[Json]:
    # A field selector takes one value. The hostname label takes many, but need not be the name.
    return [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        for name in nodes
    ]


def _toleration(taint: Taint) -> Json:
    parts = {name: value for name, value in taint if value}
    return {**parts, "operator": "Equal" if taint.value else "Exists"}
