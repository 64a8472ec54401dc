"""Site checks as probes: real programs, under the real supervisor."""

import subprocess
import time
from contextlib import aclosing, closing, suppress
from datetime import UTC, datetime

import psutil
import pytest

from seatrial_agent.events.ledger import Ledger, StoredLedger
from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_common.errors import InputError
from tests.support.cluster import wait_for
from tests.support.command import SEATRIAL
from tests.support.mounts import Host, reboot
from tests.support.probed_node import concerns
from tests.support.site_checks import install

RPM = {"metrics": [{"name": "rpm", "label": "fan 1", "min": 3000, "max": 9000}]}


def monitor(catalog, **settings):
    usual = {"device": "cpu", "disabled": frozenset({"network"}), "catalog_dirs": (catalog,)}
    return open_monitor(ProbeSettings(**usual | settings))


def left_behind(catalog):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * process.cwd().startswith(str(catalog))
    return found


async def test_each_outcome_is_read_as_nagios_reads_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "token")
    cases = {
        "ok": ("echo OK", {}, "pass"),
        "silent": ("true", {}, "pass"),
        "warning": ("echo WARNING; exit 1", {}, "warn"),
        "critical": ("echo CRITICAL; exit 2", {}, "fail"),
        "silent-critical": ("exit 2", {}, "fail"),
        "unknown": ("echo UNKNOWN; exit 3", {}, "unknown"),
        "no-tool": ("no-such-tool", {}, "unknown"),
        "killed": ("echo OK; kill -9 $$", {}, "unknown"),
        "set-e": ("set -e; false; echo OK", {}, "unknown"),
        "syntax": ("if then", {}, "unknown"),
        "traceback": ("#!/usr/bin/env python3\nprint('Looking'); 1 / 0", {}, "unknown"),
        "lost-tool": ("no-such-tool | grep -q bad && exit 2; echo OK", {}, "unknown"),
        "lost-tool-blames": ("#!/bin/bash\nno-such || { echo BMC dead; exit 2; }", {}, "unknown"),
        "no-number": ('[ "$T" -gt 80 ] && exit 2; echo OK', {}, "unknown"),
        "bash-no-number": ('#!/bin/bash\n[ "$T" -gt 80 ] && exit 2; echo OK', {}, "unknown"),
        "late-syntax": ("echo Looking\nif then", {}, "unknown"),
        "only-errors": ("cat /no/such/file | grep -q bad && exit 2; exit 0", {}, "unknown"),
        "chatty": ("echo 'fan 9: not found' >&2; echo OK", {}, "pass"),
        "chatty-critical": ("cat /no/such/file; echo Gone; exit 2", {}, "fail"),
        "within": ("echo \"OK | 'fan 1'=3000rpm;1;2\"", RPM, "pass"),
        "below": ("echo \"OK | 'fan 1'=2999\"", RPM, "fail"),
        "above": ("echo \"WARNING | 'fan 1'=9001\"; exit 1", RPM, "fail"),
        "absent": ("echo 'OK | rpm=4000'", RPM, "unknown"),
        "nan": ("echo \"OK | 'fan 1'=nan\"", RPM, "unknown"),
        "environment": ('test "$SECRET$OURS$1" = xy', {"env": {"OURS": "x"}}, "pass"),
    }
    cases["environment"][1]["command"] = ["check-environment", "y"]
    for name, (script, fields, _) in cases.items():
        install(tmp_path, name, script, timeout="60s", **fields)
    health = await monitor(tmp_path).confirmed_sweep()
    statuses = {one.entity.value: one.status for one in health.findings}
    assert statuses == {name: status for name, (*_, status) in cases.items()}
    assert health.facts["site"]["below"] == {"status": "fail", "metrics": {"rpm": 2999}}


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("trap '' TERM; echo OK; sleep 300", "1s"),
        ("yes OK", "60s"),
        ("yes OK >&2", "60s"),
        ("sleep 300 & echo OK", "60s"),
        ("setsid sh -c 'sleep 300 &' >/dev/null 2>&1; echo OK", "60s"),
        ("for n in $(seq 100); do setsid sleep 300 & done; wait", "60s"),
    ],
)
async def test_one_that_hangs_floods_or_forks_is_cut_off(tmp_path, script, limit):
    install(tmp_path, "wild", script, timeout=limit)
    health = await monitor(tmp_path).confirmed_sweep(within=30)
    assert concerns(health) == {"unknown SiteCheckCutOff wild"}
    assert left_behind(tmp_path) == []


