"""HTTP to one server, through the OpenAI SDK but with its replies left raw."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import httpcore2
import httpx2
import openai

from bash_agent.cancel import Cancel
from bash_agent.config.choice import OPENAI_URL, Address
from bash_agent.model.failures import EndlessReply, Refusal, RetryableError, is_error
from bash_agent.model.failures import Unreachable as Unreachable
from bash_agent.model.route import Route
from bash_agent.model.sockets import cancelled_by

_CONNECT_SECONDS = 2.5
_BROKEN = (httpcore2.NetworkError, httpcore2.ProtocolError, httpx2.RequestError, openai.APIConnectionError)


class Transport:
    def __init__(self, address: Address, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._http = httpx2.Client(transport=Route(address.url), trust_env=False, follow_redirects=False)
        url, _, query = address.url.partition("?")
        self.root = url.rstrip("/").removesuffix("/v1")
        """Where a server keeps the pages that are not OpenAI's."""
        self.sdk = openai.OpenAI(
            base_url=url,
            default_query=dict(httpx2.QueryParams(query)),
            api_key=address.key or "none",
            max_retries=0,
            timeout=httpx2.Timeout(stall_seconds, connect=_CONNECT_SECONDS),
            http_client=self._http,
        )
        # The SDK adds these from OPENAI_* variables, whichever server it talks to.
        inherited = [
            line.partition(":")[0].strip() for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n")
        ]
        private = (
            [] if url == OPENAI_URL else ["OpenAI-Organization", "OpenAI-Project", *filter(None, inherited)]
        )
        self._headers: dict[str, Any] = dict.fromkeys(private, openai.omit)
        self._headers["Authorization"] = f"Bearer {address.key}" if address.key else openai.omit

    def peek(self, path: str, cancel: Cancel) -> Any:
        """The JSON at `path`, or None. Servers need not offer these pages, so only no server is an error."""
        options: Any = {"headers": self._headers, "timeout": _CONNECT_SECONDS}
        try:
            with cancelled_by(cancel), self._failures():
                return self.sdk.get(path, cast_to=httpx2.Response, options=options).json()
        except (Refusal, RetryableError, EndlessReply, ValueError, RecursionError):
            return None

    @contextmanager
    def post(
        self, path: str, body: dict[str, Any], cancel: Cancel
    ) -> Iterator[Iterator[dict[str, Any] | None]]:
        """The reply's events, with None for its end mark."""
        # Encoded here, because the SDK's own walk over a long conversation costs more than the request.
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        options: Any = {"headers": self._headers}
        with cancelled_by(cancel), self._failures():
            response = self.sdk.post(
                path, cast_to=httpx2.Response, content=content, options=options, stream=True
            )
            try:
                yield self._events(response, cancel)
            finally:
                response.close()

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            response = error.response
            body = (
                f"it redirects to {response.headers['location']}" if response.has_redirect_location else None
            )
            raise Refusal(
                response.status_code, body or response.text, response.headers.get("retry-after")
            ) from None
        except httpcore2.TimeoutException:
            raise self._stalled() from None
        except _BROKEN:
            raise RetryableError("The connection dropped") from None

    def _stalled(self) -> RetryableError:
        return RetryableError(f"The endpoint stalled for {self._stall_seconds:g} s")

    def _events(self, response: httpx2.Response, cancel: Cancel) -> Iterator[dict[str, Any] | None]:
        whole: list[bytes] = []
        streamed, heard = False, time.monotonic()
        for line in _lines(response.iter_bytes()):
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
