"""The undo monitor's process: it takes held calls, and decides what becomes of one that meets an obstacle."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import _socket
import contextlib
import errno
import fcntl
import json
import os
import select
import sqlite3
import struct
import time
from collections.abc import Callable

from bash_agent.sandbox.jail import libc, processes
from bash_agent.sandbox.jail.calls import Call
from bash_agent.sandbox.jail.seccomp import NUMBERS
from bash_agent.sandbox.recording import journal
from bash_agent.sandbox.recording.backups import Backups
from bash_agent.sandbox.recording.journal import Blocked, Fate, Journal, Obstacle, WatchSettings
from bash_agent.sandbox.recording.writer import SETTLE_SECONDS, JournalWriter, SideStoreTouched

_POLL_SECONDS = 1
_ORPHAN_SECONDS = 10
"""How long the recording outlives the agent, whose commands are given time to end."""
_MOST_REPORTED = 20
_IGNORED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTSTP")
_CALL = struct.Struct("ii6Q")
"""As the `SandboxMonitor` passes it on: the thread, the number and the arguments."""


def detach(keep: set[int]) -> int:
    """Leave the command's session and descriptors, so that it neither waits for us nor ends us.

    Returns that session.
    """
    session = os.getsid(0)
    os.setsid()
    os.chdir("/")
    for name in _IGNORED:
        _signal.signal(getattr(_signal, name), _signal.SIG_IGN)
    processes.close_all_but(keep)
    libc.set_name(b"bash-agent-undo")
    return session


class UndoMonitor:
    def __init__(self, folder: str, session: int, *, is_confined: bool) -> None:
        """`folder` is the watch's, and `session` is the command's."""
        self._folder, self._session, self._is_confined = folder, session, is_confined
        self._store, name = os.path.dirname(os.path.dirname(folder)), os.path.basename(folder)
        with open(f"{folder}/{journal.ORDERS}", "rb") as file:
            self._settings: WatchSettings = json.load(file)
        self._alive = os.open(f"{folder}/{journal.MONITOR}", os.O_RDONLY)
        fcntl.flock(self._alive, fcntl.LOCK_EX)
        room = float("inf") if "budget" in self._settings["waived"] else self._settings["room"]
        self._backups = Backups(self._store, f"held/{name}", room)
        self._journal: Journal | None = Journal(folder)
        self._appended: set[tuple[int, int]] = set()
        self._writer = self._new_writer(self._journal)
        self._is_command = True
        """False once the command has returned, and only its jobs are left."""
        self._reported: set[object] = set()

    def _new_writer(self, file: Journal) -> JournalWriter:
        return JournalWriter(file, self._backups, self._settings, self._store, self._appended)

    def serve(self, source: int, receive: Callable[[], Call], inspect: Callable[[Call], None]) -> None:
        """Until no process is left that could call. `inspect` comes first, and may raise `Blocked` too."""
        (poller := select.poll()).register(source, select.POLLIN)
        settled = polled = owned = time.monotonic()
        while True:
            wait = SETTLE_SECONDS if self._writer.has_unsettled else _POLL_SECONDS
            if ready := poller.poll(wait * 1000 if self._journal else None):
                if ready[0][1] & select.POLLHUP:
                    return
                try:
                    call = receive()
                except OSError:  # the caller was killed meanwhile
                    continue
                call.finish(self._answer(call, inspect) or None)
            if (now := time.monotonic()) > settled + SETTLE_SECONDS and (locked := self._lock()):
                with contextlib.suppress(sqlite3.Error):
                    self._writer.settle()
                locked.unlock()
                settled = time.monotonic()
            if now > polled + _POLL_SECONDS and self._journal:
                polled, owned = now, now if journal.is_locked(f"{self._folder}/{journal.OWNER}") else owned
                if now > owned + _ORPHAN_SECONDS:
                    self._end()

    def _lock(self) -> Journal | None:
        """Moves on to the next journal if the agent has taken this one. None once the recording has ended."""
        while self._journal and not self._journal.lock():
            try:
                following = Journal(self._folder)
            except OSError:
                self._end()
                break
            self._journal.close()
            self._writer.close()
            self._journal, self._is_command, self._reported = following, False, set()
            self._backups.reset_room()
            self._writer = self._new_writer(following)
        return self._journal

    def _end(self) -> None:
        """From now on every call goes ahead, for as long as a daemon lives."""
        assert self._journal
        self._journal.close()
        self._journal = None
        self._writer.close()
        os.close(self._alive)

    def report(self, *record: object) -> None:
        """Once for each journal. Call it from `inspect`."""
        if self._journal and record not in self._reported and len(self._reported) < _MOST_REPORTED:
            self._reported.add(record)
            self._journal.add(*record)

    def _answer(self, call: Call, inspect: Callable[[Call], None]) -> int:
        if not (locked := self._lock()):
            return 0
        try:
            inspect(call)
            self._writer.before(call)
        except SideStoreTouched:
            return errno.EACCES
        except Exception as error:
            if obstacle := _obstacle(error, call):
                return self._handle(obstacle)
        finally:
            locked.unlock()
        return 0

    def _handle(self, obstacle: Obstacle) -> int:
        fate: Fate = "refused"
        if obstacle.kind in self._settings["waived"]:
            fate = "passed"
        elif self._is_command:
            fate = "stopped"
        elif obstacle.bars_recording and not self._is_confined:  # a daemon must go on working
            fate = "passed"
        with contextlib.suppress(OSError):
            self.report("obstacle", *obstacle, fate)
        if fate == "stopped":
            self._kill_command()
        return 0 if fate == "passed" else errno.EACCES if obstacle.kind == "unreadable" else errno.ENOSPC

    def _kill_command(self) -> None:
        """All at once, or a script would go on to its next line. Its changes are then rolled back."""
        victims: set[int] = set()
        while found := self._processes() - victims:
            victims |= found
            _send(found, _signal.SIGSTOP)
        _send(victims, _signal.SIGKILL)

    def _processes(self) -> set[int]:
        """Our descendants, and the command's session but for its supervisor."""
        parents, found = {}, set()
        for process in processes.numbers():
            with contextlib.suppress(OSError, ValueError):
                parent, _, session = map(int, processes.name_and_status(process)[1][1:4])
                parents[process] = parent
                if self._is_confined and session == self._session and session not in (process, parent):
                    found.add(process)
        while more := {each for each, up in parents.items() if up in found or up == os.getpid()} - found:
            found |= more
        return found


