"""Decides whether someone else is using the GPUs."""

from collections.abc import Collection, Sequence

from seatrial_catalog.readers.gpu.facts import GpuProcess, GpuReading

# A trial's DCGM diagnostic runs under DCGM's own daemon, and so is no descendant of the agent.
_DIAGNOSTICS = ("nvvs", "nvbandwidth", "BwChecker")


def holds_memory(gpu: GpuReading) -> bool:
    """More than the driver reserves for itself, with no process to show for it."""
    used, total = gpu.memory_used_mib or 0, gpu.memory_total_mib or 0
    return not gpu.processes and used > max(2048, total // 10)


class Tenants:
    def __init__(self) -> None:
        self._known: set[int] = set()

    def busy(
        self, gpus: Sequence[GpuReading], *, in_trial: bool, kept: Collection[int]
    ) -> str | None:
        """Outside the host's PID namespace, what appears during a trial is taken for its worker.

        Between trials, so is one such process on each GPU of `kept`, where a worker is waiting.
        """
        others = {gpu.index: self._without_kept_worker(gpu, gpu.index in kept) for gpu in gpus}
        if not in_trial:
            self._known = {process.pid for each in others.values() for process in each}
        for gpu in gpus:
            for process in others[gpu.index]:
                if self._is_tenant(process, in_trial):
                    name = f" ({process.name})" if process.name else ""
                    return f"Process {process.pid}{name} is using GPU {gpu.index}."
            if not in_trial and holds_memory(gpu) and gpu.utilization:
                return f"A process that the agent cannot see is using GPU {gpu.index}."
        return None

    def _without_kept_worker(self, gpu: GpuReading, has_one: bool) -> Sequence[GpuProcess]:
        if not has_one or any(process.owner == "agent" for process in gpu.processes):
            return gpu.processes
        new = (p for p in gpu.processes if p.owner == "unseen" and p.pid not in self._known)
        worker = next(new, None)
        return [process for process in gpu.processes if process is not worker]

    def _is_tenant(self, process: GpuProcess, in_trial: bool) -> bool:
        if process.owner == "agent":
            return False
        may_be_ours = process.owner == "unseen" or (process.name or "").startswith(_DIAGNOSTICS)
        return not (in_trial and may_be_ours and process.pid not in self._known)
