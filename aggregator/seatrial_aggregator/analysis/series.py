"""Sorts the runs in many logs into series whose bandwidths can be compared."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from seatrial_aggregator.analysis.files import File
from seatrial_catalog.readers.nccl_runs import Run
from seatrial_catalog.readers.nccl_settings import Settings

_MEASURABLE_GBPS = 0.2
"""Below this, two printed decimals are too few for a ratio."""


@dataclass(frozen=True, slots=True)
class Sample:
    file: File
    run: Run

    @property
    def hosts(self) -> frozenset[str]:
        return frozenset(host.name for host in self.run.hosts)


@dataclass(frozen=True, slots=True)
class SeriesKey:
    """What two runs must share to be compared. A field is None if the run ended too early."""

    hosts: int
    ranks_per_host: tuple[int, ...]
    groups: int
    collective: str | None
    size_class: int | None
    without_rdma: bool
    """On purpose. A run that fell back to TCP stays in the series that it failed."""
    settings: Settings = frozenset()
    """Those that are not the same in all the logs."""
    has_all_settings: bool = True
    """NCCL logs a variable when it first reads it, so a run that went wrong may lack some."""
    batch: str = ""
    """What marks its runs, where they were slower than others on the same hosts."""

    def fits(self, other: "SeriesKey") -> bool:
        known = replace(
            self,
            collective=self.collective or other.collective,
            size_class=other.size_class if self.size_class is None else self.size_class,
            settings=other.settings,
            has_all_settings=True,
        )
        is_part = not self.has_all_settings and self.settings < other.settings
        return known == other and (is_part or self.settings == other.settings)

    def __str__(self) -> str:
        ranks = "-".join(map(str, self.ranks_per_host))
        size = "" if self.size_class is None else f" of {_size(2 ** (self.size_class / 2))}"
        network = " without RDMA" if self.without_rdma else ""
        what = f"{self.collective or 'a run'}{size} on {self.hosts} x {ranks} GPUs{network}"
        if self.settings:
            what += f" with {' '.join(map('='.join, sorted(self.settings)))}"
        return f"{what} ({self.batch})" if self.batch else what


def series(files: Iterable[File]) -> dict[SeriesKey, list[Sample]]:
    """The longest series first. Copies of a file count once."""
    originals: dict[int, File] = {}
    samples = [
        Sample(file, run)
        for file in files
        if originals.setdefault(file.fingerprint, file) is file
        for run in file.reading.runs
        if run.hosts
    ]
    varied = _varied(samples)
    by_shape = defaultdict(list)
    for sample in samples:
        by_shape[_shape(sample.run, varied)].append(sample)
    lengths = Counter({shape: len(samples) for shape, samples in by_shape.items()})
    whole = [shape for shape, _ in lengths.most_common() if _is_whole(shape)]
    for shape in [shape for shape in by_shape if not _is_whole(shape)]:
        if home := next(filter(shape.fits, whole), None):
            by_shape[home] += by_shape.pop(shape)
    return dict(sorted(by_shape.items(), key=lambda item: -len(item[1])))


def _varied(samples: Sequence[Sample]) -> set[str]:
    """The variables that differ from run to run, and not from host to host.

    A host that its own setting slows must not escape its peers. Such a setting is one that the
    ranks of a run disagree on, or one that goes with the host from partner to partner.
    """
    of_hosts = {name for sample in samples for name in sample.run.mixed_settings}
    whole = [sample for sample in samples if _has_all_settings(sample.run)]
    runs_of = Counter(name for sample in whole for name in sample.hosts)
    under = defaultdict(list)
    for sample in whole:
        for setting in sample.run.settings:
            under[setting].append(sample.hosts)
    for (name, _), groups in under.items():
        common = frozenset.intersection(*groups) if len(set(groups)) > 1 else ()
        if any(runs_of[host] == len(groups) for host in common):
            of_hosts.add(name)
    return {name for (name, _), groups in under.items() if len(groups) < len(whole)} - of_hosts


def _has_all_settings(run: Run) -> bool:
    return run.complete and not run.fell_back


def _is_whole(shape: SeriesKey) -> bool:
    return shape.collective is not None and shape.size_class is not None and shape.has_all_settings


def _shape(run: Run, varied: Container[str]) -> SeriesKey:
    size = run.largest.size_bytes if run.largest and run.complete else run.planned_bytes
    return SeriesKey(
        hosts=len(run.hosts),
        ranks_per_host=tuple(sorted({host.ranks for host in run.hosts})),
        groups=run.groups,
        collective=run.collective or _unnamed_collective(run),
        # Sizes are rounded to the rank count, so nearly equal ones are the same.
        size_class=round(2 * math.log2(size)) if size else None,
        without_rdma=run.on_sockets and len(run.hosts) > 1 and not run.fell_back,
        settings=frozenset(setting for setting in run.settings if setting[0] in varied),
        has_all_settings=not varied or _has_all_settings(run),
    )


def _unnamed_collective(run: Run) -> str | None:
    """Old builds do not name the collective, but their rows show most of the differences."""
    row = run.largest
    if row is None or not run.complete or not row.out_of_place.alg_gbps > _MEASURABLE_GBPS:
        return None
    ranks = max((run.ranks or 1) // run.groups, 2)
    factor = row.out_of_place.bus_gbps / row.out_of_place.alg_gbps
    reduces = row.redop not in ("", "none")
    only_out_of_place = row.out_of_place.checked and not row.in_place.checked
    kinds = {
        1.0: "sendrecv" if only_out_of_place else "reduce" if reduces else "broadcast",
        (ranks - 1) / ranks: (
            "reduce_scatter" if reduces else "alltoall" if only_out_of_place else "all_gather"
        ),
    }
    if reduces and not only_out_of_place:
        kinds[2 * (ranks - 1) / ranks] = "all_reduce"
    return f"apparent {kinds[min(kinds, key=lambda usual: abs(usual - factor))]}"


def _size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} GiB"
