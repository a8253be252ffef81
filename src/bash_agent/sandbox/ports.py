"""Lets the user's browser reach a confined server, on this machine's loopback only."""

import contextlib
import select
import socket
import threading
from collections.abc import Callable

from bash_agent.sandbox.jail.sockets import listeners
from bash_agent.sandbox.keeper import Keeper

_LOOK_SECONDS = 0.3


class Ports:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._lock = keeper, threading.Lock()
        self._doors: dict[int, socket.socket] = {}
        self._hosts: dict[int, str] = {}
        self._watcher: threading.Thread | None = None

    def refresh(self) -> dict[int, int]:
        """For each port on which a confined server listens, the machine's port that leads to it."""
        with self._lock:
            try:
                self._hosts = listeners(self._keeper.pid) if self._keeper.is_alive else {}
            except OSError:
                self._hosts = {}
            for port in self._doors.keys() - self._hosts.keys():
                door = self._doors.pop(port)
                door.shutdown(socket.SHUT_RDWR)  # frees the port although another thread waits on it
                door.close()
            for port in self._hosts.keys() - self._doors.keys():
                try:
                    self._doors[port] = socket.create_server(("127.0.0.1", port))
                except OSError:
                    self._doors[port] = socket.create_server(("127.0.0.1", 0))
                self._doors[port].setblocking(False)
            return {port: door.getsockname()[1] for port, door in self._doors.items()}

    def watch(self) -> None:
        """Forward connections for as long as anything runs inside."""
        with self._lock:
            self._watcher = threading.Thread(target=self._serve, name="sandbox ports", daemon=True)
            self._watcher.start()

    def _serve(self) -> None:
        idle = 0  # the command has yet to enter when this starts
        while idle < 10 and self._watcher is threading.current_thread():
            with contextlib.suppress(OSError, ValueError, KeyError):  # a door was closed meanwhile
                doors, poller = dict(self._doors), select.poll()
                for door in doors.values():
                    poller.register(door, select.POLLIN)
                ready = dict(poller.poll(_LOOK_SECONDS * 1000))
                for port in [port for port, door in doors.items() if door.fileno() in ready]:
                    _in_background(self._connect, doors[port].accept()[0], (self._hosts[port], port))
            idle = 0 if self.refresh() or self._keeper.others() else idle + 1

    def _connect(self, visitor: socket.socket, address: tuple[str, int]) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        with contextlib.suppress(OSError), visitor, self._keeper.socket(family) as server:
            server.connect(address)
            replies = _in_background(_pass_on, server, visitor)
            _pass_on(visitor, server)
            replies.join()


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
