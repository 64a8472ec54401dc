"""What a measurement is, and what it was compared with, in words."""

from seatrial_aggregator.model.report import Measurement
from seatrial_catalog.results.faults import Judge
from seatrial_catalog.spec.storage import split_metric
from seatrial_common.layout import shortened
from seatrial_common.units import format_number

_METRICS = {
    "busBandwidthGBps": "Bus bandwidth in GB/s",
    "algBandwidthGBps": "Algorithm bandwidth in GB/s",
    "avgTFLOPsPerGPU": "TFLOP/s per GPU",
    "memoryBandwidthGBps": "GPU memory bandwidth in GB/s",
    "hostToDeviceGBps": "Copies to a GPU in GB/s",
    "deviceToHostGBps": "Copies from a GPU in GB/s",
    "avgStepTimeSec": "Seconds per step",
    "peerCopyGBps": "Slowest copy between two GPUs in GB/s",
    "rdmaBandwidthGBps": "RDMA writes in GB/s",
    "rdmaLatencyUs": "RDMA latency in microseconds",
    "goodputRatio": "Goodput ratio",
    "storageWriteGBps": "Writes by one node in GB/s",
    "storageReadGBps": "Reads by one node in GB/s",
    "checkpointWriteGBps": "Writes by all nodes at once in GB/s per node",
    "checkpointReadGBps": "Reads by all nodes at once in GB/s per node",
}
PATHS = {None: "", "single-rail": ", one rail", "mnnvl-off": ", no MNNVL"}


def title(one: Measurement) -> str:
    return metric_title(one.metric)


def metric_title(metric: str) -> str:
    base, folder = split_metric(metric)
    if folder:
        return f"{_METRICS[base]}, in {folder},"
    return _METRICS.get(metric, metric)


def reference(one: Measurement) -> str:
    """What it was compared with, and how much worse than that still passes."""
    parts = []
    if one.judge is Judge.THRESHOLDS:
        parts.append(f"Threshold: {shortened(one.source, 300)}")
    elif one.judge is Judge.FLOOR and not one.floor:
        parts.append(f"Floor: {one.source}")
    elif one.judge not in (Judge.PEERS, Judge.FLOOR):
        parts.append(one.source[:1].upper() + one.source[1:])
    if one.expected and one.least and (tolerance := round(abs(1 - one.least / one.expected), 2)):
        parts.append(f"Tolerance {tolerance:.0%}")
    if one.floor:
        path = " for one rail" if one.path == "single-rail" else ""
        parts.append(f"Floor {format_number(one.floor)}{path}, {one.floor_source or one.source}")
    return ". ".join(parts)
