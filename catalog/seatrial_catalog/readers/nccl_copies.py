"""Finds copies of an nccl-tests program whose output is mixed together.

A build without MPI runs once in every process that a launcher starts, each time as rank 0. Read in
order, that looks like runs that stop early, followed by runs that have no beginning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seatrial_catalog.readers.nccl_runs import Host, Run


@dataclass(slots=True)
class Piece:
    """What read as one run."""

    run: Run
    tag: str
    is_headless: bool
    """It began at its devices, its table or its footer."""
    has_banner: bool = False
    tcp_provider: bool = False


def joined(pieces: Sequence[Piece]) -> Iterator[Run]:
    """The runs, with the pieces of interleaved copies as one."""
    for chain in _chains(pieces):
        banners = sum(piece.has_banner for piece in chain)
        if banners > 1 and any(piece.is_headless for piece in chain[1:]):
            yield _as_one([piece.run for piece in chain], copies=banners)
        else:
            yield from (piece.run for piece in chain)


def _chains(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """A chain ends where a new banner follows a footer."""
    chains: list[list[Piece]] = []
    for piece in pieces:
        last = chains[-1][-1] if chains else None
        has_ended = last and last.run.average_bus_gbps is not None
        if last and last.tag == piece.tag and (piece.is_headless or not has_ended):
            chains[-1].append(piece)
        else:
            chains.append([piece])
    return chains


def _as_one(runs: Sequence[Run], *, copies: int) -> Run:
    """No row can be put down to a copy, so there is no bandwidth. Errors still count."""
    hosts: dict[str, Host] = {}
    for host in (host for run in runs for host in run.hosts):
        ranks = hosts[host.name].ranks if host.name in hosts else 0
        hosts[host.name] = Host(host.name, ranks + host.ranks, host.gpu)
    return Run(
        collective=next((run.collective for run in runs if run.collective), None),
        hosts=tuple(hosts.values()),
        copies=copies,
        row_count=sum(run.row_count for run in runs),
        wrong=sum(run.wrong or 0 for run in runs) or None,
        out_of_bounds=sum(run.out_of_bounds or 0 for run in runs) or None,
        errored=any(run.errored for run in runs),
        launch_mistake=any(run.launch_mistake for run in runs),
        failed_hosts=tuple(dict.fromkeys(host for run in runs for host in run.failed_hosts)),
    )
