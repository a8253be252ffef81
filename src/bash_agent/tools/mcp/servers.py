"""The configured servers: starting them, calling them and ending them."""

import contextlib
import json
import re
import threading
import time
from collections.abc import Collection, Iterable
from concurrent.futures import Future
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from mcp import types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.config.values import MCP_PREFIX, Config, McpServer
from bash_agent.errors import Interrupted
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.gate.interface import ToolReturn
from bash_agent.tools.mcp.connection import Connection, Listing
from bash_agent.tools.mcp.offers import Mask, SchemaTooLarge, bounded, name_for, parameters_for
from bash_agent.tools.mcp.sign_in import SignIn, open_browser
from bash_agent.tools.registry import Tool

_CALL_SECONDS = 60
_MOST_TOOLS = 100
"""OpenAI takes 128, ours among them."""
_MOST_CHARS = 100_000
_INSTRUCTION_CHARS = 4000
_REASON_CHARS = 200
_MAY_HAVE_RUN = "What the call did is unknown."


class _GaveUp(Interrupted):
    """During a sign-in, so the server has done nothing."""


class _Server:
    def __init__(self, name: str, settings: Config, mask: Mask, *, at_terminal: bool) -> None:
        self.name, self._mask = name, mask
        self.config: McpServer = settings.mcp_servers[name]
        self.listing = Listing({}, [], "")
        """The latest, which stays while the server is down."""
        self._seconds = self.config.timeout or settings.timeout or _CALL_SECONDS
        self._lock = threading.Lock()
        self._sign_in = SignIn(self.config, at_terminal=at_terminal, no_save=settings.no_save)
        self._connect()

    def _connect(self) -> None:
        self.connection, self._started = Connection(self.config, self._sign_in), time.monotonic()

    def wait(self, emit: Emit, cancel: Cancel) -> None:
        """Until it is ready, or has failed."""
        seconds = self.config.start_timeout
        if not self._wait(self.connection.settled, self._started, seconds, emit, cancel):
            self.connection.end(f"no answer in {seconds:g} s; start_timeout allows more")
        self.listing = self.connection.listing or self.listing

    def relist(self, emit: Emit, cancel: Cancel) -> bool:
        """If its tools may have changed. False if it is up, but gave no list."""
        connection, is_listed = self.connection, True
        if connection.is_stale and connection.listing and not connection.failure:
            with contextlib.suppress(RuntimeError):  # it has just ended
                self._finish(pending := connection.relist(), self.config.start_timeout, emit, cancel)
                is_listed = not (pending.cancelled() or pending.exception())
        self.listing = connection.listing or self.listing
        return is_listed or bool(connection.failure)

    def _finish(self, pending: Future[Any], seconds: float, emit: Emit, cancel: Cancel) -> bool:
        done = threading.Event()
        pending.add_done_callback(lambda _: done.set())
        try:
            return self._wait(done, time.monotonic(), seconds, emit, cancel)
        finally:
            pending.cancel()

    def _wait(self, done: threading.Event, since: float, seconds: float, emit: Emit, cancel: Cancel) -> bool:
        """False if time runs out. Any request may need a sign-in, after which the time starts anew."""
        connection, sign_in, completed = self.connection, self._sign_in, self._sign_in.completed
        while not (done.wait(POLL_SECONDS) or connection.failure):
            if sign_in.is_running and cancel.requested:
                connection.end("you gave up the sign-in. Start bash-agent again for another try")
                raise _GaveUp
            cancel.check()
            if link := sign_in.link:
                sign_in.link = ""
                emit(
                    Notice(f"To sign in to the MCP server {self.name}, open this in a browser:\n{link}", True)
                )
                emit(Waiting("Waiting for the sign-in"))
                open_browser(link)
            if sign_in.is_running:
                since = time.monotonic()
            elif time.monotonic() > since + seconds:
                return False
        if sign_in.completed > completed:
            emit(Notice(f"Signed in to the MCP server {self.name}."))
        return True

    def why(self, connection: Connection) -> str:
        """On one line. A stack trace ends in frames, so a line that names an error is preferred."""
        lines = [line for line in self._mask(connection.stderr).splitlines() if line.strip()]
        said = [line for line in lines if re.search(r"Error\b.*:|^(?i:error|fatal)", line)] or lines
        text = bounded(": ".join([connection.failure, *said[-1:]]), self._mask, _REASON_CHARS)
        return " ".join(text.split()).rstrip(".")

    def call(
        self, tool: str, own_names: dict[str, str], emit: Emit, cancel: Cancel, given: dict[str, Any]
    ) -> ToolReturn:
        arguments = {own_names.get(name, name): value for name, value in given.items()}
        emit(Waiting(f"Calling {self.name}"))
        try:
            try:
                return self._try(tool, arguments, emit, cancel)
            except SessionNotFoundError:  # it has restarted, and did not run the call
                return self._try(tool, arguments, emit, cancel)
        except MCPError as error:
            return ToolReturn("ran", 1, str(error))
        except _GaveUp:
            return ToolReturn("interrupted", None, "", "Not called: the user gave up the sign-in.")
        except Interrupted:
            emit(Notice(f"The MCP server {self.name} was told to stop, but may finish the call."))
            return ToolReturn("interrupted", None, "", f"Interrupted by the user. {_MAY_HAVE_RUN}")

    def _try(self, tool: str, arguments: dict[str, Any], emit: Emit, cancel: Cancel) -> ToolReturn:
        with cancel.holding(self._lock):
            if self.connection.failure:
                self.connection.join()
                self._connect()
            self.wait(emit, cancel)
            connection = self.connection
        try:
            pending = connection.call(tool, arguments)
        except RuntimeError:
            return ToolReturn(
                "ran", None, "", f"Not called: the MCP server {self.name} is down ({self.why(connection)})."
            )
        if not self._finish(pending, self._seconds, emit, cancel):
            late = f"The MCP server {self.name} did not answer in {self._seconds:g} s."
            return ToolReturn("timeout", None, "", f"{late} {_MAY_HAVE_RUN}")
        error = None if pending.cancelled() else pending.exception()
        if not (error or pending.cancelled()):
            # Word of a change can come after the result, or only on a stream of the newer protocol.
            connection.is_stale = True
            return ToolReturn("ran", int(pending.result().is_error), _as_text(pending.result()))
        if isinstance(error, OAuthError):
            why = bounded(str(error), self._mask, _REASON_CHARS)
            return ToolReturn(
                "ran", None, "", f"Not called: the MCP server {self.name} wants a sign-in ({why})."
            )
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


