"""Judges a node's GPUs together: the driver, which GPUs are there, and then each of them."""

from collections.abc import Iterator, Sequence

from seatrial_agent.probes.expectation import ExpectedHardware
from seatrial_agent.probes.gpu.share import VisibleGpus
from seatrial_agent.probes.gpu.tenants import holds_memory
from seatrial_agent.probes.host import HostFacts
from seatrial_agent.probes.memory import Memory
from seatrial_agent.probes.privileges import NEEDS_ROOT
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.readers.gpu import conditions, nvlink
from seatrial_catalog.readers.gpu.facts import GpuFacts, GpuReading, NvmlError
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import Gpu
from seatrial_catalog.results.part_findings import NODE, PartFindings
from seatrial_common.errors import listed

_HANGS_TO_FAIL = 3


def identify(facts: GpuFacts, host: HostFacts, memory: Memory) -> GpuFacts:
    """Name the GPUs that could not say who they are, and remember those that could."""
    on_bus = {gpu.address: gpu for gpu in host.gpus}
    named = {gpu.pci_address for gpu in facts.gpus}
    known = memory.gpus if len(memory.gpus) == len(facts.gpus) else on_bus
    # NVML counts in bus order, so the unclaimed addresses go to the unnamed GPUs in order.
    unclaimed = sorted(known.keys() - named)
    nameless = [gpu.index for gpu in facts.gpus if gpu.pci_address is None]
    guesses = dict(zip(nameless, unclaimed, strict=True)) if len(nameless) == len(unclaimed) else {}
    if facts.listed == len(on_bus):
        guesses = dict(enumerate(sorted(on_bus))) | guesses
    gpus = []
    for gpu in facts.gpus:
        address = gpu.pci_address or guesses.get(gpu.index)
        if address and (gpu.answered or address not in memory.gpus):
            memory.gpus[address] = Gpu(
                index=gpu.index,
                uuid=gpu.uuid or "",
                pci_address=address,
                product=gpu.product or "",
                numa_node=on_bus[address].numa_node if address in on_bus else None,
                vbios=gpu.vbios,
                serial=gpu.serial,
            )
        gpus.append(gpu.model_copy(update={"pci_address": address}))
    return facts.model_copy(update={"gpus": tuple(gpus)})


def surroundings(
    gpu: GpuReading, host: HostFacts, expected: ExpectedHardware, *, count: int
) -> conditions.Surroundings:
    widths = (each.slot_width for each in host.gpus if each.address == gpu.pci_address)
    return conditions.Surroundings(
        profile=expected.gpu,
        system=expected.system,
        alone=max(count, len(host.gpus)) == 1,
        slot_width=next(widths, None),
    )


