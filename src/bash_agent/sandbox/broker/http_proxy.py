"""Standing in for the user's own proxy: each request is checked for its host, and then passed on to that."""

import base64
import contextlib
import socket
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import h11
from socksio import SOCKSError, socks5

from bash_agent.config.hosts import Destination, normal_host
from bash_agent.sandbox.broker.dialling import SECONDS, Dialler, dial
from bash_agent.sandbox.relay import BUFFER_BYTES, relay

_HEAD_BYTES = 1 << 16
_HOP_HEADERS = {b"connection", b"proxy-connection", b"keep-alive", b"host", b"expect", b"upgrade"}
_LOGIN = b"proxy-authorization"
_CLOSE = (b"connection", b"close")


class _Peer:
    def __init__(self, connection: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.socket, self.http = connection, h11.Connection(role, _HEAD_BYTES)

    def receive(self) -> h11.Event:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.socket.recv(BUFFER_BYTES))
        if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
            raise ConnectionError("the other side has ended")
        return event

    def response(self) -> h11.Response:
        while not isinstance(event := self.receive(), h11.Response):
            continue
        return event

    def body(self) -> Iterator[h11.Event]:
        while isinstance(event := self.receive(), h11.Data):
            yield event
        yield h11.EndOfMessage()

    def send(self, *events: h11.Event) -> None:
        for event in events:
            self.socket.sendall(self.http.send(event) or b"")


def serve(connection: socket.socket, dialler: Dialler, place: Destination, url: str) -> None:
    """One request. `place` and `url` are the user's proxy, and `url` may hold a password."""
    client = _Peer(connection, h11.SERVER)
    connection.settimeout(SECONDS)
    try:
        request = client.receive()
        assert isinstance(request, h11.Request)
        wanted, path = _target(request)
        dialler.check_for_proxy(wanted)
        with dial([place]) as way:
            exchange = _Exchange(client, request, _Peer(way, h11.CLIENT), url, wanted)
            if request.method == b"CONNECT":
                exchange.tunnel(lambda: dialler.note_reached(wanted))
            else:
                dialler.note_reached(wanted)
                exchange.forward(path)
    except PermissionError as refusal:
        _refuse(client, 403, f"bash-agent's sandbox refused {refusal.strerror}")
    except (OSError, SOCKSError):
        _refuse(client, 502, "The proxy could not be reached, or could not reach the host")
    except (h11.ProtocolError, ValueError):
        _refuse(client, 400, "This is not a request for a proxy")


def _target(request: h11.Request) -> tuple[Destination, str]:
    is_tunnel = request.method == b"CONNECT"
    parts = urlsplit(("//" if is_tunnel else "") + request.target.decode())
    if not (parts.port if is_tunnel else parts.scheme == "http"):
        raise ValueError(request.target)
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Destination(normal_host(parts.hostname or ""), parts.port or 80), path


class _Exchange:
    """The target is written anew, so the proxy cannot read another host in it than was checked."""

    def __init__(
        self, client: _Peer, request: h11.Request, server: _Peer, url: str, wanted: Destination
    ) -> None:
        self._client, self._method, self._server, self._wanted = client, request.method, server, wanted
        parts, login = urlsplit(url), None
        if parts.username:
            login = unquote_to_bytes(parts.username), unquote_to_bytes(parts.password or "")
        self._is_socks = parts.scheme.startswith("socks")
        self._headers = _without(request, _HOP_HEADERS | ({_LOGIN} if login or self._is_socks else set()))
        if self._is_socks:
            _open_socks(server.socket, wanted, login)
        elif login:
            self._headers.append((_LOGIN, b"Basic " + base64.b64encode(b":".join(login))))
        for each in (client, server):
            each.socket.settimeout(None)

    def tunnel(self, opened: Callable[[], None]) -> None:
        client, server, host = self._client, self._server, self._wanted.authority
        if self._is_socks:
            client.receive()  # the end of the request
        elif (response := self._ask(host, host)).status_code >= 300:
            self._pass_back(response)
            return
        opened()
        client.send(h11.Response(status_code=200, headers=[]))
        client.socket.sendall(server.http.trailing_data[0])
        server.socket.sendall(client.http.trailing_data[0])
        relay(client.socket, server.socket)

    def forward(self, path: str) -> None:
        host = self._wanted.authority.removesuffix(":80")
        self._headers.append(_CLOSE)
        self._pass_back(self._ask(path if self._is_socks else f"http://{host}{path}", host))

    def _ask(self, target: str, host: str) -> h11.Response:
        headers = [(b"Host", host.encode()), *self._headers]
        self._server.send(h11.Request(method=self._method, target=target, headers=headers))
        if self._client.http.they_are_waiting_for_100_continue:
            self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        for event in self._client.body():
            self._server.send(event)
        return self._server.response()

    def _pass_back(self, response: h11.Response) -> None:
        headers = [*_without(response, _HOP_HEADERS), _CLOSE]
        self._client.send(
            h11.Response(status_code=response.status_code, reason=response.reason, headers=headers)
        )
        for event in self._server.body():
            self._client.send(event)


def _without(message: h11.Request | h11.Response, names: set[bytes]) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in names]


def _open_socks(way: socket.socket, wanted: Destination, login: tuple[bytes, bytes] | None) -> None:
    socks, methods = socks5.SOCKS5Connection(), socks5.SOCKS5AuthMethod

    def exchange(request: Any, size: int) -> object:
        socks.send(request)
        way.sendall(socks.data_to_send())
        reply = way.recv(size, socket.MSG_WAITALL)
        if size == 5 and len(reply) == size:  # no more than the reply, since the host may speak first
            reply += way.recv({1: 5, 4: 17}.get(reply[3], reply[4] + 2), socket.MSG_WAITALL)
        return socks.receive_data(reply)

    method = methods.USERNAME_PASSWORD if login else methods.NO_AUTH_REQUIRED
    exchange(socks5.SOCKS5AuthMethodsRequest([method]), 2)
    if login:
        exchange(socks5.SOCKS5UsernamePasswordRequest(*login), 2)
    reply = exchange(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, wanted), 5)
    if getattr(reply, "reply_code", None) != socks5.SOCKS5ReplyCode.SUCCEEDED:
        raise ConnectionRefusedError


def _refuse(client: _Peer, status: int, why: str) -> None:
    """Unless a response has begun, which then just ends early."""
    body = f"{why}.\n".encode()
    headers = [_CLOSE, (b"content-length", b"%d" % len(body))]
    with contextlib.suppress(OSError, h11.ProtocolError):
        client.send(h11.Response(status_code=status, reason=why.encode(), headers=headers))
        client.send(h11.Data(body), h11.EndOfMessage())
