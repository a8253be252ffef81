"""Putting one saved version in its place."""

import contextlib
import errno
import os
import stat
import sys

from bash_agent.changes.rights import open_as_owner
from bash_agent.changes.versions import Version, read_attributes
from bash_agent.undo.contents import Contents


def build(path: str, version: Version, contents: Contents) -> None:
    """Create a file, symlink or FIFO at a free path."""
    if version.is_file:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            contents.write(version, file)
    elif stat.S_ISLNK(version.mode):
        os.symlink(str(version.content), path)
    else:
        os.mkfifo(path, 0o600)


def rewrite(path: str, version: Version, contents: Contents) -> None:
    """Write into the file that is there, for the sake of its other hard links or of its start."""
    with open_as_owner(path, write=True) as file:
        is_whole = contents.has(version)
        file.truncate(file.seek(0 if is_whole else version.shared))
        if is_whole or version.held:
            contents.write(version, file)


def set_rights(path: str, version: Version) -> bool:
    """False if the owner could not be set, which only root may do."""
    status = os.lstat(path)
    owned = True
    if (status.st_uid, status.st_gid) != (version.uid, version.gid):
        try:
            os.chown(path, version.uid, version.gid, follow_symlinks=False)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EINVAL):
                raise
            owned = False
    if stat.S_ISLNK(version.mode):
        return owned
    if sys.platform == "linux" and read_attributes(path) != version.attributes:
        os.chmod(path, stat.S_IRWXU)
        for name in read_attributes(path).keys() - version.attributes.keys():
            os.removexattr(path, name)
        for name, value in version.attributes.items():
            os.setxattr(path, name, bytes.fromhex(value))
    # Set-user-id must not pass to a different owner.
    mode = stat.S_IMODE(version.mode) & (0o7777 if owned else 0o1777)
    if stat.S_IMODE(os.lstat(path).st_mode) != mode:
        os.chmod(path, mode)
    return owned


def set_date(path: str, version: Version) -> None:
    status = os.lstat(path)
    if status.st_mtime_ns != version.mtime:
        with contextlib.suppress(PermissionError):  # another user's file, which we may write but not date
            os.utime(path, ns=(status.st_atime_ns, version.mtime), follow_symlinks=False)
