"""One line of `ibstat`, `ibstatus` or `ibv_devinfo`, in the words that ibstat has for it."""

import re
from typing import NamedTuple

MARKERS = ("CA '", "CA type:", "Link layer:", "link_layer:", "hca_id:", "IB device", "band device")
NO_RATE = "ibv_devinfo"
"""Among an adapter's fields where the tool prints a rate only with -v."""
ABORT = re.compile(
    r"ibpanic: .*|\bibstat: iberror: .*|No IB devices found|Failed to get IB devices list.*"
    r"|IB device '\S{1,64}' wasn't found|Fatal error: +device '.*"
    r"|Failed to (?:open device$|query (?:device|port \d+) props|query gid .*)"
)

_NAME = r"[\w.-]{1,64}"
_ADAPTER = re.compile(
    rf"\bCA\s+['\u2018]({_NAME})['\u2019](?!:)|\bhca_id:\s+({_NAME})"
    rf"|Infiniband device\s+['\u2018]({_NAME})['\u2019]\s+port\s+(\d{{1,3}})\s+status"
)
_PORT = re.compile(r"\bPort\s+(\d{1,3}):$|\bport:\s+(\d{1,3})$")
_AS_IBSTAT = {
    "vendor_part_id": "CA type",
    "phys_port_cnt": "Number of ports",
    "sys_image_guid": "System image GUID",
    "max_mr_size": "Verbose",
    "phys state": "Physical state",
    "phys_state": "Physical state",
    "state": "State",
    "rate": "Rate",
    "link_layer": "Link layer",
    "active_width": "Lanes",
    "active_speed": "Lane",
}
_KEYS = dict.fromkeys([*_AS_IBSTAT, *_AS_IBSTAT.values()]).keys() - {"Verbose", "Lanes", "Lane"}
_FIELD = re.compile(rf"\b({'|'.join(sorted(_KEYS))}):\s+(\S{{1,64}})(.{{0,64}})")
_CODE = re.compile(r"^(\d{1,3}):|\((\d{1,3})\)")
_BY_CODE = {
    "State": {1: "Down", 2: "Initializing", 3: "Armed", 4: "Active", 5: "Active"},
    "Physical state": {
        1: "Sleep",
        2: "Polling",
        3: "Disabled",
        4: "PortConfigurationTraining",
        5: "LinkUp",
        6: "LinkErrorRecovery",
    },
    # An older rdma-core prints `invalid speed` beside the code of a newer adapter.
    "Lane": {
        1: "2.5",
        2: "5",
        4: "10",
        8: "10",
        16: "14",
        32: "25",
        64: "50",
        128: "100",
        256: "200",
    },
    "Lanes": {1: "1", 2: "4", 4: "8", 8: "12", 16: "2"},
}
"""The codes of the InfiniBand specification, and of verbs."""


class PortLine(NamedTuple):
    start: int
    fields: dict[str, str]
    adapter: str | None = None
    port: str | None = None


def read_line(line: str) -> PortLine | None:
    if found := _ADAPTER.search(line):
        fields = {NO_RATE: ""} if found[2] else {}
        return PortLine(found.start(), fields, found[1] or found[2] or found[3], found[4])
    if found := _PORT.search(line):
        return PortLine(found.start(), {}, port=found[1] or found[2])
    if not (found := _FIELD.search(line)):
        return None
    key, value = _AS_IBSTAT.get(found[1], found[1]), found[2]
    if key in _BY_CODE and (code := _CODE.search(value + found[3])):
        value = _BY_CODE[key].get(int(code[1] or code[2]), value)
    return PortLine(found.start(), {key: value})
