"""Offers the tools over MCP, through the official SDK."""

import inspect
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.types import CallToolResult, InputRequiredResult, TextContent, ToolAnnotations

from seatrial.client.connection import Connection
from seatrial.mcp_server.answers import LONGEST_TEXT, NOTICE, Json, as_text, marked
from seatrial.mcp_server.tools import Tools
from seatrial_common.errors import InputError, suggest

_INSTRUCTIONS = (
    "Seatrial tests a GPU cluster, and names the parts that are at fault. These tools only read: "
    "none starts a run or changes a node. Start with get_fleet_status. `devices` says what "
    "produced a result: one from `simulated` or `cpu` proves nothing about GPUs, so say so. An "
    f"answer with `complete: false` leaves out what its `cut` lists. {NOTICE}"
)
_READ_ONLY = ToolAnnotations(
    read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False
)


class _StrictServer(MCPServer[None]):
    """The SDK ignores an argument that it does not know, so a misspelt limit would open a gate."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], *others: Any, **more: Any
    ) -> CallToolResult | InputRequiredResult:
        tools = {tool.name: tool.input_schema["properties"] for tool in await self.list_tools()}
        if name not in tools:
            return _refusal(f"no tool is named {name!r:.80}. {suggest(name[:80], tools)}")
        for unknown in (one[:80] for one in arguments if one not in tools[name]):
            return _refusal(f"{unknown!r} is not an argument. {suggest(unknown, tools[name])}")
        try:
            return await super().call_tool(name, arguments, *others, **more)
        except UnexpectedToolError:
            raise
        except ToolError as error:
            # A list of bad arguments can be of any length.
            return _refusal(str(error))


def build_server(connection: Connection) -> MCPServer[None]:
    server = _StrictServer(
        "seatrial", instructions=_INSTRUCTIONS, version=version("seatrial"), log_level="WARNING"
    )
    for name, tool in inspect.getmembers(Tools(connection), inspect.ismethod):
        if not name.startswith("_"):
            server.add_tool(
                _answering(tool),
                description=inspect.getdoc(tool),
                annotations=_READ_ONLY,
                structured_output=False,
            )
    return server


def _answering(tool: Callable[..., Json]) -> Callable[..., CallToolResult]:
    """The SDK runs it in a thread, as the clients need."""

    @wraps(tool)
    def call(**arguments: Any) -> CallToolResult:
        try:
            answer = tool(**arguments)
        except InputError as error:
            return _refusal(str(error))
        text = TextContent(type="text", text=as_text(answer))
        return CallToolResult(content=[text], structured_content=answer)

    return call


def _refusal(why: str) -> CallToolResult:
    """It may quote a node's name, or a server."""
    text = f"There is no answer: {marked(why[:LONGEST_TEXT])} {NOTICE}"
    return CallToolResult(content=[TextContent(type="text", text=text)], is_error=True)
