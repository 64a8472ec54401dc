"""The NCCL variables that change a run's speed. Runs that differ in them are not compared."""

import re
from collections import defaultdict

Settings = frozenset[tuple[str, str]]
"""Names and values."""

# A list of what is known to tune NCCL, as other variables differ from job to job, or hold secrets.
_TUNING = re.compile(
    r"NCCL_(?:ALGO|PROTO|BUFFSIZE|CROSS_NIC|NET|NET_PLUGIN|TUNER_PLUGIN|(?:LL128_)?NTHREADS"
    r"|M(?:IN|AX)_(?:NCHANNELS|NRINGS|CTAS|P2P_NCHANNELS)|NCHANNELS_PER_NET_PEER"
    r"|(?:P2P|SHM|PXN)_DISABLE|P2P_(?:PXN_)?LEVEL|P2P_NET_CHUNKSIZE|NET_GDR_(?:LEVEL|READ|C2C)"
    r"|(?:COLLNET|NVLS|MNNVL|CUMEM)_ENABLE|NSOCKS_PERTHREAD|SOCKET_NTHREADS"
    r"|IB_(?:HCA|SL|TC|QPS_PER_CONNECTION|SPLIT_DATA_ON_QPS|ADAPTIVE_ROUTING|MERGE_NICS"
    r"|PCI_RELAXED_ORDERING))"
)
_VALUE = re.compile(r"[\w,:;=^+.-]{1,256}")
_LOGGED = re.compile(r"NCCL INFO (NCCL_\w{1,40}) set (?:by environment )?to (\S+)")


class SettingsReader:
    """Of one run, whose every rank logs them."""

    def __init__(self) -> None:
        self._values: dict[str, set[str]] = defaultdict(set)

    def feed(self, line: str) -> None:
        if logged := _LOGGED.search(line):
            self.add(*logged.groups())

    def add(self, name: str, value: str) -> None:
        # NCCL logs a number with a full stop, and reads words in any case.
        value = value.removesuffix(".").lower()
        if _TUNING.fullmatch(name) and _VALUE.fullmatch(value) and len(self._values[name]) < 2:
            self._values[name].add(value)

    @property
    def settings(self) -> Settings:
        """Those on which the ranks agree."""
        return frozenset((name, min(own)) for name, own in self._values.items() if len(own) == 1)

    @property
    def mixed(self) -> frozenset[str]:
        return frozenset(name for name, own in self._values.items() if len(own) > 1)
