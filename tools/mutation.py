"""Changes one value of a YAML or JSON document. Changing bytes seldom gets past the syntax."""

import json
import random
from collections.abc import Iterator
from typing import Any

import yaml

_AWKWARD = (
    *(None, True, 0, -1, 1, 3, 2**31, 2**64, 10**400, 0.5, 1e-320, 1e308, float("nan")),
    *("", " ", "0", "a", "0s", "1e999", "9" * 400 + "Gi", "9" * 30 + "h", "a" * 300),
    *("\x00", "\ud800", "\u0663", "{x}", "$(x)", "../x", "0001-01-01T00:00:00+23:00"),
    *([], {}, [None], [[]], [""], {"": ""}),
)


def _places(value: object) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def mutated(document: bytes, rng: random.Random) -> bytes | None:
    """None if it is no document with values in it."""
    try:
        tree = json.loads(json.dumps(yaml.load(document, yaml.CSafeLoader)))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError):
        return None
    if not (places := list(_places(tree))):
        return None
    (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
    match rng.choice(["drop", "copy", "replace", "replace"]):
        case "drop":
            del parent[key]
        case "copy":
            parent[key] = json.loads(json.dumps(other[other_key]))
        case _:
            parent[key] = rng.choice(_AWKWARD)
    return json.dumps(tree).encode()
