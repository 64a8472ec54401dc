"""What can be planted, and how a file or a flag writes it."""

import re
from enum import StrEnum
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator
from pydantic.alias_generators import to_camel

from seatrial_common import documents
from seatrial_common.errors import InputError, listed
from seatrial_common.model import UserModel


class FaultKind(StrEnum):
    SLOW_NODE = "slow-node"
    CRASHING_NODE = "crashing-node"
    HANGING_NODE = "hanging-node"
    CORRUPTING_NODE = "corrupting-node"
    INTERMITTENT = "intermittent"
    LARGE_GROUPS_ONLY = "large-groups-only"
    SLOW_NIC = "slow-nic"
    SLOW_NICS = "slow-nics"
    SLOW_NVLINK = "slow-nvlink"
    SLOW_GPU = "slow-gpu"
    PAUSING_GPU = "pausing-gpu"
    DYING_RANK = "dying-rank"
    THROTTLING_GPU = "throttling-gpu"
    DECLINING_GPU = "declining-gpu"
    FLAPPING_PORT = "flapping-port"
    PCIE_DOWNTRAINED = "pcie-downtrained"
    XID = "xid"
    PORT_DOWN = "port-down"
    PORT_MISSING = "port-missing"
    TCP_FALLBACK = "tcp-fallback"
    NO_GPU_DIRECT = "no-gpu-direct"
    SLOW_GPU_LINKS = "slow-gpu-links"
    SLOW_PCIE_PATH = "slow-pcie-path"
    STOPPED_RANK = "stopped-rank"
    SLOW_DISK = "slow-disk"
    SLOW_MOUNT = "slow-mount"
    HUNG_MOUNT = "hung-mount"
    TENANT = "tenant"
    OLD_DRIVER = "old-driver"
    OFFLINE_AGENT = "offline-agent"
    AGENT_DROPOUT = "agent-dropout"
    REBOOT = "reboot"
    SLOW_LEAF = "slow-leaf"
    SLOW_UPLINK = "slow-uplink"
    THIN_UPLINK = "thin-uplink"
    SLOW_SPINE = "slow-spine"
    THIN_SPINE = "thin-spine"
    BOUNDARY = "boundary"
    BAD_PATH = "bad-path"
    SLOW_FLEET = "slow-fleet"
    FLEET_ON_TCP = "fleet-on-tcp"
    FLEET_WITHOUT_GPU_DIRECT = "fleet-without-gpu-direct"
    BLOCKED_FABRIC = "blocked-fabric"
    SLOW_FILE_SERVER = "slow-file-server"
    OVERSUBSCRIBED = "oversubscribed"
    HASH_COLLISIONS = "hash-collisions"
    UNEVEN_NICS = "uneven-nics"


UPLINKS = (FaultKind.SLOW_UPLINK, FaultKind.THIN_UPLINK)
SPINES = (FaultKind.SLOW_SPINE, FaultKind.THIN_SPINE)
TRAITS = (FaultKind.OVERSUBSCRIBED, FaultKind.HASH_COLLISIONS, FaultKind.UNEVEN_NICS)
"""What healthy fleets have, and a run must not take for a fault."""

OWN_DEFAULTS = {
    FaultKind.HASH_COLLISIONS: {"probability": 0.03},
    FaultKind.UNEVEN_NICS: {"speed": 0.94},
}
"""At the usual default of a half, these would be faults."""

