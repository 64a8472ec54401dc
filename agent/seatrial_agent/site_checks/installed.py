"""The site's checks, each with a program that this node can run."""

import os
import shutil
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from seatrial_catalog.spec.site_checks import SiteCheck, load_site_checks
from seatrial_common.errors import InputError, suggest


@dataclass(frozen=True)
class InstalledCheck:
    definition: SiteCheck
    folder: Path
    program: Path
    host_root: Path
    """Where the program finds the host's files, which in a container is not `/`."""


def installed_checks(catalog_dirs: Sequence[Path], host_root: Path) -> dict[str, InstalledCheck]:
    found = {}
    for name, (check, path) in load_site_checks(catalog_dirs).items():
        program = _find(check.command[0], path)
        _refuse_unusable(program, path)
        for file in (path, program, path.parent):
            if _anyone_can_write(file):
                raise InputError(
                    f"{file}: any user can change it, and so run commands as the agent. "
                    f"Run: chmod o-w {file}"
                )
        found[name] = InstalledCheck(check, path.parent.absolute(), program, host_root)
    return found


def _anyone_can_write(file: Path) -> bool:
    """The folder of a ConfigMap has that mode, and is mounted read-only."""
    is_sealed = file.is_dir() and os.statvfs(file).f_flag & os.ST_RDONLY
    return bool(file.stat().st_mode & stat.S_IWOTH) and not is_sealed


def _find(name: str, definition: Path) -> Path:
    beside = definition.parent.absolute() / name
    if os.path.isfile(beside):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return beside
    if "/" in name:
        raise InputError(f"{definition}: command: there is no file {beside!s:.300}. Install it.")
    if on_path := shutil.which(name):
        return Path(on_path).absolute()
    others = [one.name for one in definition.parent.iterdir() if os.access(one, os.X_OK)]
    advice = "Give each argument as its own item." if " " in name else "Put the program there."
    raise InputError(
        f"{definition}: command: {name!r:.80} is neither in {definition.parent} nor on the PATH. "
        + (suggest(name, others) if others and " " not in name else advice)
    )


def _refuse_unusable(program: Path, definition: Path) -> None:
    place = f"{definition}: command: {program}"
    if not program.stat().st_mode & 0o111:
        raise InputError(f"{place} is not executable. Run: chmod +x {program}")
    try:
        with program.open("rb") as file:
            first = file.readline(256)
    except OSError:
        return  # It may be for root alone.
    if first.startswith(b"\x7fELF"):
        return
    if not first.startswith(b"#!"):
        raise InputError(f"{place} names no interpreter. Start it with a line such as #!/bin/sh.")
    if first.endswith(b"\r\n"):
        raise InputError(f"{place} has Windows line ends. Save it with Unix ones.")
    interpreter = os.fsdecode(next(iter(first[2:].replace(b"\0", b" ").split()), b""))
    if not os.path.isfile(interpreter):  # noqa: PTH113
        raise InputError(f"{place} needs {interpreter!r}, which is not here. Install it.")
