"""Passing bytes both ways between two sockets."""

import contextlib
import socket
import threading
from collections.abc import Callable

BUFFER_BYTES = 1 << 17


def relay(one: socket.socket, other: socket.socket) -> None:
    """Until both directions have ended. Each holds one buffer, so a slow reader slows the writer."""
    for each in (one, other):
        each.settimeout(None)
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    back = in_background(_pass_on, other, one)
    _pass_on(one, other)
    back.join()


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    buffer = memoryview(bytearray(BUFFER_BYTES))
    try:
        while size := source.recv_into(buffer):
            target.sendall(buffer[:size])
        target.shutdown(socket.SHUT_WR)
    except OSError:
        end(source, target)


def end(*sockets: socket.socket) -> None:
    """Also wakes the threads that wait on them."""
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
