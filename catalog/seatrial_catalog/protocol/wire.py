"""The agent protocol's version, and its messages as the models whose fields have their names."""

import zlib
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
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
    return model_type.model_validate(_plain(message), by_alias=False, by_name=True)


def _plain(message: Message) -> dict[str, Any]:
    # Several times faster than protobuf's json_format, which counts at 10,000 results a round.
    plain = {}
    for field, value in message.ListFields():
        name, convert = _reader_of(field)
        plain[name] = convert(value) if convert else value
    return plain


@cache
def _reader_of(field: FieldDescriptor) -> tuple[str, Callable[[Any], object] | None]:
    """Asking a descriptor takes longer than reading the value."""
    kind = field.message_type
    if not field.is_repeated:
        return field.name, _plain if kind else None
    if not kind:
        return field.name, itemgetter(slice(None))
    return field.name, dict if kind.GetOptions().map_entry else _each_plain


def _each_plain(messages: Sequence[Message]) -> list[dict[str, Any]]:
    # Protobuf slices in one call, and iterates by asking for each item until that fails.
    return list(map(_plain, messages[:]))
