"""Hides the names of the nodes that a bundle is not about.

One trial of the whole fleet names every node in it, and so may any message or log. Each name is
replaced by an alias, so that a trial keeps its size and a partner can still be followed through it.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel

from seatrial_aggregator.model.report import TrialReport
from seatrial_aggregator.report.other_nodes import OtherNodes
from seatrial_aggregator.topology.hostlist import expand, host_ranges
from seatrial_catalog.readers.host_names import short_name
from seatrial_common.errors import InputError

M = TypeVar("M", bound=BaseModel)

_NAME_OR_RANGE = re.compile(r"\w(?:[\w.-]*\w)?(?:[._-]?\[[\d,-]++\](?:[\w.-]*\w)?)?")


class Aliases:
    def __init__(self, hidden: Iterable[str], *, kept: Collection[str]) -> None:
        self._aliases = {name: f"other-{number}" for number, name in enumerate(hidden, 1)}
        # A log may give a host with its DNS domain, or without. A bare number there is no host.
        self._in_text = {
            short_name(name): alias for name, alias in self._aliases.items() if not name.isdigit()
        }
        for name in kept:
            self._in_text.pop(short_name(name), None)
        # Inside a longer word, a name such as `gpu` or `7` is more likely not to be a host.
        distinct = [name for name in self._in_text if not name.isalpha() and not name.isdigit()]
        self._in_words = OtherNodes(distinct, kept=kept)

    def applied_to(self, model: M) -> M:
        known = type(model).model_fields
        changed = {
            name: self._value(getattr(model, name))
            for name in model.model_fields_set & known.keys()
            if not _is_a_choice(known[name].annotation)
        }
        return model.model_copy(update=changed)

    def _value(self, value: Any) -> Any:
        if type(value) is str:
            return self._aliases.get(value) or _NAME_OR_RANGE.sub(self._word, value)
        if isinstance(value, BaseModel):
            return self.applied_to(value)
        if isinstance(value, TrialReport):
            return replace(
                value, **{f.name: self._value(getattr(value, f.name)) for f in fields(value)}
            )
        if type(value) in (tuple, list):
            return type(value)(map(self._value, value))
        if isinstance(value, dict):
            return {self._aliases.get(key, key): self._value(item) for key, item in value.items()}
        return value

    def _word(self, found: re.Match[str]) -> str:
        word, bracket, rest = found[0].partition("[")
        if bracket:
            with suppress(InputError):
                names = expand(found[0])
                if (hidden := list(map(self._host, names))) != names:
                    return host_ranges(hidden)
        return self._host(word) + bracket + rest

    def _host(self, word: str) -> str:
        alias = None if word.isdigit() else self._aliases.get(word)
        return alias or self._in_text.get(short_name(word)) or self._in_words.removed_from(word)


def _is_a_choice(annotation: Any) -> bool:
    """Such as the device `gpu`, which a node may be named too."""
    return get_origin(annotation) is Literal or any(map(_is_a_choice, get_args(annotation)))
