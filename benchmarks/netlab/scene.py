"""The lab with Seatrial running in it."""

import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.netlab.faults import Fault
from benchmarks.netlab.layout import Host, Layout
from benchmarks.netlab.network import AGGREGATOR_ADDRESS, Network, network
from benchmarks.netlab.services import Services

CERTIFY = ("certification", "run", "--category", "communication/nccl-all-reduce", "--wait")

Report = dict[str, Any]


@contextmanager
def lab(layout: Layout) -> Iterator[tuple[Network, Services]]:
    with network(layout) as net, cluster(net) as services:
        yield net, services


@contextmanager
def cluster(net: Network, *, old_code: Mapping[str, str] | None = None) -> Iterator[Services]:
    """As an operator would run it: TLS, and a token for each node. Nothing knows the fault.

    `old_code` is the environment that runs another version, which knows its rails without flags.
    """
    with (
        tempfile.TemporaryDirectory(prefix="seatrial-lab-") as folder,
        Services(Path(folder), near=net.inside(None)) as services,
    ):
        services.environment.update(old_code or {})
        services.start_aggregator(listen=f"{AGGREGATOR_ADDRESS}:0")
        services.act_as_operator()
        rails = net.layout.nics if net.layout.rails > 1 and not old_code else ()
        for host in net.layout.hosts:
            services.start_agent(
                host.name,
                *("--device", "cpu", "--address", _rendezvous_address(net.layout, host)),
                *(f"--rail-interface={name}" for name in rails),
                *("--label", f"seatrial.dev/rack={host.rack}"),
                *("--token-file", services.token_file("--node", host.name)),
                near=net.inside(host),
            )
        services.await_agents()
        yield services


def _rendezvous_address(layout: Layout, host: Host) -> str:
    """Ranks with several rails meet on the management network, as on a GPU cluster."""
    return host.management_address if layout.rails > 1 else host.address(0)


def certify(net: Network, services: Services, fault: Fault) -> Report:
    """Timed as a user would time it: the whole command, its own start-up included."""
    with net.fault(fault):
        began = time.monotonic()
        report: Report = services.json(*CERTIFY)
        report["seconds"] = time.monotonic() - began
    return report


def ready_to_run() -> None:
    """Exit with the reason if a lab cannot run here, and make every signal clean up after it."""
    if os.geteuid() != 0:
        sys.exit("The lab needs root, to create network namespaces. Run it with sudo.")
    if not all(map(shutil.which, ("ip", "tc", "setpriv"))):
        sys.exit("The lab needs ip, tc and setpriv. Install iproute2 and util-linux.")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _leave)


def _leave(number: int, _: object) -> None:
    # A second Ctrl-C must not interrupt the clean-up that the first began.
    for other in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(other, signal.SIG_IGN)
    sys.exit(128 + number)
