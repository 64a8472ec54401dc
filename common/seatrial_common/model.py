"""The base of every document that Seatrial stores, sends or prints."""

from dataclasses import dataclass, field
from typing import ClassVar, TypeVar, dataclass_transform

from pydantic import BaseModel, ConfigDict, with_config
from pydantic.alias_generators import to_camel

T = TypeVar("T")


class Model(BaseModel):
    """Immutable, snake_case in Python and camelCase in JSON.

    Unknown keys are ignored, so that a peer one release ahead can add fields.
    """

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )


@dataclass_transform(frozen_default=True)
def compact(part: type[T]) -> type[T]:
    """For a part of a Model that a fleet has by the hundred thousand: a tenth of the memory."""
    return with_config(Model.model_config)(dataclass(frozen=True, slots=True)(part))


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def compact_model(part: type[T]) -> type[T]:
    """Like `compact`, for a part with many fields, which are given by name.

    Only the type checker holds it to be frozen, since Python's check would triple its making.
    """
    return with_config(Model.model_config)(dataclass(slots=True, kw_only=True)(part))


class UserModel(Model):
    """A document that a person wrote. A key that nothing reads is a mistake, so it is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    keys_that_need_a_value: ClassVar[frozenset[str] | None] = None
    """In a file of this model, at any depth. None is all of them."""


class Document(Model):
    """The whole of what a command prints as JSON."""

    schema_version: int = 1

    def json_text(self, *, indent: int | None = 2) -> str:
        return self.model_dump_json(indent=indent, exclude_none=True)
