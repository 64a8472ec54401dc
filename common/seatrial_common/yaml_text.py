"""YAML 1.2 within limits, with every scalar as the text that was written.

Only a model knows whether `010`, `1.10` or `true` is a number, a flag or a name, and a name must
keep its spelling. So the loader uses the failsafe schema, with nulls and merge keys added, and a
model turns text into a number or a flag where it wants one.
"""

import re
from collections.abc import Container, Iterator
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner

from seatrial_common.errors import InputError
from seatrial_common.text import MAX_BYTES as MAX_BYTES

MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Like the bytes, they are counted with aliases expanded, which is what stops an alias bomb."""

_KEY_END = re.compile(r":[,\[{}]")
_TAG = "tag:yaml.org,2002:"


def load_documents(text: str, *, source: str, needed: Container[str] | None = None) -> list[Any]:
    """Those that are not empty.

    A key with nothing after it is usually a value that was forgotten, or a template's variable that
    was not set. It is refused if it is one of `needed`, and by default every key is.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Resolver = _Scanner, _Resolver
    yaml.Composer, yaml.Constructor = _Composer, _Constructor
    yaml.composer.warn_double_anchors, yaml.composer.needed = False, needed
    try:
        return [document for document in yaml.load_all(text) if document is not None]
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if isinstance(error, _EmptyKeyError):
            raise InputError(f"{source}: {place}{problem}") from None
        hint = " Indent with spaces: `expand -t 2` converts tabs." if r"'\t'" in problem else ""
        raise InputError(f"{source}: {place}not valid YAML: {problem}.{hint}") from None
    # The library checks a %YAML line with assert, and lets a bad escape through as it comes.
    except (YAMLError, AssertionError, OverflowError, ValueError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}.") from None


class _EmptyKeyError(MarkedYAMLError):
    pass


class _Scanner(Scanner):
    def scan_plain(self) -> Any:
        """In `{a:[1]}` and `{a:}` the colon ends the key. The library would make it part of it."""
        token, reader = super().scan_plain(), self.reader
        in_braces = self.flow_context[-1:] == ["{"]
        if in_braces and len(token.value) > 1 and _KEY_END.match(reader.buffer, reader.pointer - 1):
            token.value = token.value[:-1].rstrip()
            reader.pointer, reader.index = reader.pointer - 1, reader.index - 1
            reader.column -= 1
        return token


class _Resolver(VersionedResolver):
    def add_version_implicit_resolver(
        self, version: Any, tag: str, regexp: Any, first: Any
    ) -> None:
        if tag in (f"{_TAG}null", f"{_TAG}merge"):
            super().add_version_implicit_resolver(version, tag, regexp, first)


class _Constructor(SafeConstructor):
    yaml_constructors = {
        None: SafeConstructor.construct_undefined,
        f"{_TAG}null": SafeConstructor.construct_yaml_null,
        f"{_TAG}seq": SafeConstructor.construct_yaml_seq,
        f"{_TAG}map": SafeConstructor.construct_yaml_map,
    } | {
        _TAG + name: SafeConstructor.construct_yaml_str for name in ("str", "int", "float", "bool")
    }


class _Composer(Composer):
    needed: Container[str] | None = None
    _written = _values = _characters = 0

    def compose_node(self, parent: Node | None, index: Any) -> Any:
        # Counted here too, so that the rest of a long file is not parsed only to be refused.
        self._written += 1
        if self._written > MAX_VALUES:
            raise _refusal(f"it has more than {MAX_VALUES:,} values", parent)
        if self.depth >= MAX_DEPTH:
            raise _refusal(f"it nests deeper than {MAX_DEPTH} levels", parent)
        return super().compose_node(parent, index)

    def compose_document(self) -> Any:
        root = super().compose_document()
        pending = [(root, 0)]
        while pending:
            node, depth = pending.pop()
            self._values += 1
            self._characters += len(node.value) if isinstance(node, ScalarNode) else 0
            if self._values > MAX_VALUES or depth > MAX_DEPTH:
                raise _refusal(f"it expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels", root)
            if self._characters > MAX_BYTES:
                raise _refusal(f"it expands past {MAX_BYTES:,} bytes", root)
            pending.extend((child, depth + 1) for child in _children(node))
            self._refuse_empty_keys(node)
        return root

    def _refuse_empty_keys(self, node: Node) -> None:
        for key, value in node.value if isinstance(node, MappingNode) else ():
            is_empty = value.tag == f"{_TAG}null" and not value.value
            if is_empty and (self.needed is None or key.value in self.needed):
                problem = f"{key.value:.80}: it is empty. Give it a value, or remove the key."
                raise _EmptyKeyError(problem=problem, problem_mark=key.start_mark)

    def compose_mapping_node(self, anchor: Any) -> Any:
        """The library's own check passes over a mapping with a merge key, and quotes the values."""
        mapping, seen = super().compose_mapping_node(anchor), set()
        for key, _ in mapping.value:
            if not isinstance(key, ScalarNode):
                raise _refusal("a key must be text; put it in quotes", key)
            if key.value in seen:
                raise _refusal(f"the key {key.value!r:.80} is given twice; keep one", key)
            seen.add(key.value)
        return mapping


def _children(node: Node) -> Iterator[Node]:
    if isinstance(node, SequenceNode):
        yield from node.value
    elif isinstance(node, MappingNode):
        for pair in node.value:
            yield from pair


def _refusal(problem: str, node: Node | None) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark if node else None)
