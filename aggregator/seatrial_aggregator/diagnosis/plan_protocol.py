"""The lines that `seatrial plan` reads and writes."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, model_validator

from seatrial_aggregator.diagnosis.planner import plan
from seatrial_aggregator.model.planning import Node, Options, Outcome, Trial, TrialResult
from seatrial_common.documents import validate
from seatrial_common.errors import InputError
from seatrial_common.model import Model
from seatrial_common.text import decode

MAX_LINE_BYTES = 64 << 20

_SOURCE = "request"
_Name = Annotated[str, Field(min_length=1)]


class _Part(Model):
    """Launchers write null for what they do not know, which reads like leaving the key out."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and None in fields.values():
            return {key: value for key, value in fields.items() if value is not None}
        return fields


class _Node(_Part):
    name: _Name
    domains: Annotated[tuple[str, ...], Field(max_length=16)] = ()
    hardware: str = ""
    zone: str = ""
    rails: Annotated[int, Field(ge=0, le=64)] = 0
    nics: tuple[str, ...] = ()
    mnnvl: StrictBool | str = ""
    borrowed: bool = False
    unavailable: str = ""

    def to_planner(self) -> Node:
        # `true` means that the node's innermost domain is its NVLink domain.
        mnnvl = ("/".join(self.domains) or "nvlink") if self.mnnvl is True else self.mnnvl or ""
        return Node(**{**self.__dict__, "mnnvl": mnnvl})


class _Options(_Part):
    repeat_count: Annotated[int, Field(ge=1, le=1000)] = 1
    min_group_size: Annotated[int, Field(ge=1)] = 2
    max_concurrent: Annotated[int, Field(ge=0)] = 0
    nodes_per_job: Annotated[int, Field(ge=1)] = Options().nodes_per_job
    floor_gbps: Annotated[float | None, Field(alias="floorGBps", ge=0, allow_inf_nan=False)] = None
    saturate_uplinks: bool = True
    pair_advantage: Annotated[float, Field(ge=1, le=100)] = Options().pair_advantage
    parallel_rails: bool = False


class _Result(_Part):
    nodes: Annotated[tuple[_Name, ...], Field(min_length=1)]
    rail: Annotated[int | None, Field(ge=0)] = None
    mnnvl: bool | None = None
    outcome: Outcome
    bus_gbps: Annotated[float | None, Field(alias="busBandwidthGBps")] = None
    floor_gbps: Annotated[float | None, Field(alias="floorGBps", ge=0, allow_inf_nan=False)] = None
    thresholds_met: bool | None = None

    def to_planner(self) -> TrialResult:
        trial = Trial(self.nodes, self.rail, self.mnnvl)
        return TrialResult(trial, self.outcome, self.bus_gbps, self.floor_gbps, self.thresholds_met)


class _Request(_Part):
    schema_version: Literal[1] = 1
    nodes: Annotated[tuple[_Node, ...], Field(min_length=1)]
    options: _Options = _Options()
    rounds: tuple[tuple[_Result, ...], ...]


def answer(line: bytes) -> str:
    """The one line of JSON that answers a request."""
    try:
        request = _parse(line)
    except InputError as error:
        return json.dumps({"error": str(error)})
    planned = plan(
        [node.to_planner() for node in request.nodes],
        Options(**request.options.__dict__),
        [[result.to_planner() for result in results] for results in request.rounds],
    )
    if isinstance(planned, list):
        return json.dumps({"next": [_trial_fields(trial) for trial in planned]})
    return json.dumps({"verdict": planned.model_dump(mode="json", exclude_none=True)})


def _parse(line: bytes) -> _Request:
    if len(line) > MAX_LINE_BYTES:
        raise InputError(f"{_SOURCE}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")
    try:
        document = json.loads(decode(line, source=_SOURCE))
    except (ValueError, RecursionError) as error:
        problem = "it nests too deeply" if isinstance(error, RecursionError) else error
        raise InputError(
            f"{_SOURCE}: not valid JSON: {problem}. Send each request as one line."
        ) from None
    request = validate(document, _Request, source=_SOURCE)
    _refuse_repeats((node.name for node in request.nodes), "nodes")
    for number, results in enumerate(request.rounds):
        for index, result in enumerate(results):
            if len(set(result.nodes)) < len(result.nodes):
                _refuse_repeats(result.nodes, f"rounds[{number}][{index}].nodes")
    return request


def _refuse_repeats(names: Iterable[str], field: str) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{_SOURCE}: {field}: {name!r} is listed {count} times. List it once.")


def _trial_fields(trial: Trial) -> dict[str, object]:
    fields = {"nodes": trial.nodes, "rail": trial.rail, "mnnvl": trial.mnnvl}
    return {key: value for key, value in fields.items() if value is not None}
