import pytest

from seatrial_aggregator.fleet.scheduler import Maintenance
from seatrial_aggregator.kube.cluster.objects import maintenance_of
from seatrial_catalog.spec.certification import Taint

UPGRADE, SENTINEL = "nvidia.com/gpu-driver-upgrade-state", "dgxc.nvidia.com/nvsentinel-state"


@pytest.mark.parametrize(
    ("label", "value", "expected"),
    [
        (UPGRADE, "upgrade-required", None),
        (UPGRADE, "cordon-required", Maintenance.DRIVER_UPGRADE),
        (UPGRADE, "a-state-of-a-later-release", Maintenance.DRIVER_UPGRADE),
        (UPGRADE, "upgrade-done", None),
        (UPGRADE, "upgrade-failed", None),
        ("nvidia.com/ofed-driver-upgrade-state", "drain-required", Maintenance.DRIVER_UPGRADE),
        ("nvidia.com/gpu.deploy.client", "true", None),
        ("nvidia.com/gpu.deploy.client", "paused-for-driver-upgrade", Maintenance.DRIVER_RELEASED),
        ("nvidia.com/mig.config.state", "pending", Maintenance.MIG_CHANGE),
        ("nvidia.com/mig.config.state", "success", None),
        (SENTINEL, "quarantined", None),
        (SENTINEL, "draining", Maintenance.DRAIN),
        (SENTINEL, "remediating", Maintenance.REMEDIATION),
        (SENTINEL, "remediation-succeeded", None),
    ],
)
def test_only_work_that_is_under_way_is_maintenance(label, value, expected):
    assert maintenance_of({label: value}, []) is expected


@pytest.mark.parametrize(
    ("key", "expected"),
    [("node.kubernetes.io/unschedulable", None), ("karpenter.sh/disrupted", Maintenance.DRAIN)],
)
def test_a_scale_down_is_a_drain_and_a_cordon_is_not(key, expected):
    assert maintenance_of({}, [Taint(key=key, effect="NoSchedule")]) is expected
