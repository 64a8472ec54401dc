"""An operator's catalog: a folder that has one folder of YAML files for each kind of thing.

A file that nothing reads would silently leave out a rule or a floor, so it is refused.
"""

import os
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, get_args

from seatrial_common.errors import InputError

Folder = Literal["categories", "checks", "suites", "log-profiles", "profiles", "platforms", "rules"]

_FOLDERS: tuple[str, ...] = get_args(Folder)
_YAML = (".yaml", ".yml")
_MISNAMED = (".json", ".ymal", ".yalm", ".yam", ".yaml.txt", ".yml.txt")
_NOTES = ("readme", "license", "notice", "owners", "codeowners", "makefile")


def files_in(catalog_dirs: Sequence[Path], folder: Folder) -> list[Path]:
    """The YAML files in one folder of each catalog."""
    found: list[Path] = []
    for catalog in dict.fromkeys(catalog_dirs):
        if not catalog.is_dir():
            raise InputError(f"--catalog: {catalog} is not a folder.")
        _refuse_unread(catalog, also_given=catalog_dirs)
        found += yaml_files(catalog / folder)
    return found


def yaml_files(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.suffix.lower() in _YAML]


def _refuse_unread(catalog: Path, *, also_given: Sequence[Path]) -> None:
    for path in _entries(catalog):
        if path.name in _FOLDERS:
            _refuse_unread_in(path)
        elif any(other.resolve().is_relative_to(path.resolve()) for other in also_given):
            continue
        elif path.is_dir() and (meant := get_close_matches(path.name.lower(), _FOLDERS, 1, 0.85)):
            raise InputError(
                f"{path}: Seatrial does not read this folder. Rename it to {meant[0]}."
            )
        elif stray := next(_documents_under(path), None):
            raise InputError(
                f"{stray}: Seatrial does not read a file here. Move it into {catalog}/"
                f"{', /'.join(_FOLDERS[:-1])} or /{_FOLDERS[-1]}, or out of the catalog."
            )


def _refuse_unread_in(folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder}: it must be a folder of YAML files.")
    for path in _entries(folder):
        name = path.name.lower()
        if path.is_dir():
            if stray := next(_documents_under(path), None):
                raise InputError(
                    f"{stray}: Seatrial does not read a file here. Move it up into {folder}."
                )
        elif folder.name == "checks" and not (path.is_file() and _defines_a_check(path)):
            continue  # A check's program and its data may have any name.
        elif name.endswith(_MISNAMED) or not (path.suffix or name in _NOTES):
            raise InputError(
                f"{path}: Seatrial does not read it. End its name with .yaml, or remove it."
            )


def _defines_a_check(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(4096).replace(b"\0", b"")
    except OSError:
        return False
    return b"seatrial.dev/" in start and b"SiteCheck" in start and not start.startswith(b"#!")


def _documents_under(path: Path) -> Iterator[Path]:
    if path.suffix.lower() in _YAML and not path.is_dir():
        yield path
    for parent, folders, files in os.walk(path):
        folders[:] = sorted(filter(_is_visible, folders))
        names = sorted(filter(_is_visible, files))
        yield from (Path(parent, name) for name in names if name.lower().endswith(_YAML))


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if _is_visible(path.name))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{folder}: cannot read it: {error.strerror}.") from None


def _is_visible(name: str) -> bool:
    """Not editors' locks, archivers' metadata, or the `..data` of a mounted ConfigMap."""
    return not name.startswith((".", "#")) and name != "__MACOSX"
