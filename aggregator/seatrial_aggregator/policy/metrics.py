"""The policy, for Prometheus."""

from seatrial_aggregator.metrics.exposition import gauge
from seatrial_aggregator.policy.loop import PolicyLoop


def of_policy(policy: PolicyLoop | None) -> str:
    blocked, waiting = (policy.is_blocked, policy.waiting) if policy else (False, 0)
    gauges = (
        ("blocked", "Whether the policy's file is bad, or its runs are refused.", blocked),
        ("waiting_nodes", "Nodes that are due for a run of the policy.", waiting),
    )
    return "".join(gauge(f"policy_{name}", meaning, "", [((), n)]) for name, meaning, n in gauges)
