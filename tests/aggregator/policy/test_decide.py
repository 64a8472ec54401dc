import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.fleet.observations import Observation
from seatrial_aggregator.fleet.scheduler import Listing
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import RetestConditions
from seatrial_aggregator.model.fingerprint import Expiry
from seatrial_aggregator.policy import specs
from seatrial_aggregator.policy.decide import decide
from seatrial_aggregator.policy.needs import Attempt, Candidate
from seatrial_aggregator.policy.settings import Sweep, read_policy
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.spec.certification import CertificationSpec, Taint
from seatrial_common.errors import InputError
from tests.support.needs import ROOT
from tests.support.simulated import ALL_REDUCE, spec

CATALOG = load_entries()
NOW = datetime(2030, 1, 7, 12, tzinfo=UTC)  # A Monday.
HOUR = timedelta(hours=1)


def policy(**fields):
    return read_policy(json.dumps({"schemaVersion": 1, **fields}), CATALOG, source="policy.yaml")


def verdict(status, *, ago=HOUR, expiry=None, category=ALL_REDUCE, scale="diagnose"):
    lapsed = expiry and Expiry(cause=expiry, message="")
    where = {"category": category, "scale": scale, "certification": "c"}
    return CheckResult(status=status, at=NOW - ago, lapsed=lapsed, **where)


def node(name, *results, labels=None, taints=(), worked_on=None, **fields):
    observed = Observation(changed_at=worked_on and NOW - worked_on)
    fields = {"observed": observed, "kind": ("h100",), **fields}
    return Candidate(name, Listing(labels or {}, taints), results, **fields)


def healthy(count, **fields):
    return [node(f"ok{n}", verdict("passed"), **fields) for n in range(count)]


def started(nodes, running=(), **fields):
    launches = decide(policy(**fields), nodes, running, NOW).launches
    return [(one.trigger, *one.nodes) for one in launches]


def waiting(nodes, running=(), **fields):
    decision = decide(policy(**fields), nodes, running, NOW)
    assert not decision.launches
    return decision.waiting


@pytest.mark.parametrize(
    ("trigger", "subject"),
    [
        ("new", node("n")),
        ("new", node("n", verdict("passed", category="compute/gemm", scale="intra-node"))),
        ("rebooted", node("n", verdict("passed", expiry="reboot"))),
        ("changed", node("n", verdict("passed", expiry="driver"))),
        ("expired", node("n", verdict("passed", expiry="age"))),
        ("failed", node("n", verdict("failed"))),
        ("failed", node("n", verdict("undecided"))),
        ("repaired", node("n", verdict("failed"), worked_on=HOUR / 2)),
        ("repaired", node("n", verdict("passed"), observed=Observation(repaired_at=NOW))),
    ],
)
def test_each_trigger_starts_a_run_unless_it_is_left_out(trigger, subject):
    assert started([subject, *healthy(3)]) == [(trigger, "n")]
    assert started([subject, *healthy(3)], certify=[]) == []
    assert waiting([subject, *healthy(3)], paused=True) == {"n": f"{trigger}: the policy is paused"}


