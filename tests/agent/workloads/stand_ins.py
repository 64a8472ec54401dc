"""Small executables in place of dcgmi and nccl-tests, which print what a test has written."""

import json
import shlex

from tests.agent.workloads.ranks import GPUS
from tests.support import logs

HANG = "echo $$ > pid.new; mv pid.new pid; exec sleep 600"
LEVEL_2 = ("software", "memory", "pcie")


class StandIn:
    """Answers by the start of its arguments. The last answer of a kind is repeated."""

    def __init__(self, folder, name):
        self.folder = folder / f"{name}.d"
        self.folder.mkdir(parents=True)
        self.path = folder / name
        self.path.write_text(
            "#!/bin/sh\n"
            f"cd {shlex.quote(str(self.folder))}\n"
            'echo "$*" >> calls; env > environment\n'
            'case "$*" in discovery*) kind=list;; *--help) kind=help;; -v*) kind=version;;\n'
            "*) kind=run;; esac\n"
            "set -- $kind.*.sh; answer=$(cat $1); [ $# = 1 ] || rm $1\n"
            'eval "$answer"\n'
        )
        self.path.chmod(0o755)

    def answer(self, *scripts, kind="run"):
        for old in self.folder.glob(f"{kind}.*.sh"):
            old.unlink()
        for place, script in enumerate(scripts):
            (self.folder / f"{kind}.{place}.sh").write_text(script)
        return self

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    @property
    def environment(self):
        return (self.folder / "environment").read_text()


def says(stdout="", status=0, *, stderr=""):
    return f"printf %s {shlex.quote(stdout)}; printf %s {shlex.quote(stderr)} >&2; exit {status}"


def dcgmi(folder):
    tool = StandIn(folder, "dcgmi")
    tool.answer(gpu_list([gpu.uuid for gpu in GPUS]), kind="list")
    tool.answer(versions("4.6.0"), kind="version")
    return tool.answer(says("  -t --timeout  seconds\n  --enable-heartbeat\n"), kind="help")


def versions(*releases):
    """dcgmi's own, and then its engine's if one answers."""
    blocks = zip(("Local", "Hostengine"), releases, strict=False)
    return says("".join(f"\n{who} build info:\nVersion : {one}\n" for who, one in blocks))


def gpu_list(uuids):
    lines = [f"{len(uuids)} GPUs found.", "| GPU ID | Device Information |"]
    for number, uuid in enumerate(uuids):
        lines += [f"| {number}      | Name: H100 |", f"|        | Device UUID: {uuid}  |", "+---+"]
    return says(logs.text([*lines, "1 NvSwitch found.", "| Switch ID |", "| 0         |"]))


def diagnosis(names=LEVEL_2, *, version=4, **odd):
    """Every test passes on two GPUs, but for the results in `odd`, which are GPU 1's."""

    def result(name, gpu):
        who = {"entity_group": "GPU", "entity_id": gpu} if version == 4 else {"gpu_id": str(gpu)}
        return who | {"status": "Pass"} | (odd.get(name, {}) if gpu else {})

    tests = [{"name": name, "results": [result(name, 0), result(name, 1)]} for name in names]
    root = "DCGM Diagnostic" if version == 4 else "DCGM GPU Diagnostic"
    return json.dumps(logs.dcgm_document(*tests, root=root), indent=1)


def failure(error_id, text):
    return {"status": "Fail", "warnings": [{"error_id": error_id, "warning": text}]}


def runtime_error(text):
    return json.dumps({"DCGM Diagnostic": {"runtime_error": text, "version": "4.2.3"}})
