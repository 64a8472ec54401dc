"""Finds a field in a rule that no node could have.

Inside `has()` or `when`, a misspelt field is simply absent, and the rule would hold for ever.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from lark import Token, Tree
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from seatrial_catalog.readers.gpu.facts import GpuFacts
from seatrial_catalog.readers.ports import PortLink
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.host import HostReadings
from seatrial_catalog.spec.site_checks import SiteCheck
from seatrial_common.errors import InputError, suggest

_LOOPS = ("all", "exists", "exists_one", "filter", "map")


class Shape(NamedTuple):
    """What a value holds. Where a shape is None, nothing is known of the value."""

    fields: Mapping[str, "Shape | None"] = {}
    items: "Shape | None" = None
    """Of a list, or the values of a map."""
    is_list: bool = False
    is_map: bool = False
    advice: str = ""


def _record(*plain: str, **nested: Shape | None) -> Shape:
    return Shape(dict.fromkeys(plain, Shape()) | nested)


def _list_of(items: Shape | None) -> Shape:
    return Shape(items=items, is_list=True)


def shape_of(annotation: Any) -> Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union or origin is type(int | None):
        return shape_of(arguments[0])
    if origin is tuple:
        return _list_of(shape_of(arguments[0]))
    if origin is dict:
        return Shape(items=shape_of(arguments[1]), is_map=True)
    if dataclasses.is_dataclass(annotation):
        hints = get_type_hints(annotation)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        hints = {name: field.annotation for name, field in annotation.model_fields.items()}
    else:
        hints = {}
    return Shape({to_camel(name): shape_of(hint) for name, hint in hints.items()})


def _gpu() -> Shape:
    facts = shape_of(GpuFacts).fields
    assert facts["gpus"] is not None
    assert facts["gpus"].items is not None
    counters = _record(
        "eccCorrected", "eccUncorrected", "pcieReplays", "nvlinkRecoveries", "nvlinkErrors"
    )
    reading = Shape({**facts["gpus"].items.fields, "counters": counters})
    return Shape({**facts, "gpus": _list_of(reading)})


def _network() -> Shape:
    """Its types are the agent's own. A test holds this to them."""
    netdev = _record("name", "state", "enabled", "mtu", "carrierChanges")
    port = _record(
        *shape_of(PortLink).fields,
        *("name", "active", "inFabric", "firmware", "guid", "numaNode"),
        **dict.fromkeys(("pcie", "cardPcie", "slotPcie"), _record("gigatransfers", "width")),
        netdev=netdev,
        gids=_list_of(_record("address", "roceV2", "netdev")),
        counters=shape_of(dict[str, int]),
    )
    return _record(
        "netlinkError", ports=_list_of(port), interface=netdev, railInterfaces=_list_of(netdev)
    )


def variables(checks: Iterable[SiteCheck]) -> dict[str, Shape | None]:
    site = {
        check.name: _record("status", metrics=_record(*(one.name for one in check.metrics)))
        for check in checks
        if check.run_as == "probe"
    }
    advice = " The aggregator's catalog needs the definition of each check that a rule reads."
    return {
        "name": Shape(),
        "labels": shape_of(dict[str, str]),
        "inventory": shape_of(Inventory),
        "gpu": _gpu(),
        "network": _network(),
        "host": shape_of(HostReadings),
        "site": Shape(site, advice=advice),
    }


def check_fields(node: Tree[Token], scope: Mapping[str, Shape | None]) -> Shape | None:
    """Raises InputError, or returns the shape of what the expression gives."""
    node = _innermost(node)
    trees = [child for child in node.children if isinstance(child, Tree)]
    match node.data:
        case "ident" | "dot_ident":
            return scope.get(str(node.children[0]))
        case "member_dot":
            return _field(check_fields(trees[0], scope), str(node.children[1]))
        case "member_dot_arg" if node.children[1] in _LOOPS and len(trees) == 2:
            return _loop(str(node.children[1]), check_fields(trees[0], scope), trees[1], scope)
        case "member_index":
            outer, _ = check_fields(trees[0], scope), check_fields(trees[1], scope)
            if (key := _text(trees[1])) is not None:
                return _field(outer, key)
            return outer and outer.items
        case "relation" if trees[0].data == "relation_in":
            check_fields(trees[0], scope)
            outer, key = check_fields(trees[1], scope), _text(trees[0])
            if outer and key is not None and not outer.is_list:
                _field(outer, key)
        case _:
            for tree in trees:
                check_fields(tree, scope)
    return None


def _loop(
    kind: str, over: Shape | None, arguments: Tree[Token], scope: Mapping[str, Shape | None]
) -> Shape | None:
    variable, *bodies = (child for child in arguments.children if isinstance(child, Tree))
    names = map(str, variable.scan_values(lambda _: True))
    inner = {**scope, **dict.fromkeys(names, over.items if over and over.is_list else None)}
    gives = [check_fields(body, inner) for body in bodies]
    if kind == "filter" and over and over.is_list:
        return over
    return _list_of(gives[-1]) if kind == "map" and gives else None


def _field(outer: Shape | None, name: str) -> Shape | None:
    if outer is None:
        return None
    if outer.is_map:
        return outer.items
    if outer.is_list:
        raise InputError(
            f"a list has no field {name!r:.80}. Look at each item, as in gpu.gpus.all(g, ...)."
        )
    if name not in outer.fields:
        raise InputError(f"unknown field {name!r:.80}. {suggest(name, outer.fields)}{outer.advice}")
    return outer.fields[name]


def _innermost(node: Tree[Token]) -> Tree[Token]:
    """The grammar wraps a term once for each level of precedence."""
    while len(node.children) == 1 and isinstance(only := node.children[0], Tree):
        if node.data == "list_lit":
            break
        node = only
    return node


def _text(node: Tree[Token]) -> str | None:
    """If it is a plain string, and nothing more."""
    node = _innermost(node)
    token = node.children[0] if node.data == "literal" else None
    is_plain = isinstance(token, Token) and token.type == "STRING_LIT" and token[0] in "'\""
    return str(token)[1:-1] if is_plain and "\\" not in str(token) else None
