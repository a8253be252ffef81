"""Getting into files and folders that their owner has locked, as `chmod -R 000` does."""

import contextlib
import os
import stat
from typing import BinaryIO

from bash_agent.changes.versions import Version, open_quietly, read_version


class Unlocker:
    """Lends the owner's rights on folders until the `with` block ends."""

    def __init__(self) -> None:
        self._true_modes: dict[str, int] = {}

    def __enter__(self) -> "Unlocker":
        return self

    def __exit__(self, *_: object) -> None:
        for folder in sorted(self._true_modes, reverse=True):
            self.relock(folder)

    def unlock(self, folder: str, rights: int) -> bool:
        """Whether it lacked `rights` (as for `os.access`) and has them now."""
        with contextlib.suppress(OSError):
            if not os.access(folder, rights) and stat.S_ISDIR(mode := os.lstat(folder).st_mode):
                os.chmod(folder, stat.S_IMODE(mode) | stat.S_IRWXU)
                self._true_modes.setdefault(folder, mode)
                return True
        return False

    def relock(self, folder: str) -> None:
        with contextlib.suppress(OSError, KeyError):
            mode = self._true_modes.pop(folder)
            if stat.S_ISDIR(os.lstat(folder).st_mode):
                os.chmod(folder, stat.S_IMODE(mode))

    def version(self, path: str) -> Version | None:
        """With the mode that a folder had before it was unlocked."""
        version = read_version(path)
        if version and version.is_folder and path in self._true_modes:
            return version._replace(mode=self._true_modes[path])
        return version


def can_make_with_owner(path: str, version: Version) -> bool:
    """Whether a new file at `path` could have the owner and group of `version`."""
    groups = {os.getegid(), *os.getgroups()}
    with contextlib.suppress(OSError):
        if version.gid not in groups and (folder := os.stat(os.path.dirname(path))).st_mode & stat.S_ISGID:
            groups.add(folder.st_gid)
    return os.geteuid() == 0 or (os.geteuid() == version.uid and version.gid in groups)


def open_as_owner(path: str, *, write: bool = False) -> BinaryIO:
    def attempt() -> BinaryIO:
        return open(path, "r+b" if write else "rb", opener=open_quietly)

    try:
        return attempt()
    except PermissionError:
        mode = stat.S_IMODE(os.lstat(path).st_mode)
        os.chmod(path, mode | stat.S_IRUSR | stat.S_IWUSR)
        try:
            return attempt()
        finally:
            os.chmod(path, mode)


def can_read(path: str) -> bool:
    """Whether `open_as_owner` would succeed, or nothing is there to read."""
    try:
        return os.access(path, os.R_OK) or os.lstat(path).st_uid == os.geteuid()
    except FileNotFoundError:
        return True
    except OSError:
        return False
