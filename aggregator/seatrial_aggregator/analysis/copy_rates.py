"""Judges nvbandwidth's rates against the GPUs beside them, and against the live trials' floors."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

from seatrial_catalog.hardware.profiles.gpu_floors import one_gpu_floor
from seatrial_catalog.hardware.profiles.library import Profiles
from seatrial_catalog.hardware.profiles.links import Links
from seatrial_catalog.protocol.pairs import PairFault, faults_behind
from seatrial_catalog.readers.gpu.nvbandwidth import BandwidthRun, Matrix, TestedGpu
from seatrial_catalog.readers.gpu.siblings import status_of, usual_rate
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Gpu, Inventory
from seatrial_catalog.results.part_findings import NODE, PartFindings
from seatrial_catalog.results.parts import Part
from seatrial_catalog.spec.workloads import (
    HOST_TO_DEVICE,
    PEER_COPY,
    MemoryCopy,
    NvlinkPairs,
    Workload,
)
from seatrial_common.errors import counted

_BUFFER_BYTES = 512 << 20
"""nvbandwidth's default. Its output does not say what was used."""
_HOST_COPIES = ("host_to_device_memcpy_ce", "device_to_host_memcpy_ce")
_PEER_COPIES = ("device_to_device_memcpy_read_ce", "device_to_device_memcpy_write_ce")
_AT_ONCE = ("all_to_host", "host_to_all", "multinode")
"""GPUs that copy at the same time get uneven shares of the switches and memory between them."""
_UNEVEN_SHARE = 0.5
_ONE_DIRECTION = (" Read1 ", " Read2 ", " Write1 ", " Write2 ")
"""Half of a test in both directions. Only the total is steady."""
_MOST_SLOW_GPUS = 8
"""Two trays. More slow copies than so many GPUs have are caused by the switches."""
_UNKNOWN_DEVICE = TestedGpu("", None, None)


class CopyFinding(NamedTuple):
    host: str | None
    """None where it is about several hosts, or none is named."""
    finding: Finding


class _Slow(NamedTuple):
    status: Status
    gpus: tuple[int, ...]
    """One GPU, the two ends of a link, or none where no few of them explain it."""
    copies: str
    test: str
    rate: float
    usual: float


