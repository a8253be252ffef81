"""The editor's MCP servers, as further ones in the settings."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from acp import schema

from bash_agent.config.values import Config, McpServer
from bash_agent.ui.text import clipped, one_line


def _own_name(given: str, taken: dict[str, McpServer]) -> str:
    """Trust and grants go by name, so it is never that of another server, and is the same next time."""
    name = "-".join(["editor", *re.findall("[A-Za-z0-9]+", given)])
    is_exact = name == f"editor-{given}" and len(name) <= 32
    while name in taken or not is_exact:
        digest = hashlib.sha256(ascii((given, name)).encode()).hexdigest()[:6]
        name, is_exact = f"{name[:25].rstrip('-')}-{digest}", True
    return name


def _server(given: Any, cwd: str) -> McpServer:
    """Raises `ValueError`."""
    fields: dict[str, Any]
    if isinstance(given, schema.McpServerStdio):
        fields = {"command": given.command, "args": given.args, "cwd": cwd}
        env = {each.name: each.value for each in given.env}
    elif isinstance(given, schema.HttpMcpServer):
        fields, env = {"url": given.url, "headers": {each.name: each.value for each in given.headers}}, {}
    else:
        raise ValueError(f"its transport is {given.type}, and not stdio or http")
    Config.plain_values({"mcp_servers": {"any": fields}})
    return McpServer(**fields, env=env)


def with_servers(settings: Config, servers: Sequence[Any], cwd: str) -> tuple[Config, list[str]]:
    """Also a line for each one that is left out."""
    all_servers, lines = dict(settings.mcp_servers), []
    for given in servers:
        try:
            all_servers[_own_name(given.name, all_servers)] = _server(given, cwd)
        except ValueError as error:
            lines.append(f"The editor's MCP server {clipped(one_line(given.name), 60)} is left out: {error}.")
    return settings.model_copy(update={"mcp_servers": all_servers}), lines
