"""Keeping a file's old content: by a hard link if it is only to be removed, or else by a copy."""

import contextlib
import errno
import fcntl
import os
import stat
import sys

from bash_agent.changes.disks import read_mounts
from bash_agent.changes.rights import open_as_owner
from bash_agent.changes.versions import open_quietly
from bash_agent.sandbox.jail.calls import Call
from bash_agent.sandbox.recording.journal import Blocked

SIDE_STORE = ".bash-agent-held-"
"""Starts the name of a folder for links on another disk than the store's."""
CHEAP_COPY_BYTES = 1 << 20
"""Up to this size, a file is copied wherever a copy is safer or simpler than a link."""
_FICLONE = 0x40049409
_SIGURG = 23
_CHUNK = 32 << 20
_MARGIN_BYTES = 128 << 10


def is_being_written(path: str, *, or_read: bool = False) -> bool | None:
    """Whether any process has it open for that. None if that cannot be told.

    The kernel gives a lease only on a file that nobody else has open.
    """
    try:
        descriptor = open_quietly(path)
    except OSError:
        return None
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, _SIGURG)  # or a writer who came now would end this process
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK if or_read else fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN or None
    finally:
        os.close(descriptor)
    return False


def needed_bytes(status: os.stat_result) -> int:
    """A copy has the same holes."""
    return min(status.st_size, status.st_blocks * 512)


def reflink(source: int, target: int) -> bool:
    """Let `target` share the blocks of `source`, where the disk can: btrfs, XFS and a few others."""
    if sys.platform != "linux":
        return False
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True


class Backups:
    """Files are kept in `folder` of the `store`, and named relative to it. `room` limits the copies."""

    def __init__(self, store: str, folder: str, room: float) -> None:
        self._store, self._folder = store, folder
        self._room = self._full_room = room
        self._count = 0
        self._side_stores: dict[int, str] = {}

    def reset_room(self) -> None:
        self._room = self._full_room

    def _new_name(self, folder: str) -> str:
        self._count += 1
        return f"{folder}/{self._count}"

    def before_removal(self, path: str, status: os.stat_result, size: int, call: Call) -> tuple[str, bool]:
        """The name, and whether it is a copy."""
        # Another name, or an open descriptor, could go on changing a linked file.
        # A reader can open it anew through /proc, which is too rare to copy a large file for.
        if status.st_nlink > 1 or is_being_written(path, or_read=size <= CHEAP_COPY_BYTES):
            with contextlib.suppress(Blocked):
                return self.copy(path, size, call), True
        if name := self._link(path, self._folder):
            return name, False
        # A folder of ours on the user's disk is worth it only where a copy would hurt.
        is_cheap = needed_bytes(status) <= min(CHEAP_COPY_BYTES, self._room, self._free_bytes())
        if not is_cheap and (side := self._side_store(path, status)) and (name := self._link(path, side)):
            return name, False
        return self.copy(path, size, call), True

    def _link(self, path: str, folder: str) -> str | None:
        try:
            os.link(path, f"{self._store}/{(name := self._new_name(folder))}", follow_symlinks=False)
        except OSError:
            return None
        return name

    def _side_store(self, path: str, status: os.stat_result) -> str | None:
        """On the file's own mount, as high up as we may write. A symlink leads there from the store."""
        mounts = (mount for mount in read_mounts("self") if path.startswith(mount.point.rstrip("/") + "/"))
        mount = max(reversed([*mounts]), key=lambda mount: len(mount.point))
        if mount.number not in self._side_stores:
            parts = os.path.dirname(path).split("/")
            above = ("/".join(parts[:length]) or "/" for length in range(1, len(parts) + 1))
            usable = (
                folder
                for folder in above
                if len(folder) >= len(mount.point)
                if os.stat(folder).st_dev == status.st_dev and os.access(folder, os.W_OK)
            )
            if not (top := next(usable, None)):
                return None
            side = os.path.join(top, f"{SIDE_STORE}{os.geteuid()}")
            way = f"{self._folder}/disk-{mount.number}"
            try:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(side, 0o700)
                    with open(f"{side}/.gitignore", "x") as file:
                        file.write("*\n")
                if not stat.S_ISDIR((found := os.lstat(side)).st_mode) or found.st_uid != os.geteuid():
                    return None
                os.symlink(own := f"{side}/{os.path.basename(self._folder)}", f"{self._store}/{way}")
                os.makedirs(own, 0o700, exist_ok=True)
            except OSError:
                return None
            self._side_stores[mount.number] = way
        return self._side_stores[mount.number]

    def _free_bytes(self) -> int:
        volume = os.statvfs(self._store)
        return (volume.f_bfree if os.geteuid() == 0 else volume.f_bavail) * volume.f_frsize - _MARGIN_BYTES

    def copy(self, path: str, size: int, call: Call | None) -> str:
        """The first `size` bytes. For a `call` that waits to change them, they are flushed to the disk."""
        name = self._new_name(self._folder)
        try:
            source = open_as_owner(path)
        except PermissionError:
            raise Blocked("unreadable", path) from None
        with source:
            needed = min(size, needed_bytes(os.fstat(source.fileno())))
            target = os.open(f"{self._store}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                if not reflink(source.fileno(), target):
                    if needed > self._free_bytes():
                        raise Blocked("disk", path, needed)
                    if needed > self._room:
                        raise Blocked("budget", path, needed)
                    _copy_data(source.fileno(), target, size, call)
                    self._room -= needed if call else 0
                os.ftruncate(target, size)
                if call:
                    os.fsync(target)
            except BaseException:
                os.unlink(f"{self._store}/{name}")
                raise
            finally:
                os.close(target)
        return name


def _copy_data(source: int, target: int, size: int, call: Call | None) -> None:
    at = 0
    while at < size:
        try:
            at = os.lseek(source, at, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # the rest is a hole
                return
            raise
        end = min(os.lseek(source, at, os.SEEK_HOLE), size, at + _CHUNK)
        os.lseek(target, at, os.SEEK_SET)
        if end <= at or not (sent := os.sendfile(target, source, at, end - at)):
            return
        if (at := at + sent) < size and call:
            os.stat(f"/proc/{call.thread}/cwd")  # raises if the caller has been ended meanwhile
