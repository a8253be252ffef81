"""Changing an overlay on a command's behalf, and keeping hard links together in it."""

import os
import stat
import time
from _collections_abc import Callable  # `collections` is slow to import

TEMPORARY_PREFIX = ".bash-agent-rehearsal-"
_MAX_SEARCHED = 20_000
_CLOCK_TICK = 10_000_000

INODE_BITS = 0xFFFFFFFF
"""An overlay may set the higher ones."""


def in_user_namespace() -> bool:
    with open("/proc/self/uid_map", "rb") as file:
        return file.read().split()[2] != b"%d" % 0xFFFFFFFF


def unmapped_id() -> int | None:
    """What other users and groups show as. An overlay cannot copy what is theirs."""
    return 65534 if in_user_namespace() and 65534 not in (os.getuid(), os.getgid()) else None


def identity(status: os.stat_result) -> tuple[int, int, int]:
    """The same through an overlay, which has its own device."""
    return status.st_ino & INODE_BITS, status.st_size, status.st_mtime_ns


def temporary_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), TEMPORARY_PREFIX + os.urandom(6).hex())


class Unlocked:
    """Gives a file's or folder's owner all rights to it for a while."""

    def __init__(self, path: str) -> None:
        self._path, self._mode = path, os.stat(path).st_mode
        self._is_locked = not os.access(
            path, os.R_OK | os.W_OK | (os.X_OK if stat.S_ISDIR(self._mode) else 0)
        )

    def __enter__(self) -> None:
        if self._is_locked:
            os.chmod(self._path, stat.S_IMODE(self._mode) | stat.S_IRWXU)

    def __exit__(self, *_: object) -> None:
        if self._is_locked:
            os.chmod(self._path, stat.S_IMODE(self._mode))


def copy_rights(source: str, status: os.stat_result, target: str | int) -> None:
    """The owner, attributes, mode and dates."""
    follow = not stat.S_ISLNK(status.st_mode)
    os.chown(target, status.st_uid, status.st_gid, follow_symlinks=follow)
    if follow:
        for name in os.listxattr(target):
            if name.startswith("system.posix_acl_"):  # inherited from its folder
                os.removexattr(target, name)
        for name in os.listxattr(source):
            if name.startswith(("user.", "system.posix_acl_")):
                os.setxattr(target, name, os.getxattr(source, name))
        os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=follow)


def _relink(path: str, other: str) -> None:
    with Unlocked(os.path.dirname(other)):
        os.link(path, temporary := temporary_name(other))
        os.rename(temporary, other)
        if os.path.lexists(temporary):  # the two were one file already
            os.unlink(temporary)


class HardLinks:
    """Writing to a file in an overlay copies it, and its other hard links would keep the old content."""

    def __init__(self, workspace: str, before_relink: Callable[[str], None] = lambda _: None) -> None:
        self._workspace, self._before_relink = workspace, before_relink
        self._started = time.time_ns() - _CLOCK_TICK
        self._searched = False
        self._names: dict[tuple[int, int, int], set[str]] = {}
        self._broken: set[tuple[int, int]] = set()

    def _is_real_and_shared(self, status: os.stat_result) -> bool:
        return status.st_nlink > 1 and stat.S_ISREG(status.st_mode) and status.st_ctime_ns < self._started

    def learn(self, path: str, status: os.stat_result) -> None:
        """A name that is removed still counts among the links of the real file."""
        if self._is_real_and_shared(status):
            self.add_name(identity(status), os.path.realpath(path))

    def add_name(self, file: tuple[int, int, int], name: str) -> None:
        self._names.setdefault(file, set()).add(name)

    def _search(self) -> None:
        self._searched = True
        folders, seen = [self._workspace], 0
        while folders and seen < _MAX_SEARCHED:
            try:
                for entry in list(os.scandir(folders.pop())):
                    seen += 1
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif not entry.is_symlink():
                        self.learn(entry.path, entry.stat())
            except OSError:
                continue

    def keep_together(self, path: str, status: os.stat_result) -> bool:
        """Link the file's other names to its copy in the upper layer. False unless all were found."""
        if not self._is_real_and_shared(status):
            return (status.st_size, status.st_mtime_ns) not in self._broken
        if not self._searched:
            self._search()
        self.learn(path := os.path.realpath(path), status)
        names = self._names.pop(identity(status))
        try:
            for other in names - {path}:
                if os.path.lexists(other) and os.path.samestat(status, os.lstat(other)):
                    self._before_relink(other)
                    _relink(path, other)
        except OSError:
            names.clear()
        if len(names) < status.st_nlink:
            self.note_broken(status)
        return len(names) >= status.st_nlink

    def note_broken(self, status: os.stat_result) -> None:
        """Remember that a copy of this file is not linked to all its other names."""
        if status.st_nlink > 1:
            self._broken.add((status.st_size, status.st_mtime_ns))
