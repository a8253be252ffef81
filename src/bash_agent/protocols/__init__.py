"""Serving other programs on stdio: editors by ACP, and agents by MCP. Only its commands load it."""
