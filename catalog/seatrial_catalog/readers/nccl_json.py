"""The file that nccl-tests writes with `-J`.

It holds the whole environment, secrets included. Of `env` only the variables that tune NCCL are
read, and of `args` only which collective's program ran.
"""

import math
import re
from collections import Counter
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from seatrial_catalog.readers.json_text import json_objects, misshapen
from seatrial_catalog.readers.nccl_log import read_nccl_log
from seatrial_catalog.readers.nccl_runs import Host, NcclTests, Row, Run, Timing, judged
from seatrial_catalog.readers.nccl_settings import Settings, SettingsReader

_PROGRAM = re.compile(
    r"(all_reduce|all_gather|reduce_scatter|alltoallv?|sendrecv|broadcast|reduce|gather|scatter"
    r"|hypercube)_perf"
)
_Count = Annotated[int, Field(ge=0, lt=2**64)]


class _Timing(BaseModel):
    time: float | None = Field(None, validation_alias=AliasChoices("time", "cpu_time"))
    alg_bw: float | None = None
    bus_bw: float | None = None
    nwrong: float | None = Field(None, ge=0, allow_inf_nan=False)


class _Result(BaseModel):
    size: _Count
    redop: str = ""
    out_of_place: _Timing | None = None
    in_place: _Timing | None = None


class _Device(BaseModel):
    hostname: str = Field(max_length=255)
    group: _Count = 0
    device_info: str = ""


class _Config(BaseModel):
    nthreads: _Count = 1
    ngpus: _Count = 1
    devices: list[_Device] = []


class _OutOfBounds(BaseModel):
    count: _Count
    okay: bool = True


class _Average(BaseModel):
    bandwidth: float = Field(validation_alias=AliasChoices("bandwidth", "bandwidith"))
    okay: bool | str = True


class _Document(BaseModel):
    config: _Config = _Config()
    results: list[_Result] = []
    out_of_bounds: _OutOfBounds | None = None
    average: _Average | None = Field(
        None, validation_alias=AliasChoices("average_bus_bandwidth", "average_bus_bandwidith")
    )
    errors: list[str] = []


def read_nccl_json(text: str) -> NcclTests:
    objects, unreadable = json_objects(text)
    runs, errors = [], []
    for raw in objects:
        try:
            document = _Document.model_validate(raw)
        except ValidationError as error:
            unreadable = misshapen(error)
            continue
        runs.append(_run(document, _collective(raw.get("args")), _settings(raw.get("env"))))
        errors += [f"NCCL WARN {error}" for error in document.errors if error.strip()]
    return judged(runs, read_nccl_log(errors), unreadable=unreadable)


def _collective(arguments: Any) -> str | None:
    program = arguments[0] if isinstance(arguments, list) and arguments else ""
    named = _PROGRAM.match(str(program).rpartition("/")[2])
    return named[1] if named else None


def _settings(environment: Any) -> Settings:
    reader = SettingsReader()
    for entry in environment if isinstance(environment, list) else ():
        name, _, value = str(entry).partition("=")
        reader.add(name, value)
    return reader.settings


def _run(document: _Document, collective: str | None, settings: Settings) -> Run:
    config = document.config
    run = Run(
        collective=collective,
        settings=settings,
        hosts=_hosts(config),
        groups=1 + max((device.group for device in config.devices), default=0),
    )
    for result in document.results:
        in_place = _timing(result.in_place)
        out_of_place = _timing(result.out_of_place) if result.out_of_place else in_place
        run.add_row(Row(result.size, result.redop.strip(), out_of_place, in_place))
    if checks := document.out_of_bounds:
        run.out_of_bounds = max(checks.count, int(not checks.okay))
    if average := document.average:
        run.average_bus_gbps = average.bandwidth
        run.below_minimum = average.okay in (False, "false")
    return run


def _hosts(config: _Config) -> tuple[Host, ...]:
    entries = Counter(device.hostname for device in config.devices)
    gpus = {device.hostname: device.device_info[:80] for device in config.devices}
    # A process lists only the first of its GPUs. Hosts with fewer entries than that show it.
    per_process = max(config.nthreads * config.ngpus, 1)
    return tuple(
        Host(name, count if count % per_process == 0 else count * per_process, gpus[name])
        for name, count in entries.items()
    )


def _timing(timing: _Timing | None) -> Timing:
    timing = timing or _Timing.model_construct()
    time, alg, bus = (
        math.nan if value is None else value
        for value in (timing.time, timing.alg_bw, timing.bus_bw)
    )
    return Timing(time, alg, bus, None if timing.nwrong is None else math.ceil(timing.nwrong))
