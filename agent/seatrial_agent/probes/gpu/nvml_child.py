"""The only process that calls NVML. It prints JSON lines and exits, so it holds no GPU open.

    nvml_child read [--inforom] [INDEX]    every reading of every GPU, or of one
    nvml_child sample                      the readings that change under load, until killed

One is started for every sweep, so it imports next to nothing.
"""

import ctypes
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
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
_SAMPLE_SECONDS = 0.25
_SAMPLES_PER_COUNT = 8
_MIB = 1 << 20
# The members of nvmlValue_t, in the order of nvmlValueType_t.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")

_output = threading.Lock()


def _emit(message: dict[str, Any]) -> None:
    with _output:
        print(json.dumps(message), flush=True)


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

    def ask(self, name: str, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(self.handle, *arguments)
        except nvml.NVMLError as error:
            self._note(name, error.value)
            return None

    def _note(self, name: str, error: int) -> None:
        if error in _FATAL:
            raise nvml.NVMLError(error)
        if error not in _NOT_APPLICABLE:
            self.facts["unread"][name] = error

    def take(self, name: str, call: Callable[..., Any], *arguments: Any) -> None:
        self.facts[name] = self.ask(name, call, *arguments)

    def fields(self, name: str, ids: Sequence[int | tuple[int, int]]) -> list[int]:
        """The values that could be read: each has a return code of its own."""
        values = []
        for field in self.ask(name, nvml.nvmlDeviceGetFieldValues, ids) or ():
            if field.nvmlReturn == nvml.NVML_SUCCESS:
                values.append(int(getattr(field.value, _VALUE_MEMBERS[field.valueType])))
            else:
                self._note(name, field.nvmlReturn)
        return values

    def take_field(self, name: str, field: int) -> None:
        self.facts[name] = next(iter(self.fields(name, [field])), None)

    def read_activity(self) -> None:
        if rates := self.ask("utilization", nvml.nvmlDeviceGetUtilizationRates):
            self.facts["utilization"] = rates.gpu
        self.take("sm_clock_mhz", nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM)
        self.facts["clock_reasons"] = self._clock_reasons()
        self.take("temperature", nvml.nvmlDeviceGetTemperature, nvml.NVML_TEMPERATURE_GPU)
        self.take_field("memory_temperature", nvml.NVML_FI_DEV_MEMORY_TEMP)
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
        # The binding's maximum is not the count: links past the last are invalid arguments.
        states = {
            link: self.ask("nvlinks", nvml.nvmlDeviceGetNvLinkState, link)
            for link in range(nvml.NVML_NVLINK_MAX_LINKS)
        }
        active = [link for link, state in states.items() if state]
        if "nvlinks" not in self.facts["unread"] and set(states.values()) != {None}:
            self.facts["active_nvlinks"] = len(active)
        recoveries = self._link_counters(active, [1]) or self._link_fields(
            active, [nvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS]
        )
        errors = self._link_counters(active, [0, 2, 3]) or self._link_fields(
            active,
            [
                nvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS,
                nvml.NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
                nvml.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
            ],
        )
        # A sum that lacks one link would look like a rise when the link next answers.
        if {"nvlinks", "nvlink_errors"} & self.facts["unread"].keys():
            return {}
        sums = {"nvlinkRecoveries": recoveries, "nvlinkErrors": errors}
        return {name: sum(values) for name, values in sums.items() if values}

    def _link_counters(self, links: list[int], counters: list[int]) -> list[int]:
        call = nvml.nvmlDeviceGetNvLinkErrorCounter
        values = (self.ask("nvlink_errors", call, link, n) for link in links for n in counters)
        return [value for value in values if value is not None]

    def _link_fields(self, links: list[int], ids: list[int]) -> list[int]:
        """NVLink 5 has fields in place of the older counters."""
        scoped = [(field, link) for link in links for field in ids]
        return self.fields("nvlink_errors", scoped) if scoped else []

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
                    "cluster": bytes(info.clusterUuid).hex(),
                    "clique": info.cliqueId,
                }
            return

    def read_peers(self, count: int) -> None:
        if not self.facts.get("active_nvlinks") or count < 2:
            return
        statuses = []
        for index in set(range(count)) - {self.index}:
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
        for name, call in (
            ("power_limit_watts", nvml.nvmlDeviceGetEnforcedPowerLimit),
            ("default_power_limit_watts", nvml.nvmlDeviceGetPowerManagementDefaultLimit),
        ):
            if milliwatts := self.ask(name, call):
                self.facts[name] = milliwatts // 1000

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


def _read(index: int, count: int, inforom: bool) -> None:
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
        gpu.read_peers(count)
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
            _emit({"gpu": gpu.facts})
            taken += 1
            gpu.begin()
            time.sleep(_SAMPLE_SECONDS)
    except nvml.NVMLError as error:
        _emit({"gpu": {**(gpu.identity if gpu else {"index": index}), "error": error.value}})
    except BrokenPipeError:
        os._exit(0)


def main(mode: str, *options: str) -> None:
    try:
        nvml.nvmlInit()
        count = nvml.nvmlDeviceGetCount()
        _emit({"driver": nvml.nvmlSystemGetDriverVersion(), "count": count})
    except nvml.NVMLError as error:
        _emit({"error": error.value})
        return
    chosen = [int(option) for option in options if option.isdigit()]
    threads = [
        threading.Thread(target=_sample, args=(index,))
        if mode == "sample"
        else threading.Thread(
            target=_read, args=(index, 0 if chosen else count, "--inforom" in options)
        )
        for index in chosen or range(count)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
