"""The findings that are not simply faults for as long as a probe reads them."""

NO_PART_AT_FAULT = frozenset(
    {"DriverNotLoaded", "DriverMismatch", "WrongGpuModel", "PortNotActive"}
)
"""These fail a node for its set-up, or for the subnet manager's. They are never events."""

PORT_LINK = frozenset(
    {
        "PortDown",
        "PortSlow",
        "PortNotActive",
        "PortMissing",
        "TooFewPorts",
        "PortsOffProfile",
        "NetdevDown",
        "RoceGidMissing",
        "InterfaceDown",
    }
)
NVLINK = frozenset(
    {
        "NvlinkDown",
        "NvlinkFabricStuck",
        "NvlinkFabricError",
        "NvlinkFabricUnhealthy",
        "FabricManagerDown",
    }
)
LINKS = PORT_LINK | NVLINK
"""A healthy link is like this while it trains, so these are unknown until they have lasted."""

MAY_BE_THE_LEAF = frozenset(
    {"PortDown", "TooFewPorts", "NetdevDown", "RoceGidMissing", "PortFlapping"}
)
"""A node cannot tell these from a dead switch. Only its neighbours can."""

NEEDS_LOAD = {
    **dict.fromkeys(
        [
            "GpuThermalSlowdown",
            "GpuPowerBrake",
            "GpuHardwareSlowdown",
            "GpuOverheated",
            "GpuMemoryOverheated",
        ],
        "compute/gemm",
    ),
    "NvlinkRecovery": "communication/nccl-loopback-nvswitch",
    "PortFlapping": "communication/nccl-all-reduce",
}
"""These go when the node is drained, repaired or not. Only a pass of that category releases one."""