_FIELDS_AND_DESCRIPTIONS = {
    FaultKind.SLOW_NODE: ("node speed", "{node} runs collectives at {speed:.0%} speed"),
    FaultKind.CRASHING_NODE: ("node", "{node} crashes in every trial"),
    FaultKind.HANGING_NODE: ("node", "{node} hangs in every trial"),
    FaultKind.CORRUPTING_NODE: ("node gpu", "{node} GPU {gpu} gives wrong data"),
    FaultKind.INTERMITTENT: (
        "node speed probability",
        "{node} runs at {speed:.0%} speed in {probability:.0%} of its trials",
    ),
    FaultKind.LARGE_GROUPS_ONLY: (
        "node min_group",
        "{node} crashes in groups of {min_group} or more",
    ),
    FaultKind.SLOW_NIC: ("node nic speed", "{node} NIC {nic} runs at {speed:.0%} speed"),
    FaultKind.SLOW_NICS: ("node nics speed", "{node} NICs {nics} run at {speed:.0%} speed"),
    FaultKind.SLOW_NVLINK: ("node speed", "{node} NVLink runs at {speed:.0%} speed"),
    FaultKind.SLOW_GPU: ("node gpu speed", "{node} GPU {gpu} computes at {speed:.0%} speed"),
    FaultKind.PAUSING_GPU: (
        "node gpu speed",
        "{node} GPU {gpu} trains for only {speed:.0%} of the time",
    ),
    FaultKind.DYING_RANK: ("node", "{node} loses a rank late in every training trial"),
    FaultKind.THROTTLING_GPU: (
        "node gpu",
        "{node} GPU {gpu} overheats under load and lowers its clocks",
    ),
    FaultKind.DECLINING_GPU: (
        "node gpu speed",
        "{node} GPU {gpu} slows to {speed:.0%} speed during a burn-in",
    ),
    FaultKind.FLAPPING_PORT: (
        "node nic probability",
        "{node} NIC {nic} drops its link in {probability:.0%} of a burn-in's intervals",
    ),
    FaultKind.PCIE_DOWNTRAINED: (
        "node gpu",
        "{node} GPU {gpu} runs one PCIe generation too low under load",
    ),
    FaultKind.XID: ("node gpu xid", "{node} GPU {gpu} logs Xid {xid}"),
    FaultKind.PORT_DOWN: ("node nic", "{node} NIC {nic} has no link"),
    FaultKind.PORT_MISSING: ("node nic", "{node} NIC {nic} is not on the bus"),
    FaultKind.TCP_FALLBACK: ("node", "{node} makes NCCL fall back to TCP"),
    FaultKind.NO_GPU_DIRECT: ("node", "{node} has GPUDirect RDMA off"),
    FaultKind.SLOW_GPU_LINKS: (
        "node gpu speed",
        "{node} GPU {gpu} sends over NVLink at {speed:.0%} speed",
    ),
    FaultKind.SLOW_PCIE_PATH: (
        "node gpu speed",
        "{node} GPU {gpu} reaches its NIC at {speed:.0%} speed",
    ),
    FaultKind.STOPPED_RANK: ("node gpu", "{node} GPU {gpu} stops in the middle of every trial"),
    FaultKind.SLOW_DISK: ("node speed", "{node}'s scratch disk runs at {speed:.0%} speed"),
    FaultKind.SLOW_MOUNT: ("node speed", "{node} reaches the file server at {speed:.0%} speed"),
    FaultKind.HUNG_MOUNT: ("node", "{node}'s mount of the file server hangs"),
    FaultKind.TENANT: ("node", "{node} is in use by a tenant"),
    FaultKind.OLD_DRIVER: ("node", "{node} has an older driver than the rest"),
    FaultKind.OFFLINE_AGENT: ("node", "{node}'s agent is offline"),
    FaultKind.AGENT_DROPOUT: ("node", "{node}'s agent dies and restarts"),
    FaultKind.REBOOT: ("node mid_trial", "{node} reboots"),
    FaultKind.SLOW_LEAF: (
        "domain rail speed",
        "{domain}'s leaf on rail {rail} runs at {speed:.0%} speed",
    ),
    FaultKind.SLOW_UPLINK: (
        "domain rail speed",
        "{domain}'s uplink{on_rail} carries traffic at {speed:.0%} speed",
    ),
    FaultKind.THIN_UPLINK: (
        "domain rail speed",
        "{domain}'s uplink{on_rail} has {speed:.0%} of its capacity",
    ),
    FaultKind.SLOW_SPINE: (
        "domain rail speed",
        "{domain}'s spine{on_rail} carries traffic at {speed:.0%} speed",
    ),
    FaultKind.THIN_SPINE: (
        "domain rail speed",
        "{domain}'s spine{on_rail} has {speed:.0%} of its capacity",
    ),
    FaultKind.BOUNDARY: ("nodes speed", "{nodes} reach all the others at {speed:.0%} speed"),
    FaultKind.BAD_PATH: ("nodes", "{nodes} fail whenever both are in a group"),
    FaultKind.SLOW_FLEET: ("speed", "every NIC runs at {speed:.0%} speed"),
    FaultKind.FLEET_ON_TCP: ("", "NCCL falls back to TCP on every node"),
    FaultKind.FLEET_WITHOUT_GPU_DIRECT: ("", "every node has GPUDirect RDMA off"),
    FaultKind.BLOCKED_FABRIC: ("", "no node can reach another"),
    FaultKind.SLOW_FILE_SERVER: ("speed", "the file server runs at {speed:.0%} speed"),
    FaultKind.OVERSUBSCRIBED: (
        "speed",
        "by design, every rack's uplink carries {speed:.0%} of what its nodes can send",
    ),
    FaultKind.HASH_COLLISIONS: (
        "probability",
        "{probability:.0%} of the flows on full uplinks collide, which is not a fault",
    ),
    FaultKind.UNEVEN_NICS: ("speed", "healthy NICs run at {speed:.0%} to 100% speed"),
}


