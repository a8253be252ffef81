"""Putting a process under limits and a watcher, which uses seccomp's listener, or else ptrace."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import _thread
import errno
import fcntl
import os
import select
import struct
from _collections_abc import Callable  # `collections` is slow to import

from bash_agent.sandbox.jail import keep, landlock, seccomp
from bash_agent.sandbox.jail.calls import FOREIGN, Answer, Call

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_REQUEST, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_LISTENS = b"listener"  # or else a process number, which is shorter


def submit(channel: _socket.socket, writable: list[str], table: list[seccomp.SyscallRule]) -> None:
    """For the process that is about to become the command. It returns once it is watched."""
    if landlock.can_confine():
        landlock.restrict(writable)
    else:
        table = seccomp.IN_PLACE_OF_LANDLOCK + table
    try:
        listener = seccomp.install(table)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        channel.send(b"%d" % os.getpid())
        _wait_for_watcher(channel)
        seccomp.install(seccomp.traced(table))
    else:
        channel.send(_LISTENS)
        keep.send_descriptor(channel, listener)
        os.close(listener)
        _wait_for_watcher(channel)


def _wait_for_watcher(channel: _socket.socket) -> None:
    if not channel.recv(1):
        raise SystemExit("bash-agent: the command's calls cannot be watched")


class CallWatcher:
    """Its thread must have SIGCHLD blocked, and call `reap` on each until that gives process 0."""

    def __init__(self, channel: _socket.socket, answer: Answer) -> None:
        self._channel, self._listener = channel, None
        self.reap: Callable[[], tuple[int, int]] = lambda: os.waitpid(-1, os.WNOHANG)
        if (word := channel.recv(len(_LISTENS))) == _LISTENS:
            self._listener = keep.receive_descriptor(channel)
            _thread.start_new_thread(_serve, (self._listener, answer))
        else:
            from bash_agent.sandbox.jail.tracer import Tracer

            self.reap = Tracer(int(word), answer).reap

    def let_start(self) -> None:
        self._channel.send(b".")
        self._channel.close()

    def wait_for_all(self) -> None:
        """Until the command has ended, and all that it started."""
        if self._listener is not None:
            (poller := select.poll()).register(self._listener, select.POLLHUP)
            poller.poll()
            return
        try:
            while self.reap()[0] or _signal.sigwait([_signal.SIGCHLD]):
                pass
        except ChildProcessError:
            return


def receive(listener: int) -> Call:
    fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
    ticket, thread, _, number, architecture, _, *arguments = _REQUEST.unpack(request)

    def finish(error: int | None) -> None:
        try:  # noqa: SIM105  # contextlib is slow to import
            fcntl.ioctl(listener, _SEND, _REPLY.pack(ticket, 0, -(error or 0), error is None))
        except OSError:  # the caller was killed meanwhile
            pass

    return Call(thread, number if seccomp.is_native(architecture, number) else FOREIGN, arguments, finish)


def prefer_same_core(listener: int) -> None:
    """Switching to the watcher there is faster. From Linux 6.6."""
    try:  # noqa: SIM105
        fcntl.ioctl(listener, _SET_FLAGS, 1)
    except OSError:
        pass


def _serve(listener: int, answer: Answer) -> None:
    prefer_same_core(listener)
    while True:
        try:
            call = receive(listener)
        except OSError:  # the caller was killed meanwhile
            continue
        call.put_to(answer)
