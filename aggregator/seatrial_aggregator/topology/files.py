"""Reads where nodes sit from a file, for nodes that have no topology labels."""

from pathlib import Path

from seatrial_aggregator.topology import ibnetdiscover, slurm, slurm_yaml, table
from seatrial_aggregator.topology.cabling import Cabling
from seatrial_catalog.readers.lines import plain
from seatrial_common.documents import read_text
from seatrial_common.errors import InputError
from seatrial_common.text import unfenced

MAX_BYTES = 128 << 20
"""ibnetdiscover prints about 4 kB for a node with eight ports."""


def read_topology(path: Path) -> Cabling:
    """A CSV table, a Slurm topology or a listing of InfiniBand links, told by content."""
    text = unfenced(plain(read_text(path, max_bytes=MAX_BYTES)))
    try:
        if ibnetdiscover.SIGNATURE.search(text):
            topology = ibnetdiscover.parse(text)
        elif slurm.SIGNATURE.search(text):
            topology = slurm.parse(text)
        elif slurm_yaml.SIGNATURE.search(text):
            topology = slurm_yaml.parse(text)
            if topology is slurm_yaml.FLAT:
                return topology
        else:
            topology = table.parse(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not topology.domains:
        raise InputError(f"{path}: it names no nodes.")
    return topology
