"""Turns the words that nvidia-smi printed for a GPU into the reading that NVML would have given."""

import re
from collections.abc import Mapping

from seatrial_catalog.readers.gpu.facts import GpuReading, NvlinkFabric, Nvlinks, NvmlError
from seatrial_catalog.readers.gpu.smi_listing import ListedGpu, error_named

_ABSENT = re.compile(r"n/a|not supported|.*deprecated.*")
_NUMBER = re.compile(r"(-?[0-9]{1,20})(?:\.[0-9]+)? ?[xcw]?")
_FLAGS = {
    **dict.fromkeys(("yes", "true", "enabled", "active", "degraded"), 1),
    **dict.fromkeys(("no", "false", "disabled", "not active", "full"), 0),
}
# These four are NVML's own numbers.
_SLOWDOWN_BITS = {
    "hardware_slowdown": 0x08,
    "driver_slowdown": 0x20,
    "thermal_slowdown": 0x40,
    "power_brake": 0x80,
}
_RECOVERY_ACTIONS = {
    "none": 0,
    "reset": 1,
    "gpu reset": 1,
    "reboot": 2,
    "node reboot": 2,
    "drain p2p": 3,
    "drain and reset": 4,
    "recover imex domain": 5,
}
_FABRIC_STATES = {"not started": 1, "in progress": 2, "completed": 3}
_FABRIC_HEALTH = {"healthy": 1, "unhealthy": 2, "limited capacity": 3}
_HEALTH_MASK = ("fabric_bandwidth", "route_recovery", "route_unhealthy", "timeout_recovery")
"""Two bits each, from the lowest. Four bits for the configuration follow."""
_MISCONFIGURED = 2 << 8
_UNCORRECTED = ("uncorrected_total", "uncorrected_dram", "uncorrected_sram", "uncorrected_parity")
_PLAIN_NUMBERS = (
    "slowdown_temperature",
    "memory_temperature",
    "max_memory_temperature",
    "power_limit_watts",
    "default_power_limit_watts",
    "pcie_generation",
    "pcie_width",
    "max_pcie_generation",
    "max_pcie_width",
)


class _Values:
    """A value that is there and means nothing known is unread, under the live probe's name."""

    def __init__(self, printed: Mapping[str, str]) -> None:
        self._printed = printed
        self.unread: dict[str, int] = {}

    def text(self, name: str) -> str | None:
        value = self._printed.get(name)
        return None if value is None or _ABSENT.fullmatch(value.lower().strip("[]")) else value

    def word(self, name: str, meanings: Mapping[str, int], group: str = "") -> int | None:
        if (value := self.text(name)) is None:
            return None
        if (meaning := meanings.get(value.lower())) is None:
            self.unread[group or name] = error_named(value) or NvmlError.UNKNOWN
        return meaning

    def flag(self, name: str, group: str = "") -> bool | None:
        meaning = self.word(name, _FLAGS, group)
        return None if meaning is None else bool(meaning)

    def number(self, name: str, group: str = "") -> int | None:
        found = _NUMBER.fullmatch((self.text(name) or "").lower())
        return int(found[1]) if found else self.word(name, {}, group)

    def total(self, names: tuple[str, ...], group: str) -> int | None:
        numbers = [n for name in names if (n := self.number(name, group)) is not None]
        return sum(numbers) if numbers else None


def reading_of(gpu: ListedGpu, index: int) -> GpuReading:
    values = _Values(gpu.values)
    if values.text("remapped_rows"):
        values.word("remapped_rows", {})
    uncorrected = values.total(_UNCORRECTED, "ecc")
    links = None
    if gpu.links is not None:
        links = Nvlinks(states=tuple(map(gpu.links.get, range(max(gpu.links, default=-1) + 1))))
    reading = GpuReading(
        index=index,
        pci_address=gpu.address,
        error=gpu.error,
        uuid=values.text("uuid"),
        serial=values.text("serial"),
        vbios=values.text("vbios"),
        product=values.text("product"),
        pci_id=(values.text("pci_id") or "").lower().removeprefix("0x")[:4] or None,
        recovery_action=_recovery_action(values),
        ecc_enabled=values.flag("ecc_enabled"),
        sram_threshold_exceeded=values.flag("sram_threshold_exceeded", "ecc"),
        remap_pending=values.flag("remap_pending", "remapped_rows"),
        remap_failed=values.flag("remap_failed", "remapped_rows"),
        remapped_uncorrectable_rows=values.number("remapped_uncorrectable_rows", "remapped_rows"),
        retirement_pending=values.flag("retirement_pending", "retired_pages"),
        retired_pages=values.total(("single_bit_pages", "double_bit_pages"), "retired_pages"),
        repair_pending=values.flag("channel_repair", "ecc") or values.flag("core_repair", "ecc"),
        memory_unrepairable=values.flag("memory_unrepairable", "ecc"),
        inforom_corrupt=gpu.inforom_corrupt or None,
        counters={} if uncorrected is None else {"eccUncorrected": uncorrected},
        clock_reasons=_clock_reasons(values),
        temperature=values.number("temperature"),
        active_nvlinks=len(links.up) if links else None,
        nvlinks=links,
        fabric=_fabric(values),
        persistence_mode=values.flag("persistence_mode"),
        mig_enabled=values.flag("mig_enabled"),
    )
    numbers = {name: values.number(name) for name in _PLAIN_NUMBERS}
    return reading.model_copy(update={**numbers, "unread": {} if gpu.error else values.unread})


def _clock_reasons(values: _Values) -> int | None:
    flags = {bit: values.flag(name, "clock_reasons") for name, bit in _SLOWDOWN_BITS.items()}
    if all(flag is None for flag in flags.values()):
        return None
    return sum(bit for bit, flag in flags.items() if flag)


def _recovery_action(values: _Values) -> int | None:
    """Drivers before 570 have two flags in its place."""
    if values.flag("reset_required"):
        return _RECOVERY_ACTIONS["reset"]
    if values.flag("drain_recommended"):
        return _RECOVERY_ACTIONS["drain and reset"]
    return values.word("recovery_action", _RECOVERY_ACTIONS)


def _fabric(values: _Values) -> NvlinkFabric | None:
    state = values.word("fabric_state", _FABRIC_STATES, "fabric")
    if state is None:
        return None
    status = (values.text("fabric_status") or "success").lower()
    mask = sum(1 << 2 * at for at, name in enumerate(_HEALTH_MASK) if values.flag(name, "fabric"))
    if (values.text("fabric_configuration") or "none").lower() not in ("none", "false"):
        mask |= _MISCONFIGURED
    return NvlinkFabric(
        state=state,
        status=0 if status in ("success", "nvml_success") else NvmlError.UNKNOWN,
        health=values.word("fabric_health", _FABRIC_HEALTH, "fabric"),
        health_mask=mask,
        cluster="",
        clique=0,
    )
