"""HTTP to one server, with its replies left raw. The OpenAI SDK would take a second to load.

Only httpx's async client can be cancelled at every stage. So a request runs on a background event loop, and
the calling thread takes the reply from a queue while it polls its `Cancel`.
"""

import asyncio
import enum
import ipaddress
import json
import math
import os
import queue
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import aclosing, contextmanager
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple

import anyio
import httpx2

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.config.choice import OPENAI_URL, Address
from bash_agent.http_client import BadNetworkVariable, Route
from bash_agent.model.failures import (
    EndlessReply,
    EndpointError,
    Refusal,
    RetryableError,
    Unreachable,
    is_error,
)
from bash_agent.version import __version__

_CONNECT_SECONDS = 2.5
# httpx counts the look-up of a name as connecting, and a resolver waits 5 s for each server that is down.
_RESOLVER_SECONDS = 10
LONG_SILENCE_SECONDS = 45
_MAX_REPLY_BYTES = 64 * 2**20
_JSON = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


class Listener(NamedTuple):
    stall_seconds: float
    """The longest silence."""
    on_sent: Callable[[], None] = lambda: None
    on_silence: Callable[[], None] = lambda: None
    """Called once for each silence of `LONG_SILENCE_SECONDS`."""


class Transport:
    """Safe to share between threads."""

    def __init__(self, address: Address) -> None:
        url, _, query = address.url.partition("?")
        self.root = url.rstrip("/").removesuffix("/v1")
        """Where a server keeps the pages that are not OpenAI's."""
        self.host = httpx2.URL(url).host
        try:
            self._route = route = Route(address.url)
        except BadNetworkVariable as error:
            raise EndpointError(str(error)) from None
        self._connect_seconds = _seconds_to_connect(route.proxy.url.host if route.proxy else self.host)
        headers = {"Accept": "application/json", "User-Agent": f"bash-agent/{__version__}"}
        headers |= _openai_headers() if url == OPENAI_URL else {}
        headers |= {"Authorization": f"Bearer {address.key}"} if address.key else {}
        # Connections belong to one event loop, and a forked process has another.
        self._client_on = cache(lambda _loop: route.async_client(base_url=url, params=query, headers=headers))

    def peek(self, path: str, cancel: Cancel) -> Any:
        """The JSON at `path`, or None. Servers need not offer these pages, so only no server is an error."""
        try:
            with self._request("GET", path, cancel, Listener(_CONNECT_SECONDS)) as chunks:
                return json.loads(b"".join(chunks))
        except (Refusal, RetryableError, EndlessReply, ValueError, RecursionError):
            return None

    @contextmanager
    def post(
        self, path: str, body: dict[str, Any], cancel: Cancel, listener: Listener
    ) -> Iterator[Iterator[dict[str, Any] | None]]:
        """The reply's events, with None for its end mark."""
        content, headers = _JSON.encode(body).encode(errors="replace"), {"Content-Type": "application/json"}
        with self._request("POST", path, cancel, listener, content=content, headers=headers) as chunks:
            yield _events(chunks, cancel, listener.stall_seconds)

    def close(self) -> None:
        loop = _event_loop()
        asyncio.run_coroutine_threadsafe(self._client_on(loop).aclose(), loop).result()

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        cancel: Cancel,
        listener: Listener,
        **parts: Any,
    ) -> Iterator[Iterator[bytes]]:
        """The body of a successful reply."""
        cancel.check()
        loop = _event_loop()
        client = self._client_on(loop)
        timeout = httpx2.Timeout(listener.stall_seconds, connect=self._connect_seconds)
        exchange = _Exchange(client, client.build_request(method, path, timeout=timeout, **parts))
        running = asyncio.run_coroutine_threadsafe(exchange.run(), loop)
        try:
            yield exchange.chunks(cancel, listener)
            # A connection is used again only if its reply was read to the end, which follows the end mark.
            futures.wait([running], POLL_SECONDS / 2)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise self._unreachable(error) from None
        except httpx2.TimeoutException:
            raise _stalled(listener.stall_seconds) from None
        except httpx2.RequestError:
            raise RetryableError("The connection dropped") from None
        finally:
            exchange.abandon()

    def _unreachable(self, error: httpx2.TransportError) -> Unreachable:
        cause = None if isinstance(error, httpx2.ConnectTimeout) else _system_error(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = getattr(cause, "verify_message", None) or str(cause)
            fix = "Set SSL_CERT_FILE to a PEM file with its certificate, or its authority's."
            if "mismatch" in reason:
                fix = "Use the name on the certificate in --base-url."
            return Unreachable(f"its certificate is refused: {reason.rstrip('.')}", fix)
        if cause and cause.errno and not isinstance(cause, ssl.SSLError | socket.gaierror):
            reason = os.strerror(cause.errno)  # asyncio says only "Connect call failed"
        else:
            reason = str(cause or error).rpartition("] ")[2].rstrip(".") or "no answer"
        if isinstance(cause, ssl.SSLError):
            return Unreachable(reason, "Check http:// or https:// in --base-url.")
        if proxy := self._route.proxy:
            return Unreachable(reason, f"Check the proxy in {proxy.variable}, or add the host to NO_PROXY.")
        return Unreachable(reason)


def _events(chunks: Iterator[bytes], cancel: Cancel, stall_seconds: float) -> Iterator[dict[str, Any] | None]:
    """Reads server-sent events, or one JSON document, whatever the content type says.

    `httpx2.EventSource` would drop llama.cpp's `error:` lines, and an event with no blank line after it.
    """
    whole: list[bytes] = []
    streamed, last_event = False, None
    for line in _lines(chunks):
        last_event = last_event or time.monotonic()
        if line.startswith((b"data:", b"error:")):
            cancel.check()
            field, _, data = line.partition(b":")
            if (data := data.strip()) == b"[DONE]":
                yield None
            elif field == b"error":
                raise Refusal(200, data.decode(errors="replace"))
            elif data:
                yield _event(data, _broke_off)
            streamed, last_event = True, time.monotonic()
        elif time.monotonic() - last_event > stall_seconds:
            # Keep-alive comments are no progress.
            raise _stalled(stall_seconds)
        elif not streamed and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            whole.append(line)
    if not streamed and (body := b"".join(whole).strip()):
        yield _event(body, _wrong_page)
        yield None


def _stalled(seconds: float) -> RetryableError:
    return RetryableError(f"The endpoint stalled for {seconds:g} s")


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="http", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_event_loop.cache_clear)


