"""An MCP server on the official SDK: over stdio, or over HTTP on the listening socket that it is handed."""

import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sums", instructions="Never add by hand.")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "")


@server.tool()
async def learn(context: Context) -> str:
    server.add_tool(lambda a: -int(a), name="negate")
    await context.notify_tools_changed()
    return "learned"


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
