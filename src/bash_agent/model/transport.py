"""HTTP to one server, with its replies left raw. The OpenAI SDK would take a second to load."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpcore2
import httpx2

from bash_agent import __version__
from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.config.choice import OPENAI_URL, Address
from bash_agent.errors import Interrupted
from bash_agent.model.failures import EndlessReply, Refusal, RetryableError, is_error
from bash_agent.model.route import Route
from bash_agent.model.sockets import cancelled_by

_CONNECT_SECONDS = 2.5
_JSON = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))
_BROKEN = (httpcore2.NetworkError, httpcore2.ProtocolError, httpx2.RequestError)


class Transport:
    def __init__(self, address: Address, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        url, _, query = address.url.partition("?")
        self.root = url.rstrip("/").removesuffix("/v1")
        """Where a server keeps the pages that are not OpenAI's."""
        headers = {"Accept": "application/json", "User-Agent": f"bash-agent/{__version__}"}
        headers |= _openai_headers() if url == OPENAI_URL else {}
        headers |= {"Authorization": f"Bearer {address.key}"} if address.key else {}
        self._http = httpx2.Client(
            base_url=url,
            params=query,
            headers=headers,
            timeout=httpx2.Timeout(stall_seconds, connect=_CONNECT_SECONDS),
            transport=Route(address.url),
            trust_env=False,
        )
        self.host = self._http.base_url.host

    def peek(self, path: str, cancel: Cancel) -> Any:
        """The JSON at `path`, or None. Servers need not offer these pages, so only no server is an error."""
        try:
            with cancelled_by(cancel), self._failures():
                return _accepted(self._http.get(path, timeout=_CONNECT_SECONDS)).json()
        except (Refusal, RetryableError, EndlessReply, ValueError, RecursionError):
            return None

    @contextmanager
    def post(
        self, path: str, body: dict[str, Any], cancel: Cancel, on_sent: Callable[[], None]
    ) -> Iterator[Iterator[dict[str, Any] | None]]:
        """The reply's events, with None for its end mark."""

        def trace(stage: str, _details: object) -> None:
            if stage == "http11.send_request_body.complete":
                on_sent()

        request: dict[str, Any] = {
            "content": _JSON.encode(body).encode(errors="replace"),
            "headers": {"Content-Type": "application/json"},
            "extensions": {"trace": trace},
        }
        with cancelled_by(cancel), self._failures(), self._http.stream("POST", path, **request) as response:
            chunks = _accepted(response).iter_bytes()
            yield self._events(chunks, cancel)
            _read_to_end(chunks)

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except httpcore2.TimeoutException:
            raise self._stalled() from None
        except _BROKEN:
            raise RetryableError("The connection dropped") from None

    def _stalled(self) -> RetryableError:
        return RetryableError(f"The endpoint stalled for {self._stall_seconds:g} s")

    def _events(self, chunks: Iterator[bytes], cancel: Cancel) -> Iterator[dict[str, Any] | None]:
        whole: list[bytes] = []
        streamed, heard = False, time.monotonic()
        for line in _lines(chunks):
            if line.startswith((b"data:", b"error:")):
                cancel.check()
                field, _, data = line.partition(b":")
                if (data := data.strip()) == b"[DONE]":
                    yield None
                elif field == b"error":
                    raise Refusal(200, data.decode(errors="replace"))
                elif data:
                    yield _event(data, _broke_off)
                streamed, heard = True, time.monotonic()
            elif time.monotonic() - heard > self._stall_seconds:
                # Keep-alive comments are no progress.
                raise self._stalled()
            elif not streamed and not line.startswith((b":", b"event:", b"id:", b"retry:")):
                whole.append(line)
        if not streamed and (body := b"".join(whole).strip()):
            yield _event(body, _wrong_page)
            yield None


class _Impatience(Cancel):
    def __init__(self) -> None:
        super().__init__()
        self._deadline = time.monotonic() + POLL_SECONDS / 2

    def check(self) -> None:
        if time.monotonic() > self._deadline:
            raise Interrupted


def _read_to_end(chunks: Iterator[bytes]) -> None:
    """Only then can the connection be used again. The reply is whole, so nothing here can spoil it."""
    with (
        suppress(Interrupted, EndlessReply, httpcore2.TimeoutException, *_BROKEN),
        cancelled_by(_Impatience()),
    ):
        for _ in chunks:
            pass


def _openai_headers() -> dict[str, str]:
    """Those that OpenAI's own clients take from the environment."""
    lines = [line.partition(":") for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    headers = {
        "OpenAI-Organization": os.getenv("OPENAI_ORG_ID", ""),
        "OpenAI-Project": os.getenv("OPENAI_PROJECT_ID", ""),
        **{name.strip(): value.strip() for name, _, value in lines},
    }
    return {name: value for name, value in headers.items() if name and value}


def _accepted(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    response.read()
    body = f"it redirects to {response.headers['location']}" if response.has_redirect_location else None
    raise Refusal(response.status_code, body or response.text, response.headers.get("retry-after"))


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
    """Split on newlines only: JSON text may hold other characters that `str` counts as line ends."""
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
