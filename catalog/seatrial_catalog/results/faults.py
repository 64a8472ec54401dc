"""A fault: a part, its symptom, what was measured and expected, the evidence and a remedy.

Code decides by these fields. `message`, `reason` and `components` follow from them, and are there
for people and for the JSON that 0.1.0 released.
"""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from itertools import chain
from typing import Any, Literal

from pydantic import TypeAdapter, computed_field, model_validator

from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.remedies import Remedy
from seatrial_common.errors import counted
from seatrial_common.model import Model

Groups = tuple[tuple[str, ...], ...]
FabricKind = Literal["uplink", "spine", "rail", "path", "boundary", "unlocated"]
IN_A_DOMAIN: tuple[FabricKind, ...] = ("uplink", "spine", "rail")
"""The kinds that `domains` and `rail` locate, whichever nodes showed them."""


class Symptom(StrEnum):
    SLOW = "slow"
    PAUSES = "pauses"
    CRASHES = "crashes"
    HANGS = "hangs"
    WRONG_DATA = "wrong-data"
    TCP_FALLBACK = "tcp-fallback"
    WRONG_PATH = "wrong-path"
    """NCCL used the wrong NIC, or did without GPUDirect or multi-node NVLink."""
    FINDING = "finding"
    """A probe, DCGM or the node's own log reports it."""


class Reason(StrEnum):
    """NVCRE's three kinds of failure."""

    HARDWARE_FAILURE = "HardwareFailureDetected"
    THRESHOLD_VIOLATION = "ThresholdViolation"
    WORKLOAD_FAILED = "WorkloadFailed"

    @classmethod
    def of(cls, symptom: Symptom) -> "Reason":
        if symptom is Symptom.FINDING:
            return cls.HARDWARE_FAILURE
        is_slow = symptom in (Symptom.SLOW, Symptom.PAUSES)
        return cls.THRESHOLD_VIOLATION if is_slow else cls.WORKLOAD_FAILED


class Judge(StrEnum):
    """Where an expected value comes from."""

    THRESHOLDS = "thresholds"
    PEERS = "peers"
    OWN_GPUS = "own-gpus"
    START = "start"
    """What the same GPU reached as a burn-in began."""
    FLOOR = "floor"
    BASELINE = "baseline"
    HISTORY = "history"
    FAILED_RUN = "failed-run"
    NONE = "none"


class TrialRef(Model):
    """A trial by its place in a category's rounds, both counted from 0."""

    round: int
    trial: int


class Shortfall(Model):
    """How slow a part was."""

    measured: float
    expected: float | None = None
    """Absent for a threshold, which has no one number."""
    unit: str
    judge: Judge


class SwitchPort(Model):
    """Where a cable enters a switch, and what is at its other end."""

    switch: str
    port: int
    node: str | None = None
    nic: str | None = None
    peer: str | None = None
    """The other end where it is not a node: a switch, or an adapter with no host's name."""
    peer_port: int | None = None

    @property
    def label(self) -> str:
        """`leaf-3 port 7 to gpu-0413 mlx5_3`, or `leaf-3 port 33 to spine-1 port 3`."""
        far = " ".join(filter(None, [self.node, self.nic, self.peer]))
        far += f" port {self.peer_port}" if self.peer and self.peer_port else ""
        return f"{self.switch} port {self.port}" + (f" to {far}" if far else "")


class Fault(Model):
    symptom: Symptom | None = None
    shortfall: Shortfall | None = None
    seen: str = ""
    """The evidence, in words."""
    remedy: Remedy | None = None
    category: str | None = None
    """The category whose rounds `evidence` points into."""
    evidence: tuple[TrialRef, ...] = ()
    switch_ports: tuple[SwitchPort, ...] | None = None
    """Those of a node's faulty NICs, or of an uplink, where the topology file lists cables."""

    @model_validator(mode="before")
    @classmethod
    def _from_stored(cls, fields: Any) -> Any:
        """A journal or a report of 0.1.0 has the derived keys alone."""
        if not isinstance(fields, dict) or "message" not in fields or "seen" in fields:
            return fields
        symptoms = {
            Reason.HARDWARE_FAILURE: Symptom.FINDING,
            Reason.THRESHOLD_VIOLATION: Symptom.SLOW,
            Reason.WORKLOAD_FAILED: Symptom.CRASHES,
        }
        return fields | {
            "seen": fields["message"],
            "symptom": symptoms[Reason(fields["reason"])] if "reason" in fields else None,
            "parts": list(map(Part.named, _NAMES.validate_python(fields.get("components", ())))),
        }

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        return " ".join(filter(None, [self.seen, self._next_step]))

    @property
    def _next_step(self) -> str | None:
        return self.remedy and f"{self.remedy.advice}."