class _Stage(enum.Enum):
    SENT = enum.auto()
    ENDED = enum.auto()


class _Exchange:
    """One request and its reply. `run` is for the event loop, and the other public methods for the caller."""

    def __init__(self, client: httpx2.AsyncClient, request: httpx2.Request) -> None:
        self._client, self._request = client, request
        request.extensions["trace"] = self._trace
        self._arrivals: queue.SimpleQueue[bytes | _Stage | Exception] = queue.SimpleQueue()
        self._abandoned: futures.Future[None] = futures.Future()
        self._new_sockets: list[Any] = []

    def chunks(self, cancel: Cancel, listener: Listener) -> Iterator[bytes]:
        heard = time.monotonic()
        while True:
            cancel.check()
            try:
                arrival = self._arrivals.get(timeout=POLL_SECONDS)
            except queue.Empty:
                if time.monotonic() - heard > LONG_SILENCE_SECONDS:
                    heard = math.inf
                    listener.on_silence()
                continue
            heard = time.monotonic()
            match arrival:
                case bytes():
                    yield arrival
                case _Stage.SENT:
                    listener.on_sent()
                case _Stage.ENDED:
                    return
                case Exception():
                    raise arrival

    def abandon(self) -> None:
        """Closes the connection, unless the reply has ended."""
        self._abandoned.cancel()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        # Not `Task.cancel`, which is lost if it coincides with one of httpx's own cancellations.
        with anyio.CancelScope() as scope:
            self._abandoned.add_done_callback(lambda _: loop.call_soon_threadsafe(scope.cancel))
            try:
                async with aclosing(await self._send()) as response:
                    await self._receive(response)
                self._arrivals.put(_Stage.ENDED)
            except Exception as error:
                self._arrivals.put(error)

    async def _trace(self, stage: str, details: dict[str, Any]) -> None:
        if stage.endswith(".connect_tcp.complete"):
            self._new_sockets.append(details["return_value"])
        elif stage == "http11.send_request_body.complete":
            self._arrivals.put(_Stage.SENT)

    async def _send(self) -> httpx2.Response:
        try:
            return await self._send_once()
        except (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError):
            if self._new_sockets:
                raise
            return await self._send_once()  # a server may close an idle connection at any moment

    async def _send_once(self) -> httpx2.Response:
        try:
            return await self._client.send(self._request, stream=True)
        except BaseException as error:
            # If a SOCKS handshake fails or is cancelled, httpx neither closes the socket nor wraps the error.
            with anyio.CancelScope(shield=True):
                for opened in self._new_sockets:
                    await opened.aclose()
            if type(error).__module__.startswith("socksio"):
                raise httpx2.ProxyError("the proxy does not speak SOCKS 5") from None
            raise

    async def _receive(self, response: httpx2.Response) -> None:
        size, error_body = 0, []
        async for chunk in response.aiter_bytes():
            if (size := size + len(chunk)) > _MAX_REPLY_BYTES:
                raise EndlessReply(f"{_MAX_REPLY_BYTES >> 20} MB")
            if response.is_success:
                self._arrivals.put(chunk)
            else:
                error_body.append(chunk)
        if not response.is_success:
            raise _refusal(response, b"".join(error_body))


