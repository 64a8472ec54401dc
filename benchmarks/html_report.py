"""How long the HTML report of a large fleet takes to open in headless Chromium.

Target: under 3 s at 10,000 nodes, from asking for the file until its script has run and a frame is
drawn. The real judge and planner search a made-up fleet with slow NICs, crashing nodes and a slow
uplink, so the report has the rounds that such a run would have.
"""

import argparse
import random
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from seatrial_aggregator.diagnosis.category import CategoryJudge
from seatrial_aggregator.evidence.readings import Launched, TrialReader
from seatrial_aggregator.model import records
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.report import Report
from seatrial_aggregator.model.state import RunState
from seatrial_aggregator.report.build import build_report
from seatrial_aggregator.report.html.page import html_page
from seatrial_aggregator.report.text.report import report_lines
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.protocol.trials import Ending, FailureLog, NodeResult, Reading, SizeTiming
from seatrial_catalog.results.health import Gpu, Inventory, Rail
from seatrial_catalog.spec.certification import CertificationSpec
from seatrial_catalog.spec.training import TFLOPS
from tools.browser import browsing

TARGET_SECONDS = 3
CATEGORIES = ("communication/nccl-all-reduce", "communication/nccl-all-gather", "compute/gemm")
GPUS = 8
DRAWN = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


class Fleet:
    def __init__(self, size: int) -> None:
        self._random = random.Random(0)
        gpus = tuple(
            Gpu(index=n, uuid=f"GPU-{n}", pci_address=f"0000:{n}8:00.0", product="H100")
            for n in range(GPUS)
        )
        rails = tuple(Rail(gpu_index=n, nic=f"mlx5_{n}") for n in range(GPUS))
        self.members = {
            name: records.Member(
                name=name,
                device="simulated",
                inventory=Inventory(hardware="h100", gpus=gpus, fabric="ib", rails=rails),
                domains=(f"block-{n // 256 + 1}", f"rack-{n // 16 + 1}"),
            )
            for n in range(size)
            for name in [f"gpu-{n + 1:05}"]
        }
        broken = self._random.sample(list(self.members), max(2, size // 200))
        self._slow_rails = {name: self._random.randrange(GPUS) for name in broken[::2]}
        self._crashing = set(broken[1::2])

    def run(self, trial: Trial, *, collective: bool) -> Launched:
        return Launched(dict.fromkeys(trial.nodes, self._result(trial, collective)))

    def _result(self, trial: Trial, collective: bool) -> NodeResult:
        nodes = trial.nodes
        if not collective:
            speeds = (self._random.gauss(690, 10) for _ in range(GPUS))
            readings = [
                Reading(metric=TFLOPS, value=v, component=f"GPU {n}") for n, v in enumerate(speeds)
            ]
            return NodeResult(ending=Ending.COMPLETED, readings=tuple(readings))
        if self._crashing.intersection(nodes):
            log = FailureLog(exit_code=1, reason="Error", tail="NCCL WARN Cuda failure\n" * 1400)
            return NodeResult(ending=Ending.FAILED, message="a rank exited", failure_log=log)
        crosses = len({self.members[name].domains[-1] == "rack-3" for name in nodes}) > 1
        slow = [self._slow_rails[name] for name in nodes if name in self._slow_rails]
        is_slow = crosses or any(trial.rail in (None, rail) for rail in slow)
        rails = GPUS if trial.rail is None else 1
        gbps = rails * self._random.gauss(46, 0.6) / (2 if is_slow else 1)
        ranks = rails * len(nodes)
        pace = 2 * (ranks - 1) / ranks / gbps / 1e9
        sizes = [8192 << 2 * step for step in range(11)]
        timings = [SizeTiming(size_bytes=s, seconds=3e-5 + s * pace) for s in sizes]
        return NodeResult(ending=Ending.COMPLETED, timings=tuple(timings), planned_sizes=len(sizes))


def search(fleet: Fleet) -> RunState:
    wanted = [dict(zip(("domain", "variant"), name.split("/"), strict=True)) for name in CATEGORIES]
    categories = resolve(CertificationSpec.model_validate({"categories": wanted}), load_entries())
    now = datetime.now(UTC)
    submitted = records.Submitted(
        name="acceptance",
        at=now,
        deadline=now + timedelta(days=1),
        categories=tuple(categories),
        targets=tuple(fleet.members),
    )
    run = RunState(submitted).after(records.Admitted(members=tuple(fleet.members.values())))
    for category in categories:
        run = run.after(records.CategoryBegan(at=datetime.now(UTC)))
        reader = TrialReader(category, fleet.members, load_profiles())
        while trials := (judge := CategoryJudge(run)).next_round():
            ran = (
                reader.read(
                    t, GPUS if t.rail is None else 1, fleet.run(t, collective=category.spans_nodes)
                )
                for t in trials
            )
            run = run.after(records.RoundEnded(records=tuple(ran)))
        run = run.after(records.CategoryEnded(at=datetime.now(UTC), conclusion=judge.conclude()))
    return run


def certify(fleet: Fleet) -> Report:
    return build_report(search(fleet), ended_at=datetime.now(UTC))


def time_in_browser(page_file: Path, last_node: str) -> tuple[float, float]:
    """Seconds to open, and then to find a node and show its evidence. Each is a fresh browser."""
    with browsing() as browser:
        page = browser.new_page()
        began = time.perf_counter()
        page.goto(page_file.as_uri())
        page.evaluate(DRAWN)
        opened = time.perf_counter()
        if not page.locator("#results tr").count():
            sys.exit("the page's script did not run")
        page.fill("#query", last_node)
        page.press("#query", "Enter")
        if page.inner_text("#evidence-name") != last_node:
            sys.exit("the search did not find its node")
        return opened - began, time.perf_counter() - opened


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="Also save the report's JSON.")
    arguments = parser.parse_args()
    fleet = Fleet(arguments.nodes)
    run = search(fleet)
    began = time.perf_counter()
    report = build_report(run, ended_at=datetime.now(UTC))
    built = time.perf_counter() - began
    if arguments.keep:
        arguments.keep.write_text(report.json_text())
    began = time.perf_counter()
    html = html_page(report)
    written = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        page_file = Path(folder, "report.html")
        page_file.write_text(html)
        timings = [time_in_browser(page_file, max(fleet.members)) for _ in range(arguments.repeats)]
    opens, searches = zip(*timings, strict=True)
    trials = sum(category.jobs for category in report.categories)
    print(f"{arguments.nodes:,} simulated nodes, {trials:,} trials, {len(html) / 1e6:.1f} MB")
    lines = len(list(report_lines(report)))
    print(f"built in {built:.2f} s: {len(report.json_text()) / 1e6:.0f} MB of JSON, {lines} lines")
    print(f"page written in {written:.2f} s")
    print(f"opens in {median(opens):.2f} s (median; slowest {max(opens):.2f} s)")
    print(f"finds and opens a node in {median(searches):.2f} s")
    sys.exit(0 if max(opens) < TARGET_SECONDS else "missed the target")


if __name__ == "__main__":
    main()