class CopyJudge:
    def __init__(self, run: BandwidthRun, profiles: Profiles) -> None:
        self._run = run
        products = {device.product for device in run.devices}
        self._is_one_model = len(products) < 2
        self._profile = profiles.gpu_for(min(products)) if len(products) == 1 else None
        self._is_switched = bool(self._profile and self._profile.gpus_per_board)
        """NVLink joins every pair of its GPUs alike. Elsewhere, pairs differ by design."""
        hosts = {device.host for device in run.devices}
        self._host = hosts.pop() if len(hosts) == 1 else None
        self._rates = [
            matrix
            for matrix in run.matrices
            if matrix.rows
            and all(len(row) == matrix.columns for row in matrix.rows)
            and "(ns)" not in matrix.title
            and not any(half in matrix.title for half in _ONE_DIRECTION)
        ]

    def findings(self) -> list[CopyFinding]:
        by_part: dict[tuple[int, ...], list[_Slow]] = defaultdict(list)
        for matrix in self._rates:
            for slow in self._slow_pairs(matrix) if _is_square(matrix) else self._slow(matrix):
                by_part[slow.gpus].append(slow)
        found = [self._finding(slow) for slow in by_part.values()]
        whole = [*self._errors(), *self._gaps(), *self._floors()]
        found += [CopyFinding(self._host, finding) for finding in whole]
        if all(each.finding.status is Status.WARN for each in found):
            message = f"{counted(len({m.test for m in self._rates}), 'test')} ran to the end."
            found.append(CopyFinding(self._host, NODE.ok("CopiesMeasured", message)))
        return found

    def _device(self, index: int) -> TestedGpu:
        return self._run.devices[index] if index < len(self._run.devices) else _UNKNOWN_DEVICE

    def _slow(self, matrix: Matrix) -> Iterator[_Slow]:
        if len(matrix.rows) > 1 and matrix.columns > 1:
            return
        by_model: dict[str, dict[int, float]] = defaultdict(dict)
        for index, rate in enumerate(_cells(matrix)):
            if rate:
                by_model[self._device(index).product][index] = rate
        for rates in by_model.values():
            usual = usual_rate(rates.values()) or 0
            for index, rate in rates.items():
                status = status_of(rate, usual)
                if matrix.test.startswith(_AT_ONCE):
                    status = Status.WARN if rate < _UNEVEN_SHARE * usual else Status.PASS
                if status is not Status.PASS:
                    yield _Slow(status, (index,), f"of GPU {index}", matrix.test, rate, usual)

    def _slow_pairs(self, matrix: Matrix) -> Iterator[_Slow]:
        names = [f"GPU {index}" for index in range(matrix.columns)]
        # The row is the GPU that does the work, whichever way the title's arrow points.
        step = -1 if "_read" in matrix.test else 1
        rates = {
            (names[row], names[column])[::step]: rate
            for row, cells in enumerate(matrix.rows)
            for column, rate in enumerate(cells)
            if rate and row != column
        }
        usual = self._usual_pair(list(rates.values()))
        bad = [(a, b) for (a, b), rate in rates.items() if status_of(rate, usual) is Status.FAIL]
        is_widespread = len(bad) > 2 * _MOST_SLOW_GPUS * len(names)
        faults = [] if is_widespread else faults_behind(bad, names)
        if bad and not faults:
            status = Status.FAIL if self._is_switched else Status.WARN
            worst = min(rates[pair] for pair in bad)
            yield _Slow(status, (), f"between {len(bad)} pairs of GPUs", matrix.test, worst, usual)
            return
        for fault in faults:
            worst = min(rates[pair] for pair in bad if _explains(fault, pair))
            is_fault = self._is_switched or (fault.role != "link" and self._is_one_model)
            gpus = tuple(map(names.index, fault.gpus))
            roles = {one.role for one in faults if one.gpus == fault.gpus}
            is_both = fault.role != "link" and (len(roles) > 1 or "bidirectional" in matrix.test)
            copies = f"to and from {fault.gpus[0]}" if is_both else fault.copies
            status = Status.FAIL if is_fault else Status.WARN
            yield _Slow(status, gpus, copies, matrix.test, worst, usual)

    def _usual_pair(self, rates: list[float]) -> float:
        if self._is_switched or len(rates) <= 2:
            return usual_rate(rates) or 0
        return median_low(rates)

    def _finding(self, slow: list[_Slow]) -> CopyFinding:
        worst = min(slow, key=lambda one: (one.status is not Status.FAIL, one.rate / one.usual))
        devices = [self._device(index) for index in worst.gpus]
        names = tuple(f"GPU {index}" for index in worst.gpus)
        if not devices:
            part, code = NODE, "GpuPairsSlow"
        elif len(devices) > 1:
            part, code = PartFindings(Part.named(PairFault("link", names).part)), "GpuPairSlow"
        else:
            part, code = PartFindings.of("GPU", devices[0].address or str(worst.gpus[0])), "GpuSlow"
        tests = len({one.test for one in slow})
        message = (
            f"Copies {worst.copies} ran at {worst.rate:,.1f} GB/s in {worst.test}, and others at "
            f"{worst.usual:,.1f}.{f' It is slow in {tests} tests.' if tests > 1 else ''} "
        )
        if "host" in worst.test:
            message += "Check its PCIe link's width and generation, and that nothing else used it."
        else:
            message += "Check how the GPUs are joined (nvidia-smi topo -m), and their links."
        hosts = {device.host for device in devices or self._run.devices}
        host = hosts.pop() if len(hosts) == 1 else None
        return CopyFinding(host, part.finding(worst.status, code, message))

    def _errors(self) -> Iterator[Finding]:
        run = self._run
        if run.wrong_data_in:
            yield NODE.fail(
                "WrongData",
                f"A copy in {run.wrong_data_in} did not return the pattern that was written. "
                "nvbandwidth does not say between which GPUs. Check that ACS and the IOMMU allow "
                "peer copies, and then test each pair of GPUs.",
            )
        if run.error:
            status = Status.FAIL if run.is_uncorrectable else Status.UNKNOWN
            yield NODE.finding(status, "NvbandwidthError", f"It did not complete: {run.error}")

    def _gaps(self) -> Iterator[Finding]:
        run = self._run
        if run.error or run.wrong_data_in:
            return
        broken = (matrix.test or "a test" for matrix in run.matrices if not matrix.is_whole)
        if test := run.unfinished or next(broken, None):
            yield NODE.unknown("NvbandwidthIncomplete", f"The result of {test} is cut off.")
        elif not any(any(_cells(matrix)) for matrix in self._rates):
            why = f" It waived {counted(run.waived, 'test')}." if run.waived else ""
            yield NODE.unknown("NoResults", f"It measured no bandwidth.{why}")
        elif missed := next(filter(self._misses_a_copy, self._rates), None):
            message = f"Some copies of {missed.test} have no rate. Check peer access and NVLink."
            yield NODE.unknown("CopiesMissing", message)
        elif not any(self._has_reference(matrix) for matrix in self._rates):
            message = "There is no similar GPU, and no floor for its model, to compare it with."
            yield NODE.unknown("NoReference", message)
        elif run.waived:
            needs_peers = self._is_switched and len(run.devices) > 1
            is_cut_off = needs_peers and not any(map(_is_square, self._rates))
            yield NODE.finding(
                Status.UNKNOWN if is_cut_off else Status.WARN,
                "TestsWaived",
                f"It waived {counted(run.waived, 'test')}, and did not measure them. "
                "It does so where no two GPUs have peer access, or a feature is missing.",
            )

    def _misses_a_copy(self, matrix: Matrix) -> bool:
        absent = sum(rate is None for rate in _cells(matrix))
        if _is_square(matrix):
            return self._is_switched and absent > matrix.columns
        return absent > 0 and "host" in matrix.test

    def _has_reference(self, matrix: Matrix) -> bool:
        measured = [self._device(at).product for at, rate in enumerate(_cells(matrix)) if rate]
        has_peers = _is_square(matrix) or len(set(measured)) < len(measured)
        return has_peers or self._floor(matrix) is not None

    def _floors(self) -> Iterator[Finding]:
        for matrix in self._rates:
            best, floor = max(filter(None, _cells(matrix)), default=0), self._floor(matrix)
            if floor and 0 < best < floor:
                yield NODE.unknown(
                    "AllCopiesSlow",
                    f"The best copy of {matrix.test} ran at {best:,.1f} GB/s, and this model "
                    f"should reach {floor:,.1f}. If the buffer had the default size and the GPUs "
                    "were idle, the whole node is slow.",
                )

    def _floor(self, matrix: Matrix) -> float | None:
        if matrix.test in _HOST_COPIES:
            work, metric = (
                Workload(memory_copy=MemoryCopy(size_bytes=_BUFFER_BYTES)),
                HOST_TO_DEVICE,
            )
        elif matrix.test in _PEER_COPIES:
            work, metric = Workload(nvlink_pairs=NvlinkPairs(size_bytes=_BUFFER_BYTES)), PEER_COPY
        else:
            return None
        if not self._profile:
            return None
        gpus = tuple(
            Gpu(index=index, uuid="", pci_address=device.address or "", product=device.product)
            for index, device in enumerate(self._run.devices)
        )
        links = Links.of(Inventory(hardware=self._profile.name, gpus=gpus), self._profile, None)
        floor = one_gpu_floor(work, metric, links=links, gpu=self._profile, system=None)
        return floor.value if floor else None


def _cells(matrix: Matrix) -> list[float | None]:
    return [rate for row in matrix.rows for rate in row]


def _is_square(matrix: Matrix) -> bool:
    """Whether it has a rate for each pair of GPUs, and not one for each GPU."""
    return len(matrix.rows) == matrix.columns > 1


def _explains(fault: PairFault, pair: tuple[str, str]) -> bool:
    if fault.role == "link":
        return set(pair) == set(fault.gpus)
    return pair[fault.role == "receiver"] == fault.gpus[0]
