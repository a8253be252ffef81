"""Tools from the user's MCP servers. Imported only if the config names one."""
