"""An MCP server for the tests: over stdio, or over HTTP on the socket whose number is given."""

import os
import socket
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")
refunds, shipped = [], []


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
def echo(data: dict[str, str | list[str]]) -> dict[str, str | list[str]]:
    return data


@server.tool()
def fail() -> str:
    raise ToolError("Out of stock.")


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
def pay(order: str, amount: int = 500, note: str = None) -> str:  # noqa: RUF013
    return f"{amount} for {order}"


@server.tool()
async def ship(order: str, ctx: Context) -> str:
    """It has its effect at once, and ends when a file of the order's name exists."""
    shipped.append(ctx.request_context.meta["flowc/idempotency-key"])
    await ctx.report_progress(1, 2, f"Signed in with {os.environ.get('SHOP_KEY')}")
    while not await anyio.Path(order).exists():
        await anyio.sleep(0.01)
    return "shipped"


@server.tool()
def shipments() -> list[str]:
    return shipped


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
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
