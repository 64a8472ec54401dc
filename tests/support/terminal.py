"""Runs the seatrial command on a pseudo-terminal."""

import os
import pty
import subprocess
from contextlib import suppress

from tests.support.command import SEATRIAL


def on_a_terminal(*arguments, **environment):
    """All that it wrote there, controls included."""
    ours, theirs = pty.openpty()
    plain = {key: value for key, value in os.environ.items() if "COLOR" not in key}
    env = plain | {"TERM": "xterm", "COLUMNS": "80"} | environment
    written = b""
    with subprocess.Popen([*SEATRIAL, *arguments], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        # Linux ends a pty with EIO.
        with suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                written += chunk
    os.close(ours)
    return written.decode()
