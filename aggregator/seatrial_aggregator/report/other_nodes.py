"""Takes the names and addresses of other nodes out of free text. Pure."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from seatrial_aggregator.topology.hostlist import expand
from seatrial_catalog.readers.host_names import short_name
from seatrial_common.errors import InputError

HIDDEN = "(another node)"
_WORD = re.compile(r"(?:[\w.-]|:(?=[\w:])|\[[\d,-]++\])++")
_PIECE = re.compile(r"[^._:-]+")
_MOST_PIECES = 12
"""In a name. An address has up to eight."""


class OtherNodes:
    """A name may be part of a word, as in a run called `retest-gpu-0413`, or of a host range."""

    def __init__(self, hidden: Iterable[str], *, kept: Iterable[str]) -> None:
        self._kept = {name.lower() for name in kept}
        own = self._kept | set(map(short_name, self._kept))
        self._hidden = {form for name in hidden for form in (name.lower(), short_name(name))} - own
        self.removed_from = lru_cache(maxsize=4096)(self._removed_from)

    def _removed_from(self, text: str) -> str:
        return _WORD.sub(self._word, text)

    def _word(self, found: re.Match[str]) -> str:
        word = found[0]
        if "[" in word:
            with suppress(InputError):
                is_clean = all(self._plain(name) == name for name in expand(word.rstrip(".")))
                return word if is_clean else "(several nodes)"
        return self._plain(word)

    def _plain(self, word: str) -> str:
        if word.lower() in self._kept:
            return word
        pieces = list(_PIECE.finditer(word))
        shown, done = [], 0
        for place, first in enumerate(pieces):
            ends = (last.end() for last in reversed(pieces[place : place + _MOST_PIECES]))
            start = first.start()
            end = next((end for end in ends if word[start:end].lower() in self._hidden), None)
            if end and start >= done:
                shown += [word[done:start], HIDDEN]
                done = end
        return "".join([*shown, word[done:]])
