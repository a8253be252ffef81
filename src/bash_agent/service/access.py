"""Checks the host, origin and token of each request, before its body is read."""

import hashlib
import hmac
import ipaddress
import secrets
import socket
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bash_agent.errors import UsageError
from bash_agent.paths import write_private
from bash_agent.service.board import HttpRefusal

MAX_BODY_BYTES = 2**20
_SCHEME = "sha256:"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types markdown",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def digest_of(token: str) -> str:
    return _SCHEME + hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


def saved_digest(path: Path) -> tuple[str, str | None]:
    """The digest, and the token if it is new. Only the digest is stored, so no command can read the token."""
    if not path.exists():
        token = secrets.token_urlsafe(32)
        write_private(path, digest_of(token).encode())
        return digest_of(token), token
    if not (digest := path.read_text("ascii", "ignore").strip()).startswith(_SCHEME):
        raise UsageError(f"{path} is damaged, or from a newer bash-agent. Delete it to get a new token.")
    return digest, None


class Hosts:
    """The names under which this server is reached. Refusing all others stops DNS rebinding."""

    def __init__(self, bound: str, *, is_loopback: bool, further: Collection[str]) -> None:
        self._is_loopback = is_loopback
        self.further = {_hostname(name if "//" in name else f"//{name}") for name in further} - {""}
        own = [] if is_loopback else [socket.gethostname().lower()]
        self._names = {"localhost", bound.lower(), *own, *self.further} - {""}

    def include(self, host: str) -> bool:
        name = "" if "@" in host else _hostname(f"//{host}")
        try:
            return ipaddress.ip_address(name).is_loopback or not self._is_loopback or name in self._names
        except ValueError:
            return name in self._names


class Access:
    def __init__(self, app: ASGIApp, *, digest: str, hosts: Hosts, public: Collection[str]) -> None:
        self._app, self._digest, self._hosts, self._public = app, digest, hosts, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            self._check(scope["path"], Headers(scope=scope))
            unread = [await _whole_body(receive)]
        except HttpRefusal as refusal:
            headers = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
            response = JSONResponse({"detail": refusal.why}, refusal.status, headers)
            await response(scope, receive, send_guarded)
            return

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send_guarded)

    def _check(self, path: str, headers: Headers) -> None:
        if not self._hosts.include(host := headers.get("host", "")):
            raise HttpRefusal(
                403, "Unexpected Host header. To be reached by that name, add --allow-host NAME."
            )
        if (origin := headers.get("origin")) is not None:
            # A proxy in front may have replaced the Host header.
            is_proxy = origin.startswith("https://") and _hostname(origin) in self._hosts.further
            if origin not in (f"http://{host}", f"https://{host}") and not is_proxy:
                raise HttpRefusal(403, "Requests from other origins are refused.")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and hmac.compare_digest(digest_of(token.strip()), self._digest)
        if not (has_token or path in self._public):
            raise HttpRefusal(401, "The token is missing or wrong. Send it as Authorization: Bearer TOKEN.")
        if (length := headers.get("content-length", "")).isdecimal():
            _check_size(int(length))


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HttpRefusal(413, "The body is over 1 MB.")


async def _whole_body(receive: Receive) -> Message:
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        _check_size(len(body))
        if not message.get("more_body"):
            return {"type": "http.request", "body": bytes(body)}
    return message
