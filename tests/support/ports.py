"""Ports for tests that must name one before anything listens on it.

A port that the kernel picks is anyone's again once it is closed, and tests run side by side. These
are below the kernel's range, in a block that belongs to one process.
"""

import atexit
import socket
from contextlib import suppress
from functools import cache
from itertools import cycle, islice

_BLOCK = 250
_FIRST, _END = 20000, 28000


def free_ports(count):
    free = list(islice(filter(_is_free, islice(_own_ports(), _BLOCK)), count))
    assert len(free) == count, "this process's ports are all in use"
    return free


def free_port():
    return free_ports(1)[0]


@cache
def _own_ports():
    # An abstract socket has the same scope as a port, and goes when its process does.
    claim = socket.socket(socket.AF_UNIX)
    atexit.register(claim.close)
    for first in range(_FIRST, _END, _BLOCK):
        with suppress(OSError):
            claim.bind(f"\0seatrial-test-ports-{first}")
            return cycle(range(first, first + _BLOCK))
    raise AssertionError("other test processes hold every block of ports")


def _is_free(port):
    with suppress(OSError), socket.socket() as probe:
        probe.bind(("127.0.0.1", port))
        return True
    return False
