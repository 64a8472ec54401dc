"""Two nodes of a perftest trial in threads, each with a stand-in that prints what a test wrote."""

import shlex
from concurrent.futures import ThreadPoolExecutor

from seatrial_agent.executor import SetupError
from seatrial_agent.workers.rank import StopError
from seatrial_agent.workloads import perftest
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.results.health import Rail
from tests.agent.workloads.ranks import GPUS, job
from tests.agent.workloads.stand_ins import says
from tests.support.perftest import bandwidth

OLD = "-d, --ib-dev=<dev> --source_ip"
NEW = "-d, --ib-dev=<dev> --bind_source_ip --ipv6-addr=<IPv6>"
WITH_CUDA = f"{NEW} --use_cuda=<cuda device id> --use_cuda_dmabuf"
WAITS = "exec sleep 60"


class Node:
    def __init__(self, folder):
        self.folder, self.program = folder, folder / "ib_write_bw"
        self.usage, self.version, self.rails = NEW, "6.24", None
        self._answers = [("*", says(bandwidth(400)))]
        folder.mkdir()

    def when(self, words, *scripts):
        """For runs whose arguments hold `words`. The last script repeats, and a later rule wins."""
        count = f"count.{len(self._answers)}"
        turns = "".join(f"{n}) {script};; " for n, script in enumerate(scripts[:-1], start=1))
        answer = f"echo >> {count}; case $(wc -l < {count}) in {turns}*) {scripts[-1]};; esac"
        self._answers.insert(0, (f"*{shlex.quote(words)}*", answer))

    @property
    def calls(self):
        path = self.folder / "calls"
        return path.read_text().splitlines() if path.exists() else []

    def install(self):
        cases = "\n".join(f"{pattern}) {script};;" for pattern, script in self._answers)
        self.program.write_text(
            f"#!/bin/sh\ncd {shlex.quote(str(self.folder))}\n"
            f"case $1 in --help) {says(self.usage, 1)};;\n"
            f"--version) {says(f'Version: {self.version}', 1)};; esac\n"
            'echo "$*${CUDA_VISIBLE_DEVICES:+ on $CUDA_VISIBLE_DEVICES}" >> calls\n'
            f'case "$*" in\n{cases}\nesac\n'
        )
        self.program.chmod(0o755)


class Pair:
    def __init__(self, folder):
        self.server, self.client = self.nodes = Node(folder / "server"), Node(folder / "client")

    def when(self, words, *scripts):
        for node in self.nodes:
            node.when(words, *scripts)

    def jobs(self, *, rail=0, fabric="ib", gpus=GPUS, env=None, timeout=120, **test):
        test = {"test": "bandwidth", "size_bytes": "1M"} | test
        first = job(program=self.server.program, rdma=test, env=env, timeout=timeout)
        self.port = first.assignment.rendezvous.port
        jobs = []
        for rank, node in enumerate(self.nodes):
            node.install()
            numbers = node.rails or ((0, 1) if rail is None else (rail,))
            place = {"world_size": 2, "first_rank": rank, "rail": rail}
            update = {
                "assignment": first.assignment.model_copy(update=place),
                "program": str(node.program),
                "rails": {number: Rail(number, f"mlx5_{number}") for number in numbers},
                "fabric": fabric,
                "gpus": gpus,
            }
            jobs.append(first.model_copy(update=update))
        return jobs

    def run(self, **options):
        return run_together(self.jobs(**options))


def run_together(jobs):
    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(run_alone, jobs))


def run_alone(one):
    try:
        return perftest.run(one, lambda: None)
    except SetupError as error:
        return NodeResult(ending=Ending.SETUP_ERROR, message=str(error))
    except StopError as stop:
        return NodeResult(ending=stop.ending, message=str(stop))
