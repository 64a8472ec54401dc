import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.netlab.services import Services
from tests.e2e.rdma import FOLDER_VARIABLE
from tests.e2e.rdma.guest import NODES, RAILS, address, booted, nic
from tests.support.sysfs import write


@pytest.fixture(scope="session")
def guest():
    assert FOLDER_VARIABLE in os.environ, "Run these tests with make e2e"
    with booted(Path(os.environ[FOLDER_VARIABLE])) as guest:
        yield guest


@pytest.fixture(scope="session")
def services(guest):
    """Each agent has an address of its own, and sees only its own NICs."""
    folder, files = guest.folder, guest.sysfs()
    # In make e2e's own namespaces. A worker reads GIDs where the kernel would put them.
    write(folder / "sys", files)
    subprocess.run(["mount", "--bind", folder / "sys/class", "/sys/class"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with Services(folder) as services:
        services.start_aggregator()
        for node in NODES:
            subprocess.run(["ip", "address", "add", f"{address(node)}/8", "dev", "lo"], check=True)
            own = ("class/net/", *(f"class/infiniband/{nic(node, rail)}/" for rail in RAILS))
            tree = folder / f"{node}-sys"
            write(tree, {path: text for path, text in files.items() if path.startswith(own)})
            services.start_agent(
                node,
                *("--device", "cpu", "--soft-roce", "--sysfs", tree, "--address", address(node)),
                *("--nccl-conf", folder / "nccl.conf", "--settle-time", "0s"),
                env={"PATH": f"{guest.relays(node)}:{os.environ['PATH']}"},
            )
        services.await_agents()
        yield services
