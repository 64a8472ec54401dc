"""Real mounts of a chosen speed, in a mount namespace of their own. See slow_disk.c."""

import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.netlab.services import wait_for
from tests.support.needs import need

HUNG, BROKEN = 0, -1


def build(folder):
    can_mount = os.geteuid() == 0 and os.access("/dev/fuse", os.W_OK)
    need(can_mount and shutil.which("cc"), "root, /dev/fuse and a C compiler")
    need(Path("/usr/include/fuse3").is_dir(), "libfuse3-dev")
    source, program = Path(__file__).with_name("slow_disk.c"), folder / "slow_disk"
    flags = ["-I/usr/include/fuse3", "-D_FILE_OFFSET_BITS=64", "-lfuse3", "-pthread"]
    subprocess.run(["cc", source, "-o", program, *flags], check=True)
    return program


class Mounts:
    def __init__(self, program, folder):
        self._program, self._folder, self._servers = program, folder, []
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "unshare failed"
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--mount"]

    def slow_disk(self, name, *, mbps):
        """Where it is mounted."""
        mount, data = self._folder / name, self._folder / f"{name}.data"
        mount.mkdir()
        data.mkdir()
        self.set_speed(name, mbps=mbps)
        command = [self._program, data, self._folder / f"{name}.speed", mount]
        self._servers.append(
            subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *self.enter, *command])
        )
        table = Path(f"/proc/{self._holder.pid}/mounts")
        wait_for(lambda: f" {mount} " in table.read_text(), f"{mount} to be mounted")
        return mount

    def tmpfs(self, name, options):
        (mount := self._folder / name).mkdir()
        subprocess.run(
            [*self.enter, "mount", "-t", "tmpfs", "-o", options, name, mount], check=True
        )
        return mount

    def set_speed(self, name, *, mbps):
        (self._folder / f"{name}.speed").write_text(f"{mbps * 1e6}\n")

    def flip_bits_on(self, name):
        (self._folder / f"{name}.data/flips").touch()

    def files_on(self, name):
        return list((self._folder / f"{name}.data").iterdir())

    def close(self):
        for server in self._servers:
            server.kill()
            server.wait()
        self._holder.communicate()
