"""Text as people save it, and text made safe to show."""

import math
import re
from typing import TYPE_CHECKING

from seatrial_common.errors import InputError

if TYPE_CHECKING:
    import webencodings

MAX_BYTES = 1 << 20
"""Of a file that a user writes."""

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
"""What editors, PowerShell and spreadsheets write. With more, a short file is often misread."""

_FENCE = re.compile(r"^```\w*+[ \t]*+$", re.MULTILINE)
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def decode(data: bytes, *, source: str) -> str:
    """A whole file's text with Unix line ends, however its editor saved it."""
    # The library takes 1.5 MiB, and most agents read nothing but a token and a certificate.
    if data.isascii() and b"\0" not in data:
        return unix_lines(data.decode())
    import charset_normalizer

    # With no threshold, text is not refused for looking odd, as a token does.
    text = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if text is None:
        raise InputError(f"{source}: it is not text, or it is cut short. Save it as UTF-8.")
    return unix_lines(str(text))


def log_decoder() -> "webencodings.IncrementalDecoder":
    """For a log, which comes in pieces: UTF-8, or what its byte-order mark says.

    A log may be damaged or cut anywhere. That must cost one character, and change no other.
    """
    import webencodings

    return webencodings.IncrementalDecoder("utf-8", errors="replace")


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def unfenced(text: str) -> str:
    """Without the Markdown fence that it was pasted with. Every line keeps its number."""
    return _FENCE.sub("", text) if "```" in text else text


def printable(line: str) -> str:
    """One line with terminal and bidirectional controls shown as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line)
