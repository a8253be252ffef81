"""How a monitor asks the broker, outside the sandbox, for what lies there.

Each request has a connection of its own: one message of fields that end with a NUL, and one byte in reply.
The reply may take as long as the user does.
"""

import _socket
import errno
import os
from collections.abc import Callable

from bash_agent.sandbox.jail import processes
from bash_agent.sandbox.jail.calls import Call

NOT_OURS = 255
"""The reply that leaves a refusal to the monitor. Any other but 0 is the error to give, with no more said."""


class BrokerClient:
    def __init__(self, way: str | _socket.socket, command: str = "") -> None:
        """`way` is the broker's socket file, or a socket over which it is sent each connection."""
        self._way, self._command = way, command

    def _connected(self, channel: _socket.socket) -> _socket.socket:
        if isinstance(self._way, str):
            channel.connect(self._way)
            return channel
        channel.close()
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        processes.send_descriptor(self._way, theirs.fileno())
        theirs.close()
        return ours

    def _ask(self, call: Call, kind: str, subject: str) -> tuple[int, _socket.socket]:
        fields = (kind, self._command, str(call.process), call.program(), subject)
        channel = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            channel = self._connected(channel)
            channel.send(os.fsencode("".join(f"{field}\0" for field in fields)))
            return channel.recv(1)[0], channel
        except (OSError, IndexError):  # the agent has gone, or takes no more
            return errno.ENOBUFS, channel

    def connect(self, call: Call, host: str, port: int, join: Callable[[_socket.socket], int]) -> int:
        """`join` hands the broker its end of the connection."""
        error, channel = self._ask(call, "connect", f"{host} {port}")
        try:
            return error or join(channel)
        finally:
            channel.close()

    def agent(self, call: Call, name: str) -> int | None:
        """The socket file that serves for `name`, if that is ssh's or gpg's agent."""
        error, channel = self._ask(call, "agent", name)
        try:
            if error not in (0, NOT_OURS):
                raise OSError(error, name)
            return None if error else processes.receive_descriptor(channel)
        finally:
            channel.close()

    def secret(self, call: Call, path: str) -> str:
        """`given`, `refused`, or `withheld` where the program can do without or the user has said no."""
        error, channel = self._ask(call, "secret", path)
        channel.close()
        return {0: "given", errno.EACCES: "withheld"}.get(error, "refused")
