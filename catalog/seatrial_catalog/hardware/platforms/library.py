"""Loads the built-in platforms and an operator's own, and applies their rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from seatrial_catalog.folders import files_in
from seatrial_catalog.hardware.platforms.model import (
    Architecture,
    Network,
    NodePattern,
    Platform,
    PlatformFile,
    Provider,
    Rule,
)
from seatrial_common import documents
from seatrial_common.errors import InputError, suggest

_GPUS_IF_UNKNOWN = 4
_REPLACED = ("gpus_per_node", "gpu_device_class", "nics", "host_access")


@dataclass(frozen=True)
class Platforms:
    providers: dict[str, Provider]
    architectures: dict[str, Architecture]
    rules: tuple[Rule, ...]
    """A later rule wins."""

    def settings(self, name: str, gpu: str | None, fabric: Network | None = None) -> Platform:
        """For nodes of this kind, before anything that the nodes themselves advertise."""
        if not gpu:
            return Platform(name=name, fabric=fabric)
        usual = [rule.fabric for rule in self._rules_for(name, gpu, None) if rule.fabric]
        fabric = fabric or (usual[-1] if usual else None)
        known = self.architectures.get(gpu)
        chosen: dict[str, Any] = {
            "gpus_per_node": known.gpus_per_node if known else _GPUS_IF_UNKNOWN,
            "env": {},
            "pod_env": {},
        }
        for rule in self._rules_for(name, gpu, fabric):
            chosen |= {part: getattr(rule, part) for part in _REPLACED if getattr(rule, part)}
            chosen["env"] |= rule.env
            chosen["pod_env"] |= rule.pod_env
        mnnvl = bool(known and known.mnnvl)
        return Platform(name=name, gpu_architecture=gpu, fabric=fabric, mnnvl=mnnvl, **chosen)

    def named(self, name: str, gpu: str, fabric: Network | None = None) -> Platform:
        """As `settings`, for names that a user typed."""
        name, gpu = name.lower(), gpu.lower()
        for flag, given, known in (
            ("--platform", name, self.providers),
            ("--gpu-arch", gpu, self.architectures),
        ):
            if given not in known:
                raise InputError(f"{flag}: {given!r:.80} is not known. {suggest(given, known)}")
        return self.settings(name, gpu, fabric)

    def _rules_for(self, name: str, gpu: str, fabric: Network | None) -> Iterator[Rule]:
        for rule in self.rules:
            when = rule.when
            parts = ((name, when.platform), (gpu, when.gpu), (fabric, when.fabric))
            if all(not wanted or value in wanted for value, wanted in parts):
                yield rule


def load_platforms(extra_dirs: Sequence[Path] = ()) -> Platforms:
    """An operator's rules, in each `DIR/platforms`, come after the built-in ones and so win."""
    own = {path: documents.load(path, PlatformFile) for path in files_in(extra_dirs, "platforms")}
    files = [*_built_in(), *own.values()]
    platforms = Platforms(
        providers={one.name: one for file in files for one in file.platforms},
        architectures={one.name: one for file in files for one in file.architectures},
        rules=tuple(rule for file in files for rule in file.rules),
    )
    for path, file in own.items():
        if any(provider.signs for provider in file.platforms):
            raise InputError(
                f"{path}: platforms: signs are only for those built in. Remove them, and label "
                "the nodes seatrial.dev/platform=NAME."
            )
        for index, rule in enumerate(file.rules):
            for part, names, known in (
                ("platform", rule.when.platform, platforms.providers),
                ("gpu", rule.when.gpu, platforms.architectures),
            ):
                for name in sorted(set(names) - known.keys()):
                    raise InputError(
                        f"{path}: rules[{index}].when.{part}: {name!r} is not known. "
                        + suggest(name, known)
                    )
    return platforms


def signs() -> list[tuple[str, NodePattern]]:
    """Each with the platform that it shows."""
    return [
        (one.name, sign) for file in _built_in() for one in file.platforms for sign in one.signs
    ]


@cache
def _built_in() -> tuple[PlatformFile, ...]:
    folder = Path(__file__).with_name("data")
    names = ("architectures", "fabrics", "providers")
    return tuple(documents.load(folder / f"{name}.yaml", PlatformFile) for name in names)
