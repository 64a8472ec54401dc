"""Real file systems that are full, read-only or hung, in a mount namespace of their own.

The probes look into it through /proc/PID/root, as an agent in a container looks at its host.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.needs import need

_FUSE = """
import ctypes, os, struct, sys
device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
assert ctypes.CDLL(None).mount(b"silent", sys.argv[1].encode(), b"fuse.silent", 0, options) == 0
if sys.argv[2] == "takes-requests":
    unique = os.read(device, 1 << 20)[8:16]
    agreed = struct.pack("<IIIIHHI", 7, 22, 0, 0, 0, 0, 4096)
    os.write(device, struct.pack("<Ii", 16 + len(agreed), 0) + unique + agreed)
print(flush=True)
while sys.argv[2] == "takes-requests":
    os.read(device, 1 << 20)
sys.stdin.read()
"""


class Host:
    """Its /mnt is its own, and empty."""

    def __init__(self):
        can = os.geteuid() == 0 and subprocess.run(["unshare", "--mount", "true"]).returncode == 0
        need(can, "root, to make a mount namespace")
        self._processes = []
        holder = self._start("unshare", "--mount", "sh", "-c", "echo; exec cat")
        self.root = Path(f"/proc/{holder.pid}/root")
        self.enter = ["nsenter", f"--target={holder.pid}", "--mount"]
        self.shell("mount -t tmpfs own /mnt")

    def shell(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def add_disk(self, point, options="size=1m"):
        self.shell(f"mkdir -p '{point}'; mount -t tmpfs -o {options} disk '{point}'")

    def fill(self, point, kib=1024):
        self.shell(f"head -c {kib}K /dev/zero > '{point}/filler'")

    def add_hung_mount(self, point, *, takes_requests=False):
        """Once a FUSE server has taken a request, whoever waits for it cannot be killed."""
        need(os.access("/dev/fuse", os.W_OK), "/dev/fuse")
        self.shell(f"mkdir -p {point}")
        mode = "takes-requests" if takes_requests else "silent"
        return self._start(*self.enter, sys.executable, "-c", _FUSE, point, mode)

    def close(self):
        for process in reversed(self._processes):
            process.kill()
            process.communicate()

    def _start(self, *command):
        dies_with_us = ("setpriv", "--pdeathsig", "KILL")
        process = subprocess.Popen(
            [*dies_with_us, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._processes.append(process)
        assert process.stdout.readline(), f"{command[0]} failed"
        return process


def reboot(state_dir):
    """What the probes stored there becomes an earlier boot's."""
    stored = json.loads((file := state_dir / "probes.json").read_text())
    file.write_text(json.dumps(stored | {"bootId": "earlier"}))
