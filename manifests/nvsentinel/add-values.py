#!/usr/bin/env python3
"""Prints Helm values that add Seatrial to NVSentinel, with the lists that it already has.

helm -n nvsentinel get values nvsentinel --all -o yaml > current.yaml
add-values.py current.yaml quarantine.yaml [validation.yaml] [preflight.yaml] > seatrial.yaml
"""

import sys
from pathlib import Path
from typing import Any

import yaml


def name(item: Any) -> Any:
    return item.get("name") if isinstance(item, dict) else item


def with_lists_of(current: Any, added: Any, place: str) -> Any:
    if isinstance(added, dict):
        current = current if isinstance(current, dict) else {}
        return {k: with_lists_of(current.get(k), v, f"{place}.{k}") for k, v in added.items()}
    if not isinstance(added, list):
        return added
    if not isinstance(current, list):
        raise ValueError(
            f"it has no list at {place[1:]}, so NVSentinel's defaults for it would be lost. Enable "
            "that part of NVSentinel first, and get its values with --all. If it is enabled, the "
            "release is too old: validation needs NVSentinel 1.35 or later."
        )
    return [item for item in current if name(item) not in map(name, added)] + added


def merged(first: Any, second: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: merged(first.get(key), value) for key, value in second.items()}


def read(path: str) -> dict[str, Any]:
    try:
        values = yaml.safe_load(Path(path).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        sys.exit(f"error: {path}: {error}")
    return values if isinstance(values, dict) else sys.exit(f"error: {path}: not Helm values.")


def main(current: str, *additions: str) -> None:
    added: dict[str, Any] = {}
    for path in additions:
        added = merged(added, read(path))
    try:
        print(yaml.safe_dump(with_lists_of(read(current), added, ""), sort_keys=False), end="")
    except ValueError as error:
        sys.exit(f"error: {current}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
