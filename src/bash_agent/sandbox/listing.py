"""What in the workspace the sandbox must guard. Only the names in changed folders are read."""

import contextlib
import os
import threading
import time
from collections import deque
from typing import NamedTuple

from bash_agent.changes import places
from bash_agent.changes.versions import clock_tick
from bash_agent.sandbox.recording.backups import SIDE_STORE
from bash_agent.sandbox.secret_files import DEPENDENCIES, secret_names

MOST_FOLDERS = 50_000
_SECONDS = 3
_DATABASE_ENDINGS = ("-wal", "-journal", ".db", ".sqlite", ".sqlite3")


class _Folder(NamedTuple):
    stamp: tuple[int, int] | None
    """None if it may change again within one tick of the clock."""
    inner: list[str]
    is_repository: bool
    secrets: list[str]
    databases: list[str]


class Found(NamedTuple):
    repositories: list[str]
    secrets: list[str]
    """Paths with a secret's name."""
    databases: list[str]
    is_whole: bool


class Listing:
    def __init__(self, workspace: str) -> None:
        self._workspace, self._lock = workspace, threading.Lock()
        self._folders: dict[str, _Folder] = {}

    def look(self, most_folders: int | None = None) -> Found:
        """The nearest folders first. Any thread may call it."""
        with self._lock:
            fresh: dict[str, _Folder] = {}
            known, deadline = self._folders, time.monotonic() + _SECONDS
            pending = deque([self._workspace])
            avoid = {*places.own_folders(), *places.foreign_mounts(self._workspace)}
            while pending and len(fresh) < (most_folders or MOST_FOLDERS) and time.monotonic() < deadline:
                if (path := pending.popleft()) in avoid and path != self._workspace:
                    continue
                with contextlib.suppress(OSError):
                    status, folder = os.lstat(path), known.get(path)
                    if not folder or folder.stamp != (status.st_ino, status.st_ctime_ns):
                        folder = _read(path, status)
                    fresh[path] = folder
                    pending += folder.inner
            self._folders = fresh
        return Found(
            [f"{path}/.git" for path, folder in fresh.items() if folder.is_repository],
            [path for folder in fresh.values() for path in folder.secrets],
            [path for folder in fresh.values() for path in folder.databases],
            is_whole=not pending,
        )


def _read(path: str, status: os.stat_result) -> _Folder:
    is_settled = status.st_ctime_ns < time.time_ns() - clock_tick(status.st_ctime_ns)
    entries = list(os.scandir(path))
    names = [entry.name for entry in entries]
    folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    return _Folder(
        (status.st_ino, status.st_ctime_ns) if is_settled else None,
        [
            f"{path}/{name}"
            for name in folders
            if name not in DEPENDENCIES and not name.startswith(SIDE_STORE)
        ],
        ".git" in names,
        secret_names(path, names, folders),
        [f"{path}/{name}" for name in names if name.endswith(_DATABASE_ENDINGS)],
    )
