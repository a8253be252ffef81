"""The few Linux calls that `os` lacks."""

import ctypes
import os
import struct

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.syscall.restype = ctypes.c_long
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38
_OPEN_TREE, _MOVE_MOUNT, _PIDFD_GETFD, _MOUNT_SETATTR = 428, 429, 438, 442
_AT_EMPTY_PATH, _AT_RECURSIVE, _CLONE_TREE, _FROM_DESCRIPTOR = 0x1000, 0x8000, 1, 4
_CLONE_NEWNS, _RECURSIVE_SLAVE = 0x20000, 0x84000
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b11011  # CHOWN, DAC_OVERRIDE, FOWNER, FSETID
AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
READ_ONLY, NO_DEVICES = 1, 4


def call(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_LIBC, function)(
        *(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    )
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(number: int, *arguments: int | bytes | None) -> int:
    return call("syscall", number, *arguments)


def forbid_new_privileges() -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def forbid_tracing() -> None:
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def descriptor_of(process: int, number: int) -> int:
    """A copy of another process's descriptor."""
    handle = os.pidfd_open(process)
    try:
        return syscall(_PIDFD_GETFD, handle, number, 0)
    finally:
        os.close(handle)


def own_mounts() -> None:
    """From here on, what this process mounts is seen only by it and its children."""
    call("unshare", _CLONE_NEWNS)
    call("mount", None, b"/", None, _RECURSIVE_SLAVE, None)


def copy_mount(path: str, limits: int, folder: int = AT_FDCWD) -> int:
    """A detached view of `path` and all below it, which `attach` puts somewhere. A symlink stays one."""
    flags = _CLONE_TREE | os.O_CLOEXEC | _AT_RECURSIVE | AT_SYMLINK_NOFOLLOW
    copy = syscall(_OPEN_TREE, folder, os.fsencode(path), flags)
    limit_mount("", limits, copy)
    return copy


def attach(copy: int, path: str) -> None:
    try:
        syscall(_MOVE_MOUNT, copy, b"", AT_FDCWD, os.fsencode(path), _FROM_DESCRIPTOR)
    finally:
        os.close(copy)


def limit_mount(path: str, limits: int, folder: int = AT_FDCWD) -> None:
    attributes, flags = struct.pack("4Q", limits, 0, 0, 0), _AT_RECURSIVE | _AT_EMPTY_PATH
    syscall(_MOUNT_SETATTR, folder, os.fsencode(path), flags, attributes, len(attributes))


def demote_root() -> None:
    """Leave root its power over files, and nothing else."""
    if os.geteuid() == 0:
        sets = struct.pack("6I", _FILE_CAPABILITIES, _FILE_CAPABILITIES, 0, 0, 0, 0)
        call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), sets)
        forbid_new_privileges()  # or the next program would get every capability back
