"""The collectives, and their bandwidth as nccl-tests defines it."""

from enum import StrEnum


class Collective(StrEnum):
    ALL_REDUCE = "all_reduce"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    ALLTOALL = "alltoall"
    SENDRECV = "sendrecv"

    @classmethod
    def of_test(cls, test_type: str | None) -> "Collective":
        """That of a Job's `testType`, which is free text."""
        return next((one for one in cls if one == test_type), cls.ALL_REDUCE)

    def steps(self, ranks: int) -> int:
        """How many sends follow one another, each with its own latency."""
        if self is Collective.SENDRECV:
            return min(ranks - 1, 1)
        return (ranks - 1) * (2 if self is Collective.ALL_REDUCE else 1)

    def bus_factor(self, ranks: int) -> float:
        """Bus bandwidth over algorithm bandwidth: what makes group sizes comparable."""
        match self:
            case Collective.ALL_REDUCE:
                return 2 * (ranks - 1) / ranks
            case Collective.SENDRECV:
                return 1.0
            case _:
                return (ranks - 1) / ranks
