import os
import subprocess
import sys
import tempfile

import psutil
import pytest

from benchmarks.netlab.services import wait_for
from seatrial_common.private_folder import private_folder

OWNER = """
from seatrial_common.private_folder import private_folder
with private_folder() as folder:
    (folder / "token").write_text("secret")
    print(flush=True)
    input()
"""


@pytest.fixture
def owner(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", OWNER], env=env, **pipes) as process:
        assert process.stdout.readline()
        yield process
        process.kill()


def test_it_goes_when_its_process_is_killed_and_not_before(owner, tmp_path):
    with private_folder() as own:
        assert own.stat().st_mode & 0o777 == 0o700
    assert [file.name for file in tmp_path.glob("*/*")] == ["token"]
    owner.kill()
    wait_for(lambda: not any(tmp_path.iterdir()), "the folder to go")


def test_the_next_one_removes_it_if_the_whole_job_was_killed(owner, tmp_path):
    (remover,) = psutil.Process(owner.pid).children()
    remover.kill()
    owner.kill()
    owner.wait()
    assert len(list(tmp_path.iterdir())) == 1
    with private_folder() as own:
        assert list(tmp_path.iterdir()) == [own]
    assert not any(tmp_path.iterdir())
