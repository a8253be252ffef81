"""`${NAME}` and `${NAME:-default}` in the config file's MCP servers."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from bash_agent.errors import UsageError

_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")


def with_variables(
    saved: dict[str, Any], check: Callable[[Mapping[str, Any]], dict[str, Any]]
) -> dict[str, Any]:
    """The file's settings, through `check`. A variable that is unset or unfit costs only its server."""
    if not isinstance(written := saved.get("mcp_servers"), dict):
        return check(saved)
    servers, left_out = {}, {}
    variables: dict[str, str] = {}
    for name, table in written.items():
        used: dict[str, str | None] = {}
        servers[name] = _expanded(table, used) if isinstance(table, dict) else table
        variables |= {key: value for key, value in used.items() if value}
        if unset := [key for key, value in used.items() if value is None]:
            left_out[name] = f"set the variable {', '.join(unset)}, or write $${{{unset[0]}}} to pass that on"
        elif used:
            try:
                check({"mcp_servers": {name: servers[name]}})
            except UsageError as error:
                problem = str(error).partition(f"mcp_servers.{name}")[2].strip(".:] ") or str(error)
                left_out[name] = f"with {', '.join(used)} filled in, {problem}"
    usable = {name: table for name, table in servers.items() if name not in left_out}
    return check(saved | {"mcp_servers": usable, "mcp_left_out": left_out, "mcp_variables": variables})


def _expanded(table: dict[str, Any], used: dict[str, str | None]) -> dict[str, Any]:
    """`used` gets each variable's value, or None if it has neither that nor a default."""

    def expand(text: Any, is_for_server: Callable[[str], bool] = lambda _name: False) -> Any:
        def value_of(found: re.Match[str]) -> str:
            escape, name, default = found.groups()
            if escape or is_for_server(name):
                return found[0].removeprefix(escape)
            if not (value := os.environ.get(name)) and default is not None:
                return str(default)
            used[name] = value
            return value or ""

        return _REFERENCE.sub(value_of, text) if isinstance(text, str) else text

    def expand_argument(before: Any, text: Any) -> Any:
        """A shell, or a program such as mcp-remote, expands variables of its own."""
        is_script = os.path.basename(str(new.get("command"))) in _SHELLS and re.fullmatch(
            r"-\w*c", str(before)
        )
        return expand(text, lambda name: name in own or bool(is_script and name not in os.environ))

    new = table | {key: expand(table[key]) for key in ("command", "cwd", "url") if key in table}
    for key in ("env", "headers"):
        if isinstance(table.get(key), dict):
            new[key] = {name: expand(value) for name, value in table[key].items()}
    env = table["env"] if isinstance(table.get("env"), dict) else {}
    own = {name for name, value in env.items() if not re.search(rf"\$\{{{re.escape(name)}\b", str(value))}
    if isinstance(args := table.get("args"), list):
        new["args"] = [*map(expand_argument, ["", *args], args)]
    return new
