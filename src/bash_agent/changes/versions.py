"""What is known about one path at one moment."""

import contextlib
import errno
import json
import os
import stat
import sys
from typing import NamedTuple

_NO_ATIME = getattr(os, "O_NOATIME", 0)
QUIET_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | _NO_ATIME
_KEPT_ATTRIBUTES = ("user.", "system.posix_acl_")
_TYPE_NAMES = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symlink", stat.S_IFIFO: "FIFO"}


class Version(NamedTuple):
    mode: int
    size: int
    mtime: int
    ctime: int
    inode: int
    links: int
    uid: int
    gid: int
    content: str | None
    """A symlink's target, a file's digest, or empty. None for a file or folder that was not read."""
    attributes: dict[str, str]
    """Extended attributes and ACLs, with their values in hex."""
    held: str = ""
    """The file that has its content, from the store's folder. Such a content mostly has no digest."""
    shared: int = 0
    """How many of its first bytes the file still has after an append. `held` then has only the rest."""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_special(self) -> bool:
        """A socket or a device, which undo cannot make."""
        return stat.S_IFMT(self.mode) not in _TYPE_NAMES

    @property
    def type_name(self) -> str:
        return _TYPE_NAMES.get(stat.S_IFMT(self.mode), "special file")

    @property
    def identity(self) -> tuple[int, int, int, int]:
        """Equal for the names of one unedited file. A freed inode number is reused, so it is not enough."""
        return self.inode, stat.S_IFMT(self.mode), self.size, self.mtime

    def same_content(self, other: "Version") -> bool:
        if self.is_folder:
            return other.is_folder
        if self.content is None or other.content is None:
            is_only_dated = self.inode == other.inode and self.size == other.size == max(
                self.shared, other.shared
            )
            return self.identity == other.identity or (is_only_dated and self.size > 0)
        return (stat.S_IFMT(self.mode), self.content) == (stat.S_IFMT(other.mode), other.content)

    def same_rights(self, other: "Version") -> bool:
        same_owner = (self.uid, self.gid) == (other.uid, other.gid)
        return same_owner and self.mode == other.mode and self.attributes == other.attributes

    def with_rights_of(self, other: "Version") -> "Version":
        return self._replace(mode=other.mode, uid=other.uid, gid=other.gid, attributes=other.attributes)


def dump_version(version: Version | None) -> str:
    return json.dumps(version)


def load_version(text: str) -> Version | None:
    return Version(*fields) if (fields := json.loads(text)) else None


def saved_digest(version: Version | None) -> str | None:
    return version.content if version and version.is_file else None


def clock_tick(ctime: int) -> int:
    """How many nanoseconds a date may lag the true time. A multiple of 10 ms implies coarse timestamps."""
    return 20_000_000 if ctime % 10_000_000 else 2_000_000_000


def read_version(path: str) -> Version | None:
    """None if nothing is there. A file's content is not read."""
    try:
        return version_of(path, os.lstat(path))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def version_of(path: str, status: os.stat_result) -> Version:
    content = None if stat.S_ISREG(status.st_mode) else ""
    if stat.S_ISLNK(status.st_mode):
        content = os.readlink(path)
    return Version(
        status.st_mode,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
        status.st_ino,
        status.st_nlink,
        status.st_uid,
        status.st_gid,
        content,
        read_attributes(path),
    )


def read_attributes(path: str) -> dict[str, str]:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return {
                name: os.getxattr(path, name, follow_symlinks=False).hex()
                for name in os.listxattr(path, follow_symlinks=False)
                if name.startswith(_KEPT_ATTRIBUTES)
                and not name.startswith(("user.overlay.", "user.bash-agent-stand-in."))
            }
    return {}


def has_attributes(descriptor: int) -> bool:
    if sys.platform != "linux":
        return False
    names = os.listxattr(descriptor)
    return bool(names) and any(name.startswith(_KEPT_ATTRIBUTES) for name in names)


def open_quietly(path: str, flags: int = 0) -> int:
    """Open for reading without changing the access time, following a symlink or waiting on a FIFO."""
    try:
        return os.open(path, flags | QUIET_FLAGS)
    except PermissionError as error:
        if error.errno != errno.EPERM:  # only a file's owner may keep the access time
            raise
        return os.open(path, flags | QUIET_FLAGS & ~_NO_ATIME)


def list_quietly(folder: str) -> list[str]:
    descriptor = open_quietly(folder, os.O_DIRECTORY)
    try:
        return os.listdir(descriptor)
    finally:
        os.close(descriptor)


def read_start(path: str, size: int) -> bytes | None:
    """None if the file cannot be read."""
    try:
        with open(path, "rb", opener=open_quietly) as file:
            return file.read(size)
    except OSError:
        return None
