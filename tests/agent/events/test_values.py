"""The Helm values for NVSentinel, against our own events, specs and commands."""

import asyncio
import re
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml

from seatrial_aggregator.kube.job_objects.launch import JOB_LABEL
from seatrial_catalog.spec.cel import Expression
from tests.support.control_plane import MANIFESTS
from tests.support.simulated import ALL_REDUCE

VALUES = MANIFESTS / "nvsentinel"
OPT_OUTS = ("k8saas.nvidia.com/ManagedByNVSentinel", "nvsentinel.dgxc.nvidia.com/managed")


def values(name):
    return yaml.safe_load((VALUES / f"{name}.yaml").read_text())


def matches(ruleset, event, labels=()):
    fields = {"agent": event.agent, "isFatal": event.fatal, "checkName": event.check}
    given = {"event": fields, "node": {"metadata": {"labels": dict(labels)}}}
    rules = (Expression(rule["expression"], variables=given) for rule in ruleset["match"]["all"])
    return all(rule.holds(given) for rule in rules)


def validation_of(node):
    config = values("validation")["lifecycle-manager"]["config"]
    (retest,) = values("validation")["fault-quarantine"]["validation"]["ruleSets"]
    provider = config["providers"][config["tests"][retest["tests"][0]]["provider"]]
    template = config["templates"][provider["templateFile"]]
    resource = yaml.safe_load(re.sub(r"\{\{.*?\}\}", node, template))
    assert resource["apiVersion"] == f"{provider['apiGroup']}/{provider['version']}"
    return resource["spec"]


async def test_in_a_new_fleet_validation_waits_for_the_node_and_proves_what_one_node_can(site):
    node, *_ = await site.open(3, settle=600)
    await site.kill(node)
    run = asyncio.create_task(site.operator.certify(validation_of(node)))
    await site.clock.sleep(10)
    await site.reboot(node, training={2: 240})
    await site.connected()
    await site.in_time(run.done, step=30, most=600)
    report = run.result()
    assert (report.result, report.categories[-1].variant) == ("PASSED", "nccl-loopback")
    assert (await site.operator.nodes())[node].needs == (ALL_REDUCE,)


@pytest.mark.parametrize(
    ("tenants_leave", "ran"), [(True, "nccl-all-reduce"), (False, "nccl-loopback")]
)
async def test_in_a_busy_fleet_validation_waits_a_while_for_a_partner(site, tenants_leave, ran):
    node, *peers = await site.open(4)
    await site.certify(ALL_REDUCE, nodes=peers)
    tenants = [await site.plant(f"tenant:node={peer}") for peer in peers]
    while not all(one.busy for name, one in (await site.operator.nodes()).items() if name != node):
        await site.clock.sleep(1)
    run = asyncio.create_task(site.operator.certify(validation_of(node)))
    await site.clock.sleep(10)
    assert not run.done()
    for tenant in tenants if tenants_leave else ():
        await site.repair(tenant)
    await site.in_time(run.done, most=720)
    assert (run.result().result, run.result().categories[-1].variant) == ("PASSED", ran)


def test_the_network_policy_admits_a_jobs_pods_to_each_other():
    policy = values("jobs-policy")["spec"]
    ours = {"matchExpressions": [{"key": JOB_LABEL, "operator": "Exists"}]}
    assert (policy["podSelector"], policy["ingress"]) == (ours, [{"from": [{"podSelector": ours}]}])


async def test_the_rulesets_match_our_faults_and_the_validation_test_certifies(site, receiver):
    node, *peers = await site.open(4)
    await site.certify(ALL_REDUCE, nodes=peers)
    await site.plant(f"xid:node={node},xid=79")
    await site.until(receiver.quarantined)
    (fault,) = (event for event in receiver.events if event.fatal)
    (cordon,) = values("quarantine")["fault-quarantine"]["ruleSets"]
    assert matches(cordon, fault)
    assert not any(matches(cordon, fault, {label: "false"}) for label in OPT_OUTS)
    assert matches(cordon, fault, dict.fromkeys(OPT_OUTS, "true"))
    assert not matches(cordon, receiver.events[0])

    (retest,) = values("validation")["fault-quarantine"]["validation"]["ruleSets"]
    assert matches(retest, fault)
    assert (await site.operator.certify(validation_of(node))).result == "FAILED"
    await site.reboot(node)
    await site.connected()
    report = await site.operator.certify(validation_of(node))
    assert (report.result, report.verdict.passed) == ("PASSED", (node,))
    await site.until(lambda: not receiver.quarantined())


def test_the_preflight_image_is_this_releases():
    (container,) = values("preflight")["preflight"]["initContainers"]
    assert container["image"]["tag"] == version("seatrial")


@pytest.fixture
def add(tmp_path):
    def run(current, *names):
        (tmp_path / "current.yaml").write_text(current)
        files = [tmp_path / "current.yaml", *(VALUES / f"{name}.yaml" for name in names)]
        command = [sys.executable, VALUES / "add-values.py", *files]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_adding_our_values_keeps_nvsentinels_lists_however_often_it_is_done(add):
    current = """
        fault-quarantine: {ruleSets: [{name: theirs}], validation: {ruleSets: []}}
        lifecycle-manager: {config: {newNodeValidation: {newNodeTests: [dcgm]}}}
        preflight: {initContainers: [{name: theirs}]}
    """
    once = add(current, "quarantine", "validation", "preflight").stdout
    assert add(once, "quarantine", "validation", "preflight").stdout == once
    merged = yaml.safe_load(once)
    names = [ruleset["name"] for ruleset in merged["fault-quarantine"]["ruleSets"]]
    assert names == ["theirs", "Seatrial faults"]
    new_nodes = merged["lifecycle-manager"]["config"]["newNodeValidation"]
    assert new_nodes["newNodeTests"] == ["dcgm", "seatrial"]

    refused = add("global: {}", "quarantine")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "no list at fault-quarantine.ruleSets" in refused.stderr
