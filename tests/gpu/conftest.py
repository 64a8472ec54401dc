"""Ends `make test-gpu` with a few lines that a first user can send back."""

import platform
import subprocess
import sys
from collections import Counter

from tests.support.needs import ROOT

_SOFTWARE = (
    "import torch; print('torch', torch.__version__, 'CUDA', torch.version.cuda, 'NCCL', "
    "'.'.join(map(str, torch.cuda.nccl.version())))"
)
_GPUS = ("nvidia-smi", "--query-gpu=name,driver_version,power.limit", "--format=csv,noheader")


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr == "gpu":
        terminalreporter.section("summary to send back; it names no host")
        for line in summary(terminalreporter.stats):
            terminalreporter.line(line)


def summary(stats):
    yield f"Seatrial {_output('git', '-C', ROOT, 'describe', '--always', '--dirty')}"
    yield f"{platform.system()} {platform.release()} {platform.machine()}"
    yield from (f"{n} x {gpu}" for gpu, n in Counter(_output(*_GPUS).splitlines()).items())
    yield _output(sys.executable, "-c", _SOFTWARE)
    outcomes = ("passed", "failed", "error", "skipped")
    yield ", ".join(f"{len(stats.get(outcome, ()))} {outcome}" for outcome in outcomes)
    for report in stats.get("passed", ()):
        yield from (f"measured {name}: {value}" for name, value in report.user_properties)
    reasons = Counter(one.longrepr[2].removeprefix("Skipped: ") for one in stats.get("skipped", ()))
    yield from (f"skipped {count}: {reason}" for reason, count in reasons.items())
    for report in (*stats.get("failed", ()), *stats.get("error", ())):
        yield f"failed {report.nodeid}"


def _output(*command):
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return f"{command[0]} did not run"
    return done.stdout.strip() or f"{command[0]} gave no answer"
