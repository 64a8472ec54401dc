"""A node's results as the faults that its agent publishes. All pure.

Only a node that failed has any. Undecided and untested nodes, and faults of the fabric, give none.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from pydantic import ValidationError

from seatrial_aggregator.model.check_results import CheckResult
from seatrial_catalog.results.events import Check, Event, NodeFault, Verdicts
from seatrial_catalog.results.finding_codes import NO_PART_AT_FAULT

_MOST_FORGOTTEN = 64


def is_fault(result: CheckResult) -> bool:
    # If a later finding is of a part, the agent publishes that by itself.
    return result.status == "failed" and NO_PART_AT_FAULT.isdisjoint((result.codes or ())[:1])


def verdicts_of(
    held: Sequence[CheckResult], cleared_at: datetime | None, now: datetime
) -> Verdicts:
    return Verdicts(
        failed=tuple(fault for one in filter(is_fault, held) for fault in _faults(one)),
        passed={_code(one): one.at for one in held if one.status == "passed"},
        cleared_at=cleared_at,
        at=now,
    )


def forgotten(
    events: Sequence[Event], held: Sequence[CheckResult], cleared_at: datetime | None, now: datetime
) -> list[CheckResult]:
    """The failures that an agent still publishes, and of which the aggregator has no record.

    Without them the node would count as ready, and nobody would run the check that releases it.
    """
    known = {_code(one) for one in held if one.status == "failed"}
    unknown = [one for one in events if one.check is Check.CERTIFICATION and one.code not in known]
    by_code, verdicts = defaultdict(list), verdicts_of(held, cleared_at, now)
    for event in (one for one in unknown if not verdicts.release_of(one)):
        by_code[event.code].append(event)
    return list(filter(None, map(_result, list(by_code.values())[:_MOST_FORGOTTEN])))


def _result(events: Sequence[Event]) -> CheckResult | None:
    last = max(events, key=lambda event: event.found_at)
    category, _, scale = last.code.rpartition("/")
    fields = {
        "category": category,
        "scale": scale,
        "status": "failed",
        "message": last.message,
        "certification": last.metadata.get("certification", ""),
        "at": last.found_at,
        "reason": last.metadata.get("reason"),
        "codes": last.codes,
        "components": [event.entity.name for event in events if event.entity],
        "parts": [event.entity for event in events if event.entity],
    }
    try:
        return CheckResult.model_validate(fields)
    except ValidationError:
        return None


def _faults(result: CheckResult) -> Iterator[NodeFault]:
    about = {"certification": result.certification, "reason": result.reason}
    for entity in result.parts or [None]:
        yield NodeFault(
            check=Check.CERTIFICATION,
            code=_code(result),
            entity=entity,
            message=result.message,
            metadata={name: value for name, value in about.items() if value},
            codes=result.codes or None,
            found_at=result.at,
        )


def _code(result: CheckResult) -> str:
    return f"{result.category}/{result.scale}"
