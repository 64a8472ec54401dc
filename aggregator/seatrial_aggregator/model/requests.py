"""What a client may ask about the fleet, or tell it. It goes as JSON, by gRPC or ConfigMap."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, StringConstraints, TypeAdapter

from seatrial_common.model import UserModel

LONGEST_SECONDS = 3650 * 86400
LONGEST_REASON, LONGEST_NAME = 500, 253

_Seconds = Annotated[float, Field(gt=0, le=LONGEST_SECONDS)]
_Name = Annotated[str, StringConstraints(min_length=1, max_length=LONGEST_NAME)]
_Required = Annotated[tuple[_Name, ...], Field(max_length=64)]
"""Suites and categories."""


class Selection(UserModel):
    """The nodes that meet both parts. With neither, all nodes."""

    nodes: tuple[_Name, ...] = ()
    labels: dict[str, str] = {}


class StatusRequest(UserModel):
    kind: Literal["status"] = "status"
    since_seconds: _Seconds | None = None
    suite: _Name | None = None


class NodesRequest(Selection):
    kind: Literal["nodes"] = "nodes"
    states: tuple[Literal["ready", "not-ready", "unknown", "maintenance"], ...] = ()
    repeat_offenders: bool = False


class GateRequest(Selection):
    kind: Literal["gate"] = "gate"
    require: _Required = ()
    max_age_seconds: _Seconds | None = None


class WorklistRequest(Selection):
    kind: Literal["worklist"] = "worklist"


class SignOffRequest(Selection):
    kind: Literal["sign-off"] = "sign-off"
    require: _Required = ()
    max_age_seconds: _Seconds | None = None


class ClearRequest(Selection):
    kind: Literal["clear"] = "clear"


class NewNotice(Selection):
    reason: Annotated[str, StringConstraints(min_length=1, max_length=LONGEST_REASON)]
    author: _Name
    seconds: _Seconds | None = None
    """By the aggregator's clock. Give this or `until`."""
    until: AwareDatetime | None = None


class StartMaintenance(NewNotice):
    kind: Literal["start-maintenance"] = "start-maintenance"


class EndMaintenance(Selection):
    kind: Literal["end-maintenance"] = "end-maintenance"


class AddSilence(NewNotice):
    kind: Literal["add-silence"] = "add-silence"
    code: _Name
    part: _Name | None = None


class RemoveSilence(UserModel):
    kind: Literal["remove-silence"] = "remove-silence"
    id: _Name


Request = (
    StatusRequest
    | NodesRequest
    | GateRequest
    | WorklistRequest
    | SignOffRequest
    | ClearRequest
    | StartMaintenance
    | EndMaintenance
    | AddSilence
    | RemoveSilence
)
REQUESTS: TypeAdapter[Request] = TypeAdapter(
    Annotated[Request, Field(discriminator="kind")], config={"defer_build": True}
)