async def test_it_does_not_outlive_a_supervisor_that_is_killed(tmp_path):
    install(tmp_path, "wild", "echo OK; kill -9 $PPID; sleep 300", timeout="60s")
    health = await monitor(tmp_path).confirmed_sweep(within=30)
    assert concerns(health) == {"unknown SiteCheckCutOff wild"}
    wait_for(lambda: not left_behind(tmp_path), "its processes to end")


async def test_runs_that_cannot_be_killed_do_not_pile_up(tmp_path):
    with closing(Host()) as host:
        server = host.add_hung_mount("/mnt/hung", takes_requests=True)
        script = f"echo >> runs.log; exec stat -f {host.root}/mnt/hung"
        install(tmp_path, "df", script, timeout="2s")
        probes = monitor(tmp_path)
        for _ in range(2):
            assert concerns(await probes.confirmed_sweep()) == {"unknown SiteCheckCutOff df"}
        assert (tmp_path / "checks/runs.log").read_text() == "\n"
        install(tmp_path, "df", "echo OK")
        server.kill()
        wait_for(lambda: not left_behind(tmp_path), "the stuck process to end")
        assert concerns(await probes.confirmed_sweep()) == set()


def test_it_does_not_outlive_an_agent_that_is_killed(tmp_path):
    install(tmp_path, "slow", "touch started.flag; sleep 300", timeout="60s")
    with subprocess.Popen([*SEATRIAL, "check", "--device=cpu", f"--catalog={tmp_path}"]) as check:
        while not (tmp_path / "checks/started.flag").exists():
            assert check.poll() is None
            time.sleep(0.05)
        running = left_behind(tmp_path)
        check.kill()
    for _ in range(600):
        if not left_behind(tmp_path):
            break
        time.sleep(0.05)
    assert running
    assert left_behind(tmp_path) == []


async def test_its_words_stay_text(tmp_path):
    install(tmp_path, "odd", r"printf 'bad \033[2J\377 %02000d' 0; exit 2", advice="Call us.")
    [finding] = (await monitor(tmp_path).confirmed_sweep()).findings
    assert finding.message.isprintable()
    assert finding.message.endswith("Call us.")
    assert len(finding.message) < 400


async def test_only_a_pass_releases_its_fault(tmp_path):
    ledger, standing = Ledger(StoredLedger(), node="n0", device="cpu"), []
    for script in ("exit 2", "exit 3", "yes", "exit 0"):
        install(tmp_path, "ours", script)
        probes = monitor(tmp_path)
        health = await probes.confirmed_sweep()
        ledger.take_probes(probes.outcomes, health.inventory, datetime.now(UTC))
        standing.append([(one.check, one.code) for one in ledger.standing])
    assert standing == [[("site", "SiteCheckFailed")]] * 3 + [[]]


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("release", ["operator", "disabled"])
async def test_a_failed_check_that_is_removed_releases_nothing(tmp_path, others, release):
    ledger = Ledger(StoredLedger(), node="n0", device="cpu")

    async def restarted(*, clear=False, **settings):
        probes = monitor(tmp_path / "catalog", state_dir=tmp_path, **settings)
        health = await (probes.clear() if clear else probes.confirmed_sweep())
        ledger.take_probes(probes.outcomes, health.inventory, datetime.now(UTC), by_operator=clear)
        return concerns(health), [one.cleared_by for one in ledger.entries]

    program = install(tmp_path / "catalog", "ours", "exit 2")
    for number in range(others):
        install(tmp_path / "catalog", f"other{number}", "echo OK")
    # Clearing a node that is still faulty forgets nothing.
    assert await restarted(clear=True) == ({"fail SiteCheckFailed ours"}, [None])
    program.with_name("ours.yaml").unlink()
    reboot(tmp_path)
    assert await restarted() == ({"unknown SiteCheckRemoved ours"}, [None])
    how = {"clear": True} if release == "operator" else {"disabled": frozenset({"network", "site"})}
    assert await restarted(**how) == (set(), [release])
    assert (await restarted())[0] == set()


async def test_a_check_that_is_turned_off_has_not_passed(tmp_path):
    ledger = Ledger(StoredLedger(), node="n0", device="cpu")
    install(tmp_path, "a", "exit 2")
    install(tmp_path, "b", "echo OK")
    for off in ({"network"}, {"network", "site/a"}):
        probes = monitor(tmp_path, disabled=frozenset(off), state_dir=tmp_path)
        health = await probes.confirmed_sweep()
        ledger.take_probes(probes.outcomes, health.inventory, datetime.now(UTC))
    assert [one.cleared_by for one in ledger.entries] == ["disabled"]
    assert health.inventory.host.site_checks == ("b",)