class GpuJudge:
    def __init__(
        self, memory: Memory, settings: ProbeSettings, visible: VisibleGpus | None
    ) -> None:
        self._memory, self._settings, self._visible = memory, settings, visible

    def judge(
        self,
        facts: GpuFacts,
        host: HostFacts,
        expected: ExpectedHardware,
        *,
        in_trial: bool,
        is_starting: bool,
        now: float,
    ) -> list[Finding]:
        hung = [conditions.part_of(gpu) for gpu in facts.gpus if gpu.hung]
        findings = [*self._hangs([NODE] if facts.hung else hung), *_driver(facts, host)]
        if facts.driver and not facts.crash and not (self._settings.some_gpus and facts.gpus):
            findings += self._presence(facts, host, expected)
        answered = [gpu for gpu in facts.gpus if gpu.answered]
        findings += [conditions.judge_error(gpu) for gpu in facts.gpus if gpu.error is not None]
        for gpu in answered:
            around = surroundings(gpu, host, expected, count=facts.listed or len(facts.gpus))
            findings += self._reading(gpu, around)
            findings += nvlink.judge_reading(gpu, around)
            findings += self._rises(gpu, now, is_starting=is_starting)
            if holds_memory(gpu) and not in_trial:
                message = (
                    f"{gpu.memory_used_mib:,} MiB of its memory is held by no visible process."
                )
                findings.append(conditions.part_of(gpu).warn("GpuMemoryHeld", message))
        if expected.gpu and expected.gpu.nvlinks:
            findings += _peer_access(answered)
        if answered and host.fabric_manager is False:
            # GPUs that joined their fabric before it died go on saying that they have.
            message = "It has NVSwitches, and no fabric manager runs. Start nvidia-fabricmanager."
            findings.append(NODE.fail("FabricManagerDown", message))
        if answered and all(each.status is Status.WARN for each in findings):
            products = listed(sorted({gpu.product or "GPU" for gpu in answered}))
            message = f"{len(answered)} x {products}, driver {facts.driver}."
            findings.append(NODE.ok("GpusHealthy", message))
        return findings

    def _reading(self, gpu: GpuReading, around: conditions.Surroundings) -> Iterator[Finding]:
        refused = [name for name, error in gpu.unread.items() if error == NvmlError.NO_PERMISSION]
        if refused and self._settings.in_job:
            names = listed(name.replace("_", " ") for name in refused)
            message = f"Not measured, since only root may read them here: {names}."
            yield conditions.part_of(gpu).warn(NEEDS_ROOT, message)
            unread = {name: error for name, error in gpu.unread.items() if name not in refused}
            gpu = gpu.model_copy(update={"unread": unread})
        yield from conditions.judge_reading(gpu, around)

    def _hangs(self, parts: Sequence[PartFindings]) -> Iterator[Finding]:
        before = self._memory.hangs
        keys = {part.entity.value if part.entity else "driver": part for part in parts}
        self._memory.hangs = {key: min(before.get(key, 0) + 1, _HANGS_TO_FAIL) for key in keys}
        for key, part in keys.items():
            if self._memory.hangs[key] < _HANGS_TO_FAIL:
                yield part.unknown("GpuHung", "NVML did not answer in time.")
            else:
                message = f"NVML did not answer {_HANGS_TO_FAIL} times in a row. Reboot the node."
                yield part.fail("GpuHung", message)

    def _presence(
        self, facts: GpuFacts, host: HostFacts, expected: ExpectedHardware
    ) -> Iterator[Finding]:
        visible, wanted = self._visible, expected.system.gpus if expected.system else 0
        yield from visible.judge(facts) if visible else ()
        if visible is None:
            yield from self._count(facts, host, expected)
        elif visible.node_gpus(facts, host, expected):
            yield from self._changed_share(facts)
        elif len(facts.gpus) == facts.listed:
            yield from self._count(facts, host, expected) if visible.names else ()
        elif (facts.listed or 0) < wanted <= len(visible.names):
            # The list ended at the GPU that is gone, so the ones after it were not read.
            message = f"It has {facts.listed} of the {wanted} GPUs of profile {expected.name}."
            yield NODE.fail("TooFewGpus", message)
        if expected.stated and expected.detected and expected.detected != expected.gpu:
            message = (
                f"Its GPUs are {expected.detected.name}, which does not match the profile "
                f"{expected.name}. Check --profile."
            )
            yield NODE.fail("WrongGpuModel", message)

    def _changed_share(self, facts: GpuFacts) -> Iterator[Finding]:
        """When any GPU leaves the driver's list, the indexes after it name other GPUs."""
        seen = {gpu.pci_address for gpu in facts.gpus}
        for address in [] if None in seen else sorted(self._memory.gpus.keys() - seen):
            message = "It was among this job's GPUs earlier, and is not now. See nvidia-smi -L."
            yield PartFindings.of("GPU", address).unknown("GpuNotListed", message)

    def _count(
        self, facts: GpuFacts, host: HostFacts, expected: ExpectedHardware
    ) -> Iterator[Finding]:
        seen, count = {gpu.pci_address for gpu in facts.gpus}, len(facts.gpus)
        gone = [] if None in seen else sorted(self._memory.gpus.keys() - seen)
        for address in gone:
            uuid = self._memory.gpus[address].uuid
            message = f"The driver no longer lists {uuid or 'this GPU'}. Check the kernel log."
            yield PartFindings.of("GPU", address).fail("GpuMissing", message)
        hidden = [gpu.address for gpu in host.gpus if gpu.address not in seen and None not in seen]
        where = f" On the PCI bus but not in the driver's list: {listed(hidden)}." if hidden else ""
        wanted = expected.system.gpus if expected.system else 0
        if count + len(gone) < wanted and expected.holds_for(count, wanted):
            message = f"It has {count} of the {wanted} GPUs of profile {expected.name}.{where}"
            yield NODE.fail("TooFewGpus", message)
        elif not count and not gone:
            yield NODE.unknown("NoGpu", f"The NVIDIA driver lists no GPU.{where}")
        elif set(hidden) - set(gone):
            yield NODE.warn("GpusHidden", f"Only {count} GPUs were checked.{where}")

    def _rises(self, gpu: GpuReading, now: float, *, is_starting: bool) -> Iterator[Finding]:
        # The sums are over active links, so a link that comes back starts a new series.
        part = f"{gpu.pci_address}/{gpu.active_nvlinks}"
        if is_starting:
            self._memory.counters.rebase(f"{part} nvlink")
        rises = self._memory.counters.observe(part, nvlink.counters(gpu), now)
        yield from nvlink.judge_rises(rises, gpu, "in the last hour")
        yield from conditions.judge_rises(rises, gpu, "in the last hour")


def _driver(facts: GpuFacts, host: HostFacts) -> Iterator[Finding]:
    if facts.crash:
        yield NODE.unknown("GpuProbeCrashed", facts.crash)
    match facts.error:
        case None:
            return
        case NvmlError.LIBRARY_NOT_FOUND:
            yield NODE.unknown(
                "NvmlMissing",
                "No GPU was checked: libnvidia-ml.so.1 was not found. Install the NVIDIA driver, "
                "or give this container its GPUs. On a host with none, use --device cpu.",
            )
        case NvmlError.DRIVER_NOT_LOADED if host.has_pci_bus and not host.gpus:
            yield NODE.unknown(
                "NoGpu", "There is no NVIDIA GPU on the PCI bus, and no driver runs."
            )
        case error:
            yield conditions.judge_driver(error)


def _peer_access(gpus: Sequence[GpuReading]) -> Iterator[Finding]:
    """A GPU that is cut off is missed by all the others, which are not at fault."""
    if any(gpu.mig_enabled for gpu in gpus):
        return
    for gpu in gpus:
        if len(gpus) > 2 and gpu.nvlink_peers_unreachable == len(gpus) - 1:
            message = "Its NVLinks are up, but it cannot reach any other GPU over them."
            yield conditions.part_of(gpu).warn("NvlinkNoPeerAccess", message)
