"""Site checks as probes: real programs, under the real supervisor."""

import subprocess
import time
from contextlib import aclosing, suppress
from datetime import UTC, datetime

import psutil
import pytest

from seatrial_agent.events.ledger import Ledger, StoredLedger
from seatrial_agent.probes.monitor import open_monitor
from seatrial_agent.probes.settings import ProbeSettings
from seatrial_common.errors import InputError
from tests.support.command import SEATRIAL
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
