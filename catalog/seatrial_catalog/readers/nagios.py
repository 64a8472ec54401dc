"""What a Nagios plugin prints: a line of text, and `label=value` pairs after a `|`.

Further lines are long text until the next `|`, after which all the rest is pairs too.
"""

import math
import re
from typing import NamedTuple

_PAIR = re.compile(r"(?:'((?:[^']|'')*+)'|([^\s'=]++))(?:=(\S*+))?+")
_VALUE = re.compile(r"([-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+)[A-Za-z%/°µ]*+,?+")


class PluginOutput(NamedTuple):
    summary: str
    values: dict[str, float | None]
    """By label, in the unit printed. None for what is no number, or is given as two numbers."""


def read_plugin_output(text: str) -> PluginOutput:
    first, _, rest = text.lstrip().partition("\n")
    summary, _, pairs = first.partition("|")
    values: dict[str, float | None] = {}
    for line in (pairs, *rest.partition("|")[2].split("\n")):
        for quoted, bare, given in _PAIR.findall(line):
            if given:
                label, value = bare or quoted.replace("''", "'"), _number(given.partition(";")[0])
                values[label] = value if values.get(label, value) == value else None
    return PluginOutput(summary.strip(), values)


def _number(text: str) -> float | None:
    match = _VALUE.fullmatch(text)
    return value if match and math.isfinite(value := float(match[1])) else None
