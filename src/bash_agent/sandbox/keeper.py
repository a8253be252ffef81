"""Starting and ending the process that holds a sandbox's namespaces."""

import contextlib
import os
import socket
import subprocess
import threading
import weakref
from collections.abc import Sequence

from bash_agent.sandbox import bubblewrap
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.jail import keep
from bash_agent.sandbox.layer_store import IN_MEMORY, layer_store

_START_SECONDS = _END_SECONDS = 10


class Keeper:
    """When this object or this process goes, the keeper ends, and all that is still inside."""

    def __init__(self, private: Sequence[str]) -> None:
        """The `private` folders start with their real content where there are overlays, or else empty."""
        self._lock, cleanup = threading.Lock(), contextlib.ExitStack()
        self.close = weakref.finalize(self, cleanup.close)
        try:
            on_disk = cleanup.enter_context(layer_store(private))
        except SandboxUnavailable:  # such overlays only fail to remove a folder
            on_disk = IN_MEMORY
        jail = bubblewrap.Jail(keep, [on_disk, *private])
        cleanup.callback(_end, jail)
        self._channel, self._process, self.pid = jail.channel, jail.process, jail.process.pid
        self._channel.settimeout(_START_SECONDS)
        with contextlib.suppress(OSError):
            if self._channel.recv(1):
                self.sandbox = os.readlink(f"/proc/{self.pid}/ns/ipc")
                return
        failure = bubblewrap.explain(jail.complaint())
        self.close()
        raise failure

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def holds(self, process: int) -> bool:
        return keep.is_inside(process, self.sandbox)

    def others(self) -> list[int]:
        return [process for process in keep.members(self.sandbox) if process != self.pid]

    def socket(self, family: int) -> socket.socket:
        """A TCP socket in the private network."""
        with self._lock:
            self._channel.send(bytes([family]))
            return socket.socket(fileno=keep.receive_descriptor(self._channel))


def _end(jail: bubblewrap.Jail) -> None:
    """It ends by itself, once it has ended all inside."""
    jail.channel.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        jail.process.wait(_END_SECONDS)
    jail.close()
