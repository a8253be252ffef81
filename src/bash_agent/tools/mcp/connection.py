"""One connection to one server. The SDK is asynchronous, so each has a thread with an event loop."""

import asyncio
import contextlib
import logging
import os
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import Any, Literal

import anyio
import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from bash_agent.config.values import McpServer
from bash_agent.http_client import Route
from bash_agent.tools.mcp.child import MESSAGE_BYTES, ServerProcess
from bash_agent.version import __version__

_MOST_PAGES = 50
_SHUTDOWN_SECONDS = 3

# Without a handler, Python prints the SDK's tracebacks over the screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, server: McpServer) -> None:
        """Starts to connect. It is `settled` once `tools` are listed or there is a `failure`."""
        self.settled = threading.Event()
        self.tools: list[types.Tool] = []
        self.failure = ""
        """Why it is of no further use. This and `stderr` may quote the server, and are not masked."""
        self.stderr = ""
        self.http_status = 0
        """Of the latest request."""
        self._server = server
        self._is_open = False
        self._ending: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)
        self._thread.start()

    def call(self, name: str, arguments: dict[str, Any]) -> Future[types.CallToolResult]:
        """Cancelling the future tells the server. Raises `RuntimeError` if the connection has ended."""
        if self.failure:
            raise RuntimeError(self.failure)
        return asyncio.run_coroutine_threadsafe(self._client.call_tool(name, arguments), self._loop)

    def end(self, why: str, stderr: str = "") -> None:
        """Any thread may call this. The first reason stands."""
        if not self.failure:
            self.stderr, self.failure = stderr, why
        self.settled.set()
        self._ending.cancel()

    def join(self) -> None:
        self._thread.join(_SHUTDOWN_SECONDS)

    async def _run(self) -> None:
        self._loop = loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda *_: None)
        try:
            with anyio.CancelScope() as self._scope:
                ending = asyncio.wrap_future(self._ending)
                ending.add_done_callback(lambda _: None if self._is_open else self._scope.cancel())
                try:
                    # Older servers ignore the newer handshake, or crash on it, so the old one goes first.
                    await self._serve("legacy", ending)
                except Exception as error:
                    if self.failure or not _was_refused(error):
                        raise
                    await self._serve("auto", ending)
        except Exception as error:
            self.end(self.describe(error))
        finally:
            self.end("the connection was closed")

    async def _serve(self, mode: Literal["legacy", "auto"], ending: "asyncio.Future[None]") -> None:
        who = types.Implementation(name="bash-agent", version=__version__)
        transport = (
            self._over_http() if self._server.url else ServerProcess(self._server, self.end).transport()
        )
        async with Client(
            transport, mode=mode, client_info=who, cache=None, validate_tool_results=False
        ) as client:
            self._client, self.tools = client, await _list_tools(client)
            self._is_open = True
            self.settled.set()
            await asyncio.wait([ending])
            # Long enough to tell an HTTP server that the session is over.
            self._scope.deadline = anyio.current_time() + 1

    @contextlib.asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self.http_status = response.status_code

        url = self._server.url or ""
        # The SDK follows a redirect within the origin, and from port 80 to HTTPS on the same host.
        mounts, parts = {}, httpx2.URL(url)
        if parts.scheme == "http" and parts.port is None:
            mounts["https://"] = Route(str(parts.copy_with(scheme="https"))).async_transport()
        http = Route(url).async_client(
            headers=self._server.headers, timeout=None, mounts=mounts, event_hooks={"response": [note_status]}
        )
        async with (
            http,
            streamable_http_client(url, http_client=http, max_sse_event_size=MESSAGE_BYTES) as streams,
        ):
            yield streams

    def describe(self, error: BaseException) -> str:
        error = _first(error)
        if isinstance(error, OSError) and error.filename and self._server.command:
            has_arguments = " " in self._server.command and not os.path.exists(self._server.command)
            hint = "; put its arguments in args" if has_arguments else ""
            return f"{error.filename}: {error.strerror}{hint}"
        if self.http_status >= 400:
            hint = "; check its headers" if self.http_status in (401, 403) else ""
            return f"it answered HTTP {self.http_status}{hint}"
        if isinstance(error, ValueError) and not isinstance(error, UnicodeError):
            return "its answer is not valid MCP"
        return str(error) or type(error).__name__


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _was_refused(error: BaseException) -> bool:
    return isinstance(first := _first(error), MCPError) and not isinstance(first, ConnectionClosedError)


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return tools
