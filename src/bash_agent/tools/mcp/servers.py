"""The configured servers: starting them, calling them and ending them."""

import json
import re
import threading
import time
from collections.abc import Collection, Iterator
from concurrent import futures
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, zip_longest
from typing import Any

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.config.values import MCP_PREFIX, Config, McpServer
from bash_agent.errors import Interrupted
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.gate.interface import ToolReturn
from bash_agent.tools.mcp.connection import Connection
from bash_agent.tools.mcp.offers import Mask, SchemaTooLarge, bounded, name_for, parameters_for
from bash_agent.tools.registry import Tool

_CALL_SECONDS = 60
_MOST_TOOLS = 100
"""OpenAI takes 128, ours among them."""
_MOST_CHARS = 100_000
_REASON_CHARS = 200
_MAY_HAVE_RUN = "What the call did is unknown."


class _Server:
    def __init__(self, name: str, settings: Config, mask: Mask) -> None:
        self.name, self._mask = name, mask
        self.config: McpServer = settings.mcp_servers[name]
        self._seconds = self.config.timeout or settings.timeout or _CALL_SECONDS
        self._lock = threading.Lock()
        self._connect()

    def _connect(self) -> None:
        self.connection = Connection(self.config)
        self._deadline = time.monotonic() + self.config.start_timeout

    def wait(self, cancel: Cancel) -> None:
        """Until it is ready, or has failed."""
        while not self.connection.settled.wait(POLL_SECONDS):
            cancel.check()
            if time.monotonic() > self._deadline:
                self.connection.end(
                    f"no answer in {self.config.start_timeout:g} s; start_timeout allows more"
                )

    def why(self, connection: Connection) -> str:
        """On one line. A stack trace ends in frames, so a line that names an error is preferred."""
        lines = [line for line in self._mask(connection.stderr).splitlines() if line.strip()]
        said = [line for line in lines if re.search(r"Error\b.*:|^(?i:error|fatal)", line)] or lines
        text = bounded(": ".join([connection.failure, *said[-1:]]), self._mask, _REASON_CHARS)
        return " ".join(text.split()).rstrip(".")

    def call(self, tool: str, emit: Emit, cancel: Cancel, arguments: dict[str, Any]) -> ToolReturn:
        emit(Waiting(f"Calling {self.name}"))
        try:
            try:
                return self._try(tool, arguments, cancel)
            except SessionNotFoundError:  # it has restarted, and did not run the call
                return self._try(tool, arguments, cancel)
        except MCPError as error:
            return ToolReturn("ran", 1, str(error))
        except Interrupted:
            emit(Notice(f"The MCP server {self.name} was told to stop, but may finish the call."))
            return ToolReturn("interrupted", None, "", f"Interrupted by the user. {_MAY_HAVE_RUN}")

    def _try(self, tool: str, arguments: dict[str, Any], cancel: Cancel) -> ToolReturn:
        with cancel.holding(self._lock):
            if self.connection.failure:
                self.connection.join()
                self._connect()
            self.wait(cancel)
            connection = self.connection
        try:
            pending = connection.call(tool, arguments)
        except RuntimeError:
            return ToolReturn(
                "ran", None, "", f"Not called: the MCP server {self.name} is down ({self.why(connection)})."
            )
        deadline = time.monotonic() + self._seconds
        try:
            while not (futures.wait([pending], POLL_SECONDS).done or connection.failure):
                cancel.check()
                if time.monotonic() > deadline:
                    late = f"The MCP server {self.name} did not answer in {self._seconds:g} s."
                    return ToolReturn("timeout", None, "", f"{late} {_MAY_HAVE_RUN}")
        finally:
            pending.cancel()
        error = None if pending.cancelled() else pending.exception()
        if not (error or pending.cancelled()):
            return ToolReturn("ran", int(pending.result().is_error), _as_text(pending.result()))
        if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
            if connection.http_status >= 400:
                # Not every server says 404 for a session that it has forgotten, so the next call starts anew.
                connection.end(why := connection.describe(error))
                if not isinstance(error, SessionNotFoundError):
                    return ToolReturn("ran", 1, f"The MCP server {self.name} failed ({why}): {error}")
            raise error
        if error and not isinstance(error, ConnectionClosedError):
            why = bounded(connection.describe(error), self._mask, _REASON_CHARS)
        else:
            connection.end("the connection was lost")
            why = self.why(connection)
        return ToolReturn("unknown", None, "", f"The MCP server {self.name} failed ({why}). {_MAY_HAVE_RUN}")


