"""A real Slurm on the lab's network: slurmctld on the head, and slurmd and munge on each host.

Each has namespaces of its own, in which /etc's files are replaced. The machine's stay as they are.
"""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.netlab.faults import Fault
from benchmarks.netlab.layout import Layout
from benchmarks.netlab.network import AGGREGATOR_ADDRESS, Network, network
from benchmarks.netlab.services import wait_for

PROGRAMS = "slurmctld slurmd srun munged ip tc unshare nsenter setpriv".split()
HEAD, GPUS = "head", 4
USERS = {"root": 0, "user1": 4242, "user2": 4243}
HOOKS = ("health", "prolog", "epilog")

_CHECKOUT = Path(__file__).resolve().parents[2]
_PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin"


class Slurm:
    def __init__(self, folder: Path, lab: Network) -> None:
        self.folder, self.network, self.home = folder, lab, folder / "home"
        self.hosts = {host.name: host for host in lab.layout.hosts}
        self._inits: dict[str, psutil.Process] = {}

    def command(self, *words: str, on: str = HEAD, user: str = "root") -> list[str]:
        """As after a login, with nothing of this process's environment."""
        enter = ["nsenter", f"--target={self._inits[on].pid}", "--net", "--uts", "--mount", "--pid"]
        become = ["setpriv", f"--reuid={USERS[user]}", f"--regid={USERS[user]}", "--clear-groups"]
        login = [f"HOME={self.home}", f"USER={user}", f"PATH={_PATH}", "TMPDIR=/run/tmp"]
        return [*enter, *become, "env", "-i", f"--chdir={self.home}", *login, *words]

    def run(
        self, *words: str, on: str = HEAD, user: str = "root", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        command = self.command(*words, on=on, user=user)
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=500
        )
        if check and done.returncode:
            raise RuntimeError(f"{' '.join(words)}: {done.stdout}{done.stderr}")
        return done

    def set_hook(self, name: str, script: str = "") -> None:
        path = self.folder / name
        path.with_suffix(".new").write_text(script or "#!/bin/sh\n")
        path.with_suffix(".new").chmod(0o755)
        path.with_suffix(".new").replace(path)

    def processes(self, host: str, user: str | None = None) -> list[psutil.Process]:
        """By their namespace, since what `run` starts there is no child of the host's first.

        Read their `info`, which stays when they end.
        """
        namespace = Path(f"/proc/{self._inits[host].pid}/ns/pid").readlink()
        found = []
        for process in psutil.process_iter(["uids", "status", "name", "cmdline"]):
            uids = process.info["uids"]
            is_theirs = uids and (user is None or uids.real == USERS[user])
            # It may have ended since, or be out of this process's sight.
            with suppress(OSError):
                is_here = Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                if is_theirs and is_here and process.info["status"] != "zombie":
                    found.append(process)
        return found

    def slow_link(self, host: str) -> AbstractContextManager[None]:
        return self.network.fault(Fault(self.network.layout, self.hosts[host], (0,)))

    def idle_nodes(self) -> int:
        return len(self.run("sinfo", "-hN", "--states=idle", "-o%T", check=False).stdout.split())

    def start(self, stack: ExitStack) -> None:
        self._write_files()
        for name in (HEAD, *self.hosts):
            apart = "unshare --uts --mount --ipc --pid --fork --kill-child --mount-proc".split()
            command = [*self.network.inside(self.hosts.get(name)), *apart, "bash", "-ec"]
            with (self.folder / f"{name}.log").open("w") as log:
                process = subprocess.Popen(
                    ["setpriv", "--pdeathsig=KILL", *command, self._boot_script(name)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={"PATH": _PATH},
                )
            stack.callback(process.wait)
            stack.callback(process.kill)
            (self._inits[name],) = wait_for(psutil.Process(process.pid).children, f"{name} to boot")
        wait_for((self.folder / "state/clustername").exists, "slurmctld")
        wait_for(lambda: self.idle_nodes() == len(self.hosts), "every slurmd")

    def _boot_script(self, name: str) -> str:
        return f"""
            hostname {name}
            mount -t tmpfs none /sys/fs/cgroup
            mount -t tmpfs -o mode=755 none /run
            mkdir /run/munge /run/slurmd /run/tmp /run/lib
            chmod 1777 /run/tmp
            {_opening_to_users()}
            mount --bind /run/lib /var/lib
            cd {self.folder}/etc
            for one in hosts passwd group nsswitch.conf slurm; do mount --bind $one /etc/$one; done
            munged --force --key-file $PWD/munge.key --log-file /run/log --seed-file /run/seed
            {"slurmctld" if name == HEAD else "slurmd"} -D &
            while true; do sleep 3600 & wait $!; done
        """

    def _write_files(self) -> None:
        folder, hosts = self.folder, self.hosts.values()
        folder.chmod(0o755)
        for name in ("etc/slurm", "state", "home", "dev"):
            (folder / name).mkdir(parents=True)
        self.home.chmod(0o777)
        for hook in HOOKS:
            self.set_hook(hook)
        for index in range(GPUS):
            os.mknod(folder / f"dev/nvidia{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        racks = self.network.layout.racks
        files = {
            "hosts": [
                "127.0.0.1 localhost",
                f"{AGGREGATOR_ADDRESS} {HEAD}",
                *(f"{host.management_address} {host.name}" for host in hosts),
            ],
            "passwd": [f"{user}:x:{n}:{n}::{self.home}:/bin/sh" for user, n in USERS.items()],
            "group": [f"{user}:x:{n}:" for user, n in USERS.items()],
            "nsswitch.conf": [f"{kind}: files" for kind in ("passwd", "group", "hosts")],
            "munge.key": [os.urandom(64).hex()],
            "slurm/cgroup.conf": ["CgroupPlugin=cgroup/v1"],
            "slurm/gres.conf": [f"Name=gpu File={folder}/dev/nvidia[0-{GPUS - 1}]"],
            "slurm/topology.conf": [
                *(
                    f"SwitchName={rack} Nodes={','.join(h.name for h in hosts if h.rack == rack)}"
                    for rack in racks
                ),
                f"SwitchName=spine Switches={','.join(racks)}",
            ],
            "slurm/slurm.conf": self._settings(),
        }
        for name, lines in files.items():
            (folder / "etc" / name).write_text("".join(f"{line}\n" for line in lines))
        (folder / "etc/munge.key").chmod(0o400)

    def _settings(self) -> list[str]:
        folder = self.folder
        settings = f"""
            ClusterName=lab SlurmctldHost={HEAD} SlurmUser=root MailProg=/bin/true
            StateSaveLocation={folder}/state SlurmdSpoolDir=/run/slurmd
            SlurmctldPidFile=/run/slurmctld.pid SlurmdPidFile=/run/slurmd.pid
            ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none
            SelectType=select/cons_tres SelectTypeParameters=CR_Core GresTypes=gpu
            TopologyPlugin=topology/tree SlurmdParameters=config_overrides ReturnToService=2
            SchedulerParameters=batch_sched_delay=0,sched_interval=1 KillWait=20
            HealthCheckProgram={folder}/health HealthCheckInterval=5
            Prolog={folder}/prolog Epilog={folder}/epilog
        """
        return [
            *settings.split(),
            f"NodeName={','.join(self.hosts)} CPUs=8 RealMemory=4000 Gres=gpu:{GPUS}",
            "PartitionName=gpu Nodes=ALL Default=YES",
        ]


def _opening_to_users() -> str:
    """Python or the checkout may be under root's home. Only they are shown, in a new folder."""
    lines, covered = [], set()
    is_open = _CHECKOUT.stat().st_mode & stat.S_IXOTH
    code = [_CHECKOUT] if is_open else filter(Path.is_dir, _CHECKOUT.iterdir())
    needed = sorted({Path(sys.base_prefix), Path(sys.prefix), *code})
    for number, path in enumerate(needed):
        closed = [above for above in path.parents if not above.stat().st_mode & stat.S_IXOTH]
        if closed:
            lines.insert(0, f"mkdir /run/kept{number}; mount --bind {path} /run/kept{number}")
            lines += [f"mount -t tmpfs -o mode=755 none {closed[-1]}"] * (closed[-1] not in covered)
            lines.append(f"mkdir -p {path}; mount --bind /run/kept{number} {path}")
            covered.add(closed[-1])
    return "\n".join(lines)


def lacking() -> Iterator[str]:
    if os.geteuid() != 0:
        yield "root"
    yield from (program for program in PROGRAMS if not shutil.which(program))


@contextmanager
def running(folder: Path, layout: Layout) -> Iterator[Slurm]:
    with network(layout) as lab, ExitStack() as stack:
        slurm = Slurm(folder, lab)
        slurm.start(stack)
        yield slurm
