"""What the lab is compared with: launching afresh, and plain bisection. Both are our own code."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.netlab.layout import ONE_RAIL, Host
from benchmarks.netlab.network import Network
from seatrial_catalog.spec.collectives import Collective

_RANK = str(Path(__file__).with_name("fresh_rank.py"))
_PORTS = itertools.count(28000)
_IDEAL_THRESHOLD_GBPS = 0.75 * ONE_RAIL.mbits / 8000
"""Midway between a healthy link and a half-speed one. Seatrial is given no such help."""

Group = Sequence[Host]


def torchrun_start_seconds(net: Network) -> float:
    """From the command until all eight ranks have joined their group."""
    began = time.monotonic()
    (reports,) = _launch(net, [net.layout.hosts], torchrun=True)
    return max(report["runningAt"] for report in reports) - began


def bisect(net: Network, *, torchrun: bool) -> set[str]:
    """Halve each failing group down to pairs, then try each suspect beside a healthy host."""

    def failing(groups: list[Group]) -> list[Group]:
        results = zip(groups, _launch(net, groups, "measure", torchrun=torchrun), strict=True)
        return [group for group, reports in results if _bus_gbps(reports) < _IDEAL_THRESHOLD_GBPS]

    groups = failing([net.layout.hosts])
    while groups and len(groups[0]) > 2:
        middle = len(groups[0]) // 2
        groups = failing([half for group in groups for half in (group[:middle], group[middle:])])
    suspects = [host for group in groups for host in group]
    healthy = [host for host in net.layout.hosts if host not in suspects]
    return {pair[0].name for pair in failing(list(zip(suspects, healthy, strict=False)))}


def _bus_gbps(reports: list[dict[str, float]]) -> float:
    mean_time = fmean(1 / report["algBandwidthGBps"] for report in reports)
    return Collective.ALL_REDUCE.bus_factor(len(reports)) / mean_time


def _launch(
    net: Network, groups: list[Group], *arguments: str, torchrun: bool
) -> list[list[dict[str, float]]]:
    started = [_start(net, group, arguments, torchrun) for group in groups]
    try:
        return [
            [json.loads(rank.communicate(timeout=180)[0]) for rank in ranks] for ranks in started
        ]
    finally:
        for rank in itertools.chain(*started):
            rank.terminate()
            rank.wait()


def _start(
    net: Network, group: Group, arguments: Sequence[str], torchrun: bool
) -> list[subprocess.Popen[bytes]]:
    address, port, ranks = group[0].address(0), str(next(_PORTS)), []
    for rank, host in enumerate(group):
        env = os.environ | {"GLOO_SOCKET_IFNAME": "data0", "OMP_NUM_THREADS": "1"}
        launcher = []
        if torchrun:
            launcher = [
                "-m",
                "torch.distributed.run",
                f"--nnodes={len(group)}",
                f"--node-rank={rank}",
            ]
            launcher += [f"--master-addr={address}", f"--master-port={port}"]
        else:
            env |= {"MASTER_ADDR": address, "MASTER_PORT": port}
            env |= {"RANK": str(rank), "WORLD_SIZE": str(len(group))}
        command = [*net.inside(host), sys.executable, *launcher, _RANK, *arguments]
        ranks.append(
            subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        )
    return ranks