class PlantedFault(UserModel):
    """A place that is left out is chosen from the seed, except an uplink's or a spine's rail."""

    kind: FaultKind
    node: str = ""
    nodes: tuple[str, ...] = ()
    domain: str = ""
    gpu: int | None = Field(default=None, ge=0)
    nic: int | None = Field(default=None, ge=0)
    nics: tuple[NonNegativeInt, ...] = Field(default=(), max_length=64)
    rail: int | None = Field(default=None, ge=0)
    speed: float = Field(default=0.5, ge=0.001, lt=1)
    probability: float = Field(default=0.5, gt=0, le=1)
    min_group: int = Field(default=8, ge=2)
    xid: int = Field(default=48, ge=1, le=999)
    mid_trial: bool | None = None
    """Whether a reboot waits for the node's next trial, and breaks it off."""
    after_rounds: int = Field(default=0, ge=0)
    """It appears once the cluster has run this many more rounds."""

    @model_validator(mode="after")
    def _has_only_the_fields_of_its_kind(self) -> Self:
        own = [*self.own_fields, "after_rounds"]
        for name in sorted(self.model_fields_set.difference(own, ["kind"])):
            takes = ", ".join(map(to_camel, own))
            raise ValueError(f"{self.kind} has no {to_camel(name)}. It takes: {takes}.")
        return self

    @classmethod
    def parse(cls, text: str, *, source: str = "--fault") -> Self:
        """From `KIND` or `KIND:FIELD=VALUE,...`, with `+` between the names of several nodes."""
        kind, *pairs = (part.strip() for part in re.split("[:,]", text))
        fields: dict[str, object] = {"kind": kind}
        for pair in filter(None, pairs):
            name, equals, value = (part.strip() for part in pair.partition("="))
            if not equals or name in fields:
                problem = "is given twice" if equals else "is not FIELD=VALUE"
                example = "slow-nic:node=gpu-0007,nic=3"
                raise InputError(f"{source}: {name!r:.60} {problem}. Write it like {example}.")
            fields[name] = value.split("+") if name in ("nodes", "nics") else value
        return documents.validate(fields, cls, source=source)

    @property
    def own_fields(self) -> list[str]:
        return _FIELDS_AND_DESCRIPTIONS[self.kind][0].split()

    @property
    def bad_nics(self) -> tuple[int, ...]:
        return self.nics if self.nic is None else (self.nic,)

    @property
    def stops_agent_at_once(self) -> bool:
        return self.kind in (FaultKind.OFFLINE_AGENT, FaultKind.REBOOT) and not self.mid_trial

    @property
    def text(self) -> str:
        """In the form that `parse` reads, without `afterRounds`."""
        values = {name: getattr(self, name) for name in self.own_fields}
        given = {name: value for name, value in values.items() if value not in (None, "")}
        pairs = (f"{to_camel(name)}={_written(value)}" for name, value in given.items())
        return f"{self.kind}:{','.join(pairs)}".removesuffix(":")

    def covers(self, placed: "PlantedFault") -> bool:
        """Whether `placed` matches every field that this fault gives, except `afterRounds`."""
        given = self.model_fields_set - {"nodes", "nics", "after_rounds"}
        return {*self.nodes, *self.nics} <= {*placed.nodes, *placed.nics} and all(
            getattr(self, name) in (getattr(placed, name), "") for name in given
        )

    @property
    def description(self) -> str:
        words = {
            "nodes": _several(self.nodes),
            "nics": _several(tuple(map(str, self.nics))),
            "domain": self.domain or "the fleet",
            "on_rail": "" if self.rail is None else f" on rail {self.rail}",
        }
        text = _FIELDS_AND_DESCRIPTIONS[self.kind][1].format_map(dict(self) | words)
        text += " in the middle of a trial" if self.mid_trial else ""
        return f"{text}, after round {self.after_rounds}" if self.after_rounds else text


def _several(names: tuple[str, ...]) -> str:
    return " and ".join(names) if len(names) == 2 else listed(names, most=3)


def _written(value: object) -> str:
    if isinstance(value, tuple):
        return "+".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