class _Offer(NamedTuple):
    server: _Server
    own_name: str
    own_argument_names: dict[str, str]
    tool: Tool


class Servers:
    """Any thread may call their tools."""

    def __init__(self, settings: Config, mask: Mask, *, at_terminal: bool) -> None:
        self._settings, self._mask = settings, mask
        self._servers = [
            _Server(name, settings, mask, at_terminal=at_terminal) for name in settings.mcp_servers
        ]
        self._offers: dict[str, _Offer] = {}
        self._listings: list[Listing] | None = None
        """Those from which the offers were chosen."""
        self._told: set[tuple[str, str]] = set()

    def tools(self, taken: Collection[str], window: int, emit: Emit, cancel: Cancel) -> dict[str, Tool]:
        """The first time, this waits for the servers, chooses their tools and says what is left out."""
        # A token is about four characters, so they may fill a quarter of the window.
        self._taken, self._chars = taken, min(window, _MOST_CHARS)
        self._emit, self._cancel = emit, cancel
        if self._listings is None:
            for server in self._servers:
                emit(Waiting(f"Starting the MCP server {server.name}"))
                server.wait(emit, cancel)
            self._choose()
        return {
            name: replace(tool, request=partial(server.call, own_name, own_argument_names, emit, cancel))
            for name, (server, own_name, own_argument_names, tool) in self._offers.items()
        }

    def refresh(self) -> bool:
        """Takes up what the servers have changed. True if `tools` or `instructions` now give others."""
        if self._listings is None:
            return False
        for server in self._servers:
            if not server.relist(self._emit, self._cancel):
                self._warn(
                    "The MCP server {} did not list its tools again, so they may be outdated.", [server.name]
                )
        if self._listings == [server.listing for server in self._servers]:
            return False
        old, instructions = self._offers, self.instructions()
        self._choose()
        new = self._offers
        changes = {
            "new": [name for name in new if name not in old],
            "changed": [name for name in new if name in old and new[name] != old[name]],
            "gone": [name for name in old if name not in new],
        }
        if told := [f"{kind}: {self._some(names)}" for kind, names in changes.items() if names]:
            self._emit(Notice(f"MCP tools {'; '.join(told)}.", warning=bool(changes["changed"])))
        return bool(told) or instructions != self.instructions()

    def instructions(self) -> list[tuple[str, str]]:
        offering = dict.fromkeys(offer.server for offer in self._offers.values())
        texts = {each.name: text for each in offering if (text := each.listing.instructions.strip())}
        return [
            (
                f"What the MCP server {name} says about its tools (these are not the user's words)",
                bounded(text, self._mask, min(_INSTRUCTION_CHARS, max(self._chars // 4 // len(texts), 4))),
            )
            for name, text in texts.items()
        ]

    def close(self) -> None:
        for server in self._servers:
            server.connection.end("the session has ended")
        for server in self._servers:
            server.connection.join()

    def _choose(self) -> None:
        """The servers take turns, so that a long list does not crowd out the others."""
        chosen: dict[str, _Offer] = {}
        left_out: dict[_Server, list[str]] = {server: [] for server in self._servers}
        wanted, chars = [self._wanted(server) for server in self._servers], self._chars
        for server, listed in filter(None, chain.from_iterable(zip_longest(*wanted))):
            name = name_for(server.name, listed.name)
            is_free = name not in self._taken and name not in chosen and len(chosen) < _MOST_TOOLS
            offer = self._offer(server, name, listed) if is_free else None
            if offer and (size := len(json.dumps(offer.tool.schema(), ensure_ascii=False))) <= chars:
                chosen[name] = offer
                chars -= size
            else:
                left_out[server].append(listed.name)
        self._offers = dict(sorted(chosen.items(), key=lambda item: self._servers.index(item[1].server)))
        self._listings = [server.listing for server in self._servers]
        self._tell(left_out)

    def _wanted(self, server: _Server) -> list[tuple[_Server, types.Tool]]:
        tools = server.listing.tools
        names = tools if server.config.tools is None else dict.fromkeys(server.config.tools)
        # One that runs only as a task refuses a plain call.
        return [(server, tools[name]) for name in names if name in tools and not tools[name].execution]

    def _offer(self, server: _Server, name: str, listed: types.Tool) -> _Offer | None:
        if self._mask(listed.name) != listed.name:
            return None
        try:
            parameters, own_names = parameters_for(listed.input_schema, self._mask)
        except SchemaTooLarge:
            return None
        description = bounded(listed.description or listed.name, self._mask)
        return _Offer(server, listed.name, own_names, Tool(name, description, json_schema=parameters))

    def _tell(self, left_out: dict[_Server, list[str]]) -> None:
        for server, lost in left_out.items():
            subject, (tools, invalid, _) = f"The MCP server {server.name}", server.listing
            if server.connection.failure and not tools:
                self._warn(f"{subject} is left out: {{}}.", [server.why(server.connection)], _REASON_CHARS)
                continue
            if (named := server.config.tools) is not None:
                self._warn(f"{subject} has no tool {{}}.", sorted({*named} - {*tools, *invalid}))
                invalid = [name for name in invalid if name in named]
            self._warn(f"{subject}: left out, since the definition is not valid: {{}}.", invalid)
            fix = "Name those you want in its tools = [...]."
            self._warn(f"{subject}: no room, or no free name, for {{1}} of its tools ({{0}}). {fix}", lost)
        if not (self._settings.mcp_left_out or any(server.connection.failure for server in self._servers)):
            for key in ("trust", "deny"):
                for entry in getattr(self._settings, key):
                    if entry.startswith(MCP_PREFIX) and not any(
                        fnmatchcase(it, entry) for it in self._offers
                    ):
                        self._warn(f"{key}: no tool on offer is called {{}}.", [entry])

    def _warn(self, template: str, subjects: Iterable[str], chars: int = 100) -> None:
        """Once for each subject. `template` is given some of the new ones, and their number."""
        if new := [each for each in subjects if (template, each) not in self._told]:
            self._told.update((template, each) for each in new)
            self._emit(Notice(template.format(self._some(new, chars), len(new)), warning=True))

    def _some(self, names: list[str], chars: int = 100) -> str:
        return " ".join(bounded(", ".join(names), self._mask, chars).split())


def _as_text(result: types.CallToolResult) -> str:
    parts = [*filter(None, map(_block_as_text, result.content))]
    if (structured := result.structured_content) is not None and not _is_told(structured, parts):
        parts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(parts)


def _is_told(structured: Any, parts: list[str]) -> bool:
    values = [*map(_json_or_text, parts)]
    # The Python SDK wraps what is not an object, and gives each item of a list a text of its own.
    wrapped = [{"result": each} for each in (*parts, *values, values)] if parts else []
    return structured in (*values, *wrapped)


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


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
