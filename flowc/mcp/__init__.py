"""Tools from an MCP server."""

from flowc.mcp.server import MCPServer
from flowc.mcp.tools import MCPToolError

__all__ = ["MCPServer", "MCPToolError"]
