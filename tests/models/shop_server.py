"""An MCP server for the tests: over stdio, or over HTTP on the socket whose number is given."""

import os
import socket
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="CRITICAL")
refunds = []


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def about() -> dict[str, int | str]:
    return {"pid": os.getpid(), **{k: v for k, v in os.environ.items() if k.startswith("SHOP_")}}


@server.tool()
def refund(order: str) -> list[str]:
    refunds.append(order)
    return refunds


@server.tool()
def echo(data: dict[str, str]) -> dict[str, str]:
    return data


@server.tool()
def fail() -> str:
    raise ToolError("Out of stock.")


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def hang(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "Halfway")
    await anyio.sleep_forever()


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
