"""The output of `nvidia-smi -q`, as text or XML, and nvidia-bug-report logs."""

from collections import defaultdict
from dataclasses import replace

from pydantic import JsonValue

from seatrial_aggregator.analysis.gpu_tools import HostOutput, below_similar_hosts, joined
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.readers.gpu.smi import judge_listing
from seatrial_catalog.readers.gpu.smi_listing import REPORT_START, SMI_LINES, SmiParser
from seatrial_catalog.readers.kmsg import KernelLog, marked_lines
from seatrial_catalog.readers.senders import Senders
from seatrial_catalog.results.findings import Status, overall


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._senders = Senders(SMI_LINES, SmiParser)
        self._dmesg: KernelLog | None = None

    def feed(self, block: str) -> None:
        self._senders.feed(block)
        if self._dmesg is None and REPORT_START in block:
            self._dmesg = KernelLog()
        if self._dmesg is not None:
            for line in marked_lines(block):
                if " kernel: " not in line:
                    self._dmesg.feed(line)

    def result(self) -> ParsedLog | None:
        outputs = []
        gpus: list[JsonValue] = []
        counts: dict[str, dict[str, float]] = defaultdict(dict)
        for sender, parser in self._senders:
            for listing in parser.listings():
                host, report = sender or listing.host, judge_listing(listing, load_profiles())
                outputs.append(HostOutput(host, report.findings))
                if host and report.gpus and overall(report.findings) in (Status.PASS, Status.WARN):
                    counts[report.gpus[0].product or ""][host] = len(report.gpus)
                gpus += [
                    {"host": host, "driver": listing.driver}
                    | gpu.model_dump(mode="json", exclude_defaults=True)
                    for gpu in report.gpus
                ]
        outputs += below_similar_hosts(counts, "GPUs")
        log = joined(outputs, {"gpus": gpus}, is_too_large=self._senders.is_too_large)
        if log and self._dmesg is not None and len(outputs) == 1 and (host := outputs[0].host):
            # The kernel log's kind reports these lines, but only the report says whose they are.
            return replace(log, hosts={host: [*log.hosts[host], *self._dmesg.findings()]})
        return log


KIND = LogKind("nvidia-smi", "nvidia-smi -q output", 35, _Reader)
