"""The scribe of a confined command. It stays outside the sandbox, and the warden passes calls to it."""

import _socket
import errno
import os
import struct

from bash_agent.sandbox.jail.calls import Call
from bash_agent.sandbox.jail.seccomp import NUMBERS
from bash_agent.sandbox.recording import desk

_CALL = struct.Struct("ii6Q")


def start(folder: str) -> _socket.socket:
    """Call it before entering the sandbox. The scribe ends when the socket is closed."""
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    if child := os.fork():
        theirs.close()
        os.waitpid(child, 0)
        if not ours.recv(1):
            raise SystemExit("bash-agent: the command cannot be recorded, so it has not run")
        return ours

    def answer(error: int | None) -> None:
        theirs.send(bytes([error or 0]))

    def receive() -> Call:
        thread, number, *arguments = _CALL.unpack(theirs.recv(_CALL.size))
        return Call(thread, number, arguments, answer)

    try:
        if not os.fork():
            at = desk.Desk(folder, desk.stand_aside({theirs.fileno()}), is_confined=True)
            answer(0)
            at.serve(theirs.fileno(), receive, lambda _: None)
    finally:
        os._exit(0)


def ask(scribe: _socket.socket, call: Call) -> int:
    """The error to return in place of the call, or 0 once what it changes is saved."""
    try:
        scribe.send(_CALL.pack(call.thread, NUMBERS[call.name], *call.arguments))
        return scribe.recv(1)[0]
    except (OSError, IndexError):
        return errno.EIO
