"""The agent protocol's version, and its messages as the models whose fields have their names."""

import zlib
from typing import Any, TypeVar

from google.protobuf.message import Message
from pydantic import BaseModel

from seatrial_proto.v1 import agent_pb2 as pb

PROTOCOL = 4
"""An agent and the aggregator must speak the same one.

Each passes over fields that it does not know. Raise it for anything that must not be passed over,
such as a workload's new parameter.
"""

M = TypeVar("M", bound=BaseModel)
P = TypeVar("P", bound=Message)


class ProtocolError(Exception):
    """The two sides speak different versions. The message says which to upgrade."""


def check_protocol(*, agent: int = PROTOCOL, aggregator: int = PROTOCOL) -> None:
    if agent != aggregator:
        older = "agent" if agent < aggregator else "aggregator"
        raise ProtocolError(
            f"the agent speaks protocol {agent}, and the aggregator protocol {aggregator}. "
            f"Upgrade the {older}."
        )


def health_message(report: str, *, request: int) -> pb.Health:
    # gRPC's read buffer for a connection grows with its largest message, and stays so.
    return pb.Health(request=request, packed_json=zlib.compress(report.encode()))


def to_message(model: BaseModel, message_type: type[P]) -> P:
    return message_type(**model.model_dump(by_alias=False, exclude_none=True))


def from_message(message: Message, model_type: type[M]) -> M:
    """Raises pydantic's ValidationError for a message that is out of the model's bounds."""
    return model_type.model_validate(_plain(message))


def _plain(message: Message) -> dict[str, Any]:
    # Several times faster than protobuf's json_format, which counts at 10,000 results a round.
    plain = {}
    for field, value in message.ListFields():
        if not field.is_repeated:
            plain[field.name] = _plain(value) if field.message_type else value
        elif hasattr(value, "keys"):
            plain[field.name] = dict(value)
        else:
            plain[field.name] = list(map(_plain, value) if field.message_type else value)
    return plain
