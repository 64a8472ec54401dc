"""Has the guest run a command. As a script, it stands on an agent's PATH for one of perftest's."""

import shlex
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

_LONGEST_SECONDS = 120
_PORTS_FOR_A_NODE = 1000


def run_in_guest(folder, script, *, stop_on=None):
    job = folder / "jobs" / uuid.uuid4().hex[:12]
    job.with_suffix(".sh").write_text(script)

    def order(what):
        with (folder / "orders.in").open("w") as serial:
            serial.write(f"{what} {job.name}\n")

    if stop_on:
        signal.signal(stop_on, lambda *_: order("stop"))
    order("run")
    status, give_up = job.with_suffix(".status"), time.monotonic() + _LONGEST_SECONDS
    while not (status.exists() and status.read_text().endswith("\n")):
        if time.monotonic() > give_up:
            order("stop")
            raise TimeoutError(f"the guest did not finish {script!r}")
        time.sleep(0.05)
    out, err = (job.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
    return subprocess.CompletedProcess(script, int(status.read_text()), out, err)


def main(folder, own_address, *command):
    words = list(command)
    if "-p" in words:
        # In the guest all nodes share their TCP ports, so each server is given a range of its own.
        server = words[-1] if words[-1].startswith("127.") else own_address
        place = words.index("-p") + 1
        words[place] = str(int(words[place]) - _PORTS_FOR_A_NODE * int(server.split(".")[3]))
    done = run_in_guest(Path(folder), f"exec {shlex.join(words)}", stop_on=signal.SIGTERM)
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