async def test_a_check_that_hangs_delays_no_other(tmp_path):
    install(tmp_path, "slow", "sleep 300", timeout="60s")
    install(tmp_path, "quick", "test -e seen.flag && exit 2; touch seen.flag", interval="1s")
    async with aclosing(monitor(tmp_path).changes()) as changes:
        async for health in changes:
            if "fail SiteCheckFailed quick" in concerns(health):
                break
    assert "unknown SiteCheckUnknown slow" in concerns(health)
    assert left_behind(tmp_path) == []


@pytest.mark.parametrize(("in_job", "status"), [(True, "warn"), (False, "unknown")])
async def test_a_users_job_is_not_held_up_by_a_check_for_root(
    tmp_path, monkeypatch, in_job, status
):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    install(tmp_path, "bmc", "exit 2", needsRoot=True)
    health = await monitor(tmp_path, in_job=in_job).confirmed_sweep()
    assert concerns(health) == {f"{status} SiteCheckSkipped bmc"}


async def test_one_check_can_be_turned_off_and_a_category_is_no_probe(tmp_path):
    for name, run_as in [("a", "probe"), ("b", "probe"), ("c", "category")]:
        install(tmp_path, name, "exit 2", runAs=run_as)
    health = await monitor(tmp_path, disabled=frozenset({"network", "site/a"})).confirmed_sweep()
    assert concerns(health) == {"fail SiteCheckFailed b"}


async def test_noise_in_a_compared_metric_leaves_the_inventory_as_it_is(tmp_path):
    install(tmp_path, "x", "cat out.txt", metrics=[{"name": "gbps", "better": "higher"}])
    probes, values = monitor(tmp_path), []
    for value in (100, 101, 80):
        (tmp_path / "checks/out.txt").write_text(f"OK | gbps={value}")
        [reading] = (await probes.confirmed_sweep()).inventory.host.site_readings
        values.append(reading.value)
    assert values == [100, 100, 80]


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"command": "check-ours --all"}, "command: .*Write a list"),
        ({"command": ["check-our"]}, "command: .*'check-ours'"),
        ({"command": ["bin/absent"]}, "command: there is no file"),
        ({"command": ["x" * 4000]}, "command: "),
        ({"timeout": "5m"}, "timeout: .*runAs: category"),
        ({"timout": "5s"}, "timout: .*'timeout'"),
        ({"runAs": "category", "interval": "1m"}, "interval: "),
        ({"metrics": [{"name": "a", "min": 2, "max": 1}]}, r"metrics\[0\]: min"),
        ({"metrics": [{"name": "fan 1"}]}, r"metrics\[0\].name: .*label"),
    ],
)
def test_a_bad_definition_is_refused_at_start(tmp_path, fields, advice):
    install(tmp_path, "ours", "true", **fields)
    with pytest.raises(InputError, match=f"ours.yaml: {advice}"):
        monitor(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda program: program.chmod(0o644), r"chmod \+x"),
        (lambda program: program.chmod(0o777), "chmod o-w"),
        (lambda program: program.parent.chmod(0o1777), "chmod o-w .*checks$"),
        (lambda program: program.write_bytes(b"#!/bin/sh\r\ntrue\r\n"), "Windows line ends"),
        (lambda program: program.write_text("echo OK\n"), "no interpreter"),
        (lambda program: program.write_text("#!/no/perl\n"), "/no/perl"),
        (
            lambda program: (old := program.with_name("ours.yaml")).rename(old.with_suffix("")),
            "End",
        ),
    ],
)
def test_a_check_that_could_never_run_is_refused_at_start(tmp_path, spoil, advice):
    spoil(install(tmp_path, "ours", "true"))
    with pytest.raises(InputError, match=advice):
        monitor(tmp_path)


def test_a_configmaps_folder_is_open_to_all_and_is_accepted(tmp_path):
    install(tmp_path, "ours", "echo OK").parent.chmod(0o777)
    with closing(Host()) as host:
        host.shell(f"mount --bind -o ro {tmp_path} {tmp_path}")
        command = [*host.enter, *SEATRIAL, "check", "--device=cpu", f"--catalog={tmp_path}"]
        assert subprocess.run(command).returncode == 0
