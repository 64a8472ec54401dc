"""`seatrial check`: judge this host, with no aggregator."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.options.groups import with_options
from seatrial.options.probes import ProbeOptions
from seatrial.output import EXIT_FOR_STATUS, Format, FormatOption, show, show_json

if TYPE_CHECKING:
    from seatrial_agent.probes.settings import ProbeSettings
    from seatrial_catalog.results.health import NodeHealth

_SUBJECTS = {
    "gpu": "GPUs",
    "kernel-log": "The kernel log",
    "network": "The network",
    "host": "GPUDirect settings",
    "disks": "Disks",
    "nvme": "NVMe drives",
    "memory": "The host's memory",
    "clock": "The clock",
    "cpu": "The CPU governor",
    "mounts": "Mounts",
    "site": "Site checks",
}


@with_options(probes=ProbeOptions)
def check(
    probes: ProbeOptions,
    preflight: Annotated[
        bool,
        typer.Option(
            "--preflight",
            help="Run as NVSentinel's init container: send it the result, and use its exit codes.",
        ),
    ] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Check this host's GPUs, kernel log, network and disks, without putting load on them.

    \b
    Examples:
      seatrial check
      seatrial check --expect-ports 8x400 -o json
      seatrial check --disk /tmp
    """
    import asyncio
    import json
    import os
    from dataclasses import replace

    from seatrial_agent.probes.monitor import open_monitor
    from seatrial_agent.probes.privileges import is_root
    from seatrial_agent.probes.sysfs import is_live
    from seatrial_aggregator.report.text.check import check_lines
    from seatrial_catalog.results.findings import overall

    settings = probes.settings(
        some_gpus=preflight,
        visible_gpus=None if preflight else os.environ.get("CUDA_VISIBLE_DEVICES"),
        in_job=not preflight and bool(os.environ.get("SLURM_JOB_ID")) and not is_root(),
    )
    if probes.settle_time is None and not is_live(probes.sysfs):
        # A copy of a sysfs tree never changes, and this host's boot says nothing of it.
        settings = replace(settings, settle_seconds=0)
    contract = None
    if preflight:
        from seatrial.preflight import Preflight

        contract = Preflight(os.environ, settings.device)
    skipped = _skipped(settings)
    monitor = open_monitor(replace(settings, disabled=settings.disabled.union(skipped)))
    health = asyncio.run(monitor.confirmed_sweep())
    status, gaps = overall(health.findings), _gaps(health, skipped)
    if output is Format.JSON:
        document = {"schemaVersion": 1, "status": status, "device": settings.device}
        fields = health.model_dump(mode="json", exclude_none=True)
        # As in `analyze`, a finding about no part has an entity of null.
        fields["findings"] = [finding.model_dump(mode="json") for finding in health.findings]
        show_json(json.dumps({**document, "notMeasured": gaps, **fields}, indent=2))
    else:
        show(check_lines(health, status, gaps))
    raise typer.Exit(contract.conclude(health) if contract else EXIT_FOR_STATUS[status])


def _skipped(settings: "ProbeSettings") -> dict[str, str]:
    """The probes that will not run, and why."""
    from seatrial_agent.probes.sysfs import is_live

    skipped = {}
    if settings.device == "cpu":
        skipped = dict.fromkeys(["gpu", "kernel-log"], "the device is cpu")
    elif not is_live(settings.sysfs) and not _has_nvml():
        why = "--sysfs is a copy of another host's tree, and this host has no NVIDIA driver"
        skipped["gpu"] = why
        if settings.kmsg == Path("/dev/kmsg"):
            skipped["kernel-log"] = why
    return skipped | dict.fromkeys(sorted(settings.disabled), "its probe is disabled")


def _has_nvml() -> bool:
    import ctypes

    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def _gaps(health: "NodeHealth", skipped: dict[str, str]) -> list[str]:
    gaps = [f"{_SUBJECTS.get(probe, probe)}: {why}." for probe, why in skipped.items()]
    inventory = health.inventory
    if health.gpus_left_out:
        gaps.append(f"GPUs outside CUDA_VISIBLE_DEVICES: {', '.join(health.gpus_left_out)}.")
    elif inventory.share_of:
        others = inventory.share_of - len(inventory.gpus)
        gaps.append(f"GPUs outside CUDA_VISIBLE_DEVICES: {others} of {inventory.share_of}.")
    if any(finding.code == "KernelLogUnreadable" for finding in health.findings):
        gaps.append("Xids: the kernel log could not be read.")
    if inventory.ports == () and not inventory.expected_ports:
        gaps.append("RDMA ports: none is in use, and none was expected.")
    return [
        *gaps,
        "Bandwidth, rising errors and faults under load: run a certification to test these.",
    ]
