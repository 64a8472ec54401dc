"""fio's write and read speed in each of the agent's storage folders, one after another.

Each folder must then give back the data that is written to it.

A trial that starts ends as completed, with readings or a clue for each folder. Any other ending
would stop the other nodes of a trial, and hide whether they have the same trouble.
"""

import errno
import hashlib
import os
import socket
import sys
import time
from collections.abc import Callable

from pydantic import ValidationError

from seatrial_agent.executor import SetupError
from seatrial_agent.workers.job import RankJob
from seatrial_agent.workers.rank import StopError
from seatrial_agent.workloads import storage_child
from seatrial_agent.workloads.storage_child import WRONG_DATA, FolderOrder, FolderResult
from seatrial_agent.workloads.tool import Tool
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading
from seatrial_catalog.protocol.wrong_data import WrongData
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.part_findings import PartFindings
from seatrial_catalog.spec.storage import (
    ALONE,
    FOLDER,
    ON_SYSTEM_DISK,
    STORAGE_ERROR,
    STORAGE_HUNG,
    metric_of,
)
from seatrial_common.units import format_duration

_SPARE_SECONDS = 1.0
"""Before each phase of a trial across nodes, for a process to start or a last flush to end."""
_CHECK_SECONDS = 1.0
"""For the check of the data, which follows the two timed phases."""
_SECONDS_TO_DIE = 2.0
"""A process that waits on a hung mount may never die, and the next folder must not wait for it."""
_NO_ROOM = "has too little free space. The test uses at most a tenth of it"
_NO_FOLDER = "is not a folder. Mount it, or correct --storage"
_NOT_WRITABLE = "cannot be written by the agent. Check its permissions"
_SET_UP_WRONGLY = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: "is over its quota",
    errno.EFBIG: "allows only smaller files. Check the agent's limit on file size",
    errno.ENOENT: _NO_FOLDER,
    errno.ENOTDIR: _NO_FOLDER,
    errno.ELOOP: _NO_FOLDER,
    errno.EACCES: _NOT_WRITABLE,
    errno.EPERM: _NOT_WRITABLE,
    errno.EROFS: "is mounted read-only",
    **dict.fromkeys(
        (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS),
        "does not support the test's writes, as with a mount of an object store",
    ),
}


def check(device: str) -> None:
    """It needs no GPU."""


def run(job: RankJob, on_running: Callable[[], None]) -> NodeResult:
    test, nodes = job.assignment.workload.storage, job.assignment.world_size
    assert test is not None
    assert job.program is not None
    if not job.storage:
        raise SetupError("its agent has no folder to test. Start it with --storage NAME=DIR.")
    # fio reads its own defaults from variables such as FIO_DIRECTORY.
    child = Tool(job.model_copy(update={"program": sys.executable}), without="FIO_")
    child.reserve = _SECONDS_TO_DIE
    # The nodes of a trial get it at the same moment, so a timetable keeps them in step.
    phase = test.duration + _SPARE_SECONDS if nodes > 1 else 0
    allowed = 2 * (test.duration + _SPARE_SECONDS) + test.stall_timeout
    if child.seconds_left < (needed := allowed * len(job.storage)):
        raise SetupError(f"its folders may take {format_duration(needed)}. Raise timeoutPerJob.")
    tag = hashlib.sha256(os.fsencode(f"{socket.gethostname()} {job.folder}")).hexdigest()[:16]
    due = time.monotonic() + (_SPARE_SECONDS if phase else 0)
    on_running()
    readings: list[Reading] = []
    clues: list[Finding] = []
    wrong: list[WrongData] = []
    for name, folder in job.storage.items():
        part = PartFindings.of(FOLDER, name)
        order = FolderOrder(
            fio=job.program,
            folder=folder,
            test=test,
            nodes=nodes,
            tag=tag,
            starts=(due, due + phase),
        )
        due += 2 * phase + _CHECK_SECONDS if phase else 0
        if not (result := _measure(child, order, within=allowed)):
            message = f"{folder} did not answer within {format_duration(allowed)}."
            clues.append(part.fail(STORAGE_HUNG, message))
        elif result.unmounted:
            raise SetupError(
                f"its folder {name} ({folder}) is not mounted. /etc/fstab lists "
                f"{result.unmounted}, so mount that."
            )
        elif result.error in _SET_UP_WRONGLY:
            raise SetupError(f"its folder {name} ({folder}) {_SET_UP_WRONGLY[result.error]}.")
        elif result.error == WRONG_DATA:
            message = f"{folder} gave back data that differs from what was written to it."
            clues.append(part.fail(STORAGE_ERROR, message))
            wrong.append(WrongData(f"{FOLDER} {name}", "a file that was written and read back"))
        elif result.error:
            clues.append(part.fail(STORAGE_ERROR, f"{folder}: {os.strerror(result.error)}."))
        else:
            both = zip(ALONE, result.gbps, strict=True)
            readings += (Reading(metric_of(base, name), gbps, result.medium) for base, gbps in both)
            if result.is_on_system_disk:
                clues.append(part.ok(ON_SYSTEM_DISK, f"{folder} is on the system disk."))
    return NodeResult(
        ending=Ending.COMPLETED,
        readings=tuple(readings),
        clues=tuple(clues),
        wrong_data=tuple(wrong),
    )


def _measure(child: Tool, order: FolderOrder, *, within: float) -> FolderResult | None:
    """None if the folder hangs."""
    if child.seconds_left < within:
        raise StopError(
            Ending.INCONCLUSIVE, "a folder hung, and no time was left to test the others"
        )
    module = storage_child.__name__
    output = child.run("-P", "-m", module, order.model_dump_json(), within=within, logged=False)
    try:
        # Its files are freed as it exits, which may be slow. It has answered by then.
        result = FolderResult.model_validate_json(output.stdout)
    except ValidationError:
        if output.timed_out:
            return None
        why = f"the process that runs fio {output.how_it_ended}: {output.last_line}"
        raise StopError(Ending.INCONCLUSIVE, why) from None
    if result.trouble:
        raise StopError(Ending.INCONCLUSIVE, f"fio {result.trouble}")
    return result
