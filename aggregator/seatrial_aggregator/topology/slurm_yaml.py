"""Slurm's topology.yaml, which holds one or more named topologies."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from seatrial_aggregator.topology import slurm
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_common import documents
from seatrial_common.errors import InputError

SIGNATURE = re.compile(
    r"""^[ \t\[{-]{0,40}["']?(?:topology|cluster_default)["']?[ \t]*:""", re.MULTILINE
)
FLAT = Cabling({})
"""A flat topology names no nodes, and so places none."""


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else value


_Names = Annotated[str, BeforeValidator(_joined)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class _Switch(_Entry):
    switch: str
    children: _Names = ""
    nodes: _Names = ""


class _Tree(_Entry):
    switches: list[_Switch]


class _Block(_Entry):
    block: str
    nodes: _Names = ""


class _Blocks(_Entry):
    blocks: list[_Block]
    block_sizes: _Names = ""


class _Topology(_Entry):
    # Slurm keeps adding kinds of topology. One that is not the default does no harm.
    model_config = ConfigDict(extra="ignore")

    topology: str
    cluster_default: bool = False
    tree: _Tree | None = None
    block: _Blocks | None = None
    flat: Any = None


class _File(_Entry):
    topologies: list[_Topology]


def parse(text: str) -> Cabling:
    """The default topology, or else the first, as Slurm takes them."""
    source = "topology.yaml"
    document = {"topologies": documents.parse_one(text, source=source, needed=())}
    topologies = documents.validate(document, _File, source=source).topologies
    if not topologies:
        raise InputError("it lists no topology.")
    chosen = next((one for one in topologies if one.cluster_default), topologies[0])
    if chosen.tree or chosen.block:
        return slurm.from_statements(_statements(chosen))
    if chosen.flat is None or chosen.flat is False:
        raise InputError(f"topology {chosen.topology!r:.80} is not a tree, block or flat one.")
    # A flat default only means that most jobs ignore the fabric, which another may still describe.
    described = next((one for one in topologies if one.tree or one.block), None)
    return slurm.from_statements(_statements(described)) if described else FLAT


def _statements(topology: _Topology) -> Iterator[tuple[str, dict[str, str]]]:
    where = f"topology {topology.topology!r:.80}"
    for one in topology.tree.switches if topology.tree else ():
        # Level marks a switch that may be empty, as it is before its nodes have joined.
        values = {"SwitchName": one.switch, "Switches": one.children, "Nodes": one.nodes}
        yield where, values | {"Level": ""}
    if topology.block:
        for block in topology.block.blocks:
            yield where, {"BlockName": block.block, "Nodes": block.nodes}
        if topology.block.block_sizes:
            yield where, {"BlockSizes": topology.block.block_sizes}