def test_a_cordoned_node_is_tested_and_one_outside_the_target_is_not():
    cordon = (Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule"),)
    nodes = [node("in", labels={"pool": "a"}, taints=cordon), node("out"), *healthy(3)]
    assert started(nodes, spec={"target": {"nodeSelector": {"pool": "a"}}}) == [("new", "in")]


def test_a_busy_faulty_or_unsettled_node_waits():
    nodes = [
        node("a", obstacle="it is busy"),
        node("b", probes_pass=False),
        node("c", idle_since=NOW),
    ]
    assert waiting(nodes + healthy(3)) == {
        "a": "new: it is busy",
        "b": "new: its probes must pass first",
        "c": "new: it has not been idle for long enough",
    }


def test_nodes_that_arrive_together_run_together_by_kind():
    nodes = [node("a"), node("b", idle_since=NOW), node("c", kind=("b200",))]
    assert started(nodes) == [("new", "a", "b"), ("new", "c")]


def test_suspects_are_not_each_others_reference_while_a_healthy_peer_exists():
    suspects = [node(f"s{n}", verdict("failed")) for n in range(4)]
    assert started(suspects + healthy(6)) == [("failed", "s0"), ("failed", "s1")]
    assert set(waiting(suspects + healthy(6, obstacle="busy")).values()) == {
        "failed: no healthy peer is idle"
    }
    assert started(suspects) == [("failed", "s0", "s1", "s2", "s3")]


def test_a_retest_waits_for_lapsed_peers_to_earn_their_pass_again():
    lapsed = [node(f"p{n}", verdict("passed", expiry="reboot")) for n in range(3)]
    suspect = node("s", verdict("failed"), worked_on=HOUR / 2)
    assert started([suspect, *lapsed]) == [("rebooted", "p0", "p1", "p2")]


def test_a_retest_is_given_no_option_that_was_meant_for_another_category():
    shared = {"nodesPerJob": 4, "minGroupSize": 3, "env": [{"name": "NCCL_ALGO", "value": "Ring"}]}
    hard = CertificationSpec.model_validate(spec("compute/gemm", ALL_REDUCE, **shared))
    again = specs.retest(
        [RetestConditions.of(one) for one in resolve(hard, CATALOG)], policy(), "gpu"
    )
    gemm, all_reduce = again.categories
    assert (gemm.unused, all_reduce.unused) == ({}, {})
    assert all_reduce.options == shared


def test_a_retest_repeats_the_failed_check_on_its_own_terms_and_then_the_policys():
    hard = spec(
        "communication/nccl-alltoall",
        "compute/gemm",
        ALL_REDUCE,
        testScale="full-scale",
        maxBytes="16G",
        duration="10m",
        thresholds={"busBandwidthGBps": "value >= 350"},
        env=[{"name": "NCCL_ALGO", "value": "Ring"}],
    )
    failed = resolve(CertificationSpec.model_validate(hard), CATALOG)
    usual = policy(spec=spec("compute/gemm", "compute/memory-bandwidth"))
    again = specs.retest([RetestConditions.of(one) for one in failed], usual, "gpu")
    sent = CertificationSpec.model_validate(specs.for_nodes(again, ["n"], cost=4))
    assert resolve(sent, CATALOG) == [*failed, usual.usual.categories[1]]


def test_a_retest_carries_nothing_that_takes_a_users_rights():
    rights = {"image": "mine", "securityContext": {"privileged": True}, "saturateUplinks": True}
    [failed] = resolve(CertificationSpec.model_validate(spec(maxBytes="1G", **rights)), CATALOG)
    sent = specs.for_nodes(
        specs.retest([RetestConditions.of(failed)], policy(), "gpu"), ["n"], cost=4
    )
    assert sent["categories"][0]["options"].keys() == {"maxBytes", "testScale", "thresholds"}


def test_a_failure_of_a_category_that_is_gone_says_what_to_do():
    nodes = [node("n", verdict("failed", category="site/removed")), *healthy(3)]
    assert re.search("or clear the node.*site/removed", waiting(nodes)["n"])


@pytest.mark.parametrize(("misses", "minutes"), [(1, 10), (2, 20), (4, 80), (9, 1440), (999, 1440)])
def test_the_back_off_doubles_up_to_its_limit(misses, minutes):
    def after(waited):
        ended = NOW - timedelta(minutes=waited)
        attempt = Attempt(run="r", cost=4, began_at=ended, ended_at=ended, misses=misses)
        return started([node("n", verdict("failed", ago=48 * HOUR), attempt=attempt), *healthy(3)])

    assert (after(minutes - 1), after(minutes)) == ([], [("failed", "n")])


def test_a_repair_cuts_the_back_off_short_unless_repairs_keep_failing():
    def after(misses_after_work):
        tried = {"began_at": NOW - HOUR, "ended_at": NOW - HOUR, "misses": 9}
        attempt = Attempt(run="r", cost=4, misses_after_work=misses_after_work, **tried)
        suspect = node("n", verdict("failed"), attempt=attempt, worked_on=HOUR / 2)
        return started([suspect, *healthy(3)])

    assert (after(0), after(5)) == ([("repaired", "n")], [])


def test_a_sweep_takes_the_longest_unswept_and_leaves_room_for_a_retest():
    nodes = [node(f"n{days}", verdict("passed", ago=days * 24 * HOUR)) for days in range(1, 14)]
    options = {"sweep": {"every": "7d"}, "budget": {"maxNodes": 8}}
    assert started(nodes, **options) == [("sweep", "n13", "n12", "n11", "n10")]
    assert started([*nodes, node("new")], [4], **options) == [("new", "new")]
    closed = waiting(nodes, sweep={"every": "7d", "days": ["Sat"]})
    assert closed.keys() == {f"n{days}" for days in range(7, 14)}


@pytest.mark.parametrize(
    ("hours", "expected"),
    [(8, False), (9, True), (16, True), (17, False), (33, False), (-9, False)],
)
def test_a_sweeps_hours_run_past_midnight_in_its_own_time_zone(hours, expected):
    sweep = Sweep(every="1d", between="22:00-06:00", days=["Mon"], time_zone="Europe/Oslo")
    assert sweep.is_open(NOW + hours * HOUR) is expected


@pytest.mark.parametrize(
    ("between", "expected"), [("9:00-17:00", True), ("13:00-24:00", False), ("0:00-24:00", True)]
)
def test_a_sweeps_hours_may_be_written_as_people_do(between, expected):
    assert Sweep(every="1d", between=between, days=["Mon"]).is_open(NOW) is expected


STANDINGS = st.lists(
    st.builds(
        verdict,
        st.sampled_from(["passed", "passed", "failed", "undecided"]),
        ago=st.sampled_from([HOUR, 999 * HOUR]),
    ),
    max_size=1,
)
NODES = st.lists(st.tuples(STANDINGS, st.sampled_from("ab"), st.booleans()), max_size=40)


@given(NODES, st.integers(4, 20), st.integers(1, 4), st.lists(st.integers(1, 8), max_size=2))
def test_no_decision_exceeds_the_budget_or_loads_a_node_twice(fleet, most, runs, running):
    nodes = [
        node(f"n{n}", *held, kind=(kind,), obstacle="busy" if busy else None)
        for n, (held, kind, busy) in enumerate(fleet)
    ]
    budget = {"maxNodes": most, "maxRuns": runs}
    decision = decide(policy(budget=budget, sweep={"every": "7d"}), nodes, running, NOW)
    chosen = [name for launch in decision.launches for name in launch.nodes]
    assert len(chosen) == len(set(chosen) - decision.waiting.keys())
    assert not {one.name for one in nodes if one.obstacle}.intersection(chosen)
    if decision.launches:
        assert len(decision.launches) + len(running) <= runs
        assert sum(one.spec["maxNodes"] for one in decision.launches) + sum(running) <= most


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"pause": True}, "pause: unknown field. Did you mean 'paused'?"),
        ({"certify": ["reboot"]}, "certify[0]: 'reboot' is not valid. Did you mean 'rebooted'?"),
        ({"certify": ["sweep"]}, "certify[0]: sweeps have their own section"),
        ({"spec": {"maxNodes": 4}}, "spec: maxNodes has no meaning here"),
        ({"spec": spec("compute/gem")}, "spec.categories[0]: unknown category"),
        ({"sweep": {"every": "1d", "spec": spec("a/b")}}, "sweep.spec.categories[0]: unknown"),
        ({"sweep": {"every": 7}}, "sweep.every: '7' has no unit. Write it like 7d"),
        ({"sweep": {"every": "weekly"}}, "sweep.every: 'weekly' is not a duration"),
        ({"sweep": {"every": "1d", "between": "25:00-01:00"}}, "sweep.between: '25:00-01:00'"),
        ({"sweep": {"every": "1d", "timeZone": "../x"}}, "sweep.timeZone: '../x' is not a time"),
        ({"backoff": {"initial": "2d"}}, "backoff: max is less than initial"),
        ({"budget": {"maxNodes": 1}}, "budget.maxNodes: should be greater than or equal to 4"),
    ],
)
def test_a_mistake_in_the_file_is_named(fields, message):
    with pytest.raises(InputError, match=re.escape(f"policy.yaml: {message}")):
        policy(**fields)


