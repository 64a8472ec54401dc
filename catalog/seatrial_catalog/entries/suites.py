"""Suites: named lists of categories, for the occasions on which a fleet is tested."""

from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from seatrial_catalog.folders import files_in
from seatrial_catalog.results.health import Feature
from seatrial_catalog.spec.certification import CategorySpec, Options
from seatrial_common import documents
from seatrial_common.errors import InputError, suggest
from seatrial_common.model import UserModel

_BUILT_IN = Path(__file__).with_suffix(".yaml")


class SuiteStep(UserModel):
    category: str
    gpu_only: bool = False
    """Left out, with a note, of a run whose nodes are all CPU agents."""
    needs: Feature | None = None
    """It skips the nodes that are built without this."""
    options: Options = Field(default_factory=Options)

    def under(self, asked: Options) -> CategorySpec:
        """As a spec would list it. What the spec asks for wins over the suite's options."""
        own = self.options
        kept: dict[str, Any] = {
            name: value for name, value in own if getattr(asked, name) in (None, (), {})
        }
        kept["thresholds"] = {k: v for k, v in own.thresholds.items() if k not in asked.thresholds}
        overridden = {variable.name for variable in asked.env}
        kept["env"] = tuple(variable for variable in own.env if variable.name not in overridden)
        domain, _, variant = self.category.partition("/")
        return CategorySpec(domain=domain, variant=variant, options=Options.model_construct(**kept))


class Suite(UserModel):
    schema_version: int = Field(ge=1, le=1)
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,62}$")
    description: str = ""
    categories: tuple[SuiteStep, ...] = Field(min_length=1, max_length=64)


def load_suites(extra_dirs: Sequence[Path], categories: Collection[str]) -> dict[str, Suite]:
    """The built-in suites, then those in each `DIR/suites`, which replace any of their names."""
    own: dict[str, Suite] = {}
    for path in files_in(extra_dirs, "suites"):
        for suite in _read(path):
            if own.setdefault(suite.name, suite) is not suite:
                raise InputError(f"{path}: name: {suite.name} is defined twice. Rename one.")
            for index, part in enumerate(suite.categories):
                if part.category not in categories:
                    raise InputError(
                        f"{path}: categories[{index}].category: unknown category "
                        f"{part.category!r:.80}. {suggest(part.category, categories)}"
                    )
    return {suite.name: suite for suite in _built_in()} | own


@cache
def _built_in() -> tuple[Suite, ...]:
    return tuple(_read(_BUILT_IN))


def _read(path: Path) -> list[Suite]:
    return documents.load_all(path, Suite, what="a suite")
