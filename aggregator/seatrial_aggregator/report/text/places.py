"""Where a part is, and what was seen of it, in words."""

from collections.abc import Sequence

from seatrial_aggregator.model.part_places import PartPlace
from seatrial_catalog.results.faults import Shortfall, Symptom
from seatrial_common.errors import listed
from seatrial_common.units import format_number

_SYMPTOMS = {
    Symptom.SLOW: "slow",
    Symptom.PAUSES: "pauses",
    Symptom.CRASHES: "crashes",
    Symptom.HANGS: "hangs",
    Symptom.WRONG_DATA: "gives wrong data",
    Symptom.TCP_FALLBACK: "falls back to TCP",
    Symptom.WRONG_PATH: "takes the wrong path",
}


def part_name(place: PartPlace) -> str:
    """Empty for the node as a whole."""
    if place.part:
        return place.part.name
    return "" if place.rail is None else f"Port of rail {place.rail}"


def slot(place: PartPlace) -> str:
    """`0000:5d:00.0`, and for a NIC also `rail 3, beside the GPU at 0000:48:00.0`."""
    rail = None if place.rail is None else f"rail {place.rail}"
    beside = place.beside and f"beside the GPU at {place.beside}"
    return ", ".join(filter(None, [place.pci_address, rail, beside]))


def shortfall(one: Shortfall) -> str:
    expected = f", expected {format_number(one.expected)}" if one.expected else ""
    return f"{format_number(one.measured)} {one.unit}{expected}"


def seen_in_brief(symptom: Symptom | None, short: Shortfall | None, codes: Sequence[str]) -> str:
    """`24.1 GB/s, expected 48.7`, `crashes` or `Xid48`. Empty if none of these is known."""
    if short:
        return shortfall(short)
    return _SYMPTOMS[symptom] if symptom in _SYMPTOMS else listed(codes, most=2)


def trouble(code: str, symptom: Symptom | None, short: Shortfall | None) -> str:
    """It names no node. `code` is a finding's, or the category that was failed."""
    if "/" not in code:
        return code
    what = f"{_SYMPTOMS[symptom]} in" if symptom in _SYMPTOMS else "failed"
    return f"{what} {code}" + (f": {shortfall(short)}" if short else "")
