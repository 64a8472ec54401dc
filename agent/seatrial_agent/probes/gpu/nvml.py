"""Runs the NVML child against a deadline, since no NVML call has a timeout of its own."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import psutil

from seatrial_agent.probes.host import sees_host_processes
from seatrial_catalog.readers.gpu.facts import GpuFacts, GpuProcess, GpuReading

_CHILD = Path(__file__).with_name("nvml_child.py")
_INFOROM_SECONDS = 3600
"""Validating it reads the GPU's flash, which is too slow for every sweep."""
_MOST_UNKILLABLE = 16


class NvmlReader:
    def __init__(self, deadline_seconds: float, visible: Sequence[str] | None = None) -> None:
        """With `visible`, it keeps to the GPUs with those indexes or beginnings of UUIDs."""
        self._only = [] if visible is None else [f"--visible={','.join(visible)}"]
        self._deadline = deadline_seconds
        self._unreaped: list[subprocess.Popen[bytes]] = []
        self._inforom_due = 0.0
        self._corrupt: dict[str | None, bool] = {}

    async def read(self) -> GpuFacts:
        options = [*self._only]
        if time.monotonic() >= self._inforom_due:
            self._inforom_due = time.monotonic() + _INFOROM_SECONDS
            options.append("--inforom")
        facts = await self._collect(*options)
        gpus = {gpu.index: gpu for gpu in facts.gpus}
        silent = [gpu.index for gpu in facts.gpus if gpu.hung]
        if len(silent) > 1:
            # One GPU's call may hold a lock of the library that the others were waiting for.
            for alone in await asyncio.gather(*(self._collect(str(index)) for index in silent)):
                gpus.update((gpu.index, gpu) for gpu in alone.gpus if not gpu.hung)
        return facts.model_copy(update={"gpus": tuple(map(self._complete, gpus.values()))})

    async def samples(self) -> AsyncGenerator[GpuReading]:
        async with aclosing(self._run("sample", *self._only)) as messages:
            async for message in messages:
                if "gpu" in message:
                    yield GpuReading.model_validate(message["gpu"])

    async def _collect(self, *options: str) -> GpuFacts:
        header: dict[str, Any] = {}
        readings: dict[int, GpuReading] = {}
        timed_out = False
        try:
            async with (
                asyncio.timeout(self._deadline),
                aclosing(self._run("read", *options)) as lines,
            ):
                async for message in lines:
                    if "gpu" in message:
                        reading = GpuReading.model_validate(message["gpu"])
                        readings[reading.index] = reading
                    else:
                        header = message
        except TimeoutError:
            timed_out = True
        gpus = [
            readings.get(n) or GpuReading(index=n, hung=True) for n in header.get("indexes", ())
        ]
        listed = header.get("count") if self._only else None
        if not timed_out and (not header or any(gpu.hung for gpu in gpus if gpu.index in readings)):
            answered = tuple(gpu for gpu in gpus if not gpu.hung)
            crash = "The process that reads NVML died before it had finished."
            return GpuFacts(driver=header.get("driver"), crash=crash, gpus=answered, listed=listed)
        return GpuFacts(
            driver=header.get("driver"),
            error=header.get("error"),
            hung=not header,
            gpus=tuple(gpus),
            listed=listed,
        )

    async def _run(self, *arguments: str) -> AsyncGenerator[dict[str, Any]]:
        self._unreaped = [child for child in self._unreaped if child.poll() is None]
        if len(self._unreaped) >= _MOST_UNKILLABLE:
            raise TimeoutError
        # asyncio's own subprocess waits for its child, and one stuck in the driver never ends.
        child = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-P", _CHILD, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        lines, pipe = asyncio.StreamReader(limit=1 << 20), None
        try:
            pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(lines), child.stdout
            )
            async for line in lines:
                # The library itself prints to stdout when it is only the toolkit's stub.
                if line.startswith(b'{"') and line.endswith(b"\n"):
                    yield json.loads(line)
        finally:
            child.kill()
            self._unreaped.append(child)
            if pipe:
                pipe.close()
            await _reap(child)

    def _complete(self, gpu: GpuReading) -> GpuReading:
        if gpu.inforom_corrupt is not None:
            self._corrupt[gpu.uuid] = gpu.inforom_corrupt
        processes = tuple(filter(None, (_identify(process.pid) for process in gpu.processes)))
        return gpu.model_copy(
            update={"inforom_corrupt": self._corrupt.get(gpu.uuid), "processes": processes}
        )


async def _reap(child: subprocess.Popen[bytes]) -> None:
    """Give a killed child a moment. One that needs longer is left to a thread."""
    try:
        for _ in range(50):
            if child.poll() is not None:
                return
            await asyncio.sleep(0.002)
    finally:
        if child.poll() is None:
            threading.Thread(target=child.wait, daemon=True).start()


def _identify(pid: int) -> GpuProcess | None:
    """Whose process this is, or None if it has ended since NVML listed it."""
    on_host = sees_host_processes()
    with suppress(psutil.AccessDenied):
        try:
            process = psutil.Process(pid)
            if os.getpid() in _lineage(process):
                return GpuProcess(pid=pid, owner="agent")
            if on_host:
                return GpuProcess(pid=pid, owner="other", name=process.name())
        except psutil.NoSuchProcess:
            if on_host:
                return None
    return GpuProcess(pid=pid, owner="unseen")


def _lineage(process: psutil.Process | None) -> Iterator[int]:
    """One at a time, since hidepid may refuse a look at the agent's own ancestors."""
    while process:
        yield process.pid
        process = process.parent()
