"""Which real path a call means. Its caller may have another root and other mounts, as in the sandbox."""

import ctypes
import errno
import os
from functools import lru_cache

from bash_agent.changes.disks import Mount, read_mounts
from bash_agent.sandbox.jail import libc, processes
from bash_agent.sandbox.jail.calls import Call, status_of, walk

_PROC_MAGIC = 0x9FA0
_FAILS_TOO = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENAMETOOLONG)


def real_path(call: Call, text: str, folder: int = libc.AT_FDCWD, *, follow: bool) -> str | None:
    """None if the call will fail, or if the file exists only in the caller's own mounts."""
    thread, opened = call.thread, [os.open(call.start_of(text, folder), os.O_PATH)]
    try:
        try:
            name = _descend(thread, opened, text, follow)
        except OSError as error:
            if error.errno in _FAILS_TOO:
                return None
            raise
        path = _our_name(thread, opened[-1])
        return os.path.join(path, name) if path and name else path
    finally:
        for descriptor in opened:
            os.close(descriptor)


def _descend(thread: int, opened: list[int], text: str, follow: bool) -> str:
    """Gives the last name, whose folder is then the last of `opened`. With no name, that is the file itself.

    The kernel would take an absolute symlink, and /proc/self, as this process sees them.
    """

    def enter(path: str) -> None:
        opened.append(os.open(path, os.O_PATH, dir_fd=opened[-1]))
        os.close(opened.pop(-2))

    last = ""

    def step(name: str, pending: list[str]) -> str:
        nonlocal last
        is_last = name != ".." and not any(pending)
        if is_last and not follow:
            last = name
            return ""
        if name in ("self", "thread-self") and _is_in_proc(opened[-1]):
            enter(f"/proc/{thread}")
            return ""
        try:
            target = os.readlink(name, dir_fd=opened[-1])
        except OSError as error:
            if is_last and error.errno in (errno.EINVAL, errno.ENOENT):
                last = name
            else:
                enter(name)
            return ""
        if _is_in_proc(opened[-1]):  # such a link leads to an open file, whatever it reads as
            enter(name)
            return "."
        if target.startswith("/"):
            enter(f"/proc/{thread}/root")
        return target

    walk(text, step)
    return last


def _is_in_proc(folder: int) -> bool:
    result = ctypes.create_string_buffer(256)
    libc.call("fstatfs", folder, ctypes.addressof(result))
    return ctypes.c_long.from_buffer(result).value == _PROC_MAGIC


def _our_name(thread: int, descriptor: int) -> str | None:
    path, status = os.readlink(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor)

    def is_same_file(candidate: str) -> bool:
        return (found := status_of(candidate, follow=False)) is not None and os.path.samestat(found, status)

    if not path.startswith("/"):  # a pipe or a socket
        return None
    if is_same_file(path):
        return path
    if path.endswith(" (deleted)"):
        return None
    number = processes.mount_number(descriptor)
    if not (theirs := _mount(thread, number, status.st_dev)):
        return None
    ours = [mount for mount in read_mounts("self") if mount.device == theirs.device]
    if any(mount.number == number for mount in ours):
        os.lstat(path)  # raises if a locked folder hides it from us, and it is not just covered
    inside = _rebased(path, theirs.point, theirs.root) or ""
    return next(filter(is_same_file, filter(None, (_rebased(inside, m.root, m.point) for m in ours))), None)


@lru_cache(maxsize=64)
def _mount(thread: int, number: int, _device: int) -> Mount | None:
    return next((mount for mount in read_mounts(thread) if mount.number == number), None)


def _rebased(path: str, old: str, new: str) -> str | None:
    old = old.rstrip("/")
    return new.rstrip("/") + path[len(old) :] or "/" if f"{path}/".startswith(f"{old}/") else None
