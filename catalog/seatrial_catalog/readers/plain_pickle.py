"""Reads a pickle as plain data: it imports nothing and calls nothing that the file names.

Refusing classes is not enough. A few bytes can make the unpickler allocate gigabytes for its memo,
or hash a tuple that nests without end. So every opcode is checked first, and tuples become lists.
"""

import io
import pickle
import re
from functools import cache
from typing import Any, NoReturn

import re2

MAX_BYTES = 32 << 20
MAX_CONTAINERS = 3_000_000


def _sized(most: int, padding: bytes = b"") -> bytes:
    """A length under `most`, and that many bytes."""
    sizes = (rb"\x%02x" % size + padding + b".{%d}" % size for size in range(most))
    return b"(?:%s)" % b"|".join(sizes)


_SHORT_TEXT = b"X" + _sized(64, rb"\x00" * 3)
_PLAIN = [
    rb"h.|K.|[\](Neu}as\x88\x89\x94]|q.|M..|J....",
    rb"[jr]..[\x00-\x3f]\x00",  # A place in the memo, under four million.
    rb"\x8a" + _sized(10),
    _SHORT_TEXT,
    rb"\x8c" + _sized(64),
    b"G.{8}",
]
_PLAIN_RUN = re.compile(b"((?:%s)*+)(.?)" % b"|".join(_PLAIN), re.DOTALL)
"""Opcodes that need no second look, and then the first one that does."""
_TUPLES = frozenset([pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3, pickle.EMPTY_TUPLE])
_LENGTH_BYTES = {pickle.BINUNICODE: 4, pickle.SHORT_BINUNICODE: 1}
_SKIPPED = {pickle.PROTO: 1, pickle.FRAME: 8}
_NAMING = b"ci\x93\x82\x83\x84RboPQ\x81\x92"


class PickleRefusedError(ValueError):
    """Why, as the end of a sentence."""


class _Unpickler(pickle.Unpickler):
    persistent_load = staticmethod(list)  # type: ignore[assignment, var-annotated]

    def find_class(self, module: str, name: str) -> NoReturn:
        raise _names_code()


def is_pickle(head: bytes) -> bool:
    return len(head) > 2 and head[0] == pickle.PROTO[0] and 2 <= head[1] <= 5


def load_plain(data: bytes) -> object:
    """Dicts, lists, strings, numbers, booleans and None. One list may be in many places."""
    if len(data) > MAX_BYTES:
        raise PickleRefusedError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    if len(data) > MAX_CONTAINERS and sum(map(data.count, b"]}t)\x85\x86\x87")) > MAX_CONTAINERS:
        raise PickleRefusedError(f"it holds more than {MAX_CONTAINERS:,} lists and dicts")
    checked = data if _is_as_torch_writes(data) else _checked(data)
    try:
        return _Unpickler(io.BufferedReader(io.BytesIO(checked), len(checked))).load()
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, LookupError, ValueError):
        raise _damaged() from None


def _is_as_torch_writes(data: bytes) -> bool:
    """Five times as fast as `_checked`, for a pickle whose tuples cannot nest."""
    position = 2 if data.startswith(pickle.PROTO) else 0
    while True:
        position = _torch_run().match(data, position).end()
        if data[position : position + 1] != pickle.BINUNICODE:
            return position == len(data) - 1 and data.endswith(pickle.STOP)
        position += 5 + int.from_bytes(data[position + 1 : position + 5], "little")
        if position >= len(data):
            return False


@cache
def _torch_run() -> Any:
    """A pair is made of strings or memo entries, and is covered before it can enter the memo."""
    text = rb"(?:h.|j..[\x00-\x3f]\x00|%s(?:q.|r..[\x00-\x3f]\x00)?)" % _SHORT_TEXT
    pair = rb"%s%s\x86(?:%s|u)" % (text, text, text)
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.dot_nl = options.longest_match = True
    options.max_mem = 32 << 20
    return re2.compile(b"(?:%s)*" % b"|".join([*_PLAIN, pair]), options)


def _checked(data: bytes) -> bytes:
    """The same opcodes, with a call of `persistent_load` after each tuple."""
    checked, position = bytearray(), 0
    while run := _PLAIN_RUN.match(data, position):
        opcode, position = run[2], run.end()
        if opcode in _TUPLES:
            checked += run[0] + pickle.BINPERSID
        elif opcode in _LENGTH_BYTES:
            text = position + _LENGTH_BYTES[opcode]
            position = text + int.from_bytes(data[position:text], "little")
            checked += data[run.start() : position]
        elif opcode in _SKIPPED:
            checked += run[1]
            position += _SKIPPED[opcode]
        elif opcode == pickle.STOP and position == len(data):
            return bytes(checked + run[0])
        elif opcode == pickle.STOP:
            raise PickleRefusedError("more data follows its end. Give each dump as its own file")
        else:
            raise _names_code() if opcode and opcode in _NAMING else _damaged()
    raise _damaged()


def _names_code() -> PickleRefusedError:
    return PickleRefusedError("it names a class or a function, so loading it could run code")


def _damaged() -> PickleRefusedError:
    return PickleRefusedError("it is cut off, damaged, or holds more than plain data")
