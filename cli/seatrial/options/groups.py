"""Options that several commands share, kept together as a dataclass."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def with_options(**groups: type) -> Callable[[Command], Command]:
    """Gives a command each dataclass's fields as options, in place of the parameter of its name."""
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> None:
            gathered = {
                name: group(**{field: given.pop(field) for field in fields[name]})
                for name, group in groups.items()
            }
            command(**gathered, **given)

        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for parameter in (fields[name].values() if name in groups else [own])
        ]
        vars(gathering)["__signature__"] = inspect.Signature(parameters)
        gathering.__annotations__ = {one.name: one.annotation for one in parameters}
        return gathering

    return decorate
