"""Just enough of a container runtime: Linux namespaces over this host's own files.

Pods share a bridge that has no way out, so whatever they listen on or dial stays among them.
"""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.needs import ROOT, need

PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Whatever becomes of the tests, no process of theirs outlives them.
_TETHER = ("setpriv", "--pdeathsig", "KILL")


class _Namespaces:
    """Held open by a process that waits for its input to close."""

    def __init__(self, *kinds):
        self._holder = subprocess.Popen(
            ["unshare", *kinds, "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "unshare failed"
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", *kinds]

    def shell(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True, env={"PATH": PATH})

    def close(self):
        self._holder.communicate()


class Network(_Namespaces):
    def __init__(self):
        need(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2, to run pods")
        super().__init__("--net")
        self.shell("ip link add pods up type bridge")
        self.hosts = itertools.count(1)


class Sandbox(_Namespaces):
    """One pod's address and host name."""

    def __init__(self, network, hostname):
        super().__init__("--net", "--uts")
        number = next(network.hosts)
        self.address = f"10.88.{number // 250}.{number % 250 + 1}"
        network.shell(
            f"ip link add pod{number} type veth peer name eth0 netns {self.pid}\n"
            f"ip link set pod{number} master pods up"
        )
        self.shell(
            f"printf %s {shlex.quote(hostname)} >/proc/sys/kernel/hostname\n"
            f"ip address add {self.address}/16 dev eth0; ip link set eth0 up; ip link set lo up"
        )

    def command(self, argv, *, scratch, image, mounts, cwd):
        """Runs `argv` on a private copy of the host's files, with the `image` folder over them."""
        lines = [
            f"mount -t tmpfs scratch {_quote(scratch)}; cd {_quote(scratch)}; mkdir up work root",
            "mount -t overlay root -o lowerdir=/,upperdir=up,workdir=work root",
            "mount --rbind /dev root/dev; mount --rbind /sys root/sys; mount -t proc p root/proc",
            "mount -t tmpfs -o size=64m shm root/dev/shm",
        ]
        if image:
            lines.append(f"cp -a {_quote(image)}/. root/")
        needed = map(Path, (ROOT, sys.prefix, sys.base_prefix))
        elsewhere = {path: path for path in needed if path.stat().st_dev != Path("/").stat().st_dev}
        for inside, source in sorted({**elsewhere, **mounts}.items(), key=lambda one: str(one[0])):
            target = _quote(f"root{inside}")
            make = "mkdir -p" if source.is_dir() else "install -D /dev/null"
            lines.append(f"[ -e {target} ] || {make} {target}")
            lines.append(f"mount --bind {_quote(source)} {target}")
        # With sh as process 1, the command takes signals as it would under a runtime's init.
        init = f'cd {_quote(cwd)}; "$@" & trap "kill $!; wait $!; exit" TERM; wait $!'
        lines.append(f'exec chroot root sh -c {shlex.quote(init)} init "$@"')
        isolate = ["unshare", "--mount", "--pid", "--kill-child"]
        return [*_TETHER, *self.enter, *isolate, "sh", "-ec", "\n".join(lines), "runtime", *argv]


def terminate(pid):
    """SIGTERM for process 1 of the container that `pid` started."""
    with suppress(psutil.NoSuchProcess):
        for init in psutil.Process(pid).children():
            init.terminate()


def resident_bytes(pid):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            total += process.memory_info().rss
    return total


def _quote(path):
    return shlex.quote(str(path))
