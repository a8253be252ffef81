"""Renames that work on a real disk and not on overlays: of a folder, and from one overlay to another."""

import errno
import os
import stat
from _collections_abc import Callable  # `collections` is slow to import

from bash_agent.sandbox.jail import libc
from bash_agent.sandbox.jail.overlay_repairs import HardLinks, Unlocked, copy_rights, temporary_name
from bash_agent.sandbox.jail.placeholders import Placeholders


def _remove(path: str) -> None:
    if stat.S_ISDIR(os.lstat(path).st_mode):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            _remove(f"{path}/{name}")
        os.rmdir(path)
    else:
        os.unlink(path)


class Mover:
    """Paths here are resolved. `check` is given each one that is moved, and raises if it must stay."""

    def __init__(
        self,
        links: HardLinks,
        placeholders: Placeholders | None,
        check: Callable[[str, os.stat_result], None],
    ) -> None:
        self._links, self._placeholders, self._check = links, placeholders, check

    def make_movable(self, folder: str) -> None:
        """Rebuild `folder` in the upper layer, since renaming one of the lower layer fails with EXDEV."""
        temporary = temporary_name(folder)
        try:
            os.rename(folder, temporary)
        except OSError as error:
            if error.errno == errno.EACCES:  # the command's own rename is about to fail too, as it would
                return
            if error.errno != errno.EXDEV:
                raise
            status = os.lstat(folder)
            os.mkdir(temporary, 0o700)
            with Unlocked(folder):
                for name in os.listdir(folder):
                    self._move_entry(f"{folder}/{name}", f"{temporary}/{name}")
            copy_rights(folder, status, temporary)
            os.rmdir(folder)
        os.rename(temporary, folder)

    def _move_entry(self, source: str, target: str) -> None:
        self._check(source, status := os.lstat(source))
        if stat.S_ISDIR(status.st_mode):
            self.make_movable(source)
            os.chmod(source, 0o700)  # moving a folder rewrites its ".."
            os.rename(source, target)
            os.chmod(target, stat.S_IMODE(status.st_mode))
            return
        if self._placeholders and self._placeholders.is_wanted(source, status):
            if status.st_nlink == 1:
                self._placeholders.make(source, status, target)
                os.unlink(source)
                return
            self._placeholders.put_in_place(source, status)
        self._links.keep_together(source, status)
        os.rename(source, target)

    def move_across(self, source: str, target: str, flags: int) -> int:
        """Returns the error that the rename would really meet, or 0."""
        if not all(os.access(os.path.dirname(path), os.W_OK | os.X_OK) for path in (source, target)):
            return errno.EACCES
        try:
            self._copy(source, temporary := temporary_name(target))
            try:
                libc.rename(os.fsencode(temporary), os.fsencode(target), flags)
            except OSError as error:
                return error.errno or errno.EINVAL
        finally:
            if os.path.lexists(temporary):
                _remove(temporary)
        _remove(source)
        return 0

    def _copy(self, source: str, target: str) -> None:
        self._check(source, status := os.lstat(source))
        if stat.S_ISREG(status.st_mode):
            assert self._placeholders, "only a rehearsal moves across"
            self._links.note_broken(status)
            self._placeholders.copy(source, status, target)
            return
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(target, 0o700)
            with Unlocked(source):
                for name in os.listdir(source):
                    self._copy(f"{source}/{name}", f"{target}/{name}")
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(source), target)
        else:
            os.mknod(target, status.st_mode, status.st_rdev)
        copy_rights(source, status, target)
