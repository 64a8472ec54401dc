"""What a client may ask about the fleet, or tell it. It goes as JSON, by gRPC or ConfigMap."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, StringConstraints, TypeAdapter

from seatrial_common.errors import InputError
from seatrial_common.model import UserModel

LONGEST_SECONDS = 3650 * 86400
LONGEST_REASON, LONGEST_NAME = 500, 253
_LONGEST_REQUEST = 1_000_000
"""It must fit in a ConfigMap."""

_Seconds = Annotated[float, Field(gt=0, le=LONGEST_SECONDS)]
_Name = Annotated[str, StringConstraints(min_length=1, max_length=LONGEST_NAME)]
_Required = Annotated[tuple[_Name, ...], Field(max_length=64)]
"""Suites and categories."""


class NotAllowedError(InputError):
    """The user may only read what the aggregator publishes, and that does not answer it."""


class _Request(UserModel):
    def as_json(self) -> str:
        if len(text := self.model_dump_json(exclude_none=True)) > _LONGEST_REQUEST:
            raise InputError(
                f"the request is larger than the limit of {_LONGEST_REQUEST:,} bytes. Choose the "
                "nodes by label, and not by name."
            )
        return text


class Selection(_Request):
    """The nodes that meet both parts. With neither, all nodes."""

    nodes: tuple[_Name, ...] = ()
    labels: dict[str, str] = {}


class StatusRequest(_Request):
    kind: Literal["status"] = "status"
    since_seconds: _Seconds | None = None
    suite: _Name | None = None


class NodeFilter(Selection):
    states: tuple[Literal["ready", "not-ready", "unknown", "maintenance"], ...] = ()
    repeat_offenders: bool = False


class NodesRequest(NodeFilter):
    kind: Literal["nodes"] = "nodes"


class GateRequest(Selection):
    kind: Literal["gate"] = "gate"
    require: _Required = ()
    max_age_seconds: _Seconds | None = None


class WorklistRequest(NodeFilter):
    kind: Literal["worklist"] = "worklist"


class SignOffRequest(Selection):
    kind: Literal["sign-off"] = "sign-off"
    require: _Required = ()
    max_age_seconds: _Seconds | None = None


class RemainingRequest(_Request):
    kind: Literal["remaining"] = "remaining"
    certification: str
    """As JSON or YAML."""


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


class RemoveSilence(_Request):
    kind: Literal["remove-silence"] = "remove-silence"
    id: _Name


NoticeRequest = StartMaintenance | EndMaintenance | AddSilence | RemoveSilence
Request = (
    StatusRequest
    | NodesRequest
    | GateRequest
    | WorklistRequest
    | SignOffRequest
    | ClearRequest
    | RemainingRequest
    | NoticeRequest
)
REQUESTS: TypeAdapter[Request] = TypeAdapter(
    Annotated[Request, Field(discriminator="kind")], config={"defer_build": True}
)
