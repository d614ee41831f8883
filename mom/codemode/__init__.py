"""Scripts that call tools, so that only their output enters the context; and MCP servers."""
