"""What a command leaves running in the background."""

import threading
from collections.abc import Callable

from bash_agent.shell.capture import OutputFile
from bash_agent.shell.interfaces import Stream
from bash_agent.shell.process import Process
from bash_agent.shell.reports import Report


class Job:
    """Drains the command's pipes into a log, so that later output reaches no other result."""

    def __init__(
        self, number: int, cmd: str, process: Process, log: OutputFile, *, moved: bool = False
    ) -> None:
        """`moved` says that the command itself still runs, and not just what it started."""
        self.moved = moved
        self.exit_code: int | None = None
        """Of a moved command that has ended by itself."""
        self._callbacks: list[Callable[[], object]] | None = []
        self._lock = threading.Lock()
        self.number, self.cmd, self.log_path = number, cmd, log.path
        self.escaped = False
        """True if a part detached itself (`setsid`, a daemon) and outlived `stop`."""
        self._process, self._log = process, log
        self._stopping = False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def processes(self) -> list[int]:
        """PIDs, starting with the one that `$!` named. Empty on another machine."""
        parents = self._process.descendants() if self.running else {}
        return sorted(parents, key=lambda pid: (parents[pid] in parents, -pid))

    def stop(self, *, wait: bool = True) -> None:
        self._stopping = True
        if wait:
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

    def _follow(self) -> None:
        while not self._stopping and not self._process.finished:
            self._process.pump(0.1, self._write)
            if self.moved and self.exit_code is None and self._process.exited:
                self.exit_code = int(
                    self._process.reports.get(Report.EXIT) or self._process.launcher_status()
                )
                self._log.write(f"\n[The command has ended with exit code {self.exit_code}.]\n".encode())
        if self._stopping:
            self.escaped = not self._process.stop(self._write)
        self._process.close(self._write)
        self._log.close()
        with self._lock:
            callbacks, self._callbacks = self._callbacks or [], None
        for callback in callbacks:
            callback()
