"""The process that holds a sandbox's namespaces, and the forwarding of ports into its network."""

import contextlib
import marshal
import os
import select
import socket
import subprocess
import threading
import weakref

from bash_agent import paths
from bash_agent.sandbox import bubblewrap
from bash_agent.sandbox.jail import holder, processes
from bash_agent.sandbox.jail.sockets import listeners
from bash_agent.sandbox.relay import in_background, relay

_START_SECONDS = _END_SECONDS = 10
_POLL_SECONDS = 0.3


class NamespaceHolder:
    """When this object or this process goes, the holder ends, and all that is still inside."""

    def __init__(self, memory: str) -> None:
        """The folder `memory` gets a tmpfs there, in which layers are mounted."""
        self.memory, self._lock, cleanup = memory, threading.Lock(), contextlib.ExitStack()
        self.close = weakref.finalize(self, cleanup.close)
        jail = bubblewrap.Jail(holder, [memory])
        cleanup.callback(_end, jail)
        self._channel, self._process, self.pid = jail.channel, jail.process, jail.process.pid
        self._channel.settimeout(_START_SECONDS)
        with contextlib.suppress(OSError):
            if self._channel.recv(1):
                self.sandbox = os.readlink(f"/proc/{self.pid}/ns/ipc")
                return
        failure = jail.failure()
        self.close()
        raise failure

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def holds(self, process: int) -> bool:
        return processes.is_inside(process, self.sandbox)

    def members(self) -> list[int]:
        """The processes inside, other than the holder."""
        return [process for process in processes.members(self.sandbox) if process != self.pid]

    def mount_on_disk(self, folder: str, point: str, upper: str) -> int:
        """An overlay whose changes outlast the holder. Gives its upper layer. Raises `OSError`."""
        with contextlib.suppress(FileNotFoundError):
            paths.remove_tree(work := f"{upper}.work")
        descriptor = self.descriptor("layer", folder, point, upper, work)
        for above, inner, _ in os.walk(work):  # the kernel leaves these unreadable, which would trip `rm -r`
            for name in inner:
                os.chmod(f"{above}/{name}", 0o700)
        return descriptor

    def kill_members(self) -> None:
        processes.kill_members(self.sandbox, but=self.pid)

    def descriptor(self, request: str, *arguments: str | int) -> int:
        """What `jail/holder.py` makes for the request. Raises `OSError`."""
        with self._lock:
            self._channel.send(marshal.dumps((request, *arguments)))
            return processes.receive_descriptor(self._channel)


def _end(jail: bubblewrap.Jail) -> None:
    """It ends by itself, once it has ended all inside."""
    jail.channel.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        jail.process.wait(_END_SECONDS)
    jail.close()


class PortForwarder:
    """Lets the user's browser reach a confined server, on this machine's loopback only."""

    def __init__(self, namespaces: NamespaceHolder) -> None:
        self._holder, self._lock = namespaces, threading.Lock()
        self._listeners: dict[int, socket.socket] = {}
        self._hosts: dict[int, str] = {}
        self._thread: threading.Thread | None = None

    def refresh(self) -> dict[int, int]:
        """For each port on which a confined server listens, the machine's port that leads to it."""
        with self._lock:
            try:
                self._hosts = listeners(self._holder.pid) if self._holder.is_alive else {}
            except OSError:
                self._hosts = {}
            for port in self._listeners.keys() - self._hosts.keys():
                listener = self._listeners.pop(port)
                listener.shutdown(socket.SHUT_RDWR)  # frees the port although another thread waits on it
                listener.close()
            for port in self._hosts.keys() - self._listeners.keys():
                try:
                    self._listeners[port] = socket.create_server(("127.0.0.1", port))
                except OSError:
                    self._listeners[port] = socket.create_server(("127.0.0.1", 0))
                self._listeners[port].setblocking(False)
            return {port: listener.getsockname()[1] for port, listener in self._listeners.items()}

    def watch(self) -> None:
        """Forward connections for as long as anything runs inside."""
        with self._lock:
            self._thread = threading.Thread(target=self._serve, name="sandbox ports", daemon=True)
            self._thread.start()

    def _serve(self) -> None:
        idle = 0  # the command has yet to enter when this starts
        while idle < 10 and self._thread is threading.current_thread():
            with contextlib.suppress(OSError, ValueError, KeyError):  # a listener was closed meanwhile
                listening, poller = dict(self._listeners), select.poll()
                for listener in listening.values():
                    poller.register(listener, select.POLLIN)
                ready = dict(poller.poll(_POLL_SECONDS * 1000))
                for port in [port for port, listener in listening.items() if listener.fileno() in ready]:
                    in_background(self._connect, listening[port].accept()[0], (self._hosts[port], port))
            idle = 0 if self.refresh() or self._holder.members() else idle + 1

    def _connect(self, client: socket.socket, address: tuple[str, int]) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        with (
            contextlib.suppress(OSError),
            client,
            socket.socket(fileno=self._holder.descriptor("socket", int(family))) as server,
        ):
            server.connect(address)
            relay(client, server)
