"""The MCP server. `offer`, `caller` and `endpoint` do not import the SDK, which is slow."""
