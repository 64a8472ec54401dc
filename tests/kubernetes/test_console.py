"""The console with only a kubeconfig, and only the right to read."""

from tests.kubernetes import racks
from tests.support.cluster import wait_for
from tests.support.console import fetch, start_console
from tests.support.control_plane import NAMESPACE

serving, site, plant = racks.serving, racks.site, racks.plant


def test_a_viewer_sees_the_fleet_and_its_runs_and_when_the_aggregator_stops(site, plant):
    plane = site.plane
    plane.kubectl("create", "serviceaccount", "watcher", "-n", "default")
    for namespace in ("default", NAMESPACE):
        role = ("--clusterrole=seatrial-viewer", "--serviceaccount=default:watcher")
        plane.kubectl("create", "rolebinding", "watcher", "-n", namespace, *role)
    plant("slow-nic:node=gpu-0006,nic=3")
    site.certify("watched")
    site.ended("watched")
    kubeconfig = plane.kubeconfig_for("watcher", "default")
    viewer, _ = start_console(site, "--kubeconfig", kubeconfig, name="viewer")
    admin, _ = start_console(site, name="admin")

    def shown(url, text):
        return wait_for(lambda: text in (page := fetch(url)[2]) and page, f"{text} at {url}")

    assert str(kubeconfig) in shown(f"{viewer}faults", 'id="take-out"')
    shown(f"{viewer}runs", "runs/watched/report")
    shown(f"{viewer}runs/watched/report", "SIM-gpu-0006-nic3")
    assert "<circle" not in shown(f"{viewer}nodes/gpu-0006", "ConfigMaps")
    assert "<circle" in shown(f"{admin}nodes/gpu-0006", "SIM-gpu-0006-nic7")
    site.stop("aggregator")
    shown(viewer, 'class="contact-lost"')
