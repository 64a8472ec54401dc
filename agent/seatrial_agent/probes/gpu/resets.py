"""Tells a GPU reset that took place from one that nvidia-smi refused. It reads no hardware."""

from collections.abc import Sequence
from dataclasses import dataclass

from seatrial_agent.probes.gpu.maintenance import MaintenanceSign
from seatrial_catalog.readers.gpu.facts import GpuReading

_LEAST_SECONDS = 1.5
"""A reset takes several. A refusal comes at once."""


@dataclass
class _Attempt:
    gpus: tuple[str, ...]
    cursor: int
    """Where the kernel log stood as it began. An Xid after that is the reset failing."""
    began: float
    seen_at: float


class ResetWatch:
    def __init__(self) -> None:
        self._attempts: list[_Attempt] = []
        self._is_running = False
        self._noted_at = 0.0

    def note(self, sign: MaintenanceSign | None, cursor: int, now: float) -> None:
        """`now` is when the sign was read. A slow sweep may bring one that is out of date."""
        if now < self._noted_at:
            return
        self._noted_at = now
        gpus = sign.resets if sign else None
        if gpus is not None and self._is_running and self._attempts[-1].gpus == gpus:
            self._attempts[-1].seen_at = now
        elif gpus is not None:
            self._attempts.append(_Attempt(gpus, cursor, now, now))
        self._is_running = gpus is not None

    def finished(self, before: Sequence[GpuReading], after: Sequence[GpuReading]) -> dict[str, int]:
        """The log's cursor for each GPU that was reset between these readings, by its address."""
        if self._is_running or not after:
            return {}
        attempts, self._attempts = self._attempts, []
        # No process survives a reset, and nvidia-smi refuses a GPU that has one.
        held = {(gpu.pci_address, one.pid) for gpu in before for one in gpu.processes}
        return {
            gpu.pci_address: attempt.cursor
            for attempt in attempts
            if attempt.seen_at - attempt.began >= _LEAST_SECONDS
            for gpu in after
            if gpu.pci_address and (not attempt.gpus or any(_is(gpu, one) for one in attempt.gpus))
            if not any((gpu.pci_address, one.pid) in held for one in gpu.processes)
        }


def _is(gpu: GpuReading, name: str) -> bool:
    # nvidia-smi writes an address with a domain of eight digits, and takes one without any.
    address, name = gpu.pci_address or "", name.strip()
    is_address = ":" in name and (name.lower().endswith(address) or address.endswith(name.lower()))
    return is_address or name in (str(gpu.index), gpu.uuid, gpu.serial)
