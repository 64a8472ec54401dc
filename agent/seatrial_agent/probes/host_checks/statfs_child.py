"""Asks file systems for their size, each in a thread, since one may never answer.

A thread that waits on a hung mount can keep its process from exiting, so this is not the agent's.
Its arguments are the host's root and the paths. Each line that it prints starts with a path's
number: `at` names what it is about to touch, and then comes `size` or `error`.

It runs without `site`, and imports only what is built in, to stay small and quick.
"""

import _thread
import errno
import os
import sys

_MOST_LINKS = 40


def _say(*words: object) -> None:
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def _resolve(number: int, root: str, path: str) -> str:
    """The kernel would follow an absolute link from this process's root, and not the host's."""
    done, left, links = "", path.split("/"), 0
    while left:
        name = left.pop(0)
        if name in ("", ".", ".."):
            done = done.rpartition("/")[0] if name == ".." else done
            continue
        _say(number, "at", os.fsencode(f"{done}/{name}").hex())
        try:
            target = os.readlink(f"{root}{done}/{name}")  # noqa: PTH115
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            done = f"{done}/{name}"
            continue
        if (links := links + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, "")
        done, left = "" if target.startswith("/") else done, target.split("/") + left
    return done or "/"


def _look(number: int, root: str, path: str, running: _thread.LockType) -> None:
    try:
        real = _resolve(number, root, path)
        _say(number, "at", os.fsencode(real).hex())
        size = os.statvfs(root + real)
        os.stat(root + real)  # noqa: PTH116 (an XFS that has shut down fails only this)
        blocks = size.f_blocks - size.f_bfree + size.f_bavail, size.f_bavail
        _say(number, "size", *(n * size.f_frsize for n in blocks), size.f_files, size.f_favail)
    except OSError as error:
        _say(number, "error", error.errno)
    finally:
        running.release()


def main() -> None:
    root, *paths = sys.argv[1:]
    locks = [_thread.allocate_lock() for _ in paths]
    for number, (path, lock) in enumerate(zip(paths, locks, strict=True)):
        lock.acquire()
        _thread.start_new_thread(_look, (number, root.rstrip("/"), path, lock))
    # The agent kills it sooner, unless the agent is gone.
    all(lock.acquire(timeout=60) for lock in locks)
    os._exit(0)


if __name__ == "__main__":
    main()
