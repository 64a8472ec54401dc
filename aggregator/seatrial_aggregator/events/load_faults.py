"""A probe's fault that only load shows, as a failure of the check that would show it again."""

from collections.abc import Mapping
from datetime import datetime

from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import RetestConditions, load_of
from seatrial_aggregator.model.retest_command import Retest
from seatrial_catalog.entries.library import Entry
from seatrial_catalog.entries.resolve import resolve_named
from seatrial_catalog.results.events import Event
from seatrial_catalog.results.finding_codes import NEEDS_LOAD
from seatrial_catalog.results.health import Inventory


def as_failure(
    event: Event, inventory: Inventory | None, catalog: Mapping[str, Entry], now: datetime
) -> tuple[CheckResult, RetestConditions]:
    category = resolve_named(NEEDS_LOAD[event.code], catalog)
    parts = (event.entity,) if event.entity else ()
    failure = CheckResult(
        category=category.name,
        scale=category.scale,
        status="failed",
        message=f"{event.summary}: {event.message} Only load shows whether it is repaired.",
        certification="",
        at=now,
        components=tuple(part.name for part in parts),
        parts=parts,
        codes=(event.code,),
        retest=Retest.of(category).command([event.node]),
    )
    load = load_of(category, event.device, inventory)
    return failure, RetestConditions.of(category).model_copy(update={"load": load})
