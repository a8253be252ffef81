"""Holding calls with ptrace, where another program has the one seccomp listener, as on WSL2."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _thread
import ctypes
import errno
import os
import struct

from bash_agent.sandbox.jail import libc
from bash_agent.sandbox.jail.calls import NAMES, Answer, Call

_POKE_REGISTER, _CONTINUE, _SET_REGISTERS, _SEIZE, _LISTEN, _CALL_INFO = 6, 7, 0x4205, 0x4206, 0x4208, 0x420E
_FOLLOW_CHILDREN, _STOP_AT_SECCOMP, _KILL_ON_EXIT = 0b1110, 0x80, 0x100000
_SECCOMP_EVENT, _STOP_EVENT = 7, 128
_WAIT_FOR_THREADS = 0x40000000
_INFO = struct.Struct("24xQ6Q")


def _skip_call(thread: int, result: int) -> None:
    """Call number -1 does nothing, and leaves the result as it is set."""
    if os.uname().machine == "x86_64":
        for offset, value in ((15 * 8, -1), (10 * 8, result)):  # orig_rax and rax
            libc.call("ptrace", _POKE_REGISTER, thread, offset, value)
        return
    for registers, data in ((0x404, ctypes.c_int(-1)), (1, ctypes.c_long(result))):  # the number, and x0
        vector = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), ctypes.sizeof(data)))
        libc.call("ptrace", _SET_REGISTERS, thread, registers, ctypes.addressof(vector))


class Tracer:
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
            Call(thread, number, arguments, lambda error: self._finish(thread, error)).put_to(self._answer)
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
