"""The scribe's process: it takes held calls, and decides what becomes of one that meets an obstacle."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import contextlib
import errno
import fcntl
import json
import os
import select
import sqlite3
import time
from collections.abc import Callable

from bash_agent.sandbox.jail import libc, proc
from bash_agent.sandbox.jail.calls import Call
from bash_agent.sandbox.jail.start import close_all_but
from bash_agent.sandbox.recording import journal
from bash_agent.sandbox.recording.holding import Holding
from bash_agent.sandbox.recording.journal import Blocked, Fate, Journal, Obstacle, Orders
from bash_agent.sandbox.recording.scribe import SETTLE_SECONDS, Scribe, SideStoreTouched

_LOOK_SECONDS = 1
_ORPHAN_SECONDS = 10
"""How long the recording outlives the agent, whose commands are given time to end."""
_MOST_TOLD = 20
_IGNORED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTSTP")


def stand_aside(keep: set[int]) -> int:
    """Leave the command's session and descriptors, so that it neither waits for us nor ends us.

    Gives that session.
    """
    session = os.getsid(0)
    os.setsid()
    os.chdir("/")
    for name in _IGNORED:
        _signal.signal(getattr(_signal, name), _signal.SIG_IGN)
    close_all_but(keep)
    libc.set_name(b"bash-agent-undo")
    return session


class Desk:
    def __init__(self, folder: str, session: int, *, is_confined: bool) -> None:
        """`folder` is the watch's, and `session` is the command's."""
        self._folder, self._session, self._is_confined = folder, session, is_confined
        self._store, name = os.path.dirname(os.path.dirname(folder)), os.path.basename(folder)
        with open(f"{folder}/{journal.ORDERS}", "rb") as file:
            self._orders: Orders = json.load(file)
        self._alive = os.open(f"{folder}/{journal.SCRIBE}", os.O_RDONLY)
        fcntl.flock(self._alive, fcntl.LOCK_EX)
        self._room = float("inf") if "budget" in self._orders["waived"] else self._orders["room"]
        self._holding = Holding(self._store, f"held/{name}", self._room)
        self._journal: Journal | None = Journal(folder)
        self._scribe = Scribe(self._journal, self._holding, self._orders, self._store)
        self._is_command = True
        """False once the command has returned, and only its jobs are left."""
        self._told: set[object] = set()

    def serve(self, source: int, receive: Callable[[], Call], inspect: Callable[[Call], None]) -> None:
        """Until no process is left that could call. `inspect` comes first, and may raise `Blocked` too."""
        (poller := select.poll()).register(source, select.POLLIN)
        settled = looked = owned = time.monotonic()
        while True:
            wait = SETTLE_SECONDS if self._scribe.has_unsettled else _LOOK_SECONDS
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
                    self._scribe.settle()
                locked.unlock()
                settled = time.monotonic()
            if now > looked + _LOOK_SECONDS and self._journal:
                looked, owned = now, now if journal.is_locked(f"{self._folder}/{journal.OWNER}") else owned
                if now > owned + _ORPHAN_SECONDS:
                    self._end()

    def _lock(self) -> Journal | None:
        while self._journal and not self._journal.lock():
            try:
                following = Journal(self._folder)
            except OSError:
                self._end()
                break
            self._journal.close()
            self._scribe.close()
            self._journal, self._is_command, self._told = following, False, set()
            self._holding.room, appended = self._room, self._scribe.appended
            self._scribe = Scribe(following, self._holding, self._orders, self._store)
            self._scribe.appended = appended
        return self._journal

    def _end(self) -> None:
        """From now on every call goes ahead, for as long as a daemon lives."""
        assert self._journal
        self._journal.close()
        self._journal = None
        self._scribe.close()
        os.close(self._alive)

    def tell(self, *record: object) -> None:
        """Once for each journal. Call it from `inspect`."""
        if self._journal and record not in self._told and len(self._told) < _MOST_TOLD:
            self._told.add(record)
            self._journal.add(*record)

    def _answer(self, call: Call, inspect: Callable[[Call], None]) -> int:
        if not (locked := self._lock()):
            return 0
        try:
            inspect(call)
            self._scribe.before(call)
        except SideStoreTouched:
            return errno.EACCES
        except Exception as error:
            if obstacle := _obstacle(error, call):
                return self._meet(obstacle)
        finally:
            locked.unlock()
        return 0

    def _meet(self, obstacle: Obstacle) -> int:
        fate: Fate = "refused"
        if obstacle.kind in self._orders["waived"]:
            fate = "passed"
        elif self._is_command:
            fate = "stopped"
        elif obstacle.bars_recording and not self._is_confined:  # a daemon must go on working
            fate = "passed"
        with contextlib.suppress(OSError):
            self.tell("obstacle", *obstacle, fate)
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
        for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError, ValueError):
                parent, _, session = map(int, proc.name_and_status(process)[1][1:4])
                parents[process] = parent
                if self._is_confined and session == self._session and session not in (process, parent):
                    found.add(process)
        while more := {each for each, up in parents.items() if up in found or up == os.getpid()} - found:
            found |= more
        return found


def _send(processes: set[int], signal: int) -> None:
    for process in processes:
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
