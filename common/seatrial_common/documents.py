"""Reads the YAML and JSON that users write into models, with errors that say what to fix."""

import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from seatrial_common.errors import InputError, suggest
from seatrial_common.model import UserModel
from seatrial_common.text import MAX_BYTES, decode, unfenced

_JSON_COMMENT = re.compile(r"^[ \t]*+//.*", re.MULTILINE)

M = TypeVar("M", bound=BaseModel)


def read_text(path: Path, *, max_bytes: int = MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes.")
    return decode(data, source=str(path))


def load(path: Path, model: type[M]) -> M:
    """The one YAML or JSON document in a file."""
    return read(read_text(path), model, source=str(path))


def read(text: str, model: type[M], *, source: str) -> M:
    needed = model.keys_that_need_a_value if issubclass(model, UserModel) else None
    return validate(parse_one(text, source=source, needed=needed), model, source=source)


def load_all(path: Path, model: type[M], *, what: str) -> list[M]:
    """Every document in a file, which must hold one."""
    if not (parsed := parse_all(read_text(path), source=str(path))):
        raise InputError(f"{path}: it is empty. Write {what} in it, or remove it.")
    return [validate(document, model, source=str(path)) for document in parsed]


def parse_one(text: str, *, source: str, needed: Container[str] | None = None) -> Any:
    documents = parse_all(text, source=source, needed=needed)
    if not documents:
        raise InputError(f"{source}: it is empty.")
    if len(documents) > 1:
        raise InputError(f"{source}: it holds {len(documents)} documents. Keep one in each file.")
    return documents[0]


def parse_all(text: str, *, source: str, needed: Container[str] | None = None) -> list[Any]:
    # It takes 2 MiB, and most agents are given no file to read.
    from seatrial_common.yaml_text import load_documents

    return load_documents(_tidy(text), source=source, needed=needed)


def validate(document: Any, model: type[M], *, source: str) -> M:
    try:
        return model.model_validate(document, by_alias=True, by_name=False)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the spelling is the better message.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        where = ": ".join(filter(None, [source, _dotted(first["loc"])]))
        raise InputError(f"{where}: {_explain(first, model)}") from None


def _tidy(text: str) -> str:
    """Undo what pasting does: no-break spaces, a Markdown fence, trailing tabs, and loose JSON.

    Every line keeps its number.
    """
    text = unfenced(text.replace("\u00a0", " "))
    if (bare := _JSON_COMMENT.sub("", text)).lstrip().startswith(("{", "[")):
        return bare.replace("\t", " ")
    return "\n".join(line.rstrip(" \t") for line in text.split("\n"))


def _dotted(location: Sequence[int | str]) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.320}" for part in location)
    return path.removeprefix(".")


def _explain(details: ErrorDetails, model: type[BaseModel]) -> str:
    match details["type"]:
        case "extra_forbidden":
            *parents, name = details["loc"]
            return f"unknown field. {suggest(str(name), _fields_at(model, parents))}"
        case "missing":
            return "this field is required."
        case "value_error":
            return str(details["ctx"]["error"])
        case "literal_error" | "enum":
            choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
            if choices:
                given = str(details["input"])[:80]
                return f"{given!r} is not valid. {suggest(given, choices)}"
        case "model_type" | "dict_type":
            return f"expected `key: value` fields, found {details['input']!r:.60}."
        case "tuple_type" | "list_type":
            return f"expected a list, found {details['input']!r:.60}."
        case "too_short":
            return f"give at least {details['ctx']['min_length']}."
        case "too_long":
            return f"give at most {details['ctx']['max_length']:,}."
    message = details["msg"].removeprefix("Input ")
    return f"{message[0].lower()}{message[1:]}; found {details['input']!r:.60}."


def _fields_at(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    """The keys of the model that `location` leads to. List indices and map keys are passed over."""
    for part in location:
        for name, field in model.model_fields.items():
            if part == (field.alias or name):
                model = next(_models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
