"""Placeholders for large files. An overlay copies a whole file to move it, append to it or change its mode.

A placeholder has the real file's size and rights, but starts with a hole where the content would be. The hole
is filled when the command wants to read it. Its number is in the name of an attribute, which follows it
through renames and can be listed whatever the mode.
"""

import errno
import os
import stat

from bash_agent.sandbox.jail.monitor import Log
from bash_agent.sandbox.jail.overlay_repairs import Unlocked, copy_rights, temporary_name
from bash_agent.sandbox.jail.overlays import Layers, Quota

MARK = "user.bash-agent-stand-in."
COPY_BYTES = 16 << 20
"""This many bytes are simply copied before the first placeholder is made."""
_BLOCK = 4096


class TooLargeError(OSError):
    """The command needs content that a placeholder cannot be given."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.ENOSPC, "too large", path)


def number_of(path: str) -> str:
    """Empty for any other file."""
    return next((name.removeprefix(MARK) for name in os.listxattr(path) if name.startswith(MARK)), "")


def is_written_in_place(file: int, hole: int) -> bool:
    try:
        return os.lseek(file, 0, os.SEEK_DATA) < hole
    except OSError:  # it holds no data at all
        return False


def _copy_range(source: str, target: int, start: int, end: int) -> None:
    with open(source, "rb", buffering=0) as file:
        os.lseek(target, start, os.SEEK_SET)
        while start < end and (sent := os.sendfile(target, file.fileno(), start, end - start)):
            start += sent


class Placeholders:
    def __init__(self, layers: Layers, quota: Quota, log: Log) -> None:
        self._layers, self._quota, self._log = layers, quota, log
        self._budget = min(COPY_BYTES, quota.left() // 2)
        self._origins: dict[str, str] = {}
        self._holes: dict[str, int] = {}

    def _set_hole(self, number: str, size: int) -> None:
        self._holes[number] = size
        self._log.write("hole", number, str(size))

    def _number(self, path: str, status: os.stat_result) -> str:
        number = number_of(path) if self._holes and stat.S_ISREG(status.st_mode) else ""
        return number if self._holes.get(number) else ""

    def is_wanted(self, path: str, status: os.stat_result) -> bool:
        """For a resolved path that the overlay is about to copy. If not, that copy is counted."""
        if not stat.S_ISREG(status.st_mode) or status.st_size <= _BLOCK or not self._layers.is_real(path):
            return False
        if status.st_size > self._budget:
            return True
        self._budget -= status.st_size
        return False

    def make(self, source: str, status: os.stat_result, target: str) -> None:
        """A placeholder for the real file `source`, at the new path `target`."""
        number = str(len(self._origins))
        self._origins[number] = source
        self._log.write("stand-in", number, source)
        self._set_hole(number, status.st_size)
        file = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.ftruncate(file, status.st_size)
            os.setxattr(file, MARK + number, b"y")
            copy_rights(source, status, file)
        finally:
            os.close(file)

    def put_in_place(self, path: str, status: os.stat_result) -> None:
        with Unlocked(os.path.dirname(path)):
            self.make(path, status, temporary := temporary_name(path))
            os.rename(temporary, path)

    def copy(self, source: str, status: os.stat_result, target: str) -> None:
        """Copy a file as cheaply as can be: a placeholder stays one."""
        if self.is_wanted(source, status):
            self.make(source, status, target)
            return
        hole = self._holes.get(self._number(source, status), 0)
        with Unlocked(source), open(target, "xb", buffering=0) as file:
            with open(source, "rb", buffering=0) as original:
                if is_written_in_place(original.fileno(), hole):
                    raise TooLargeError(source)
            file.truncate(status.st_size)
            _copy_range(source, file.fileno(), hole, status.st_size)
            copy_rights(source, status, file.fileno())

    def fill(self, path: str, status: os.stat_result) -> None:
        """Before the file is read."""
        if number := self._number(path, status):
            self._fill(path, status, number, 0, self._holes[number])

    def keep_start(self, path: str, status: os.stat_result, size: int) -> None:
        """Before the file is cut to `size`, or written to from there on."""
        if number := self._number(path, status):
            # The hole must end with a block, or an append would look like a write into it.
            end = min(size, self._holes[number])
            self._fill(path, status, number, end - end % max(status.st_blksize, _BLOCK), end)

    def reaches_hole(self, path: str, status: os.stat_result, offset: int) -> bool:
        return offset < self._holes.get(self._number(path, status), 0)

    def _fill(self, path: str, status: os.stat_result, number: str, start: int, end: int) -> None:
        if start == self._holes[number]:
            return
        if end - start >= self._quota.left():
            raise TooLargeError(path)
        with Unlocked(path), open(path, "r+b", buffering=0) as file:
            if is_written_in_place(file.fileno(), end):
                raise TooLargeError(path)
            try:
                if start < end:
                    _copy_range(self._layers.real(self._origins[number]), file.fileno(), start, end)
            except OSError:
                raise TooLargeError(path) from None
            if not start:
                os.removexattr(file.fileno(), MARK + number)
            os.chmod(file.fileno(), stat.S_IMODE(status.st_mode))  # a write clears the set-id bits
            os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        self._set_hole(number, start)