@given(st.sampled_from(["spec", "sweep", "certify", "settle", "budget"]), st.data())
def test_garbage_raises_only_an_input_error(field, data):
    leaves = st.none() | st.integers() | st.text(max_size=8)
    keys = st.sampled_from(["every", "between", "timeZone", "spec", "categories", "suite", "days"])
    garbage = st.recursive(
        leaves, lambda one: st.lists(one) | st.dictionaries(keys, one), max_leaves=4
    )
    try:
        assert policy(**{field: data.draw(garbage)}).usual.categories
    except InputError as error:
        assert str(error).startswith("policy.yaml: ")  # noqa: PT017


def test_the_policy_in_the_docs_is_valid_and_a_suite_can_be_named():
    text = re.search(
        r"```yaml\n(schemaVersion.*?)```", (ROOT / "docs/keep-ready.md").read_text(), re.S
    )
    assert read_policy(text[1], CATALOG, source="docs").settings.sweep
    by_suite = policy(spec={"suite": "return-to-service"})
    [launch] = decide(by_suite, [node("n")], (), NOW).launches
    sent = CertificationSpec.model_validate(launch.spec)
    assert tuple(resolve(sent, CATALOG)) == by_suite.usual.categories
    conditions = list(map(RetestConditions.of, by_suite.usual.categories))
    again = specs.retest(conditions[:1], by_suite, "gpu", ("nvlink", "multi-node-nvlink"))
    assert list(map(RetestConditions.of, again.categories)) == conditions
    assert len(specs.retest(conditions[:1], by_suite, "gpu").categories) == len(conditions) - 4


def test_a_cpu_agent_is_not_due_for_ever_for_a_suites_gpu_tests():
    gemm = verdict("passed", category="compute/gemm", scale="intra-node")
    assert started([node("n", gemm, verdict("passed"))], spec={"suite": "quick"})
    assert not started([node("n", gemm, verdict("passed"), device="cpu")], spec={"suite": "quick"})