class Servers:
    """Any thread may call their tools."""

    def __init__(self, settings: Config, mask: Mask) -> None:
        self._settings, self._mask = settings, mask
        self._servers = [_Server(name, settings, mask) for name in settings.mcp_servers]
        self._offers: list[tuple[_Server, str, Tool]] | None = None

    def tools(self, taken: Collection[str], window: int, emit: Emit, cancel: Cancel) -> dict[str, Tool]:
        """The first time, this waits for the servers, chooses their tools and says what is left out."""
        if self._offers is None:
            for server in self._servers:
                emit(Waiting(f"Starting the MCP server {server.name}"))
                server.wait(cancel)
            # A token is about four characters, so they may fill a quarter of the window.
            self._offers = self._choose({*taken}, min(window, _MOST_CHARS), emit)
        return {
            tool.name: replace(tool, request=partial(server.call, own_name, emit, cancel))
            for server, own_name, tool in self._offers
        }

    def close(self) -> None:
        for server in self._servers:
            server.connection.end("the session has ended")
        for server in self._servers:
            server.connection.join()

    def _choose(self, taken: set[str], chars: int, emit: Emit) -> list[tuple[_Server, str, Tool]]:
        """The servers take turns, so that a long list does not crowd out the others."""
        chosen: list[tuple[_Server, str, Tool]] = []
        left_out: dict[_Server, list[str]] = {server: [] for server in self._servers}
        wanted = [[*self._wanted(server)] for server in self._servers]
        for server, listed in filter(None, chain.from_iterable(zip_longest(*wanted))):
            name = name_for(server.name, listed.name)
            tool = self._as_tool(name, listed) if name not in taken and len(chosen) < _MOST_TOOLS else None
            if tool and (size := len(json.dumps(tool.schema(), ensure_ascii=False))) <= chars:
                chosen.append((server, listed.name, tool))
                taken.add(name)
                chars -= size
            else:
                left_out[server].append(listed.name)
        for line in self._warnings(left_out, taken):
            emit(Notice(line, warning=True))
        return sorted(chosen, key=lambda offer: self._servers.index(offer[0]))

    def _wanted(self, server: _Server) -> Iterator[tuple[_Server, types.Tool]]:
        by_name = {
            tool.name: tool
            for tool in server.connection.tools
            # Such a tool refuses a plain call.
            if not (tool.execution and tool.execution.task_support == "required")
        }
        for name in by_name if server.config.tools is None else dict.fromkeys(server.config.tools):
            if name in by_name:
                yield server, by_name[name]

    def _as_tool(self, name: str, listed: types.Tool) -> Tool | None:
        if self._mask(listed.name) != listed.name:
            return None
        try:
            parameters = parameters_for(listed.input_schema, self._mask)
        except SchemaTooLarge:
            return None
        return Tool(name, bounded(listed.description or listed.name, self._mask), json_schema=parameters)

    def _warnings(self, left_out: dict[_Server, list[str]], names: set[str]) -> Iterator[str]:
        for server, lost in left_out.items():
            subject, connection = f"The MCP server {server.name}", server.connection
            if connection.failure and not connection.tools:
                yield f"{subject} is left out: {server.why(connection)}."
            elif unknown := sorted({*(server.config.tools or ())} - {each.name for each in connection.tools}):
                yield f"{subject} has no tool {', '.join(unknown)}."
            elif lost:
                some = " ".join(bounded(", ".join(lost), self._mask, 60).split())
                fix = "Name those you want in its tools = [...]."
                yield f"{subject}: no room, or no free name, for {len(lost)} of its tools ({some}). {fix}"
        if not any(server.connection.failure for server in self._servers):
            for key in ("trust", "deny"):
                for entry in getattr(self._settings, key):
                    if entry.startswith(MCP_PREFIX) and not any(fnmatchcase(name, entry) for name in names):
                        yield f"{key}: no tool on offer is called {entry}."


def _as_text(result: types.CallToolResult) -> str:
    parts = [_block_as_text(block) for block in result.content]
    if result.structured_content is not None and not any(parts):
        return json.dumps(result.structured_content, ensure_ascii=False, indent=1)
    return "\n".join(parts)


def _block_as_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link to {block.name}: {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return f"[{block.mime_type}, left out: only text is passed on]"
    if isinstance(block.resource, types.TextResourceContents):
        return f"[{block.resource.uri}]\n{block.resource.text}"
    return f"[{block.resource.uri}, left out: only text is passed on]"
