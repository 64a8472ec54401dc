"""The output of `nvidia-smi -q`, as text or XML, and nvidia-bug-report logs."""

from pydantic import JsonValue

from seatrial_aggregator.analysis.gpu_tools import HostOutput, joined
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.readers.gpu.smi import judge_listing
from seatrial_catalog.readers.gpu.smi_listing import SMI_LINES, SmiParser
from seatrial_catalog.readers.senders import Senders


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._senders = Senders(SMI_LINES, SmiParser)

    def feed(self, block: str) -> None:
        self._senders.feed(block)

    def result(self) -> ParsedLog | None:
        outputs = []
        gpus: list[JsonValue] = []
        for sender, parser in self._senders:
            for listing in parser.listings():
                host, report = sender or listing.host, judge_listing(listing, load_profiles())
                outputs.append(HostOutput(host, report.findings))
                gpus += [
                    {"host": host, "driver": listing.driver}
                    | gpu.model_dump(mode="json", exclude_defaults=True)
                    for gpu in report.gpus
                ]
        return joined(outputs, {"gpus": gpus}, is_too_large=self._senders.is_too_large)


KIND = LogKind("nvidia-smi", "nvidia-smi -q output", 35, _Reader)
