"""The only process that calls NVML. It prints JSON lines and exits, so it holds no GPU open.

    nvml_child read [--inforom] [INDEX]    every reading of every GPU, or of one
    nvml_child sample                      the readings that change under load, until killed

With --visible=NAME,... both keep to the GPUs that these indexes and beginnings of UUIDs name.
One is started for every sweep, so it imports next to nothing.
"""

import ctypes
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import pynvml as nvml

_NOT_APPLICABLE = {
    nvml.NVML_ERROR_INVALID_ARGUMENT,
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_VGPU_ECC_NOT_SUPPORTED,
    nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    nvml.NVML_ERROR_DEPRECATED,
}
_FATAL = {nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED}
_SLOWDOWNS = 0x8 | 0x20 | 0x40 | 0x80
_LINK_IS_UP = (nvml.NVML_NVLINK_STATE_ACTIVE, nvml.NVML_NVLINK_STATE_SLEEP)
_FAR_END_IS_SWITCH: dict[int | None, bool] = {
    nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH: True,
    nvml.NVML_NVLINK_DEVICE_TYPE_GPU: False,
}
_LINK_ERROR_COUNTERS = (
    nvml.NVML_NVLINK_ERROR_DL_REPLAY,
    nvml.NVML_NVLINK_ERROR_DL_CRC_FLIT,
    nvml.NVML_NVLINK_ERROR_DL_CRC_DATA,
)
_LINK_ERROR_FIELDS = (
    nvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS,
    nvml.NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
    nvml.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
)
# The fields for what a link sent and received, and their unit: NVLink 5's, and then the older.
_LINK_TRAFFIC = (
    ((nvml.NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES, nvml.NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES), 1),
    (
        (nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX),
        1024,
    ),
)
_SAMPLE_SECONDS = 0.25
_SAMPLES_PER_COUNT = 8
_UUID_SECONDS = 5
_MIB = 1 << 20
# The members of nvmlValue_t, in the order of nvmlValueType_t.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")

_output = threading.Lock()


def _emit(message: dict[str, Any]) -> None:
    with _output:
        print(json.dumps(message), flush=True)


def _on_each(links: Iterable[int], readings: Sequence[int]) -> list[tuple[int, int]]:
    return [(reading, link) for link in links for reading in readings]


