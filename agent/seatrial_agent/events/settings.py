"""How an operator configures events."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from seatrial_common.endpoint import Endpoint


class Action(StrEnum):
    """What NVSentinel may be asked to do to a node, besides asking for support."""

    RESET_GPU = "reset-gpu"
    REBOOT = "reboot"
    REPLACE_NODE = "replace-node"


class Alone(StrEnum):
    """What a node publishes while it is disconnected, if the aggregator has allowed that."""

    NOTHING = "nothing"
    KERNEL_LOG = "kernel-log"
    EVERYTHING = "everything"


@dataclass(frozen=True, kw_only=True)
class Destination:
    """NVSentinel's connector: on this node's socket, or the central one."""

    address: Path | Endpoint
    token_file: Path | None = None
    ca_file: Path | None = None
    server_name: str | None = None
    """In the central connector's certificate, if that is not its address."""
    insecure: bool = False
    """NVSentinel's development mode, in which the central connector has no TLS."""


@dataclass(frozen=True, kw_only=True)
class EventSettings:
    state_dir: Path
    destination: Destination | None = None
    """With None, faults are only kept in the ledger."""
    store_only: bool = False
    actions: frozenset[Action] = frozenset()
    alone: Alone = Alone.KERNEL_LOG
    xids: bool = True
    """False where NVSentinel reads them itself."""
    simulated: bool = False
    """Whether faults of simulated hardware may be published."""
