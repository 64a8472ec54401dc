"""perftest's command line for one rail, in a form that releases from 4.5 on all take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from seatrial_agent.executor import SetupError
from seatrial_agent.probes import sysfs
from seatrial_agent.probes.network.reader import is_soft_roce, read_gids
from seatrial_agent.workers.job import RankJob
from seatrial_catalog.results.health import Gpu, Rail
from seatrial_catalog.spec.workloads import RdmaTest

DEVICES = Path("/sys/class/infiniband")
"""Not the agent's --sysfs, which may be a copy: perftest uses the running kernel's devices."""
_MARGIN_SECONDS = 1
"""Not timed, at each end of a run, while queues fill and the other rails start or stop."""
_ACK_TIMEOUT, _SOFT_ROCE_ACK_TIMEOUT = 18, 22
"""Exponents, for 1 s and 17 s. rxe can resend when its timer ends, though nothing was lost."""
_SOFT_ROCE_QUEUE_BYTES = 256 << 10
"""rxe sends all that is queued before it lets perftest exit, which takes minutes on a slow link."""
_MOST_QUEUED_WRITES = 128
_LAST_PORT = 65535

Memory = tuple[str, ...]
"""The flags that choose where the buffer lies. There are none for the host's memory."""


@dataclass(frozen=True)
class RailCommand:
    rail: Rail
    gpu: Gpu | None
    numa_node: int | None
    gpu_memories: tuple[Memory, ...]
    """The ways to give the NIC the GPU's memory, in the order to try them."""
    flags: tuple[str, ...]
    server: tuple[str, ...]
    """Its address, for the client."""

    def arguments(self, memory: Memory, *, back: bool) -> list[str]:
        """The client sends unless it is told otherwise, and the first node is the server."""
        return [*self.flags, *memory, *([] if back else ["--reversed"]), *self.server]


def run_seconds(test: RdmaTest) -> int:
    return math.ceil(test.duration) + 2 * _MARGIN_SECONDS


def rail_command(job: RankJob, number: int, usage: str) -> RailCommand:
    """`usage` is what `--help` printed. A flag that perftest does not know stops it."""
    test, rail, place = job.assignment.workload.rdma, job.rails[number], job.assignment.rendezvous
    assert test is not None
    port = place.port + (number if job.assignment.rail is None else 0)
    if port > _LAST_PORT:
        raise SetupError(f"rail {number} would need port {port}. Lower --rendezvous-ports.")
    flags: list[object] = ["-d", rail.nic, "-i", rail.port, "-p", port, "-s", test.size_bytes]
    is_soft = is_soft_roce(DEVICES / rail.nic)
    flags += ["-D", run_seconds(test), "-f", _MARGIN_SECONDS, "-F"]
    flags += ["-u", _SOFT_ROCE_ACK_TIMEOUT if is_soft else _ACK_TIMEOUT]
    if test.test == "bandwidth":
        flags += ["-q", test.queue_pairs, "--report_gbits"]
        if is_soft:
            depth = _SOFT_ROCE_QUEUE_BYTES // (test.size_bytes * test.queue_pairs)
            flags += ["-t", min(max(depth, 2), _MOST_QUEUED_WRITES)]
    flags += _fabric_flags(job, rail)
    if ":" in place.address:
        if "--ipv6-addr" not in usage:
            raise SetupError("its perftest is too old for a node's IPv6 address. Upgrade it.")
        flags.append("--ipv6-addr")
    # Older releases list --source_ip instead, but take it for a raw Ethernet flag of that name.
    if job.rank == 0 and "--bind_source_ip" in usage:
        flags.append(f"--bind_source_ip={place.address}")
    gpu = next((gpu for gpu in job.gpus if gpu.index == rail.gpu_index), None)
    return RailCommand(
        rail=rail,
        gpu=gpu,
        numa_node=sysfs.integer(DEVICES / rail.nic / "device/numa_node"),
        gpu_memories=_gpu_memories(job.env, usage) if gpu and test.test == "bandwidth" else (),
        flags=tuple(map(str, flags)),
        server=(place.address,) if job.rank else (),
    )


def _fabric_flags(job: RankJob, rail: Rail) -> list[object]:
    if job.fabric == "efa":
        # EFA has no reliable connections, addresses by its one GID, and takes no write inline.
        return ["-c", "SRD", "-x", 0, "-I", 0]
    flags: list[object] = []
    if (level := _setting(job.env, "NCCL_IB_SL", most=15)) is not None:
        flags += ["-S", level]
    if job.fabric == "roce":
        if (
            index := _gid_index(rail, _setting(job.env, "NCCL_IB_GID_INDEX", most=255))
        ) is not None:
            flags += ["-x", index]
        if (traffic_class := _setting(job.env, "NCCL_IB_TC", most=255)) is not None:
            flags.append(f"--tclass={traffic_class}")
    return flags


def _setting(env: Mapping[str, str], name: str, *, most: int) -> int | None:
    """As for NCCL, it may be hexadecimal, and -1 leaves the choice open."""
    text = env.get(name) or "-1"
    try:
        value = int(text, 16 if text.lower().startswith("0x") else 10)
    except ValueError:
        value = most + 1
    if not -1 <= value <= most:
        raise SetupError(f"{name} is {text!r}, and must be a number from 0 to {most}.")
    return None if value < 0 else value


def _gid_index(rail: Rail, asked: int | None) -> int | None:
    gids = read_gids(DEVICES / rail.nic / f"ports/{rail.port}")
    if gids is None:
        return asked
    if asked is not None:
        # perftest would fail just as it does for a partner that cannot be reached.
        if asked not in gids:
            raise SetupError(f"{rail.nic} has no GID {asked}. Check NCCL_IB_GID_INDEX.")
        return asked
    usable = [index for index, gid in gids.items() if gid.roce_v2 and gid.is_assigned]
    if not usable:
        raise SetupError(f"{rail.nic} has no RoCE v2 GID. Give its interface an IP address.")
    # IPv4 first, as NCCL has it.
    return min(usable, key=lambda index: (":" in gids[index].address, index))


def _gpu_memories(env: Mapping[str, str], usage: str) -> tuple[Memory, ...]:
    """DMA-BUF and then nvidia-peermem, as NCCL tries them. The rail's is the only GPU in sight."""
    if "--use_cuda=" not in usage:
        return ()
    by_peermem = ("--use_cuda=0",)
    if "--use_cuda_dmabuf" in usage and env.get("NCCL_DMABUF_ENABLE") != "0":
        return (*by_peermem, "--use_cuda_dmabuf"), by_peermem
    return (by_peermem,)
