"""One certification of healthy hosts, with one fault at a random moment."""

import random
import time

from benchmarks.chaos_lib.faults import FAULTS
from benchmarks.chaos_lib.hosts import NODES, Hosts
from benchmarks.chaos_lib.promises import Outcome, Report, broken_by


class Runs:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._reports: dict[str, Report] = {}
        for name in ("cold", "warm"):
            hosts.begin(name)
            self._reports[name] = hosts.await_end(name, began=time.monotonic())
        self._usual_seconds = self._reports["warm"]["runtimeSeconds"]

    def survive(self, fault: str, seed: int) -> Outcome:
        hosts, rng, name = self._hosts, random.Random(f"{fault} {seed}"), f"{fault}-{seed}"
        hosts.begin(name)
        began = time.monotonic()
        time.sleep(rng.uniform(0, 0.9 * self._usual_seconds))
        seen = hosts.report(name)
        with FAULTS[fault](hosts, rng):
            report = hosts.await_end(name, began=began)
        hosts.await_idle()
        broken = list(broken_by(report, seen=seen, nodes=set(NODES)))
        self._reports[name] = report
        for earlier, was in list(self._reports.items())[-8:]:
            if hosts.report(earlier) != was:
                broken.append(f"the finished report {earlier} has changed")
                del self._reports[earlier]
        return Outcome(fault, report["result"], seen["result"] == "RUNNING", tuple(broken))
