"""Sockets for the HTTP client whose every wait polls a `Cancel`, on whichever thread it runs."""

import errno
import os
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import httpcore2

from bash_agent.cancel import POLL_SECONDS, Cancel

Value = TypeVar("Value")
# A connection outlives a request, and the next to use it may belong to another turn.
_cancel: ContextVar[Cancel] = ContextVar("cancel")
_READ_BYTES = 2**16


@contextmanager
def cancelled_by(cancel: Cancel) -> Iterator[None]:
    """Inside this block, a wait on these sockets closes its connection and raises `Interrupted`."""
    token = _cancel.set(cancel)
    try:
        yield
    finally:
        _cancel.reset(token)


def _wait_until(ready: Callable[[], object], timeout: float | None) -> None:
    """`ready` blocks for at most `POLL_SECONDS`."""
    cancel, started = _cancel.get(None), time.monotonic()
    while True:
        if cancel:
            cancel.check()
        if ready():
            return
        if timeout is not None and time.monotonic() - started > timeout:
            raise TimeoutError("no answer")


@contextmanager
def _failing_as(timed_out: type[Exception], failed: type[Exception]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise (timed_out if isinstance(error, TimeoutError) else failed)(error) from None


class PollingBackend(httpcore2.NetworkBackend):
    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Any = None,
    ) -> httpcore2.NetworkStream:
        with _failing_as(httpcore2.ConnectTimeout, httpcore2.ConnectError):
            *others, last = _addresses(host, port)
            for family, *_, address in others:
                try:
                    return _Plain.connected(family, address, timeout)
                except OSError:
                    continue
            return _Plain.connected(last[0], last[-1], timeout)


def _addresses(host: str, port: int) -> list[Any]:
    found: Future[list[Any]] = Future()

    def look_up(flags: int) -> None:
        found.set_result(socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM, flags=flags))

    def ask_resolver() -> None:
        try:
            look_up(0)
        except OSError as error:
            found.set_exception(error)

    try:
        look_up(socket.AI_NUMERICHOST)
    except socket.gaierror:
        # Nothing can interrupt the resolver, so it gets a thread that can be left behind.
        threading.Thread(target=ask_resolver, daemon=True).start()
        _wait_until(lambda: wait([found], POLL_SECONDS).done, None)
    return found.result()


class _Stream(httpcore2.NetworkStream):
    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.NetworkStream:
        secure = _Secure(self, ssl_context, server_hostname)
        try:
            secure.shake_hands(timeout)
        except BaseException:
            self.close()
            raise
        return secure


class _Plain(_Stream):
    def __init__(self, family: int) -> None:
        self._socket = socket.socket(family, socket.SOCK_STREAM)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @classmethod
    def connected(cls, family: int, address: Any, timeout: float | None) -> "_Plain":
        stream = cls(family)
        if (code := stream._socket.connect_ex(address)) == errno.EINPROGRESS:
            stream._wait_for(select.POLLOUT, timeout)
            code = stream._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            stream.close()
            raise OSError(code, os.strerror(code))
        return stream

    def _ready(self, event: int, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self._socket, event)
        return bool(poller.poll(seconds * 1000))

    def _wait_for(self, event: int, timeout: float | None) -> None:
        try:
            _wait_until(lambda: self._ready(event, POLL_SECONDS), timeout)
        except BaseException:
            self.close()
            raise

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        # Spelt out, because this runs for every token of a reply.
        try:
            self._wait_for(select.POLLIN, timeout)
            return self._socket.recv(max_bytes)
        except TimeoutError as error:
            raise httpcore2.ReadTimeout(error) from None
        except OSError as error:
            raise httpcore2.ReadError(error) from None

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        unsent = memoryview(buffer)
        with _failing_as(httpcore2.WriteTimeout, httpcore2.WriteError):
            while unsent:
                self._wait_for(select.POLLOUT, timeout)
                unsent = unsent[self._socket.send(unsent) :]

    def close(self) -> None:
        self._socket.close()

    def get_extra_info(self, info: str) -> Any:
        # The pool asks this to find idle connections that the server has closed.
        if info == "is_readable":
            return self._socket.fileno() < 0 or self._ready(select.POLLIN, 0)
        return None


class _Secure(_Stream):
    """TLS over another stream, which does all the waiting. That may be TLS too, to a proxy."""

    def __init__(self, below: _Stream, context: ssl.SSLContext, hostname: str | None) -> None:
        self._below, self._incoming, self._outgoing = below, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)

    def _exchange(self, step: Callable[[], Value], timeout: float | None) -> Value:
        while True:
            try:
                value = step()
            except ssl.SSLWantReadError:
                self._flush(timeout)
                if received := self._below.read(_READ_BYTES, timeout):
                    self._incoming.write(received)
                else:
                    self._incoming.write_eof()
            else:
                self._flush(timeout)
                return value

    def _flush(self, timeout: float | None) -> None:
        if self._outgoing.pending:
            self._below.write(self._outgoing.read(), timeout)

    def shake_hands(self, timeout: float | None) -> None:
        try:
            self._exchange(self._tls.do_handshake, timeout)
        except (OSError, httpcore2.NetworkError, httpcore2.TimeoutException) as error:
            raise httpcore2.ConnectError(error) from None

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return self._exchange(lambda: self._tls.read(max_bytes), timeout)
        except ssl.SSLEOFError:
            # Many servers hang up with no TLS goodbye. HTTP's own framing tells whether that was early.
            return b""
        except ssl.SSLError as error:
            raise httpcore2.ReadError(error) from None

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        unsent = memoryview(buffer)
        with _failing_as(httpcore2.WriteTimeout, httpcore2.WriteError):
            while unsent:
                unsent = unsent[self._exchange(partial(self._tls.write, unsent), timeout) :]

    def close(self) -> None:
        self._below.close()

    def get_extra_info(self, info: str) -> Any:
        return self._tls if info == "ssl_object" else self._below.get_extra_info(info)