class _Gpu:
    """Collects one GPU's readings, under the field names of `GpuReading`."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.handle = nvml.nvmlDeviceGetHandleByIndex(index)
        pci = nvml.nvmlDeviceGetPciInfo(self.handle)
        self.identity = {
            "index": index,
            "pci_address": f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0",
            "pci_id": f"{pci.pciDeviceId >> 16:04x}",
        }
        self.begin()

    def begin(self) -> None:
        self.facts: dict[str, Any] = {**self.identity, "unread": {}, "counters": {}}

    def ask(self, name: str | None, call: Callable[..., Any], *arguments: Any) -> Any:
        """A reading with no name only adds detail, so that it failed is not worth telling."""
        try:
            return call(self.handle, *arguments)
        except nvml.NVMLError as error:
            self._note(name, error.value)
            return None

    def _note(self, name: str | None, error: int) -> None:
        if error in _FATAL:
            raise nvml.NVMLError(error)
        if name and error not in _NOT_APPLICABLE:
            self.facts["unread"][name] = error

    def take(self, name: str, call: Callable[..., Any], *arguments: Any) -> None:
        self.facts[name] = self.ask(name, call, *arguments)

    def fields(self, name: str | None, ids: Sequence[tuple[int, int]]) -> dict[int, int]:
        """For pairs of a field and its scope, the sum in each scope of those that could be read."""
        sums: dict[int, int] = {}
        for field in (ids and self.ask(name, nvml.nvmlDeviceGetFieldValues, ids)) or ():
            if field.nvmlReturn == nvml.NVML_SUCCESS:
                value = int(getattr(field.value, _VALUE_MEMBERS[field.valueType]))
                sums[field.scopeId] = sums.get(field.scopeId, 0) + value
            else:
                self._note(name, field.nvmlReturn)
        return sums

    def take_field(self, name: str, field: int) -> None:
        self.facts[name] = self.fields(name, [(field, 0)]).get(0)

    def read_activity(self) -> None:
        if rates := self.ask("utilization", nvml.nvmlDeviceGetUtilizationRates):
            self.facts["utilization"] = rates.gpu
        self.take("sm_clock_mhz", nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM)
        self.facts["clock_reasons"] = self._clock_reasons()
        self.take("temperature", nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU)
        self.take_field("memory_temperature", nvml.NVML_FI_DEV_MEMORY_TEMP)
        if milliwatts := self.ask(None, nvml.nvmlDeviceGetPowerUsage):
            self.facts["power_watts"] = milliwatts // 1000
        self.take("pcie_generation", nvml.nvmlDeviceGetCurrPcieLinkGeneration)
        self.take("pcie_width", nvml.nvmlDeviceGetCurrPcieLinkWidth)

    def _clock_reasons(self) -> Any:
        reasons = self.ask("clock_reasons", nvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:
            return self.ask("clock_reasons", nvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        return reasons

    def confirm_slowdown(self) -> None:
        """A change of power state can raise a slowdown for an instant. Two seconds is a fault."""
        reasons = (self.facts["clock_reasons"] or 0) & _SLOWDOWNS
        for _ in range(8):
            if reasons:
                time.sleep(_SAMPLE_SECONDS)
                reasons &= self._clock_reasons() or 0
        self.facts["sustained_clock_reasons"] = reasons

    def read_limits(self) -> None:
        threshold = nvml.nvmlDeviceGetTemperatureThreshold
        self.take("slowdown_temperature", threshold, nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
        self.take("max_memory_temperature", threshold, nvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX)
        self.take("max_pcie_generation", nvml.nvmlDeviceGetMaxPcieLinkGeneration)
        self.take("max_pcie_width", nvml.nvmlDeviceGetMaxPcieLinkWidth)
        for name, call in (
            ("power_limit_watts", nvml.nvmlDeviceGetEnforcedPowerLimit),
            ("default_power_limit_watts", nvml.nvmlDeviceGetPowerManagementDefaultLimit),
        ):
            if milliwatts := self.ask(name, call):
                self.facts[name] = milliwatts // 1000

    def read_counters(self) -> None:
        ecc, volatile = nvml.nvmlDeviceGetTotalEccErrors, nvml.NVML_VOLATILE_ECC
        counters = {
            "eccCorrected": self.ask("ecc", ecc, nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, volatile),
            "eccUncorrected": self.ask(
                "ecc", ecc, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, volatile
            ),
            "pcieReplays": self.ask("pcie_replays", nvml.nvmlDeviceGetPcieReplayCounter),
            **self._read_nvlinks(),
        }
        self.facts["counters"] = {key: n for key, n in counters.items() if n is not None}

    def _read_nvlinks(self) -> dict[str, int]:
        states = self._link_states()
        if not states or "nvlinks" in self.facts["unread"]:
            return {}
        up = [link for link, state in states.items() if state in _LINK_IS_UP]
        recoveries = self._link_counters(up, [nvml.NVML_NVLINK_ERROR_DL_RECOVERY])
        errors = self._link_counters(up, _LINK_ERROR_COUNTERS)
        # NVLink 5 has fields in place of the older counters.
        failed = [nvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS]
        recoveries = recoveries or self.fields("nvlink_errors", _on_each(up, failed))
        errors = errors or self.fields("nvlink_errors", _on_each(up, _LINK_ERROR_FIELDS))
        if "nvlink_errors" in self.facts["unread"]:
            # A sum that lacks one counter would look like a rise when that one next answers.
            recoveries = errors = {}
        columns = {
            "states": states,
            "errors": errors,
            "recoveries": recoveries,
            "bytes_moved": self._link_bytes(up),
        }
        far_end = self.ask(None, nvml.nvmlDeviceGetNvLinkRemoteDeviceType, up[0]) if up else None
        self.facts["active_nvlinks"] = len(up)
        self.facts["nvlinks"] = {
            name: [values.get(link) for link in range(max(states) + 1)]
            for name, values in columns.items()
            if values
        } | {"to_switches": _FAR_END_IS_SWITCH.get(far_end)}
        sums = {"nvlinkRecoveries": recoveries, "nvlinkErrors": errors}
        return {name: sum(values.values()) for name, values in sums.items() if values}

    def _link_states(self) -> dict[int, int]:
        # The binding's maximum is not the count: links past the last are invalid arguments.
        possible = range(nvml.NVML_NVLINK_MAX_LINKS)
        said = {link: self.ask("nvlinks", nvml.nvmlDeviceGetNvLinkState, link) for link in possible}
        states = {link: state for link, state in said.items() if state is not None}
        # That call knows only on and off. From Hopper on, a field also tells a link that sleeps.
        finer = self.fields(None, _on_each(states or possible, [nvml.NVML_FI_DEV_NVLINK_GET_STATE]))
        return finer | {link: finer.get(link) or state for link, state in states.items()}

    def _link_counters(self, links: list[int], counters: Sequence[int]) -> dict[int, int]:
        call = nvml.nvmlDeviceGetNvLinkErrorCounter
        sums: dict[int, int] = {}
        for counter, link in _on_each(links, counters):
            if (value := self.ask("nvlink_errors", call, link, counter)) is not None:
                sums[link] = sums.get(link, 0) + value
        return sums

    def _link_bytes(self, links: list[int]) -> dict[int, int]:
        for fields, unit in _LINK_TRAFFIC:
            sent, received = (self.fields(None, _on_each(links, [field])) for field in fields)
            if both := sent.keys() & received.keys():
                return {link: (sent[link] + received[link]) * unit for link in both}
        return {}

    def read_memory_health(self) -> None:
        self.take_field("recovery_action", nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
        if modes := self.ask("ecc_enabled", nvml.nvmlDeviceGetEccMode):
            self.facts["ecc_enabled"] = bool(modes[0])
        sram = nvml.c_nvmlEccSramErrorStatus_v1_t()
        if self.ask("sram", nvml.nvmlDeviceGetSramEccErrorStatus, ctypes.byref(sram)) is not None:
            self.facts["sram_threshold_exceeded"] = bool(sram.bThresholdExceeded)
        if rows := self.ask("remapped_rows", nvml.nvmlDeviceGetRemappedRows):
            self.facts.update(
                remapped_uncorrectable_rows=rows[1],
                remap_pending=bool(rows[2]),
                remap_failed=bool(rows[3]),
            )
        pending = self.ask("retired_pages", nvml.nvmlDeviceGetRetiredPagesPendingStatus)
        if pending is not None:
            pages = (self.ask("retired_pages", nvml.nvmlDeviceGetRetiredPages, n) for n in (0, 1))
            self.facts["retired_pages"] = sum(len(each or ()) for each in pages)
            self.facts["retirement_pending"] = bool(pending)
        if repairs := self.ask("repairs", nvml.nvmlDeviceGetRepairStatus):
            self.facts["repair_pending"] = any(repairs)
        # The oldest binding that we take lacks it.
        if unrepairable := getattr(nvml, "nvmlDeviceGetUnrepairableMemoryFlag_v1", None):
            self.take("memory_unrepairable", unrepairable)

    def read_fabric(self) -> None:
        for call, info in (
            (nvml.nvmlDeviceGetGpuFabricInfoV, nvml.c_nvmlGpuFabricInfo_v3_t()),
            (nvml.nvmlDeviceGetGpuFabricInfoV, nvml.c_nvmlGpuFabricInfo_v2_t()),
            (nvml.nvmlDeviceGetGpuFabricInfo, nvml.c_nvmlGpuFabricInfo_t()),
        ):
            if self.ask("fabric", call, ctypes.byref(info)) is None:
                continue
            self.facts["unread"].pop("fabric", None)
            if info.state != nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
                self.facts["fabric"] = {
                    "state": info.state,
                    "status": info.status,
                    "health": getattr(info, "healthSummary", None),
                    "health_mask": getattr(info, "healthMask", None),
                    "cluster": bytes(info.clusterUuid).hex(),
                    "clique": info.cliqueId,
                }
            return

    def read_peers(self, peers: Sequence[int]) -> None:
        if not self.facts.get("active_nvlinks"):
            return
        statuses = []
        for index in set(peers) - {self.index}:
            try:
                peer = nvml.nvmlDeviceGetHandleByIndex(index)
                statuses.append(
                    nvml.nvmlDeviceGetP2PStatus(self.handle, peer, nvml.NVML_P2P_CAPS_INDEX_NVLINK)
                )
            except nvml.NVMLError:
                continue  # The error may be the peer's, whose own reading shows it.
        if statuses:
            unreachable = sum(status != nvml.NVML_P2P_STATUS_OK for status in statuses)
            self.facts["nvlink_peers_unreachable"] = unreachable

    def read_settings(self) -> None:
        self.take("vbios", nvml.nvmlDeviceGetVbiosVersion)
        self.take("serial", nvml.nvmlDeviceGetSerial)
        self.take("persistence_mode", nvml.nvmlDeviceGetPersistenceMode)
        if modes := self.ask("mig_enabled", nvml.nvmlDeviceGetMigMode):
            self.facts["mig_enabled"] = bool(modes[0])

    def read_use(self) -> None:
        running = self.ask("processes", nvml.nvmlDeviceGetComputeRunningProcesses)
        self.facts["processes"] = [{"pid": process.pid} for process in running or ()]
        if memory := self.ask("memory", nvml.nvmlDeviceGetMemoryInfo):
            self.facts["memory_used_mib"] = memory.used // _MIB
            self.facts["memory_total_mib"] = memory.total // _MIB

    def validate_inforom(self) -> None:
        self.ask("inforom", nvml.nvmlDeviceValidateInforom)
        error = self.facts["unread"].pop("inforom", None)
        self.facts["inforom_corrupt"] = error == nvml.NVML_ERROR_CORRUPTED_INFOROM


def _read(index: int, peers: Sequence[int], inforom: bool) -> None:
    gpu = None
    try:
        gpu = _Gpu(index)
        gpu.take("uuid", nvml.nvmlDeviceGetUUID)
        gpu.take("product", nvml.nvmlDeviceGetName)
        # Until a later line replaces it, this one says which GPU it was that hung.
        _emit({"gpu": {**gpu.facts, "hung": True}})
        gpu.read_activity()
        gpu.read_limits()
        gpu.read_counters()
        gpu.read_memory_health()
        gpu.read_fabric()
        gpu.read_settings()
        gpu.read_use()
        gpu.confirm_slowdown()
        if inforom:
            gpu.validate_inforom()
        _emit({"gpu": gpu.facts})
        # Last, and after the rest is out: this touches the other GPUs, one of which may hang.
        gpu.read_peers(peers)
        _emit({"gpu": gpu.facts})
    except nvml.NVMLError as error:
        _emit({"gpu": {**(gpu.facts if gpu else {"index": index}), "error": error.value}})


def _sample(index: int) -> None:
    gpu = None
    try:
        gpu = _Gpu(index)
        taken = 0
        while True:
            gpu.read_activity()
            # These take hundreds of calls, which must not disturb the trial.
            if taken % _SAMPLES_PER_COUNT == 0:
                gpu.read_limits()
                gpu.read_counters()
                gpu.read_fabric()
            _emit({"gpu": gpu.facts})
            taken += 1
            gpu.begin()
            time.sleep(_SAMPLE_SECONDS)
    except nvml.NVMLError as error:
        _emit({"gpu": {**(gpu.identity if gpu else {"index": index}), "error": error.value}})
    except BrokenPipeError:
        os._exit(0)


def _uuids(count: int) -> dict[int, str]:
    """Of those that say in time. Another job's GPU may be lost, or hang."""
    uuids: dict[int, str] = {}

    def ask(index: int) -> None:
        with suppress(nvml.NVMLError):
            uuids[index] = nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetHandleByIndex(index)).lower()

    threads = [threading.Thread(target=ask, args=(n,), daemon=True) for n in range(count)]
    for thread in threads:
        thread.start()
    give_up = time.monotonic() + _UUID_SECONDS
    for thread in threads:
        thread.join(give_up - time.monotonic())
    return uuids.copy()


def _visible(names: Sequence[str], count: int) -> list[int]:
    """As for CUDA, the list ends at the first name that is not of exactly one further GPU."""
    uuids = {} if all(map(str.isdigit, names)) else _uuids(count)
    visible: list[int] = []
    for name in names:
        named = [n for n in range(count) if name == str(n) or uuids.get(n, "").startswith(name)]
        if len(named) != 1 or named[0] in visible:
            break
        visible += named
    return sorted(visible)


def main(mode: str, *options: str) -> None:
    try:
        nvml.nvmlInit()
        count, driver = nvml.nvmlDeviceGetCount(), nvml.nvmlSystemGetDriverVersion()
    except nvml.NVMLError as error:
        _emit({"error": error.value})
        return
    chosen = [int(option) for option in options if option.isdigit()]
    indexes = chosen or list(range(count))
    for flag, _, names in (option.partition("=") for option in options):
        if flag == "--visible":
            indexes = _visible(list(filter(None, names.lower().split(","))), count)
    _emit({"driver": driver, "count": count, "indexes": indexes})
    threads = [
        threading.Thread(target=_sample, args=(index,))
        if mode == "sample"
        else threading.Thread(target=_read, args=(index, indexes, "--inforom" in options))
        for index in indexes
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
