"""A part of a node that a finding or a fault is about."""

import re
from enum import StrEnum
from typing import Self

from seatrial_common.model import Model

_NIC_NAME = re.compile(r"(mlx\d_|rdma|efa|ib|roce|bnxt|ionic|rxe)\S*", re.IGNORECASE)


class PartType(StrEnum):
    """The types that Seatrial tells apart. DCGM and the kernel log name others."""

    GPU = "GPU"
    CPU = "CPU"
    NIC = "NIC"
    NIC_PORT = "NICPort"
    NVLINK = "NVLink"
    CHECK = "Check"
    """One of the site's own."""
    OTHER = "Part"


class Part(Model):
    """Such as GPU `0000:5d:00` or NICPort `mlx5_3/1`."""

    type: str
    value: str

    @classmethod
    def named(cls, name: str) -> Self:
        """From its `name`, which is how agents and launchers identify a part."""
        kind, space, value = name.partition(" ")
        if space:
            return cls(type=kind, value=value)
        if _NIC_NAME.fullmatch(name):
            return cls(type=PartType.NIC_PORT if "/" in name else PartType.NIC, value=name)
        return cls(type=PartType.OTHER, value=name)

    @property
    def name(self) -> str:
        """As `components` lists it: `GPU 3`, `mlx5_3`."""
        is_bare = self.is_nic or self.type == PartType.OTHER
        return self.value if is_bare else f"{self.type} {self.value}"

    @property
    def is_nic(self) -> bool:
        return self.type in (PartType.NIC, PartType.NIC_PORT)


NVLINK = Part(type=PartType.OTHER, value="nvlink")
"""A node's multi-node NVLink ports, taken together."""
