"""A node's standings as the faults that its agent publishes. All pure.

Only a node that failed has any. Undecided and untested nodes, and faults of the fabric, give none.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from seatrial_aggregator.fleet.standings import Standing
from seatrial_catalog.events import SET_UP_CODES, Check, Fault, Verdicts
from seatrial_catalog.findings import Entity

_GPU = re.compile(r"(?:GPU ?)(\S+)|([0-9a-f]{4,8}:[0-9a-f:.]+)", re.IGNORECASE)
_NIC = re.compile(r"(mlx\d_|rdma|efa|ib|roce|bnxt|ionic)\S*", re.IGNORECASE)


def is_fault(standing: Standing) -> bool:
    # A node that its probes failed has their findings, code first, for a message.
    set_up = not standing.components and standing.message.partition(":")[0] in SET_UP_CODES
    return standing.status == "failed" and not set_up


def verdicts_of(held: Sequence[Standing], cleared_at: datetime | None) -> Verdicts:
    return Verdicts(
        failed=tuple(fault for one in filter(is_fault, held) for fault in _faults(one)),
        passed={_code(one): one.at for one in held if one.status == "passed"},
        cleared_at=cleared_at,
    )


def _faults(standing: Standing) -> Iterator[Fault]:
    about = {"certification": standing.certification, "reason": standing.reason}
    for entity in [*map(_entity, standing.components or ())] or [None]:
        yield Fault(
            check=Check.CERTIFICATION,
            code=_code(standing),
            entity=entity,
            message=standing.message,
            metadata={name: value for name, value in about.items() if value},
            found_at=standing.at,
        )


def _code(standing: Standing) -> str:
    return f"{standing.category}/{standing.scale}"


def _entity(component: str) -> Entity | None:
    if gpu := _GPU.fullmatch(component):
        return Entity(type="GPU", value=gpu[1] or gpu[2])
    kind, space, value = component.partition(" ")
    if space:
        return Entity(type=kind, value=value)
    if _NIC.fullmatch(component):
        return Entity(type="NICPort" if "/" in component else "NIC", value=component)
    return Entity(type="Part", value=component)
