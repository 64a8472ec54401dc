"""Runs one probe's read, so that a probe that breaks or hangs gives a finding and no error."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from seatrial_agent.probes.network.facts import NetworkFacts
from seatrial_agent.probes.source import ProbeRun
from seatrial_catalog.readers.gpu.facts import GpuFacts
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import PartFindings

T = TypeVar("T")

log = logging.getLogger(__name__)


async def guarded(
    probe: str, read: Callable[[], Awaitable[T]], broken: list[Finding]
) -> tuple[T | None, ProbeRun]:
    began, facts, why = time.monotonic(), None, None
    try:
        facts = await read()
    except TimeoutError:
        why = "did not answer in time"
    except Exception as error:
        log.debug("The %s probe raised an error.", probe, exc_info=True)
        why = f"stopped with an error: {error!r:.200}"
    if why:
        broken.append(PartFindings.of("Probe", probe).unknown("ProbeFailed", f"The probe {why}."))
    return facts, ProbeRun(_could_read(facts), time.monotonic() - began)


def _could_read(facts: object) -> bool:
    if isinstance(facts, GpuFacts):
        return facts.error is None and not facts.hung and not facts.crash
    if isinstance(facts, NetworkFacts):
        return not facts.netlink_error
    return facts is not None