def _send(targets: set[int], signal: int) -> None:
    for process in targets:
        with contextlib.suppress(OSError):
            os.kill(process, signal)


def _obstacle(error: Exception, call: Call) -> Obstacle | None:
    """None if the call is about to fail in the same way."""
    if isinstance(error, Blocked):
        return error.obstacle
    code, subject = getattr(error, "errno", None), str(getattr(error, "filename", None) or "")
    if isinstance(error, sqlite3.Error) or code in (errno.ENOSPC, errno.EDQUOT):
        return Obstacle("disk")
    if subject.startswith(f"/proc/{call.thread}/"):
        return Obstacle("hidden", call.program()) if isinstance(error, PermissionError) else None
    if code in (errno.ENOENT, errno.ENOTDIR, errno.ESRCH) and "/held/" not in subject:
        return None
    folder = os.path.dirname(subject)
    if code == errno.EACCES and os.path.exists(folder) and not os.access(folder, os.X_OK):
        return None
    return Obstacle("unreadable", subject)


def start_outside(folder: str) -> _socket.socket:
    """For a confined command, before it enters the sandbox. The monitor ends when the socket is closed."""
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
            monitor = UndoMonitor(folder, detach({theirs.fileno()}), is_confined=True)
            answer(0)
            monitor.serve(theirs.fileno(), receive, lambda _: None)
    finally:
        os._exit(0)


def save(monitor: _socket.socket, call: Call) -> int:
    """The error to return in place of the call, or 0 once what it changes is saved."""
    try:
        monitor.send(_CALL.pack(call.thread, NUMBERS[call.name], *call.arguments))
        return monitor.recv(1)[0]
    except (OSError, IndexError):
        return errno.EIO
