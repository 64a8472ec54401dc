"""A rank's flight-recorder dump, reduced to where the rank stood in each of its process groups."""

import gc
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from pydantic_core import from_json

from seatrial_catalog.readers.jobs.placement import MAX_RANKS
from seatrial_catalog.readers.plain_pickle import (
    MAX_BYTES,
    PickleRefusedError,
    is_pickle,
    load_plain,
)

MAX_ENTRIES = 200_000
MAX_GROUPS = 1024
_KEPT = 4
"""Operations on each side of a group's first unfinished one, for comparing ranks."""
_HISTORY = 400
_SAME_SIZE = re.compile(r"(?:all_?reduce|broadcast|reduce|all_?gather_base|reduce_scatter_base)$")
_TRANSFER = re.compile(r"(?:send|recv) (\d{1,6})(->|<-)(\d{1,6})")
_RANK_IN_NAME = re.compile(r"(?:^|(?<=[_-])|(?<=rank)|(?<=trace))(\d{1,6})(?:\.[A-Za-z]\w*)*$")
_RANK_IN_PATH = re.compile(r"rank[_-]?(\d{1,6})(?!\d)")


class DumpError(ValueError):
    """Why a dump cannot be read, as the end of a sentence."""


class Operation(NamedTuple):
    group: str
    sequence: int
    name: str
    shape: str
    """Its sizes and types, where all ranks must agree on them."""


class Transfer(NamedTuple):
    """A send or a receive. Its ends are ranks within the group."""

    group: str
    sender: int
    receiver: int
    is_send: bool


class GroupProgress(NamedTuple):
    """Of one rank, in the collectives of one group."""

    position: int
    """The first that it has not finished, whether or not it has begun it."""
    enqueued: int
    nearby: tuple[Operation, ...]


@dataclass(frozen=True, slots=True)
class Dump:
    rank: int | None
    entries: int
    members: Mapping[str, Sequence[int]]
    """By group. gloo does not record them."""
    descriptions: Mapping[str, str]
    standings: Mapping[str, GroupProgress]
    head: Operation | Transfer | None
    """Its oldest unfinished operation, behind which the others queue."""
    last: Operation | None
    """Only on gloo, which records an operation that failed just like one that finished."""
    unnamed_counts: frozenset[int]
    """How many operations it finished in each group that has no entry left to name it."""
    novelty: int
    """Of `head` or `last`: 2 if it never ran it before, 1 if never after the same one, else 0."""
    at: datetime | None
    """When it began `head`, or else its last operation."""


def rank_in(path: str) -> int | None:
    """torch ends a dump's name with the rank, and does not record the rank inside."""
    name = re.split(r"[/:]", path)[-1]
    found = _RANK_IN_PATH.findall(name) or _RANK_IN_NAME.findall(name)
    found = found or _RANK_IN_PATH.findall(path)
    return int(found[-1]) if found and int(found[-1]) < MAX_RANKS else None


def read_dump(data: bytes, *, rank: int | None) -> Dump:
    """From a pickle or JSON."""
    if len(data) > MAX_BYTES:
        raise DumpError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    # A dump has no cycles to speak of, and looking for them takes as long as reading it.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return summarize(_document(data), rank=rank)
    finally:
        if collecting:
            gc.enable()


def _document(data: bytes) -> object:
    try:
        return load_plain(data) if is_pickle(data) else from_json(data, cache_strings="keys")
    except PickleRefusedError as error:
        raise DumpError(str(error)) from None
    except ValueError:
        raise DumpError("its JSON is cut off or broken") from None


def summarize(document: Any, *, rank: int | None) -> Dump:
    if not isinstance(document, dict) or not document.keys() & {"entries", "pg_config"}:
        raise DumpError("it is not a flight-recorder dump")
    try:
        return _summary(document, rank)
    except DumpError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, OSError):
        raise DumpError("it has a form that no known release of torch writes") from None


def _summary(document: dict[str, Any], rank: int | None) -> Dump:
    entries, config = document.get("entries") or [], document.get("pg_config") or {}
    statuses = document.get("pg_status") or {}
    if len(entries) > MAX_ENTRIES:
        raise DumpError(f"it has more than the limit of {MAX_ENTRIES:,} entries")
    places: dict[int, list[int]] = {}
    for place, entry in enumerate(entries):
        places.setdefault(entry["pg_id"], []).append(place)
    if max(len(places), len(config), len(statuses)) > MAX_GROUPS:
        raise DumpError(f"it has more than the limit of {MAX_GROUPS:,} process groups")

    standings, unfinished = {}, list[int]()
    descriptions = {_word(name): _word(one.get("desc", "")) for name, one in config.items()}
    for own in places.values():
        done = len(own)
        # The parts of a batch are never marked finished, but what follows them is.
        while done and not _finished(entries[own[done - 1]]):
            done -= 1
        unfinished += own[done:]
        newest = entries[own[-1]]
        group = _group(newest)
        if "process_group" in newest:
            descriptions.setdefault(group, _word(newest["process_group"][1]))
        if standing := _standing(group, [entries[at] for at in own[max(done - _KEPT, 0) :]], done):
            standings[group] = standing
    unfinished.sort()
    parsed = ((at, _operation(entries[at])) for at in unfinished[:_HISTORY])
    place, head = next(((at, one) for at, one in parsed if one), (len(entries) - 1, None))
    on_gloo = bool(entries) and _is_gloo(entries[-1])
    last = _operation(entries[-1]) if on_gloo else None
    created = _count(entries[place].get("time_created_ns", 0)) if entries else 0
    return Dump(
        rank=rank,
        entries=len(entries),
        members=dict(_members(config)),
        descriptions=descriptions,
        standings=standings,
        head=head,
        last=last if isinstance(last, Operation) else None,
        unnamed_counts=frozenset(
            _count(status["last_completed_collective"])
            for group, status in statuses.items()
            if _count(group) not in places
        ),
        novelty=_novelty(entries[max(place - _HISTORY, 0) : place + 1]),
        at=datetime.fromtimestamp(created / 1e9, UTC) if created > 0 else None,
    )


