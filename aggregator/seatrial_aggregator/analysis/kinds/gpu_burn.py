"""The output of gpu-burn."""

from collections import defaultdict

from pydantic import JsonValue

from seatrial_aggregator.analysis.gpu_tools import HostOutput, below_similar_hosts, joined
from seatrial_aggregator.analysis.reading import LogExpectations, LogKind, ParsedLog
from seatrial_catalog.readers.gpu.burn import BURN_LINES, BurnParser, judge_burn
from seatrial_catalog.readers.gpu.siblings import FAR_SLOWER
from seatrial_catalog.readers.senders import Senders


class _Reader:
    def __init__(self, _: LogExpectations) -> None:
        self._senders = Senders(BURN_LINES, BurnParser)

    def feed(self, block: str) -> None:
        self._senders.feed(block)

    def result(self) -> ParsedLog | None:
        runs = [(host, run) for host, parser in self._senders for run in parser.runs()]
        gpus: list[JsonValue] = [
            {
                "host": host,
                "index": run.number(column),
                "gflops": gpu.gflops and round(gpu.gflops),
                "wrong": gpu.wrong,
                "died": gpu.died,
                "temperature": gpu.hottest,
            }
            for host, run in runs
            for column, gpu in run.gpus.items()
        ]
        outputs = [HostOutput(host, judge_burn(run)) for host, run in runs]
        rates: dict[str, dict[str, float]] = defaultdict(dict)
        for host, run in runs:
            if host and (best := max((gpu.gflops or 0 for gpu in run.gpus.values()), default=0)):
                rates[min(run.models.values(), default="")][host] = best
        outputs += below_similar_hosts(rates, "Gflop/s on its best GPU", least_share=FAR_SLOWER)
        return joined(outputs, {"gpus": gpus}, is_too_large=self._senders.is_too_large)


KIND = LogKind("gpu-burn", "gpu-burn output", 33, _Reader)
