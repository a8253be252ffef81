"""What a monitor is built from: holding a process's calls, and the log that it writes for the agent.

Calls are held by seccomp's listener, or by ptrace where another program has the only listener, as on WSL2.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import _thread
import ctypes
import errno
import fcntl
import os
import select
import struct
from _collections_abc import Callable  # `collections` is slow to import

from bash_agent.sandbox.jail import landlock, libc, processes, seccomp
from bash_agent.sandbox.jail.calls import FOREIGN, NAMES, Answer, Call

# For the listener.
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_REQUEST, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_LISTENS = b"listener"  # or else a process number, which is shorter
# For ptrace.
_POKE_REGISTER, _CONTINUE, _SET_REGISTERS, _SEIZE, _LISTEN, _CALL_INFO = 6, 7, 0x4205, 0x4206, 0x4208, 0x420E
_FOLLOW_CHILDREN, _STOP_AT_SECCOMP, _KILL_ON_EXIT = 0b1110, 0x80, 0x100000
_SECCOMP_EVENT, _STOP_EVENT = 7, 128
_WAIT_FOR_THREADS = 0x40000000
_INFO = struct.Struct("24xQ6Q")


Record = tuple[str, str, str]
"""A kind, a subject and a detail."""


class Log:
    """Records whose fields each end with a NUL. A record is one write, so monitors can share a file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, kind: str, subject: str = "", detail: str = "") -> None:
        os.write(self._descriptor, os.fsencode(f"{kind}\0{subject}\0{detail}\0"))


def read_log(content: bytes) -> tuple[list[Record], int]:
    """The complete records, and how many bytes they take."""
    fields = content.split(b"\0")[:-1]
    del fields[len(fields) // 3 * 3 :]
    texts = map(os.fsdecode, fields)
    return list(zip(texts, texts, texts, strict=True)), sum(map(len, fields)) + len(fields)


def restrict(channel: _socket.socket, writable: list[str], table: list[seccomp.SyscallRule]) -> None:
    """For the process that is about to become the command. It returns once its monitor is ready."""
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
        _wait_for_monitor(channel)
        seccomp.install(seccomp.traced(table))
    else:
        channel.send(_LISTENS)
        processes.send_descriptor(channel, listener)
        os.close(listener)
        _wait_for_monitor(channel)


def _wait_for_monitor(channel: _socket.socket) -> None:
    if not channel.recv(1):
        raise SystemExit("bash-agent: the command's calls cannot be watched")


class Interceptor:
    """Passes each call that `restrict` has held to `answer`.

    Its thread must have SIGCHLD blocked, and call `reap` on each until that gives process 0.
    """

    def __init__(self, channel: _socket.socket, answer: Answer) -> None:
        self._channel, self._listener = channel, None
        self.reap: Callable[[], tuple[int, int]] = lambda: os.waitpid(-1, os.WNOHANG)
        if (message := channel.recv(len(_LISTENS))) == _LISTENS:
            self._listener = processes.receive_descriptor(channel)
            _thread.start_new_thread(_serve, (self._listener, answer))
        else:
            self.reap = _Tracer(int(message), answer).reap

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
    """Switching to the monitor there is faster. From Linux 6.6."""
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
        call.decide(answer)


def _skip_call(thread: int, result: int) -> None:
    """Call number -1 does nothing, and leaves the result as it is set."""
    if os.uname().machine == "x86_64":
        for offset, value in ((15 * 8, -1), (10 * 8, result)):  # orig_rax and rax
            libc.call("ptrace", _POKE_REGISTER, thread, offset, value)
        return
    for registers, data in ((0x404, ctypes.c_int(-1)), (1, ctypes.c_long(result))):  # the number, and x0
        vector = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), ctypes.sizeof(data)))
        libc.call("ptrace", _SET_REGISTERS, thread, registers, ctypes.addressof(vector))


class _Tracer:
    """Belongs to the thread that made it, which has SIGCHLD blocked and calls `reap` on each."""

    def __init__(self, process: int, answer: Answer) -> None:
        self._answer, self._thread = answer, _thread.get_ident()
        self._finished: list[tuple[int, int | None]] = []
        libc.call("ptrace", _SEIZE, process, 0, _FOLLOW_CHILDREN | _STOP_AT_SECCOMP | _KILL_ON_EXIT)

    def reap(self) -> tuple[int, int]:
        """As `waitpid` without waiting, but a stop is dealt with and given as process -1."""
        while self._finished:
            self._finish(*self._finished.pop())
        thread, status = os.waitpid(-1, os.WNOHANG | _WAIT_FOR_THREADS)
        if not os.WIFSTOPPED(status):
            return thread, status
        event, signal = status >> 16, os.WSTOPSIG(status)
        try:
            if event == _SECCOMP_EVENT:
                self._hold(thread)
            elif event == _STOP_EVENT and signal != _signal.SIGTRAP:  # as by Ctrl-Z, so it stays stopped
                libc.call("ptrace", _LISTEN, thread, 0, 0)
            else:
                libc.call("ptrace", _CONTINUE, thread, 0, 0 if event else signal)
        except ProcessLookupError:  # it was killed meanwhile
            pass
        return -1, 0

    def _hold(self, thread: int) -> None:
        info = ctypes.create_string_buffer(_INFO.size)
        libc.call("ptrace", _CALL_INFO, thread, _INFO.size, ctypes.addressof(info))
        number, *arguments = _INFO.unpack(info.raw)
        if number in NAMES:
            Call(thread, number, arguments, lambda error: self._finish(thread, error)).decide(self._answer)
        else:  # a filter of the command's own has asked for a tracer
            self._finish(thread, errno.ENOSYS)

    def _finish(self, thread: int, error: int | None) -> None:
        if _thread.get_ident() != self._thread:
            self._finished.append((thread, error))
            os.kill(os.getpid(), _signal.SIGCHLD)
            return
        try:
            if error is not None:
                _skip_call(thread, -error)
            libc.call("ptrace", _CONTINUE, thread, 0, 0)
        except ProcessLookupError:
            pass
