"""Shorthand for the judges, which say many things about one part."""

from dataclasses import dataclass
from typing import Self

from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part, PartType

NVLINK_PART = "NVLink"
"""One link of one GPU, named by the GPU's address and the link's number: `0000:5d:00.0/7`."""


def device_of(part: Part | None) -> Part | None:
    """A link cannot be reset or replaced apart from its GPU."""
    if part and part.type == NVLINK_PART:
        return Part(type=PartType.GPU, value=part.value.partition("/")[0])
    return part


@dataclass(frozen=True)
class PartFindings:
    entity: Part | None

    @classmethod
    def of(cls, kind: str, value: str) -> Self:
        return cls(Part(type=kind, value=value))

    def finding(self, status: Status, code: str, message: str) -> Finding:
        return Finding(status=status, code=code, entity=self.entity, message=message)

    def ok(self, code: str, message: str) -> Finding:
        return self.finding(Status.PASS, code, message)

    def warn(self, code: str, message: str) -> Finding:
        return self.finding(Status.WARN, code, message)

    def unknown(self, code: str, message: str) -> Finding:
        return self.finding(Status.UNKNOWN, code, message)

    def fail(self, code: str, message: str) -> Finding:
        return self.finding(Status.FAIL, code, message)


NODE = PartFindings(None)
