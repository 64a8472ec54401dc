"""Follows waits through overlapping process groups to the ranks that stopped.

A rank is held up by its oldest unfinished operation, its *head*. It waits for each member of that
group which has not got as far: one that has not begun the operation, or has it queued behind a head
of its own. The suspects are the ranks that are waited for, and wait for nobody.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from seatrial_catalog.readers.jobs.dumps import Dump, Operation, Transfer
from seatrial_catalog.readers.jobs.model import Collective, Sign

_DEFAULT_GROUP = "0"
_MOST_GUESSED = 8
"""Ranks past the highest dump: those of one host."""


@dataclass(frozen=True, slots=True)
class Hang:
    sign: Sign
    suspects: frozenset[int] = frozenset()
    collective: Collective | None = None
    waiting: frozenset[int] = frozenset()
    without_dump: frozenset[int] = frozenset()
    stuck: frozenset[int] = frozenset()
    """With no suspect, the ranks of the collective that all the others wait behind."""


def follow_waits(
    dumps: Mapping[int, Dump], *, ranks_known: int = 0, reported: Set[int] = frozenset()
) -> Hang | None:
    """`reported` are the ranks whose logs say that they waited. None if no rank is held up."""
    return _Job(dumps, ranks_known, reported).stall() if dumps else None


class _Job:
    def __init__(self, dumps: Mapping[int, Dump], ranks_known: int, reported: Set[int]) -> None:
        self._dumps, self._reported = dumps, reported
        self._listed: dict[str, Sequence[int]] = {}
        self._descriptions: dict[str, str] = {}
        self._present: dict[str, list[int]] = defaultdict(list)
        for rank, dump in sorted(dumps.items()):
            self._listed |= dump.members
            self._descriptions |= dump.descriptions
            for group in dump.standings:
                self._present[group].append(rank)
        highest = max([*dumps, *map(max, self._listed.values())])
        self._listed.pop("", None)
        for group, members in self._listed.items():
            self._present[group] = [rank for rank in members if rank in dumps]
        size = max(ranks_known, highest + 1)
        if not self._listed and size == max(dumps) + 1 == len(dumps):
            size += self._past_the_last(size)
        self._missing = frozenset(range(size)).difference(dumps)
        # Dumps that were never collected look like ranks that died, so a large share names nobody.
        self._few_missing = 0 < len(self._missing) < max(len(dumps), 2)
        if self._descriptions.get(_DEFAULT_GROUP) == "default_pg":
            self._present[_DEFAULT_GROUP] = sorted(dumps)
        self._heads = {rank: dump.head for rank, dump in dumps.items() if dump.head}
        self._heads |= self._failed_on_gloo()
        self._at: dict[tuple[str, int], list[int]] = defaultdict(list)
        for rank, head in sorted(self._heads.items()):
            if isinstance(head, Operation):
                self._at[head.group, head.sequence].append(rank)

    def stall(self) -> Hang | None:
        if not self._heads:
            return None
        stall = self._mismatch() or self._blocked()
        waiting = frozenset(self._heads) - stall.suspects
        return replace(stall, waiting=waiting, without_dump=self._missing)

    def _past_the_last(self, size: int) -> int:
        """gloo lists no members, so a missing last rank shows only as groups that are too small."""
        own = [self._present[group] for group in self._dumps[0].standings]
        last = [self._present[group] for group in self._dumps[size - 1].standings]
        whole = {len(members) for members in own if len(members) < size}
        if all(size % each == 0 for each in whole):
            return 0
        for extra in range(1, _MOST_GUESSED + 1):
            fits = all((size + extra) % each == 0 for each in whole)
            if fits and any(len(members) + extra in whole for members in last):
                return extra
        return 0

    def _failed_on_gloo(self) -> dict[int, Operation]:
        """The last operations that cannot have finished, whatever their entries say."""
        last = defaultdict(list)
        for rank, dump in self._dumps.items():
            if dump.last and not dump.head:
                last[dump.last.group, dump.last.sequence].append((rank, dump.last))
        failed: dict[int, Operation] = {}
        for (group, sequence), ranks in last.items():
            here = {rank for rank, _ in ranks}
            others = [rank for rank in self._present[group] if rank not in here]
            positions = [self._position(rank, group, sequence) for rank in others]
            passed = any(position > sequence for position in positions)
            doubtful = bool(others) or self._few_missing or len(self._sides(group, sequence)) > 1
            failed |= {
                rank: operation
                for rank, operation in ranks
                if rank in self._reported or (doubtful and not passed)
            }
        return failed

    def _position(self, rank: int, group: str, sequence: int) -> int:
        dump = self._dumps[rank]
        if standing := dump.standings.get(group):
            return standing.position
        finished = sequence in dump.unnamed_counts and sequence - 1 not in dump.unnamed_counts
        return sequence + 1 if finished else 0

    def _sides(self, group: str, sequence: int) -> list[list[int]]:
        """The ranks by what they ran as that collective, the most first."""
        sides = defaultdict(list)
        for rank in self._present[group]:
            standing = self._dumps[rank].standings.get(group)
            # A batch has several entries under one number.
            nearby = standing.nearby if standing else ()
            if own := next((one for one in nearby if one.sequence == sequence), None):
                sides[own].append(rank)
        return sorted(sides.values(), key=len, reverse=True)

    def _mismatch(self) -> Hang | None:
        lowest: dict[str, int] = {}
        for group, sequence in sorted(self._at):
            lowest.setdefault(group, sequence)
        found = [(at, sides) for at in lowest.items() if len(sides := self._sides(*at)) > 1]
        if not found:
            return None
        suspects: set[int] = set()
        for _, sides in found:
            # Between sides of one size, the right one does what it did in earlier steps.
            weights = [(len(side), -self._novelty(side)) for side in sides]
            best = max(weights)
            undecided = weights.count(best) > 1
            for side, weight in zip(sides, weights, strict=True):
                suspects.update(side if undecided or weight < best else ())
        ranks = self._at[found[0][0]]
        usual = next((rank for rank in ranks if rank not in suspects), ranks[0])
        return Hang(Sign.MISMATCH, frozenset(suspects), self._collective(usual))

    def _novelty(self, ranks: Iterable[int]) -> int:
        return max(self._dumps[rank].novelty for rank in ranks)

    def _blocked(self) -> Hang:
        held, awaited = self._waits()
        # These wait for nobody who left a dump.
        free = {at: ranks for at, ranks in self._at.items() if ranks[0] not in held}
        stuck = {at: ranks for at, ranks in free.items() if self._is_whole(at, ranks)}
        excused = {rank for ranks in stuck.values() for rank in ranks}
        excused |= {rank for rank in self._reported & self._dumps.keys() if self._dumps[rank].last}
        if stopped := sorted((awaited.keys() & self._dumps.keys()) - held - excused):
            began = all(rank in self._heads for rank in stopped)
            sign = Sign.NEVER_FINISHED if began else Sign.NEVER_JOINED
            witness = stopped[0] if began else awaited[stopped[0]]
            return Hang(sign, frozenset(stopped), self._collective(witness))

        roots = stuck or free
        absent = self._missing & awaited.keys()
        for group, _ in roots:
            absent |= self._missing.intersection(self._listed.get(group, self._missing))
        absent -= self._reported
        inside = frozenset(rank for ranks in roots.values() for rank in ranks)
        collective = self._collective(min(inside or self._heads))
        if absent:
            return Hang(Sign.SILENT, absent if self._few_missing else frozenset(), collective)
        idle = frozenset(self._dumps).difference(self._heads, self._reported)
        if idle and not self._listed and 2 * len(idle) < len(self._dumps):
            return Hang(Sign.NEVER_JOINED, idle, collective)
        if roots or not held:
            return Hang(Sign.ALL_JOINED, collective=collective, stuck=inside)
        return self._circle(awaited)

    def _is_whole(self, at: tuple[str, int], ranks: Collection[int]) -> bool:
        """Whether most of the group is in it, so that being in it singles nobody out."""
        return 2 * len(ranks) > len(self._present[at[0]])

    def _waits(self) -> tuple[set[int], dict[int, int]]:
        """The ranks that wait for one with a dump, and for each that is waited for, one waiter."""
        held: set[int] = set()
        awaited: dict[int, int] = {}
        sequences = defaultdict(list)
        for group, sequence in self._at:
            sequences[group].append(sequence)
        for group, own in sequences.items():
            latest = max(own)
            blocks = {
                rank: self._first_blocked(rank, group, latest) for rank in self._present[group]
            }
            earliest = min(blocks.values(), default=latest + 1)
            held.update(r for at in own if at >= earliest for r in self._at[group, at])
            for rank in (rank for rank, first in blocks.items() if first <= latest):
                awaited.setdefault(rank, self._at[group, latest][0])
        for rank, head in self._heads.items():
            if isinstance(head, Transfer) and (peer := self._peer(head)) is not None:
                if self._heads.get(peer) == head._replace(is_send=not head.is_send):
                    continue
                awaited.setdefault(peer, rank)
                if peer in self._dumps:
                    held.add(rank)
        # It is not to blame if its peer has begun the transfer too, or has left no dump.
        for rank, head in self._heads.items():
            if isinstance(head, Transfer) and rank not in held:
                awaited.pop(rank, None)
        return held, awaited

    def _first_blocked(self, rank: int, group: str, latest: int) -> int:
        """The first of the group's collectives in which the others would wait for it."""
        head = self._heads.get(rank)
        if isinstance(head, Operation) and head.group == group:
            return head.sequence + 1
        return self._position(rank, group, latest)

    def _peer(self, transfer: Transfer) -> int | None:
        members = self._listed.get(transfer.group, ())
        peer = transfer.receiver if transfer.is_send else transfer.sender
        return members[peer] if peer < len(members) else None

    def _circle(self, awaited: Mapping[int, int]) -> Hang:
        """Every rank that is waited for waits too."""
        behind, ahead = set(), set()
        for group, ranks in self._present.items():
            standings = {rank: self._dumps[rank].standings.get(group) for rank in ranks}
            counts = {rank: own.enqueued for rank, own in standings.items() if own}
            most, least = max(counts.values(), default=0), min(counts.values(), default=0)
            behind |= {rank for rank, count in counts.items() if count < most}
            ahead |= {rank for rank, count in counts.items() if count > least}
        # A receive that was posted early hides that its rank stopped for another reason.
        posted = {rank for rank in behind - ahead if isinstance(self._heads.get(rank), Transfer)}
        if posted := posted & awaited.keys():
            return Hang(
                Sign.NEVER_JOINED, frozenset(posted), self._collective(awaited[min(posted)])
            )
        novelty = Counter(self._dumps[rank].novelty for rank in awaited if rank in self._dumps)
        top = max(novelty, default=0)
        odd = {rank for rank in awaited if rank in self._dumps and self._dumps[rank].novelty == top}
        if len(novelty) < 2 or 2 * len(odd) > len(self._dumps):
            odd = set()
        witness = awaited[min(odd)] if odd else min(self._heads)
        return Hang(Sign.DEADLOCK, frozenset(odd), self._collective(witness))

    def _collective(self, rank: int) -> Collective:
        head = self._heads[rank]
        description = self._descriptions.get(head.group, "")
        named = description not in ("", "undefined")
        group = f"{head.group} ({description})" if named else head.group
        if isinstance(head, Transfer):
            return Collective(operation="send" if head.is_send else "recv", group=group)
        return Collective(operation=head.name, group=group, sequence=head.sequence)
