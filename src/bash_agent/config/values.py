"""The settings' types, defaults and limits."""

# ruff: noqa: RUF012 (a default is replaced, never changed)

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from bash_agent.config.checks import (
    DECODED,
    LISTED,
    Count,
    FieldName,
    Key,
    ModelName,
    Name,
    Regex,
    Seconds,
    ServerName,
    ServerUrl,
    Target,
    Url,
    Word,
    Words,
    within,
)
from bash_agent.config.table import Rule, Table

ENV_PREFIX = "BASH_AGENT_"
MCP_PREFIX = "mcp__"
VENDOR_VARIABLES = ("NVIDIA_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL")
Mode = Literal["ask", "reads", "safe", "auto", "all"]
"""From the strictest."""


class ModelOptions(Table):
    model: ModelName = "nemotron"
    base_url: Url | None = None
    api_key: Key | None = None
    api_key_env: str | None = None
    """The variable that holds the key, so that the config need not."""
    temperature: Annotated[float, within(0, 2)] | None = None
    top_p: Annotated[float, within(0, 1, inclusive=False)] | None = None
    thinking: bool | None = None
    context_window: Annotated[int, within(512)] | None = None
    max_tokens: Count | None = None
    api: Literal["chat", "responses"] | None = None
    tool_calls: Literal["native", "text", "fenced", "single"] = "native"
    request_timeout: Seconds = 120


class CustomTool(Table):
    description: str
    command: str
    parameters: dict[Name, str] = {}
    """Name to description."""


class McpServer(Table):
    command: Word | None = None
    args: list[Word] = []
    env: dict[FieldName, Word] = {}
    cwd: Word = "~"
    """Not the project, whose files `npx` or `python -m` would run in place of the server's."""
    url: ServerUrl | None = None
    headers: dict[FieldName, Key] = {}
    tools: Words | None = None
    timeout: Seconds | None = None
    start_timeout: Seconds = 15


def _reachable(server: McpServer) -> McpServer:
    if bool(server.command) == bool(server.url):
        raise ValueError("give either command or url")
    if (server.args or server.env) if server.url else server.headers:
        raise ValueError("args and env go with command, and headers with url")
    return server


REACHABLE = Rule(after=_reachable)


class Config(ModelOptions):
    """What the program reads its settings from. The public `Settings` is one."""

    version: Literal[1] = 1
    profile: str | None = None
    profiles: Annotated[dict[str, ModelOptions], DECODED] = {}
    vendor_variables: Annotated[dict[str, str], DECODED] = {}
    """`VENDOR_VARIABLES` found outside the environment."""

    approve: Mode = "ask"
    trust: Words = []
    allow: Words = []
    allowlist: Words | None = None
    deny: Words = []
    strict: bool = False
    injection_regex: Regex = "[`$]"
    reveal: Words = []
    sandbox: bool = False

    workspace: Path | None = None
    target: Target = "local"
    timeout: Seconds | None = None
    aliases: bool = False
    preview: bool = True
    preview_seconds: Seconds = 2
    undo: bool = True
    undo_megabytes: Count = 1000
    undo_days: Count = 14

    resume: str | None = None
    no_save: bool = False
    max_steps: Count = 30
    loop: Literal["agent", "graph", "plain"] = "agent"
    tools: Annotated[list[Literal["files", "ops", "calc"]], LISTED] = []
    custom_tools: Annotated[dict[Name, CustomTool], DECODED] = {}
    mcp_servers: Annotated[dict[ServerName, Annotated[McpServer, REACHABLE]], DECODED] = {}
    show_reasoning: bool = False
    verbose: bool = False

    def vendor(self, variable: str) -> str | None:
        return (os.environ.get(variable) or self.vendor_variables.get(variable) or "").strip() or None

    def secrets(self) -> set[str]:
        """Every key that the agent might send."""
        keys = {self.vendor("NVIDIA_API_KEY"), self.vendor("OPENAI_API_KEY")}
        keys |= {value for name, value in self.vendor_variables.items() if name.endswith("_KEY")}
        for options in (self, *self.profiles.values()):
            keys |= {options.api_key, os.environ.get(options.api_key_env or "", "").strip()}
        return {key for key in keys if key}

    def server_secrets(self) -> Iterator[dict[str, str]]:
        """What the MCP servers are given, by variable or header."""
        for server in self.mcp_servers.values():
            yield server.env
            # Without the scheme, as in "Bearer TOKEN".
            yield {name: value.rpartition(" ")[2] for name, value in server.headers.items()}

    def for_one_run(self) -> Self:
        """With `no_save`, undo data ends with the process, so a single run could never use it."""
        return self.model_copy(update={"undo": self.undo and not self.no_save})

    def with_profile(self, name: str) -> Self:
        """A profile replaces all the model options, so that a key never follows to another server."""
        return self.model_copy(update={**self.profiles[name].pick(*ModelOptions.kinds()), "profile": name})
