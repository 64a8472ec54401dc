"""The console and the MCP server, with only a kubeconfig."""

import asyncio

from mcp import Client

from seatrial.client.connection import Connection
from seatrial.mcp_server.server import build_server
from tests.kubernetes import racks
from tests.support.cluster import wait_for
from tests.support.console import fetch, start_console
from tests.support.control_plane import NAMESPACE

serving, site, plant = racks.serving, racks.site, racks.plant


def test_the_tools_answer_through_the_api_server(site, plant):
    plant("slow-nic:node=gpu-0006,nic=3")
    site.certify("nic")
    site.ended("nic")
    site.await_node("gpu-0006", "readiness", "not-ready")

    async def ask():
        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result.content
            return result.structured_content

        async with Client(build_server(Connection(kubeconfig=site.plane.kubeconfig))) as client:
            [failed] = (await call("list_failed_nodes", name="nic"))["failedNodes"]
            assert (failed["name"], failed["components"]) == ("gpu-0006", ["mlx5_3"])
            assert (await call("list_certifications"))["certifications"][0]["name"] == "nic"
            assert (await call("get_fleet_status", since="1h"))["notReady"] == 1
            assert (await call("get_node_evidence", node="gpu-0006"))["history"]
            assert (await call("check_gate", nodes="gpu-[0005-0008]"))["result"] == "FAILED"
            elsewhere = {"name": "nic", "namespace": "kube-public"}
            assert (await client.call_tool("get_certification_status", elsewhere)).is_error

    asyncio.run(ask())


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