def _seconds_to_connect(host: str) -> float:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        if host != "localhost":
            return _CONNECT_SECONDS + _RESOLVER_SECONDS
    return _CONNECT_SECONDS


def _system_error(error: BaseException | None) -> OSError | None:
    """What the system or TLS reported, which httpx, httpcore and anyio have each wrapped."""
    while error and not (isinstance(error, OSError) and error.errno):
        if isinstance(error, BaseExceptionGroup):  # one for each of the host's addresses
            error = error.exceptions[-1]
        else:
            error = error.__cause__ or error.__context__
    return error if isinstance(error, OSError) else None


def _refusal(response: httpx2.Response, body: bytes) -> Refusal:
    if response.has_redirect_location:
        text = f"it redirects to {response.headers['location']}"
    else:
        text = body.decode(response.encoding or "utf-8", errors="replace")
    return Refusal(response.status_code, text, _seconds_until(response.headers.get("retry-after")))


def _seconds_until(retry_after: str | None) -> float | None:
    if not retry_after:
        return None
    try:
        if retry_after.replace(".", "", 1).isdigit():
            return float(retry_after)
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except ValueError:
        return None


def _openai_headers() -> dict[str, str]:
    """Those that OpenAI's own clients take from the environment."""
    lines = [line.partition(":") for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    headers = {
        "OpenAI-Organization": os.getenv("OPENAI_ORG_ID", ""),
        "OpenAI-Project": os.getenv("OPENAI_PROJECT_ID", ""),
        **{name.strip(): value.strip() for name, _, value in lines},
    }
    return {name: value for name, value in headers.items() if name and value}


def _broke_off(_data: bytes) -> Exception:
    return RetryableError("The stream broke off")


def _wrong_page(data: bytes) -> Exception:
    return Refusal(404, data[:200].decode(errors="replace"))


def _event(data: bytes, malformed: Callable[[bytes], Exception]) -> dict[str, Any]:
    try:
        event = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise malformed(data) from None
    if not isinstance(event, dict) or is_error(event):
        raise Refusal(200, event)
    return event


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Splits on newlines only. httpx's `iter_lines` also splits on U+2028, which JSON text may hold."""
    pending: list[bytes] = []
    for chunk in chunks:
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and pending:
            lines[0], pending = b"".join([*pending, lines[0]]), []
        yield from lines
        if rest:
            pending.append(rest)
    yield b"".join(pending)