def _standing(group: str, recent: Sequence[dict[str, Any]], done: int) -> GroupProgress | None:
    """`recent` are up to _KEPT finished entries, and then all the unfinished ones."""
    finished = min(done, _KEPT)
    waiting = [_sequence(entry) for entry in recent[finished:] if not _is_transfer(entry)]
    nearby = (_operation(entry) for entry in recent[: 2 * _KEPT])
    operations = tuple(one for one in nearby if isinstance(one, Operation))
    # A transfer's entry also holds the group's count of collectives.
    enqueued = _sequence(recent[-1])
    if not (operations or waiting or enqueued):
        return None
    return GroupProgress(waiting[0] if waiting else enqueued + 1, enqueued, operations)


def _operation(entry: dict[str, Any]) -> Operation | Transfer | None:
    """None for the entry that closes a batch of transfers, and one that names no peer."""
    name = _word(entry["profiling_name"]).partition(":")[2].strip("_")
    if not _is_transfer(entry):
        shape = _shape(entry) if _SAME_SIZE.match(name) else ""
        return Operation(_group(entry), _sequence(entry), name, shape)
    if not (ends := _TRANSFER.match(name)):
        return None
    own, peer, is_send = int(ends[1]), int(ends[3]), ends[2] == "->"
    return Transfer(_group(entry), own if is_send else peer, peer if is_send else own, is_send)


def _shape(entry: dict[str, Any]) -> str:
    """By the number of elements, since ranks may view the same data in different shapes."""
    elements = 0
    for sizes in (entry.get("input_sizes") or ())[:8]:
        product = 1
        for size in sizes[:8]:
            product *= _count(size)
        elements += product
    return " ".join([str(elements), *map(_word, (entry.get("input_dtypes") or ())[:1])])


def _novelty(history: Sequence[dict[str, Any]]) -> int:
    steps = [(entry["pg_id"], entry["profiling_name"][:64]) for entry in history]
    if not steps or steps[-1] not in steps[:-1]:
        return 2
    alike = [one for one, step in zip(history, steps, strict=True) if step == steps[-1]]
    if _shape(history[-1]) not in map(_shape, reversed(alike[:-1])):
        return 2
    return int((steps[-2], steps[-1]) not in pairwise(steps[:-1]))


def _members(config: dict[str, Any]) -> Iterator[tuple[str, Sequence[int]]]:
    budget = 8 * MAX_RANKS
    for name, group in config.items():
        ranks = group.get("ranks") or ""
        if (budget := budget - len(ranks)) < 0:
            raise DumpError("its process groups list too many ranks")
        text = ranks if isinstance(ranks, str) else " ".join(str(_count(rank)) for rank in ranks)
        if members := _ranks(text):
            yield _word(name), members


@lru_cache(maxsize=1024)
def _ranks(text: str) -> tuple[int, ...]:
    """Cached, so that thousands of dumps share one list of a large group."""
    ranks = tuple(map(int, re.findall(r"\d+", text)))
    if max(ranks, default=0) >= MAX_RANKS:
        raise DumpError(f"it has more than the limit of {MAX_RANKS:,} ranks")
    return ranks


def _finished(entry: dict[str, Any]) -> bool:
    # On gloo the state stays "scheduled".
    return bool(entry.get("state") == "completed" or (_is_gloo(entry) and entry["retired"]))


def _is_gloo(entry: dict[str, Any]) -> bool:
    return bool(entry["profiling_name"].startswith("gloo:"))


def _is_transfer(entry: dict[str, Any]) -> bool:
    return bool(entry.get("is_p2p") or entry["profiling_name"][5:9] in ("send", "recv"))


def _group(entry: dict[str, Any]) -> str:
    """`pg_id` differs from rank to rank, but the oldest releases record nothing else."""
    named = entry.get("process_group")
    return _word(named[0]) if named else str(_count(entry["pg_id"]))


def _sequence(entry: dict[str, Any]) -> int:
    return _count(entry["collective_seq_id"] if "collective_seq_id" in entry else entry["seq_id"])


def _count(value: object) -> int:
    """The JSON form writes some numbers as strings."""
    if not isinstance(value, int | str) or abs(number := int(value)) >= 1 << 64:
        raise TypeError
    return number


def _word(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value[:80].encode(errors="replace").decode()
