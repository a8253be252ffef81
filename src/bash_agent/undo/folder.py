"""A store's folder: its lock, its reserve of disk space, and the signs of life of running commands."""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.sandbox.recording.journal import is_locked
from bash_agent.undo.contents import remove_side_store
from bash_agent.undo.database import Database
from bash_agent.undo.errors import UndoDiskFull, UndoError, is_disk_full
from bash_agent.undo.locate import store_path

_RESERVE_BYTES = 256 << 10
_LOCK_POLL_SECONDS = 0.01


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class StoreFolder:
    def __init__(self, parent: Path, workspace: str) -> None:
        self.path = store_path(parent, workspace)
        self.workspace = workspace
        self._database: Database | None = None
        self._opened: os.stat_result | None = None

    def __del__(self) -> None:
        self._close()

    def _close(self) -> None:
        if self._database:
            self._database.connection.close()
            self._database = None

    def exists(self) -> bool:
        return os.path.exists(self.path / "store.db")

    @contextlib.contextmanager
    def _locked(self, cancel: Cancel) -> Iterator[None]:
        while True:
            descriptor = os.open(paths.make_private_dir(self.path), os.O_DIRECTORY)
            try:
                while not _try_lock(descriptor):
                    cancel.sleep(_LOCK_POLL_SECONDS)
                # Whoever held the lock may have removed the folder.
                if self.path.exists() and os.path.samestat(os.fstat(descriptor), self.path.stat()):
                    yield
                    return
            finally:
                os.close(descriptor)

    @contextlib.contextmanager
    def open(self, cancel: Cancel) -> Iterator[Database]:
        """Exclusive use of the store. Commits at the end, and turns a failure into `UndoError`."""
        try:
            with self._locked(cancel):
                database = self._connect()
                with database.connection:
                    yield database
        except (OSError, sqlite3.Error) as error:
            if is_disk_full(error):
                raise UndoDiskFull(
                    f"The disk that holds the undo data ({self.path}) is full. Free some space."
                ) from error
            if isinstance(error, OSError):
                message = (
                    f"Undo could not use {error.filename or self.path}: {error.strerror}. Check its rights."
                )
            else:
                message = f"The undo data cannot be used ({error}). Delete {self.path} to start afresh."
            raise UndoError(message) from error

    @contextlib.contextmanager
    def peek(self, cancel: Cancel) -> Iterator[Database]:
        """For reading. It does not wait while another thread or agent takes a snapshot."""
        try:
            database = Database(self.path, None)
        except (UndoError, OSError, sqlite3.Error):  # it must first be migrated or recovered
            with self.open(cancel) as database:
                yield database
        else:
            with contextlib.closing(database.connection), contextlib.suppress(sqlite3.Error):
                yield database

    def _connect(self) -> Database:
        # The connection is kept, because closing one costs a flush to disk.
        file = self.path / "store.db"
        if not (self._opened and file.exists() and os.path.samestat(self._opened, file.stat())):
            self._close()
        if self._database is None:
            if self.exists():
                self.free_reserve_if_needed()
            self._database, self._opened = Database(self.path, self.workspace), file.stat()
        return self._database

    def _free_bytes(self) -> int:
        volume = os.statvfs(next(folder for folder in (self.path, *self.path.parents) if folder.exists()))
        return (volume.f_bfree if os.geteuid() == 0 else volume.f_bavail) * volume.f_frsize

    def room(self) -> float:
        """How much can be saved. Below zero, not even a step can be."""
        try:
            reserve = _RESERVE_BYTES if (self.path / "reserve").exists() else 0
            return self._free_bytes() + reserve - _RESERVE_BYTES // 2
        except OSError:
            return float("inf")

    def keep_reserve(self) -> None:
        """Set aside room to record and undo a command that fills the disk."""
        reserve = self.path / "reserve"
        with contextlib.suppress(OSError):
            if not reserve.exists() and self._free_bytes() > 4 * _RESERVE_BYTES:
                reserve.touch(mode=0o600)
                reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # random, or a file system could compress it

    def free_reserve_if_needed(self) -> bool:
        """Whether the disk is nearly full."""
        with contextlib.suppress(OSError):
            if self._free_bytes() < 2 * _RESERVE_BYTES:
                (self.path / "reserve").unlink(missing_ok=True)
                return True
        return False

    def size(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.path, followlinks=True):  # to the stores on other disks
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    total += os.lstat(os.path.join(folder, name)).st_size
        return total

    def remove(self) -> int:
        if not self.path.exists():
            return 0
        try:
            with self._locked(Cancel()):
                size = self.size()
                self._close()
                _remove(self.path)
                return size
        except OSError as error:
            raise UndoError(
                f"{self.path} could not be removed: {error.strerror}. Check its rights."
            ) from error

    def remove_idle_neighbours(self, seconds: float) -> None:
        """The age budget must also hold for workspaces that are never opened again."""
        for other in self.path.parent.iterdir():
            with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
                # Each command sets the folder's date.
                if other != self.path and other.stat().st_mtime < time.time() - seconds:
                    cleanup.callback(os.close, descriptor := os.open(other, os.O_DIRECTORY))
                    if _try_lock(descriptor):
                        _remove(other)

    def mark_running(self, step: int) -> int:
        """A descriptor to hold for as long as the command of a scanned step runs."""
        descriptor = os.open(self.path / f"running-{step}", os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor

    def has_agent(self, step: int) -> bool | None:
        """None if its command never began."""
        file = self.path / f"running-{step}"
        return is_locked(str(file)) if file.exists() else None

    def last_heartbeat(self, step: int) -> int:
        return (self.path / f"running-{step}").stat().st_mtime_ns

    def forget_agent(self, step: int) -> None:
        (self.path / f"running-{step}").unlink(missing_ok=True)


def _remove(store: Path) -> None:
    for way in store.glob("held/*/disk-*"):
        remove_side_store(way)
    shutil.rmtree(store)
