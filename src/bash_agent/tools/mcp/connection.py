"""One connection to one server. The SDK is asynchronous, so each has a thread with an event loop."""

import asyncio
import contextlib
import logging
import os
import threading
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.client import MCPMessage, NotificationFilter, SendNext
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from bash_agent.config.values import McpServer
from bash_agent.http_client import Route
from bash_agent.tools.mcp.child import MESSAGE_BYTES, ServerProcess
from bash_agent.tools.mcp.sign_in import SignIn, Unfinished
from bash_agent.version import __version__

_MOST_PAGES = 50
_SHUTDOWN_SECONDS = 3
_LONGEST_PAUSE = 60
_Result = TypeVar("_Result")

# Without a handler, Python prints the SDK's tracebacks over the screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Listing(NamedTuple):
    """As the server gave it, and so not masked."""

    tools: dict[str, types.Tool]
    invalid: list[str]
    """The names of the others."""
    instructions: str


class Connection:
    def __init__(self, server: McpServer, sign_in: SignIn) -> None:
        """Starts to connect. It is `settled` once there is a `listing` or a `failure`."""
        self.settled = threading.Event()
        self.listing: Listing | None = None
        self.is_stale = False
        """The server's tools may no longer be those in `listing`."""
        self.failure = ""
        """Why it is of no further use. This and `stderr` may quote the server, and are not masked."""
        self.stderr = ""
        self.http_status = 0
        """Of the latest request."""
        self._server, self._sign_in = server, sign_in
        self._names_seen: list[str] = []
        self._is_open = False
        self._ending: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)
        self._thread.start()

    def call(self, name: str, arguments: dict[str, Any]) -> Future[types.CallToolResult]:
        """Cancelling the future tells the server. Raises `RuntimeError` if the connection has ended."""
        if self.failure:
            raise RuntimeError(self.failure)
        return self._start(self._client.call_tool(name, arguments))

    def relist(self) -> Future[None]:
        """Raises `RuntimeError` as `call` does."""
        return self._start(self._list())

    def _start(self, work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop)
        except RuntimeError:
            work.close()
            raise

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
        self._client = Client(
            transport,
            mode=mode,
            client_info=who,
            cache=None,
            validate_tool_results=False,
            middleware=[self._without_invalid_tools, NotificationFilter(self._note_change)],
        )
        async with self._client, anyio.create_task_group() as tasks:
            await self._list()
            tasks.start_soon(self._listen)
            self._is_open = True
            self.settled.set()
            await asyncio.wait([ending])
            tasks.cancel_scope.cancel()
            # Long enough to tell an HTTP server that the session is over.
            self._scope.deadline = anyio.current_time() + 1

    async def _list(self) -> None:
        self.is_stale, self._names_seen = False, []
        tools: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(_MOST_PAGES):
            try:
                page = await self._client.list_tools(cursor=cursor)
            except MCPError as error:
                # An empty cursor is one like any other, but some servers write it for none.
                if cursor == "" and _was_refused(error):
                    break
                raise
            is_repeat = cursor == "" and all(each.name in tools for each in page.tools)
            tools |= {each.name: each for each in page.tools}
            if (cursor := page.next_cursor) is None or (is_repeat and cursor == ""):
                break
        invalid = [name for name in dict.fromkeys(self._names_seen) if name not in tools]
        self.listing = Listing(tools, invalid, self._client.instructions or "")

    async def _without_invalid_tools(self, message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
        """The SDK would refuse the whole list for one, or for a field of it that nothing here reads."""
        result = await send(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        entries = [each if isinstance(each, dict) else {} for each in result["tools"]]
        self._names_seen += [str(each.get("name") or "one without a name") for each in entries]
        return result | {"tools": [*filter(None, map(_usable, entries))]}

    def _note_change(self, message: MCPMessage[Any]) -> MCPMessage[Any]:
        if message.method == "notifications/tools/list_changed":
            self.is_stale = True
        return message

    async def _listen(self) -> None:
        """From protocol 2026-07-28 on, a server tells of changes only on a stream that the client opens."""
        tools, pause = self._client.server_capabilities.tools, 1
        is_modern = self._client.protocol_version in types.version.MODERN_PROTOCOL_VERSIONS
        while is_modern and tools and tools.list_changed:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self.is_stale = True  # nothing is replayed
                    async for _ in changes:
                        pause = 1
            except Exception as error:
                if isinstance(error, Unfinished):
                    return
            await anyio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    @contextlib.asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self.http_status = response.status_code

        def new_client(**options: Any) -> httpx2.AsyncClient:
            return route.async_client(mounts={"all://": _Routes()}, **options)

        route = Route(url := self._server.url or "")
        http = new_client(
            headers=self._server.headers,
            auth=self._sign_in.auth(new_client),
            timeout=None,
            event_hooks={"response": [note_status]},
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
        if isinstance(error, OAuthError):
            return str(error)
        if self.http_status >= 400:
            hint = "; check its headers" if self.http_status in (401, 403) else ""
            return f"it answered HTTP {self.http_status}{hint}"
        if isinstance(error, ValueError) and not isinstance(error, UnicodeError):
            return "its answer is not valid MCP"
        return str(error) or type(error).__name__


class _Routes(httpx2.AsyncBaseTransport):
    """A `Route` for each origin, since the SDK goes from port 80 to HTTPS, and to authorization servers."""

    def __init__(self) -> None:
        self._transports: dict[str, httpx2.AsyncBaseTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (origin := f"{request.url.scheme}://{request.url.netloc.decode()}") not in self._transports:
            self._transports[origin] = Route(origin).async_transport()
        return await self._transports[origin].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _was_refused(error: BaseException) -> bool:
    return isinstance(first := _first(error), MCPError) and not isinstance(first, ConnectionClosedError)


def _usable(entry: dict[str, Any]) -> dict[str, Any] | None:
    """Those parts of a listed tool that are used, in a form that the SDK accepts."""
    name, description, schema = entry.get("name"), entry.get("description"), entry.get("inputSchema")
    if not (name and isinstance(name, str) and name.isprintable() and isinstance(schema, dict)):
        return None
    properties, required = schema.get("properties") or {}, schema.get("required")
    is_object = schema["type"] == "object" if "type" in schema else "properties" in schema or not schema
    if not (is_object and isinstance(properties, dict)):
        return None
    schema = {key: value for key, value in schema.items() if key != "$schema"} | {"type": "object"}
    if schema.get("properties") is not None:
        schema["properties"] = {key: it if isinstance(it, dict) else {} for key, it in properties.items()}
    schema["required"] = [it for it in required if isinstance(it, str)] if isinstance(required, list) else []
    is_task = isinstance(how := entry.get("execution"), dict) and how.get("taskSupport") == "required"
    return {
        "name": name,
        "description": description if isinstance(description, str) else None,
        "inputSchema": schema,
        "execution": {"taskSupport": "required"} if is_task else None,
    }
