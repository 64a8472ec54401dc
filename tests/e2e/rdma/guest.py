"""The running guest and its fabric: a switch for each rail, and a NIC on it for each node."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager

from benchmarks.netlab.services import wait_for
from tests.e2e.rdma import relay
from tests.e2e.rdma.image import PERFTEST
from tests.support.sysfs import write

NODES = ("n0", "n1", "n2", "n3")
RAILS = (0, 1)
MBITS = 6


def nic(node, rail):
    return f"rxe_{NODES.index(node) * len(RAILS) + rail}"


def address(node):
    """The agent's, on the loopback interface of both the host and the guest."""
    return f"127.0.0.{NODES.index(node) + 2}"


@contextmanager
def booted(folder):
    (folder / "jobs").mkdir()
    for end in ("in", "out"):
        os.mkfifo(folder / f"orders.{end}")
    qemu = [
        *("qemu-system-x86_64", "-accel", "tcg", "-m", "768", "-no-reboot"),
        *("-nodefaults", "-nic", "none", "-display", "none"),
        *("-serial", "file:console.log", "-serial", "pipe:orders"),
        *("-kernel", "vmlinuz", "-initrd", "initrd"),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off"),
        *("-virtfs", "local,path=jobs,mount_tag=jobs,security_model=none"),
    ]
    with subprocess.Popen(["setpriv", "--pdeathsig=KILL", *qemu], cwd=folder) as machine:
        try:
            wait_for(lambda: (folder / "jobs/ready").exists() or machine.poll() is not None, "boot")
            assert machine.poll() is None, (folder / "console.log").read_text()
            guest = Guest(folder)
            guest.cable()
            yield guest
        finally:
            machine.kill()


class Guest:
    def __init__(self, folder):
        self.folder = folder

    def run(self, *lines):
        done = relay.run_in_guest(self.folder, "\n".join(lines))
        assert done.returncode == 0, done
        return done.stdout

    def cable(self):
        """rxe works only in the first network namespace, so every node's NICs are there."""
        settings = {"accept_local": 1, "rp_filter": 0, "arp_ignore": 1, "arp_announce": 2}
        self.run(
            *(
                f"echo {value} >/proc/sys/net/ipv4/conf/{which}/{name}"
                for name, value in settings.items()
                for which in ("all", "default")
            )
        )
        links, devices = ["link set lo up"], []
        for rail in RAILS:
            links.append(f"link add rail{rail} up type bridge")
            for number, node in enumerate(NODES, start=1):
                own, switch = _ends(node, rail)
                links += [
                    f"link add {own} up mtu 9000 type veth peer name {switch} mtu 9000",
                    f"link set {switch} master rail{rail} up",
                    f"address add 198.18.{rail}.{number}/24 dev {own}",
                ]
                devices.append(f"link add {nic(node, rail)} type rxe netdev {own}")
        self._batch("ip", links)
        self._batch("rdma", devices)
        self.shape(MBITS, *((node, rail) for node in NODES for rail in RAILS))

    def shape(self, mbits, *places):
        """Both ways, as a cable that is slow would be."""
        # The burst makes up for moments in which the host does not run the guest.
        rule = f"root tbf rate {mbits}mbit burst 64k limit 8m"
        ends = (end for place in places for end in _ends(*place))
        self._batch("tc", [f"qdisc replace dev {end} {rule}" for end in ends])

    def plug(self, node, rail, *, into_switch):
        """Out of the switch it keeps its link, and every packet is lost."""
        master = f"master rail{rail}" if into_switch else "nomaster"
        self._batch("ip", [f"link set {_ends(node, rail)[1]} {master}"])

    def sysfs(self):
        """The files that an agent reads, by their paths below /sys."""
        device = ["fw_ver", "node_desc", "node_guid", "node_type", "parent"]
        port = ["link_layer", "phys_state", "rate", "state", "hw_counters/*"]
        port += ["gids/?", "gid_attrs/types/?", "gid_attrs/ndevs/?"]
        patterns = [f"class/infiniband/*/{name}" for name in device]
        patterns += [f"class/infiniband/*/ports/1/{name}" for name in port]
        patterns += [f"class/net/*/{name}" for name in ("operstate", "mtu", "flags")]
        # The kernel refuses to give the type of an empty GID.
        listing = self.run("cd /sys", f"busybox grep -sH . {' '.join(patterns)} || true")
        return dict(line.split(":", 1) for line in listing.splitlines())

    def relays(self, node):
        """A folder for the node's PATH."""
        folder = self.folder / f"{node}-bin"
        for name in PERFTEST:
            python = [sys.executable, "-IS", relay.__file__, str(self.folder), address(node), name]
            write(folder, {name: f'#!/bin/sh\nexec {shlex.join(python)} "$@"'})
            (folder / name).chmod(0o755)
        return folder

    def _batch(self, program, lines):
        # By its path, or busybox's shell would run its own program of that name.
        self.run(f"/bin/{program} -b - <<END", *lines, "END")


def _ends(node, rail):
    """The interfaces at the two ends of a cable: the node's, and the switch's."""
    return f"{node}r{rail}", f"{node}r{rail}-switch"
