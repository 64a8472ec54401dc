"""`dcgmi diag`, for DCGM 3 and 4.

Every run that starts ends as completed, and its findings say the rest. A failed or timed-out trial
would count against the node, and a tool's own trouble must not.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence

from seatrial_agent.executor import SetupError
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workloads.tool import Output, Tool
from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.readers.dcgm import DcgmReport, name_of_test, read_dcgm
from seatrial_catalog.readers.dcgm_retest import after_retest, without_retest
from seatrial_catalog.results.findings import Finding, Status, overall
from seatrial_catalog.results.health import Gpu
from seatrial_catalog.results.parts import Part
from seatrial_catalog.spec.workloads import DcgmDiagnostic
from seatrial_common.errors import listed

_QUERY_SECONDS = 60
_LISTED_ID = re.compile(r"\|\s*(\d+)\s*\|")
_LISTED_UUID = re.compile(r"UUID:\s*(GPU-[\w-]+)")
_VERSION = re.compile(r"^Version\s*:\s*((\d{1,3})\.[\d.]{1,16})", re.MULTILINE)
_MISMATCH = "API version mismatch"
# Tests that did not run are left out of the output. Each level must show one that it adds.
_ADDED_BY_LEVEL = {
    2: {"memory", "pcie"},
    3: {"diagnostic", "targeted stress", "targeted power"},
    4: {"memtest", "pulse test"},
}


def check(device: str) -> None:
    if device != "gpu":
        raise SetupError("DCGM tests only GPUs, and this agent runs with --device cpu.")


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    diagnostic = job.assignment.workload.dcgm
    assert diagnostic is not None
    # DCGM picks its own GPUs, and objects to this variable.
    dcgmi = Tool(job, without="CUDA_VISIBLE_DEVICES")
    on_running()
    findings = tuple(_findings(dcgmi, diagnostic, job.gpus, is_share=job.is_share))
    return NodeResult(ending=Ending.COMPLETED, findings=findings)


def _findings(
    dcgmi: Tool, diagnostic: DcgmDiagnostic, gpus: Sequence[Gpu], *, is_share: bool
) -> Iterator[Finding]:
    host = ["--host", diagnostic.host] if diagnostic.host else []
    engine = f"The DCGM engine at {diagnostic.host or 'localhost'}"
    # A host's name may lead to any machine, and only the UUIDs of its GPUs say which.
    listing = dcgmi.run("discovery", "-l", *host, within=_QUERY_SECONDS)
    if listing.timed_out:
        yield _unknown("DcgmTimeout", f"{engine} does not answer: dcgmi {listing.how_it_ended}.")
        return
    uuids, ours = _uuids_by_id(listing.stdout), {gpu.uuid: gpu for gpu in gpus}
    if host and not uuids:
        why = f"dcgmi {listing.how_it_ended}: {listing.last_line}"
        unreachable = f"{engine} lists no GPU. Check dcgmHost. {why}"
        yield _mismatch(dcgmi, host, listing) or _unknown("DcgmHostUnreachable", unreachable)
        return
    if uuids and ours.keys().isdisjoint(uuids.values()):
        advice = "On each node, dcgmHost must be the address of that node's own engine."
        yield _unknown("DcgmWrongHost", f"{engine} has none of this node's GPUs. {advice}")
        return
    if is_share and not uuids and listing.status == 0:
        message = f"{engine} gives no GPU's UUID, so this job's GPUs cannot be told from the rest."
        yield _unknown("DcgmGpuMissing", message)
        return
    # With no engine running, dcgmi starts its own, which numbers the GPUs as NVML does now.
    uuids = uuids or {str(gpu.index): gpu.uuid for gpu in gpus}
    if missing := [f"GPU {gpu.index}" for gpu in gpus if gpu.uuid not in uuids.values()]:
        yield _unknown("DcgmGpuMissing", f"{engine} does not see {listed(missing)}. Restart it.")

    by_id = {dcgm_id: ours[uuid] for dcgm_id, uuid in uuids.items() if uuid in ours}
    # The engine is outside a job's cgroup, and by default loads every GPU. In DCGM 3 the flag's
    # long name is --gpuList, and in 4 --entity-id.
    where = [*host, "-i", ",".join(by_id)] if is_share else host
    output, report = _diagnose(dcgmi, diagnostic, where, str(diagnostic.level))
    findings = without_retest(report)
    has_run = report.passed or report.failed or report.busy
    if not has_run and not output.timed_out and (mismatch := _mismatch(dcgmi, host, output)):
        findings = [mismatch]
    elif output.status is None or output.status < 0:
        yield _cut_short(output)
    elif output.status and not (report.version or has_run):
        yield _unknown("DcgmRuntimeError", f"dcgmi {output.how_it_ended}: {output.last_line}")
    else:
        findings = _retested(dcgmi, diagnostic, where, report)
        if overall(findings) in (Status.PASS, Status.WARN):
            yield from _omissions(report, diagnostic.level)
    yield from (_located(finding, by_id) for finding in findings)


def _retested(
    dcgmi: Tool, diagnostic: DcgmDiagnostic, where: list[str], first: DcgmReport
) -> list[Finding]:
    # A node that has failed already gains nothing from more stress.
    is_worth_it = first.tests_to_repeat and overall(first.findings) is not Status.FAIL
    if not is_worth_it or first.runtime_error or dcgmi.seconds_left < 2 * dcgmi.reserve:
        return without_retest(first)
    output, second = _diagnose(dcgmi, diagnostic, where, ",".join(first.tests_to_repeat))
    if output.status is None or output.status < 0:
        return [*without_retest(first), _cut_short(output)]
    return after_retest(first, second)


def _cut_short(output: Output) -> Finding:
    code = "DcgmTimeout" if output.timed_out else "DcgmRuntimeError"
    return _unknown(code, f"dcgmi {output.how_it_ended}.")


def _mismatch(dcgmi: Tool, host: list[str], refused: Output) -> Finding | None:
    """On the host's network, dcgmi finds the host's own engine, which may be of any release."""
    versions = _VERSION.findall(dcgmi.run("-v", *host, within=_QUERY_SECONDS).stdout)
    differs = len({major for _, major in versions}) > 1
    if not differs and _MISMATCH not in refused.stdout + refused.stderr:
        return None
    both = f": dcgmi is {versions[0][0]}, and the engine {versions[1][0]}" if versions[1:] else ""
    return _unknown(
        "DcgmVersionMismatch",
        f"dcgmi cannot work with the DCGM engine that is running{both}. Give both the same "
        "release, or stop the host's nvidia-dcgm service so that dcgmi starts its own engine.",
    )


def _diagnose(
    dcgmi: Tool, diagnostic: DcgmDiagnostic, where: list[str], tests: str
) -> tuple[Output, DcgmReport]:
    # The engine runs the tests, and carries on when dcgmi is killed. Newer releases can be told
    # when to give up; older ones refuse to start with a flag that they do not know.
    usage = dcgmi.run("diag", "--help", within=_QUERY_SECONDS)
    offered = usage.stdout + usage.stderr
    command = ["diag", "-r", tests, "-j", *where]
    command += ["--enable-heartbeat"] if "--enable-heartbeat" in offered else []
    retries = diagnostic.busy_retries
    while True:
        seconds = max(int(dcgmi.seconds_left - dcgmi.reserve), 1)
        limit = ["--timeout", str(seconds)] if "--timeout" in offered else []
        output = dcgmi.run(*command, *limit)
        report = read_dcgm(f"{output.stdout}\n{output.stderr}", exit_status=output.status)
        too_late = dcgmi.seconds_left < diagnostic.busy_pause + dcgmi.reserve
        if not report.busy or not retries or too_late:
            return output, report
        retries -= 1
        time.sleep(diagnostic.busy_pause)


def _uuids_by_id(listing: str) -> dict[str, str]:
    """From the table of `dcgmi discovery -l`, where a GPU's id is on the first of its lines."""
    uuids, current = {}, None
    for line in listing.splitlines():
        if first := _LISTED_ID.match(line):
            current = first[1]
        if current and (uuid := _LISTED_UUID.search(line)):
            uuids[current] = uuid[1]
    return uuids


def _omissions(report: DcgmReport, level: int) -> Iterator[Finding]:
    names = (*report.passed, *report.failed, *report.skipped)
    seen = set(map(name_of_test, names))
    for step, tests in _ADDED_BY_LEVEL.items():
        if step <= level and seen.isdisjoint(tests):
            yield _unknown("DcgmNoResults", f"dcgmi ran none of the tests that level {step} adds.")


def _located(finding: Finding, gpus: dict[str, Gpu]) -> Finding:
    """By PCI address, as the probes name a GPU. DCGM's ids are its own."""
    if not finding.entity or finding.entity.type != "GPU":
        return finding
    dcgm_id = finding.entity.value
    if not (gpu := gpus.get(dcgm_id)):
        entity = Part(type="GPU", value=f"with DCGM id {dcgm_id}")
        return finding.model_copy(update={"entity": entity})
    message = (
        f"{finding.message} DCGM's GPU {dcgm_id} is GPU {gpu.index} in nvidia-smi, {gpu.uuid}."
    )
    entity = Part(type="GPU", value=gpu.pci_address)
    return finding.model_copy(update={"entity": entity, "message": message})


def _unknown(code: str, message: str) -> Finding:
    return Finding(status=Status.UNKNOWN, code=code, message=message)
