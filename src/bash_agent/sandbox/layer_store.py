"""Where overlays keep their changes: in memory, or on disk where a tmpfs cannot hold them (before Linux 6.6).

Both are probed each time, which takes a few system calls.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.jail import libc
from bash_agent.sandbox.jail.overlay_repairs import TEMPORARY_PREFIX

IN_MEMORY = ""
_PREFIX = f"{TEMPORARY_PREFIX}layers-"
_RENAME_WHITEOUT = 4


def _parents() -> list[str]:
    """The first is seldom below an overlay, and is a local disk also where the home folder is not."""
    return [os.path.realpath(each) for each in ("/var/tmp", paths.cache_dir(), "/tmp")]


def fits_in_memory() -> bool:
    """An overlay marks a folder that was made anew with an attribute. A memfd is a file of a tmpfs."""
    with open(libc.memory_file(), "rb") as file:
        try:
            os.setxattr(file.fileno(), "user.probe", b"")
        except OSError:
            return False
    return True


def check_disk(folder: str) -> None:
    """NFS, eCryptfs, FUSE and overlays themselves fail at one or the other."""
    os.mknod(probe := os.fsencode(f"{folder}/probe"))
    os.setxattr(probe, "user.probe", b"")
    libc.rename(probe, probe + b"d", _RENAME_WHITEOUT)


@contextlib.contextmanager
def layer_store(covered: Sequence[str]) -> Iterator[str]:
    """`IN_MEMORY`, or a folder that lasts until the block ends: if possible, outside those `covered`."""
    if fits_in_memory():
        yield IN_MEMORY
        return
    for parent in sorted(_parents(), key=lambda parent: places.within_any(parent, covered)):
        with contextlib.ExitStack() as cleanup:
            try:
                check_disk(folder := cleanup.enter_context(locked_folder(parent)))
            except OSError:
                continue
            yield folder
            return
    raise SandboxUnavailable(
        "Before Linux 6.6, overlays need room on a local disk, such as ext4, in one of "
        f"{', '.join(_parents())}. Point XDG_CACHE_HOME at one.",
        "overlay",
    )


@contextlib.contextmanager
def locked_folder(parent: str) -> Iterator[str]:
    if not os.path.isdir(parent):
        os.makedirs(parent, 0o700)
    while True:
        os.mkdir(folder := f"{parent}/{_PREFIX}{os.urandom(6).hex()}", 0o700)
        # Until it is locked, another process may take it for a leftover.
        with contextlib.suppress(FileNotFoundError, BlockingIOError):
            lock = _lock(folder)
            break
    try:
        yield folder
    finally:
        _remove(folder, lock)


def _lock(folder: str) -> int:
    lock = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.lstat(folder).st_uid != os.geteuid():
            raise PermissionError(folder)
    except OSError:
        os.close(lock)
        raise
    return lock


def remove_leftovers() -> None:
    """The folders of processes that were killed. A folder in use is locked."""
    for parent in _parents():
        with contextlib.suppress(OSError):
            for folder in [f"{parent}/{name}" for name in os.listdir(parent) if name.startswith(_PREFIX)]:
                with contextlib.suppress(OSError):
                    _remove(folder, _lock(folder))


def _remove(top: str, lock: int) -> None:
    with contextlib.suppress(OSError):  # then it is a leftover
        paths.remove_tree(top)
    os.close(lock)
