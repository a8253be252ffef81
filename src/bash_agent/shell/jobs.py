"""What a command leaves running in the background."""

import contextlib
import os
import signal
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bash_agent.shell.capture import Masks, OutputFile
from bash_agent.shell.interfaces import Stream
from bash_agent.shell.process import Process

_LAST_LINES, _LAST_CHARS = 10, 1000
# A secret is recognised by the text around it, so far more is masked than will be told.
_TAIL_BYTES = 32 * 2**10
_FEW_PARTS = 5
"""Of more, as from a loop, only the failures and the last end are news."""
_WIND_UP_SECONDS = 0.3


class JobEnd(NamedTuple):
    pid: int
    """Of the one `&` that has ended, where the command has several. Otherwise 0."""
    exit_code: int | None
    """None if it was not started by a plain `&`, as in `(server &)`."""
    last_lines: str
    goes_on: bool
    """Whether other processes of the job still run."""


class Job:
    """Drains the command's pipes into a log, so that later output reaches no other result.

    Each `&` of the command is a part of it, known by its PID.
    """

    def __init__(
        self, number: int, cmd: str, process: Process, log: OutputFile, masks: Masks, *, moved: bool = False
    ) -> None:
        """`moved` says that the command itself still runs, and not just what it started."""
        self.number, self.cmd, self.log_path, self.moved = number, cmd, log.path, moved
        self.is_kept, self.is_confined = process.is_kept, process.is_confined
        self.escaped = False
        """True if a part detached itself (`setsid`, a daemon) and outlived `stop`."""
        self._process, self._log, self._masks = process, log, masks
        self.parts = () if moved else process.background.parts
        own = self.processes()
        self.pid = self.parts[-1] if self.parts else next(iter(own), 0)
        """The one that `$!` names. 0 if it is not known."""
        # Only its own processes, since a confined command could report any PID.
        self._redirections = {pid: _Redirection(pid) for pid in self.parts or [self.pid] if pid in own}
        self._ends: list[JobEnd] = []
        self._tail = b""
        self._callbacks: list[Callable[[], object]] | None = []
        self._lock = threading.Lock()
        self._stopping = self._is_over = False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return not self._is_over

    @property
    def ends(self) -> list[JobEnd]:
        """It only grows. What `stop` has ended is not among them."""
        return self._ends

    def processes(self) -> dict[int, int]:
        """Its live processes with their parents, the newest topmost one first. Empty on another machine."""
        parents = self._process.job_processes()
        return dict(sorted(parents.items(), key=lambda each: (each[1] in parents, -each[0])))

    def exit_file(self, part: int = 0) -> Path:
        """Holds the exit code, or `?`, once that part has ended, or without one all of them."""
        return self.log_path.with_suffix(f".{part}.exit")

    def stop(self, *, wait: bool = True) -> None:
        self._stopping = True
        if wait:
            self.wait()

    def wait(self) -> None:
        self._thread.join()

    def when_ended(self, callback: Callable[[], object]) -> None:
        """It runs on the job's thread, and the job counts as running until it returns."""
        with self._lock:
            if self._callbacks is not None:
                self._callbacks.append(callback)
                return
        callback()

    def _write(self, _stream: Stream, data: bytes) -> None:
        self._log.write(data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]

    def _exit_codes(self) -> dict[int, int]:
        """A moved command counts as the part 0."""
        if self.moved:
            return {0: self._process.exit_code()} if self._process.exited else {}
        return {pid: code for pid, code in self._process.background.exit_codes.items() if pid in self.parts}

    def _follow(self) -> None:
        process, awaited = self._process, list(self.parts or [0])
        # The job's own end is told only once all is over, so that an undo can follow at once.
        last: tuple[int, int | None] | None = None
        while not self._stopping:
            is_over = process.finished
            for pid, code in self._exit_codes().items():
                if pid in awaited:
                    awaited.remove(pid)
                    if not awaited and process.pump_until(
                        lambda: process.finished, _WIND_UP_SECONDS, self._write
                    ):
                        last = pid, code
                    else:
                        self._end_part(pid, code, is_last=not awaited)
            if is_over or last:
                break
            process.pump(0.1, self._write)
        if was_stopped := self._stopping and not last:
            self.escaped = not process.stop(self._write)
        process.close(self._write)
        if self.moved and last:
            self._log.write(f"\n[The command has ended with exit code {last[1]}.]\n".encode())
        self._log.close()
        with self._lock:
            callbacks, self._callbacks = self._callbacks or [], None
        try:
            for callback in callbacks:
                callback()
        finally:
            self._is_over = True
        if last or (awaited and not was_stopped):
            self._end_part(*(last or (awaited[-1], None)), is_last=True)
        for pid in {*awaited, 0} if awaited else ():
            self._tell_waiters(pid, 128 + signal.SIGTERM if was_stopped else None)
        for redirection in self._redirections.values():
            redirection.close()

    def _end_part(self, pid: int, code: int | None, *, is_last: bool) -> None:
        if code or is_last or len(self.parts) <= _FEW_PARTS:
            named = pid if len(self.parts) > 1 else 0
            self._ends.append(JobEnd(named, code, self._last_lines(pid), goes_on=self.running))
        self._tell_waiters(pid, code)
        if is_last and pid:
            self._tell_waiters(0, self._exit_codes().get(self.parts[-1]))

    def _tell_waiters(self, part: int, code: int | None) -> None:
        with contextlib.suppress(OSError):  # a kept job outlives the folder
            self.exit_file(part).write_text(f"{'?' if code is None else code}\n")

    def _last_lines(self, part: int) -> str:
        redirected = (
            self._redirections[pid].tail() if (pid := part or self.pid) in self._redirections else b""
        )
        text = self._masks.mask((redirected or self._tail).decode(errors="replace"))
        return "\n".join(text.rstrip().split("\n")[-_LAST_LINES:])[-_LAST_CHARS:]


class _Redirection:
    """The file into which a process writes its output, as after `> log`, if there is one. Needs /proc."""

    def __init__(self, pid: int) -> None:
        self._descriptor, self._start = -1, 0
        with contextlib.suppress(OSError, ValueError, IndexError):
            flags = int(Path(f"/proc/{pid}/fdinfo/1").read_text().split("flags:")[1].split()[0], 8)
            found = os.stat(path := f"/proc/{pid}/fd/1")
            if stat.S_ISREG(found.st_mode) and flags & os.O_ACCMODE == os.O_WRONLY:
                # What a file held before is not the job's to show.
                self._start = found.st_size if flags & os.O_APPEND else 0
                self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def tail(self) -> bytes:
        try:
            start = max(os.fstat(self._descriptor).st_size - _TAIL_BYTES, self._start)
            return os.pread(self._descriptor, _TAIL_BYTES, start)
        except OSError:
            return b""

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
