"""The catalog's entries: one YAML document for each category that can be run."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from seatrial_catalog.entries.suites import Suite, load_suites
from seatrial_catalog.folders import files_in, yaml_files
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.certification import Scale
from seatrial_catalog.spec.job import Job
from seatrial_catalog.spec.site_checks import SiteCheck, SiteMetric, load_site_checks
from seatrial_catalog.spec.training import Training
from seatrial_catalog.spec.workloads import CollectiveSweep, RdmaTest, SiteCheckRun, Workload
from seatrial_common import documents
from seatrial_common.errors import InputError
from seatrial_common.model import UserModel
from seatrial_common.units import Seconds

_BUILT_IN = Path(__file__).parent / "categories"
_SITE_CHECK_GRACE_SECONDS = 15
"""For the agent to stop a check that is out of time, and to say so."""


class Recipe(UserModel):
    """How a category runs on one kind of device."""

    workload: Workload
    timeout: Seconds


class Entry(UserModel):
    schema_version: int = Field(ge=1, le=1)
    name: str = Field(pattern=r"^[a-z0-9-]{1,63}/[a-z0-9.-]{1,63}$")
    description: str
    scope: Literal["probes", "node", "group"]
    """`probes` runs nothing, `node` runs on each node alone, and `group` runs across nodes."""
    peer_tolerance: float = Field(default=0.15, gt=0, lt=1)
    """At a fixed scale, how far below its peers a reading may be."""
    nodes_per_job: int | None = Field(default=None, ge=2)
    """For a workload that cannot start on a large group: the largest in a diagnosis, by default."""
    min_goodput: float | None = Field(default=None, gt=0, lt=1)
    """For a workload that trains, unless a threshold on goodputRatio takes its place."""
    site_metrics: tuple[SiteMetric, ...] | None = None
    """For a site check, as its definition has them."""
    gpu: Recipe | None = None
    cpu: Recipe | None = None

    @model_validator(mode="after")
    def _recipes_suit_the_scope(self) -> Self:
        kinds = {type(recipe.workload.parameters) for recipe in self.recipes}
        if (self.scope == "probes") == bool(kinds):
            raise ValueError("give a gpu or cpu recipe, unless scope is probes, which takes none.")
        if len(kinds) > 1:
            raise ValueError("the gpu and cpu recipes must run the same kind of workload.")
        if self.scope == "group" and not kinds & {CollectiveSweep, RdmaTest, Training, BurnIn, Job}:
            raise ValueError(
                "only collective, rdma, training, burnIn and job span nodes. Set scope: node."
            )
        if RdmaTest in kinds and (self.scope, self.nodes_per_job) != ("group", 2):
            raise ValueError("rdma runs between two nodes. Set scope: group and nodesPerJob: 2.")
        return self

    @property
    def recipes(self) -> list[Recipe]:
        return [recipe for recipe in (self.gpu, self.cpu) if recipe]

    @property
    def metrics(self) -> tuple[str, ...]:
        if self.site_metrics:
            return tuple(metric.in_trials for metric in self.site_metrics)
        return self.recipes[0].workload.parameters.metrics if self.recipes else ()

    @property
    def default_scale(self) -> Scale:
        if self.scope != "group":
            return Scale.INTRA_NODE
        return Scale.FULL_SCALE if self.is_burn_in else Scale.DIAGNOSE

    @property
    def is_rdma(self) -> bool:
        return any(recipe.workload.rdma for recipe in self.recipes)

    @property
    def is_storage(self) -> bool:
        return any(recipe.workload.storage for recipe in self.recipes)

    @property
    def is_burn_in(self) -> bool:
        return any(recipe.workload.burn_in for recipe in self.recipes)


class Catalog(dict[str, Entry]):
    """Entries by name, and the suites that are made of them."""

    def __init__(self, entries: Mapping[str, Entry], suites: Mapping[str, Suite]) -> None:
        super().__init__(sorted(entries.items()))
        self.suites = suites


def suites_in(catalog: Mapping[str, Entry]) -> Mapping[str, Suite]:
    return catalog.suites if isinstance(catalog, Catalog) else {}


def load_entries(extra_dirs: Sequence[Path] = ()) -> Catalog:
    """The built-in entries, then each `DIR/categories`, where a name in use replaces its entry."""
    entries = dict(_built_in())
    for _, paths in groupby(files_in(extra_dirs, "categories"), key=lambda path: path.parent):
        entries |= _read(list(paths))
    for check, path in load_site_checks(extra_dirs).values():
        if check.run_as == "category":
            entry = _site_entry(check)
            if entries.setdefault(entry.name, entry) is not entry:
                raise InputError(f"{path}: name: there is a category {entry.name}. Rename one.")
    return Catalog(entries, load_suites(extra_dirs, entries))


def _site_entry(check: SiteCheck) -> Entry:
    workload = Workload(site=SiteCheckRun(check=check.name))
    recipe = Recipe(workload=workload, timeout=check.seconds + _SITE_CHECK_GRACE_SECONDS)
    return Entry(
        schema_version=1,
        name=f"site/{check.name}",
        description=check.description or "A site check",
        scope="node",
        peer_tolerance=check.peer_tolerance,
        site_metrics=check.metrics,
        gpu=recipe,
        cpu=recipe,
    )


@cache
def _built_in() -> Mapping[str, Entry]:
    return _read(yaml_files(_BUILT_IN))


def _read(paths: Sequence[Path]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path in paths:
        for document in documents.parse_all(documents.read_text(path), source=str(path)):
            entry = documents.validate(document, Entry, source=str(path))
            if entry.site_metrics or any(recipe.workload.site for recipe in entry.recipes):
                raise InputError(
                    f"{path}: {entry.name}: define a site check in the checks folder, with "
                    "runAs: category."
                )
            if entry.name in entries:
                raise InputError(f"{path}: name: {entry.name} is defined twice in {path.parent}.")
            entries[entry.name] = entry
    return entries
