"""Putting one saved version in its place, and the temporary names that are used beside it meanwhile."""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping

from bash_agent.changes import places
from bash_agent.changes.rights import open_as_owner
from bash_agent.changes.versions import Version, read_attributes, read_version
from bash_agent.undo.contents import Contents
from bash_agent.undo.goals import Goal, is_folder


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


_PREFIX = ".bash-agent-undo-"
_PARKED = re.compile(r"\.bash-agent-undo-\d+-[0-9a-f]+")


def _steady_folder(path: str, goals: Mapping[str, Goal]) -> str:
    """The nearest folder above `path` that is there both before and after."""
    for folder in places.ancestors(path):
        goal = goals.get(folder)
        if goal is None or (is_folder(goal.expected) and is_folder(goal.wanted)):
            return folder
    return "/"


def draft_name(path: str, goals: Mapping[str, Goal]) -> str:
    """Where the version for `path` is written, before it is renamed into place."""
    return os.path.join(_steady_folder(path, goals), f"{_PREFIX}draft{os.urandom(6).hex()}")


def parking_name(path: str, goals: Mapping[str, Goal]) -> str:
    """Where the file at `path` waits, if its place is needed before its own is free."""
    return os.path.join(_steady_folder(path, goals), f"{_PREFIX}0-{os.urandom(6).hex()}")


def _left_behind(goals: Mapping[str, Goal]) -> Iterator[str]:
    for folder in {_steady_folder(path, goals) for path in goals}:
        with contextlib.suppress(OSError):
            yield from [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(_PREFIX)]


def parked(goals: Mapping[str, Goal]) -> Iterator[tuple[str, Version]]:
    """The files that an attempt which was cut short left waiting."""
    for path in _left_behind(goals):
        if _PARKED.fullmatch(os.path.basename(path)) and (version := read_version(path)):
            yield path, version


def remove_drafts(goals: Mapping[str, Goal]) -> None:
    for path in _left_behind(goals):
        if not _PARKED.fullmatch(os.path.basename(path)):
            with contextlib.suppress(OSError):
                os.unlink(path)
