"""`make e2e`: for each part, builds its images, runs pytest where it may live, and removes it all.

pytest is PID 1 of new network, mount and PID namespaces. A part has no way out of them, and every
process and mount of it ends with pytest, however that ends.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.netlab import slurm
from tests.e2e import rdma
from tests.e2e.cluster import FOLDER_VARIABLE, cgroups, images
from tests.e2e.cluster.node import CNI_PLUGINS, NAMES
from tests.e2e.rdma import image

PROGRAMS = (
    "buildah containerd ctr runc mmdebstrap iptables conntrack ip tc unshare nsenter setpriv cc "
    "etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl helm "
    "prometheus"
).split()


HERE = Path(__file__).parent
NO_TEST_MATCHED = 5


def lacking():
    if os.geteuid() != 0:
        yield "root"
    yield from (program for program in PROGRAMS if not shutil.which(program))
    if not CNI_PLUGINS.is_dir():
        yield f"the CNI plugins in {CNI_PLUGINS}"
    if "memory" not in cgroups.hierarchies():
        yield "cgroup v1"


def on_kubernetes(folder, arguments):
    images.build(folder)
    with cgroups.created(folder.name, NAMES):
        tests = [HERE, *(f"--ignore={HERE / other}" for other in ("rdma", "slurm"))]
        return in_namespaces([*tests, *arguments], {FOLDER_VARIABLE: str(folder)})


def on_soft_roce(folder, arguments):
    image.build(folder)
    return in_namespaces([HERE / "rdma", *arguments], {rdma.FOLDER_VARIABLE: str(folder)})


def on_slurm(folder, arguments):
    return in_namespaces([HERE / "slurm", *arguments], {FOLDER_VARIABLE: str(folder)})


PARTS = {
    "slurm": (slurm.lacking, on_slurm),
    "rdma": (image.lacking, on_soft_roce),
    "kubernetes": (lacking, on_kubernetes),
}


def in_namespaces(arguments, env):
    namespaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    pytest = [sys.executable, "-m", "pytest", "-pno:cacheprovider", *arguments]
    command = ["setpriv", "--pdeathsig=KILL", "unshare", *namespaces, *pytest]
    return subprocess.call(command, env=os.environ | env)


def run_part(name, arguments):
    what_it_lacks, run = PARTS[name]
    if missing := ", ".join(what_it_lacks()):
        message = f"make e2e skipped its {name} part. It needs {missing}: see docs/architecture.md"
        print(message, file=sys.stderr)
        return 1 if os.environ.get("CI") else 0
    # Not /tmp, which may be in memory, and on which containerd may be unable to stack layers.
    with tempfile.TemporaryDirectory(prefix="e2e-", dir="/var/tmp") as folder:
        return run(Path(folder), arguments)


def main(arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False, epilog="Other arguments go to pytest.")
    parser.add_argument("--only", choices=PARTS)
    own, for_pytest = parser.parse_known_args(arguments)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    statuses = [run_part(name, for_pytest) for name in ([own.only] if own.only else PARTS)]
    # `-k` may choose tests of only one part.
    matched = [status for status in statuses if status != NO_TEST_MATCHED]
    return max(matched, key=abs, default=NO_TEST_MATCHED)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
