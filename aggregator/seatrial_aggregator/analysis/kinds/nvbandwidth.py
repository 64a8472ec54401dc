"""The output of nvbandwidth, as text or JSON."""

from itertools import groupby

from pydantic import JsonValue

from seatrial_aggregator.analysis.copy_rates import CopyJudge
from seatrial_aggregator.analysis.gpu_tools import HostOutput, joined, json_by_host
from seatrial_aggregator.analysis.reading import Capture, LogExpectations, LogKind, ParsedLog
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.readers.gpu.nvbandwidth import (
    JSON_MARKERS,
    NVBANDWIDTH_LINES,
    NvbandwidthParser,
    read_nvbandwidth_json,
)
from seatrial_catalog.readers.senders import Senders


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._senders = Senders(NVBANDWIDTH_LINES, NvbandwidthParser)
        self._capture = Capture(*JSON_MARKERS)

    def feed(self, block: str) -> None:
        self._senders.feed(block)
        self._capture.feed(block)

    def result(self) -> ParsedLog | None:
        runs = [(host, run) for host, parser in self._senders for run in parser.runs()]
        if text := self._capture.text():
            for host, own in json_by_host(text, JSON_MARKERS).items():
                runs += [(host, run) for run in read_nvbandwidth_json(own)]
        outputs = []
        tests: list[JsonValue] = []
        for sender, run in runs:
            # The sender of a run on several hosts only printed it.
            is_local = len({device.host for device in run.devices}) < 2
            found = CopyJudge(run, load_profiles()).findings()
            for host, group in groupby(found, key=lambda each: each.host):
                named = (sender if is_local else None) or host
                outputs.append(HostOutput(named, [each.finding for each in group]))
            tests += [
                {"name": matrix.test, "title": matrix.title, "rows": [[*r] for r in matrix.rows]}
                for matrix in run.matrices
            ]
        return joined(outputs, {"tests": tests}, is_too_large=self._senders.is_too_large)


KIND = LogKind("nvbandwidth", "nvbandwidth output", 32, _Reader)
