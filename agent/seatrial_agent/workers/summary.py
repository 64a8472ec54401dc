"""Turns the exits of a node's ranks into the node's one result."""

import signal
from collections.abc import Sequence

from pydantic import ValidationError

from seatrial_agent.workers.checksums import compare_checksums
from seatrial_agent.workers.group import RankExit
from seatrial_catalog.protocol.paths import path_in
from seatrial_catalog.protocol.secondary_errors import is_an_echo
from seatrial_catalog.protocol.trials import (
    LOG_TAIL_BYTES,
    Ending,
    FailureLog,
    NodeResult,
    mean_timings,
)
from seatrial_catalog.readers.nccl_log import read_nccl_log

_MOST_CLUES = 16
# Nothing excuses wrong data. After it comes what explains the other ranks' failures.
_BY_PRECEDENCE = (Ending.CORRUPT, Ending.BUSY, Ending.SETUP_ERROR, Ending.INCONCLUSIVE)


def summarise(
    exits: Sequence[RankExit],
    *,
    cut_short: tuple[Ending, str] | None,
    log_bytes: int = LOG_TAIL_BYTES,
) -> NodeResult:
    """`cut_short` is why the agent killed the ranks, if it did."""
    ended = [(rank, result) for rank in exits if (result := _result_of(rank))]
    results = [result for _, result in ended]
    nccl = read_nccl_log(line for rank in exits for line in rank.log.splitlines())
    shared: dict[str, object] = {
        "transport": nccl.transport or next((r.transport for r in results if r.transport), None),
        "findings": tuple(finding for result in results for finding in result.findings),
        "corrupt_parts": tuple(part for result in results for part in result.corrupt_parts),
        "wrong_data": tuple(one for result in results for one in result.wrong_data)[:_MOST_CLUES],
        "clues": (*nccl.findings, *(clue for result in results for clue in result.clues))[
            :_MOST_CLUES
        ],
        "path": path_in(nccl),
        "checksums": None,
    }
    troubled = [pair for pair in ended if pair[1].ending is not Ending.COMPLETED]
    if troubled:
        rank, result = min(troubled, key=lambda pair: _precedence(pair[1]))
        if result.ending is Ending.FAILED and nccl.setup_error:
            result = NodeResult(ending=Ending.SETUP_ERROR, message=nccl.setup_error.message)
        return result.model_copy(
            update={**shared, "failure_log": _failure_log(rank, result.ending, log_bytes)}
        )
    if len(ended) < len(exits):
        ending, why = cut_short or (Ending.INCONCLUSIVE, "a rank ended without a result")
        stuck = next(rank for rank in exits if not _result_of(rank))
        update = {**shared, "failure_log": _failure_log(stuck, ending, log_bytes)}
        return NodeResult(ending=ending, message=why).model_copy(update=update)
    if disagreement := compare_checksums(results):
        own = {"corrupt_parts": disagreement.corrupt_parts, "wrong_data": disagreement.wrong_data}
        log = FailureLog(reason="Corrupt")
        return disagreement.model_copy(update={**shared, **own, "failure_log": log})
    readings = tuple(reading for result in results for reading in result.readings)
    update = {**shared, "timings": mean_timings(results) or (), "readings": readings}
    return results[0].model_copy(update=update)


def _result_of(rank: RankExit) -> NodeResult | None:
    last, wrong = _parsed(rank.result_json), _parsed(rank.wrong_result_json)
    if wrong and not (last and last.ending is Ending.CORRUPT):
        return wrong
    if last or not rank.code:
        return last
    return NodeResult(ending=Ending.FAILED, message=f"a rank {_how_it_ended(rank.code)}")


def _parsed(result_json: str) -> NodeResult | None:
    try:
        return NodeResult.model_validate_json(result_json)
    except ValidationError:
        return None


def _how_it_ended(code: int) -> str:
    if code > 0:
        return f"exited with status {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


def _precedence(result: NodeResult) -> tuple[int, bool, bool]:
    place = (*_BY_PRECEDENCE, result.ending).index(result.ending)
    return place, not result.corrupt_parts, is_an_echo(result)


def _failure_log(rank: RankExit, ending: Ending, log_bytes: int) -> FailureLog:
    # A shell's and a container's convention: 128 plus the signal.
    code = 128 - rank.code if rank.code and rank.code < 0 else rank.code
    tail = rank.log.encode()[-log_bytes:].decode(errors="ignore")
    reason = "Error" if ending is Ending.FAILED else ending.title().replace("-", "")
    return FailureLog(exit_code=code or None, reason=reason, tail=tail or None)
