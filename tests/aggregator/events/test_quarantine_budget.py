from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.events.quarantine_budget import (
    VERDICT,
    WINDOW_SECONDS,
    Claim,
    QuarantineBudget,
)

T0 = 1e9
LATER = T0 + 2 * WINDOW_SECONDS


def fail(hold, nodes, cause, at=T0):
    """They are all counted first, as a run's verdicts are. Returns those admitted."""
    for node in nodes:
        hold.note(node, {**hold.failing.get(node, {}), cause: Claim(cause, at)})
    return [node for node in nodes if hold.admits(node, cause, at)]


def test_a_run_that_fails_too_many_stays_held_and_holds_nothing_else():
    hold, strict = QuarantineBudget(fleet_size=64), [f"n{n}" for n in range(13)]
    assert not fail(hold, strict, VERDICT)
    assert fail(hold, ["x", "n0"], "Xid79") == ["x", "n0"]
    assert not any(hold.admits(node, VERDICT, LATER) for node in strict)
    assert fail(hold, ["y"], VERDICT, LATER) == ["y"]
    assert hold.waiting == set(strict[1:])


def test_in_a_small_fleet_a_node_that_awaits_repair_does_not_hold_the_rest():
    hold = QuarantineBudget(fleet_size=5)
    assert fail(hold, ["a"], "Xid79")
    assert fail(hold, ["b"], "PortDown")
    assert not fail(hold, ["c"], "EccUncorrected"), "two shares in one window are the most"
    assert hold.admits("c", "EccUncorrected", LATER)
    assert fail(hold, ["d"], "Xid79", LATER)


def test_verdicts_never_take_much_more_than_half_the_fleet_however_slowly_they_come():
    hold = QuarantineBudget(fleet_size=10)
    admitted = [fail(hold, [str(day)], VERDICT, T0 + day * 86400) for day in range(9)]
    assert sum(map(len, admitted)) == 6
    assert fail(hold, ["9"], "Xid79", T0 + 10 * 86400)


@given(st.integers(1, 30), st.lists(st.tuples(st.integers(0, 29), st.booleans()), max_size=200))
def test_one_cause_never_takes_more_than_its_share_nor_is_held_within_it(size, changes):
    hold, failing, limit = QuarantineBudget(fleet_size=size), set(), max(1, size // 5)
    nodes = list(map(str, range(size)))
    for number, fails in changes:
        node = nodes[number % size]
        failing = failing | {node} if fails else failing - {node}
        hold.note(node, {"k": Claim("Xid79", T0)} if fails else {})
        admitted = {one for one in failing if hold.admits(one, "k", T0)}
        assert len(admitted | hold.allowances(nodes, T0)) == limit
        assert admitted | hold.waiting == failing
        assert not hold.waiting or len(failing) > limit