_NAMES = TypeAdapter(list[str], config={"defer_build": True})


class FailedNode(Fault):
    name: str
    symptom: Symptom
    parts: tuple[Part, ...] = ()
    """Empty where the node as a whole is at fault."""
    codes: tuple[str, ...] | None = None
    """Of the findings that fail it."""
    retest: str | None = None
    """The command whose pass releases the failure."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reason(self) -> Reason:
        return Reason.of(self.symptom)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def components(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)

    @property
    def _next_step(self) -> str | None:
        if self.remedy and self.retest:
            return f"{self.remedy.advice}, then run: {self.retest}"
        return super()._next_step


class FabricFault(Fault):
    kind: FabricKind
    domains: tuple[str, ...] | None = None
    """For a spine, the domain whose children it joins. Empty for the whole fleet."""
    rail: int | None = None
    """Absent where an uplink or a spine is bad on every rail."""
    nodes: tuple[str, ...] | None = None
    """The ends of a path."""
    sides: Groups | None = None
    """The islands that a boundary divides."""
    among: tuple[str, ...] | None = None
    """The nodes whose trials showed an unlocated fault."""

    def is_same_as(self, other: "FabricFault") -> bool:
        """Whether both are one fault, whichever categories or runs saw them."""
        if (self.kind, self.domains, self.rail) != (other.kind, other.domains, other.rail):
            return False
        if self.kind == "unlocated":
            return not (self.among and other.among and set(self.among).isdisjoint(other.among))
        if self.kind != "boundary":
            return set(self.nodes or ()) == set(other.nodes or ())
        # Islands gain and lose nodes. The boundary is the same if it divides the rest alike.
        ours, theirs = self._side_of(), other._side_of()
        pairs = {(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()}
        return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs}) > 1

    @property
    def title(self) -> str:
        place = "/".join(self.domains or ())
        rail = "" if self.rail is None else f" on rail {self.rail}"
        return {
            "uplink": f"Uplink of {place or 'the fleet'}{rail}",
            "spine": f"Spine of {place or 'the fleet'}{rail}",
            "rail": f"Rail {self.rail} of {place or 'the fleet'}",
            "path": f"Path between {' and '.join(self.nodes or ())}{rail}",
            "boundary": f"Boundary between {counted(len(self.sides or ()), 'island')}{rail}",
            "unlocated": f"Network fault in {place}{rail}"
            if place
            else f"Network fault{rail}, location unknown",
        }[self.kind]

    @property
    def label(self) -> str:
        """For where a title does not fit: `rail 3 of rack-2`, `rail 5 uplink of rack-3`."""
        rail = "" if self.rail is None else f"rail {self.rail}"
        what = rail if self.kind == "rail" else f"{rail} {self.kind}".lstrip()
        return f"{what} of {self.domains[-1]}" if self.domains else what

    def _side_of(self) -> dict[str, int]:
        return {name: place for place, side in enumerate(self.sides or ()) for name in side}


def distinct(faults: Iterable[FabricFault]) -> tuple[FabricFault, ...]:
    """The first account of each fault."""
    places: dict[object, list[FabricFault]] = defaultdict(list)
    for fault in faults:
        known = places[fault.kind, fault.domains, frozenset(fault.nodes or ())]
        if not any(map(fault.is_same_as, known)):
            known.append(fault)
    return tuple(chain.from_iterable(places.values()))
