"""From where each rank of a hung trial was, to the ranks that the others were waiting for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from seatrial_aggregator.model.records import Hang, Suspect
from seatrial_catalog.protocol.hangs import Phase, StalledRank
from seatrial_catalog.protocol.trials import NodeResult
from seatrial_common.errors import listed

_MOST_SUSPECTS = 16
_SIGNS = {
    "silent": "stopped answering its own agent",
    "missing": "did not answer NCCL's RAS",
    "in-error": "had an error in NCCL",
    "behind": "was behind the others",
}
_Sign = Literal["silent", "missing", "in-error", "behind"]


def hang_in(
    results: Mapping[str, NodeResult], nodes: Sequence[str], ranks_per_node: int
) -> Hang | None:
    stalls = {name: one.stall for name, one in results.items() if one.stall}
    # An agent speaks only for its own ranks.
    ranks = {
        one.rank: one
        for place, name in enumerate(nodes)
        for one in (stalls[name].ranks if name in stalls else ())
        if one.rank // ranks_per_node == place
    }
    if not ranks:
        return None
    world = len(nodes) * ranks_per_node
    sign, suspects = next(((s, r) for s, r in _signs(results, ranks, world) if r), ("behind", []))
    waits = Counter(one.waits_in for one in ranks.values() if one.waits_in)
    return Hang(
        phase=Counter(one.phase for one in ranks.values()).most_common(1)[0][0],
        waits_in=max(waits, key=waits.__getitem__, default=""),
        suspects=tuple(
            Suspect(
                node=nodes[rank // ranks_per_node],
                part=ranks[rank].part if rank in ranks else "",
                rank=rank,
                sign=sign,
            )
            for rank in sorted(suspects)[:_MOST_SUSPECTS]
        ),
    )


def describe(hang: Hang) -> str:
    where = f"in {hang.waits_in}" if hang.waits_in else f"while {hang.phase}"
    if not hang.suspects:
        return f"The ranks waited {where}, and none stands out"
    names = listed(
        (f"{s.node} {s.part} (rank {s.rank})".replace("  ", " ") for s in hang.suspects), most=3
    )
    return f"{names} {_SIGNS[hang.suspects[0].sign]}, and the rest waited {where}"


def _signs(
    results: Mapping[str, NodeResult], ranks: Mapping[int, StalledRank], world: int
) -> Iterator[tuple[_Sign, Sequence[int]]]:
    """The most telling first. What most ranks have in common singles out none of them."""

    def few(found: Sequence[int]) -> Sequence[int]:
        real = [rank for rank in found if 0 <= rank < world]
        return real if 2 * len(real) <= world else []

    yield "silent", [rank for rank, one in ranks.items() if one.is_silent]
    for ras in (one.stall.ras for one in results.values() if one.stall and one.stall.ras):
        yield "missing", few(ras.missing)
        yield "in-error", few(ras.in_error)
        yield "behind", few(ras.behind)
    furthest = max(map(_position, ranks.values()))
    # In a ring, a rank's neighbour may well be one collective ahead of it.
    yield "behind", few([r for r, one in ranks.items() if _position(one, ahead=1) < furthest])


def _position(rank: StalledRank, *, ahead: int = 0) -> tuple[int, int]:
    return list(Phase).index(rank.phase), (rank.enqueued or 0) + ahead
