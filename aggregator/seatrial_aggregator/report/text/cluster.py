"""`cluster info`, from its JSON to text."""

import shlex
from collections.abc import Iterator

from seatrial_aggregator.report.cluster_info import ClusterInfo
from seatrial_aggregator.report.text.verdict import finding_lines, names
from seatrial_catalog.hardware.platforms.detect import ON_PREMISES
from seatrial_common.errors import counted, listed
from seatrial_common.layout import paragraph


def cluster_lines(document: str) -> Iterator[str]:
    info = ClusterInfo.model_validate_json(document)
    agents = counted(info.connected_agents, "agent")
    yield f"{counted(info.gpu_nodes, 'GPU node')}, {agents} connected"
    for subject, values in info.detected.items():
        counts = listed((f"{value} ({count})" for value, count in values.items()), most=8)
        yield from paragraph(f"{subject:<15} {counts}", indent=2, hang=16)
    if gpu := next(iter(info.detected.get("gpuArchitecture", ())), None):
        platform = next(iter(info.detected.get("platform", ())), ON_PREMISES)
        flags = ["--platform", platform, "--gpu-arch", gpu]
        yield "To see the NCCL settings and devices for these nodes, run:"
        yield f"  seatrial certification render FILE {shlex.join(flags)}"
    yield ""
    if not info.findings:
        yield "Nothing is missing or mismatched."
    for finding in info.findings:
        yield from finding_lines([finding], indent=0)
        yield from paragraph(names(finding.nodes), indent=8, hang=0)
