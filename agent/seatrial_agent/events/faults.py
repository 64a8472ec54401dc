"""Which findings are faults, and when a probe has shown one to be gone. All pure."""

from collections.abc import Iterator
from datetime import datetime

from seatrial_agent.probes.source import ProbeOutcome
from seatrial_catalog.results.events import Check, NodeFault
from seatrial_catalog.results.finding_codes import LINKS, NO_PART_AT_FAULT
from seatrial_catalog.results.findings import Finding, NodeAction, Status
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.part_findings import device_of

_REMEDIES = {
    "EccUncorrected": NodeAction.GPU_RESET,
    "GpuResetRequired": NodeAction.GPU_RESET,
    "PageRetirementPending": NodeAction.GPU_RESET,
    "RowRemapPending": NodeAction.GPU_RESET,
    "GpuRepairPending": NodeAction.GPU_RESET,
    "NvlinkDown": NodeAction.GPU_RESET,
    "GpuHung": NodeAction.REBOOT,
    "GpuLost": NodeAction.REBOOT,
    "GpuMissing": NodeAction.REBOOT,
    "SramErrors": NodeAction.REPLACE,
    "MemoryUnrepairable": NodeAction.REPLACE,
    "RowRemapFailed": NodeAction.REPLACE,
    "RowRemapsExhausted": NodeAction.REPLACE,
    "RetiredPagesExhausted": NodeAction.REPLACE,
}
_XIDS = ("Xid", "SXid")
_HIDING = NO_PART_AT_FAULT - {"WrongGpuModel"} | {
    "GpuHung",
    "GpuLost",
    "GpuMissing",
    "GpuResetRequired",
    "GpuUnderpowered",
    "PortMissing",
    # After a reboot, a port that is still down can only be doubted: it might be a spare.
    "PortInDoubt",
}
"""With one of these, the probe cannot see the part's other faults, so they may still be there."""


def faults_in(
    check: Check, outcome: ProbeOutcome, inventory: Inventory, now: datetime
) -> Iterator[NodeFault]:
    gpus = {gpu.pci_address: gpu for gpu in inventory.gpus}
    for finding in outcome.findings:
        if finding.status is not Status.FAIL or finding.code in NO_PART_AT_FAULT:
            continue
        part = device_of(finding.entity)
        gpu = gpus.get(part.value) if part else None
        about = {
            "hardware": inventory.hardware,
            "driver": inventory.driver,
            "gpuUuid": gpu and gpu.uuid,
            "gpuSerial": gpu and gpu.serial,
        }
        yield NodeFault(
            check=check,
            code=finding.code,
            entity=part,
            message=finding.message,
            metadata={name: value for name, value in about.items() if value},
            remedy=outcome.remedies.get(
                (finding.code, finding.entity), _REMEDIES.get(finding.code, NodeAction.NONE)
            ),
            found_at=now,
        )


def count_similar_parts(fault: NodeFault, outcome: ProbeOutcome) -> int:
    """How many the node has of the type of part that is at fault, or 0 if they are not counted."""
    part_count, part = outcome.part_count, fault.entity
    return part_count.most if part_count and part and part.type == part_count.kind else 0


def has_passed(fault: NodeFault, outcome: ProbeOutcome, *, among: int) -> bool:
    """For a fault that the probe no longer lists: whether it looked, and could have seen it.

    `among` is `count_similar_parts` from when it was found. Its part may since have another name.
    """
    part_count, part = outcome.part_count, fault.entity
    if (
        part_count
        and part
        and part.value not in part_count.answering
        and len(part_count.answering) < among
    ):
        return False
    return outcome.could_read and not any(
        _hides(finding)
        and (
            device_of(finding.entity) in (None, fault.entity)
            or _is_unsure_of_a_part(fault, finding)
        )
        for finding in outcome.findings
    )


def is_turned_off(fault: NodeFault, outcome: ProbeOutcome) -> bool:
    """Each site check that is on has a finding, whatever it says."""
    return fault.check is Check.SITE and all(one.entity != fault.entity for one in outcome.findings)


def is_clean(outcome: ProbeOutcome) -> bool:
    """Whether the probe saw every part, and no fault in any."""
    return outcome.could_read and not any(
        finding.status is Status.FAIL or _hides(finding) for finding in outcome.findings
    )


def is_settling(outcome: ProbeOutcome) -> bool:
    """Whether a link may yet turn out to be faulty."""
    return any(one.status is Status.UNKNOWN and one.code in LINKS for one in outcome.findings)


def is_xid(fault: NodeFault) -> bool:
    """Whether NVSentinel's syslog monitor reports it too, or all the findings behind it."""
    if fault.check is Check.CERTIFICATION:
        return bool(fault.codes) and all(code.startswith(_XIDS) for code in fault.codes or ())
    return fault.check is Check.KERNEL_LOG and fault.code.startswith((*_XIDS, "GpuLost"))


def _hides(finding: Finding) -> bool:
    return finding.status is Status.UNKNOWN or (
        finding.status is not Status.PASS and finding.code in _HIDING
    )


def _is_unsure_of_a_part(fault: NodeFault, finding: Finding) -> bool:
    """A fault of the whole node needs all parts read, and a GPU with no address may be any."""
    nameless = finding.entity is not None and finding.entity.value.isdigit()
    return finding.status is Status.UNKNOWN and (fault.entity is None or nameless)
