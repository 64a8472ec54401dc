"""How the fleet held up over a burn-in, as text."""

from collections.abc import Iterator
from statistics import median

from seatrial_aggregator.model.report_parts import BurnInReport, BurnInRound
from seatrial_common.errors import counted
from seatrial_common.layout import Tone, paragraph, table, toned
from seatrial_common.units import format_duration, format_number

_HEADING = ("ROUND", "NODES", "BAD GROUPS", "TFLOP/S", "LOWEST", "FLAPS", "THROTTLED", "XIDS")
_MOST_ROUNDS = 8


def burn_in_lines(burn_in: BurnInReport) -> Iterator[str]:
    rounds = burn_in.rounds
    yield from paragraph(
        f"Burn-in of {format_duration(burn_in.duration_seconds)} at full load, in "
        f"{counted(burn_in.stints, 'interval')}",
        indent=2,
    )
    if power := power_sentence(burn_in):
        yield from paragraph(power, indent=4)
    eventful = [place for place, one in enumerate(rounds) if _is_eventful(one)]
    shown = sorted({0, *eventful[: _MOST_ROUNDS - 2], len(rounds) - 1})
    heading, *lines = table([_HEADING, *(_row(at, rounds[at]) for at in shown)], indent=4)
    yield toned(heading, Tone.FAINT)
    yield from lines
    if more := len(rounds) - len(shown):
        bad = len(set(eventful).difference(shown))
        yield f"    and {counted(more, 'other round')}, {bad or 'none'} with problems"


def power_sentence(burn_in: BurnInReport) -> str:
    if not (usual := [one.median_power_share for one in burn_in.rounds if one.median_power_share]):
        return ""
    lowest = min(one.lowest_power_share or 1 for one in burn_in.rounds)
    return f"The GPUs drew {median(usual):.0%} of their power limit, and the lowest {lowest:.0%}."


def _is_eventful(one: BurnInRound) -> bool:
    return bool(one.bad_groups or one.flapped_ports or one.throttled_gpus or one.xids)


def _row(place: int, one: BurnInRound) -> tuple[str, ...]:
    return (
        str(place + 1),
        f"{one.nodes:,}",
        f"{one.bad_groups:,} of {one.groups:,}",
        *(format_number(rate) if rate else "-" for rate in (one.median_tflops, one.lowest_tflops)),
        *(f"{count:,}" for count in (one.flapped_ports, one.throttled_gpus, one.xids)),
    )
