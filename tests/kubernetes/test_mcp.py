"""The MCP server with a kubeconfig alone."""

import asyncio

from mcp import Client

from seatrial.client.connection import Connection
from seatrial.mcp_server.server import build_server
from tests.kubernetes import racks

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
