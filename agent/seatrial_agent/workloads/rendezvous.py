"""Brings a trial's ranks together in a torch process group."""

import os
import resource
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from seatrial_agent.executor import SetupError
from seatrial_agent.workers import phases
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.rank import StopError
from seatrial_agent.workloads import device as devices
from seatrial_catalog.protocol.hangs import Phase
from seatrial_catalog.protocol.trials import Ending, Rendezvous
from seatrial_common.retrying import BackOff
from seatrial_common.units import format_duration

_RETRY_SECONDS = 0.1
# The agent holds a trial to its time, so all that torch's watchdog has to do is crash at once.
_WATCHDOG = {
    # A mode that aborts NCCL and carries on would leave half-written buffers to the data check.
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "3",
    # Waiting after each operation would change the timings.
    "TORCH_NCCL_BLOCKING_WAIT": "0",
    # For a dump, every rank polls rank 0's store, and an error waits a minute to be raised.
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
    "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "500",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
}


class _OldRendezvousError(Exception):
    """All its ranks have arrived already, so it is that of an attempt which has yet to end."""


def check_backend(device: str) -> None:
    devices.check(device)
    if not (dist.is_nccl_available() if device == "gpu" else dist.is_gloo_available()):
        backend = "NCCL" if device == "gpu" else "gloo"
        raise SetupError(f"torch {torch.__version__} was built without {backend}.")


def meet(job: RankJob, *, patience: float) -> Store:
    """Wait for every rank to arrive. This is where a cut data path shows, and it shows quickly."""
    assignment, place = job.assignment, job.assignment.rendezvous
    deadline = time.monotonic() + patience
    listener = _listen(place) if job.rank == 0 else None
    if listener is None and not _await_listener(place, deadline):
        raise StopError(
            Ending.TIMEOUT,
            f"could not reach rank 0 at {place.address} port {place.port} within "
            f"{format_duration(patience)}",
        )
    server = TCPStore(
        place.address,
        place.port,
        is_master=job.rank == 0,
        timeout=timedelta(seconds=assignment.timeout),
        wait_for_workers=False,
        master_listen_fd=listener,
    )
    # A late rank of another trial that finds this port cannot be taken for one of ours.
    store = PrefixStore(assignment.id.model_dump_json(), server)
    if _count_in(job, store, "arrived") > assignment.world_size:
        raise _OldRendezvousError
    try:
        store.wait(["all arrived"], timedelta(seconds=max(deadline - time.monotonic(), 0.1)))
    except dist.DistError:
        raise StopError(
            Ending.TIMEOUT,
            f"not all {assignment.world_size} ranks arrived within {format_duration(patience)}",
        ) from None
    return store


def meet_again(job: RankJob, *, patience: float) -> Store:
    """After a restart. Rank 0 of the last attempt may not have noticed yet, and still listen."""
    deadline = time.monotonic() + patience
    while (left := deadline - time.monotonic()) > 0:
        with suppress(_OldRendezvousError, dist.DistError):
            try:
                return meet(job, patience=left)
            except StopError as stop:
                if stop.ending is not Ending.TIMEOUT:
                    raise
        time.sleep(_RETRY_SECONDS)
    raise StopError(
        Ending.TIMEOUT,
        f"not all {job.assignment.world_size} ranks restarted within {format_duration(patience)}",
    )


def join(job: RankJob, store: Store, device: torch.device) -> None:
    on_gpu = device.type == "cuda"
    os.environ.update(_WATCHDOG)
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=store,
        rank=job.rank,
        world_size=job.assignment.world_size,
        timeout=timedelta(seconds=job.assignment.timeout),
        device_id=device if on_gpu else None,
    )


def leave(job: RankJob, store: Store) -> None:
    """Return once this rank can exit without breaking another.

    A collective is no good for this. NCCL's kernel can end while its last send is still with the
    proxy thread, or while a peer reads this rank's memory, and an exit then looks like a fault.
    """
    phases.enter(Phase.LEAVING)
    _count_in(job, store, "finished")
    store.wait(["all finished"])
    _count_in(job, store, "left")
    if job.rank == 0:
        store.wait(["all left"])


def disband(device: torch.device) -> None:
    """After `leave`, in a process that will join another group."""
    dist.destroy_process_group()
    # Each group wraps it once more.
    sys.excepthook = sys.__excepthook__
    if device.type == "cuda":
        torch.cuda.empty_cache()


@contextmanager
def own_turn(job: RankJob) -> Iterator[None]:
    """Once all the ranks have come this far, they run the block one at a time."""
    if job.assignment.world_size == 1:
        yield
        return
    store = meet(job, patience=job.assignment.timeout)
    if job.rank:
        store.wait([f"turn {job.rank}"])
    yield
    store.set(f"turn {job.rank + 1}", "")
    leave(job, store)


def _count_in(job: RankJob, store: Store, step: str) -> int:
    if (count := store.add(step, 1)) == job.assignment.world_size:
        store.set(f"all {step}", "")
    return count


def _listen(place: Rendezvous) -> int:
    """Left to itself the store, which has no authentication, would listen on every interface."""
    # It holds a socket for each rank, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    family = socket.AF_INET6 if ":" in place.address else socket.AF_INET
    try:
        address = place.address, place.port
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN).detach()
    except OSError as error:
        # The next attempt gets another port.
        raise StopError(Ending.INCONCLUSIVE, f"cannot host the rendezvous: {error}") from None


def _await_listener(place: Rendezvous, deadline: float) -> bool:
    """torch's own retries start at half a second, which is longer than a warm trial's start."""
    back_off = BackOff(first=0.01, longest=0.5, growth=1.3)
    while (left := deadline - time.monotonic()) > 0:
        try:
            socket.create_connection((place.address, place.port), timeout=left).close()
        except OSError:
            time.sleep(back_off.failed())
        else:
            return True
    return False
