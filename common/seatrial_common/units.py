"""Sizes and durations as specs write them."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializationInfo, WrapSerializer

DURATIONS_AS_TEXT = {"durations": "text"}
"""A context to dump a spec in. The CRDs take a duration as text or a whole number, not as 1.5."""

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*")
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?)\s*([KMGT]?)(?:i?B|i)?", re.IGNORECASE)


def parse_duration(text: str) -> float:
    """Seconds, from Go's notation or from a bare number of them."""
    text = text.strip()
    if text.replace(".", "", 1).isdigit():
        text += "s"
    if not text or len(text) > 40 or _DURATION_PART.sub("", text):
        raise ValueError(f"{text!r:.60} is not a duration. Write it like 90s, 15m or 1h30m.")
    return sum(float(count) * _SECONDS[unit] for count, unit in _DURATION_PART.findall(text))


def parse_size(text: str) -> int:
    """Bytes. Units are binary, as in nccl-tests: 16G and 16Gi are the same."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r:.60} is not a size. Write it like 512M or 16G.")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2].upper() or " ")))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if round(size) < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} PiB"


def format_duration(seconds: float) -> str:
    """Go's notation, to a tenth of a second under a minute."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)


def format_number(value: float) -> str:
    """Enough digits to tell two bandwidths apart, at 480 GB/s as at 0.048."""
    return f"{value:.1f}" if value >= 10 else f"{value:.3g}"


def _duration(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _size(value: Any) -> Any:
    return parse_size(value) if isinstance(value, str) else value


def _written(seconds: float, usual: Callable[[float], float], info: SerializationInfo) -> Any:
    if info.context is DURATIONS_AS_TEXT:
        return f"{seconds:f}".rstrip("0").rstrip(".") + "s"
    return usual(seconds)


Seconds = Annotated[
    float, BeforeValidator(_duration), Field(gt=0, le=30 * 86400), WrapSerializer(_written)
]
Bytes = Annotated[int, BeforeValidator(_size), Field(ge=8, le=1 << 40)]
