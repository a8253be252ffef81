"""Starting and ending the process that holds a sandbox's namespaces."""

import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import Sequence

from bash_agent.effects import bubblewrap
from bash_agent.effects.bubblewrap import SandboxUnavailable
from bash_agent.effects.jail import keep

_START_SECONDS = 10


class Keeper:
    """When this object or this process goes, the keeper ends, and all that is still inside."""

    def __init__(self, private: Sequence[str]) -> None:
        """The `private` folders start with their real content where there are overlays, or else empty."""
        self._lock = threading.Lock()
        try:
            self._start([word for path in private for word in ("--overlay-src", path, "--tmp-overlay", path)])
        except SandboxUnavailable:
            self._start([word for path in private for word in ("--tmpfs", path)])
        self.sandbox = os.readlink(f"/proc/{self.pid}/ns/ipc")

    def _start(self, mounts: list[str]) -> None:
        options = [*bubblewrap.namespace_options(), "--dev-bind", "/", "/", *mounts, "--chdir", "/"]
        argv = [bubblewrap.find(), *options, "--", *bubblewrap.jail_program(keep)]
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(_START_SECONDS)
        with theirs, open(os.memfd_create("keeper"), "w+b") as errors:
            try:
                self._process = subprocess.Popen(
                    argv,
                    stdin=theirs.fileno(),
                    stdout=errors,
                    stderr=errors,
                    env={},
                    cwd="/",
                    start_new_session=True,
                )
                theirs.close()
                self.pid = int(self._channel.recv(20))
            except (OSError, ValueError) as error:
                self.close()
                errors.seek(0)
                raise SandboxUnavailable(bubblewrap.explain(errors.read() or str(error).encode())) from None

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

    def close(self) -> None:
        self._channel.close()
        with contextlib.suppress(AttributeError, subprocess.TimeoutExpired):
            self._process.wait(1)
