"""The few Linux calls that `os` lacks, at least in a Python built for an old C library, as conda's is."""

import ctypes
import os
import struct

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.syscall.restype = ctypes.c_long
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_OPEN_TREE, _MOVE_MOUNT, _PIDFD_OPEN, _PIDFD_GETFD, _MOUNT_SETATTR = 428, 429, 434, 438, 442
_AT_EMPTY_PATH, _AT_RECURSIVE, _CLONE_TREE, _FROM_DESCRIPTOR = 0x1000, 0x8000, 1, 4
_FSOPEN, _FSCONFIG, _FSMOUNT, _SET_FLAG, _SET_STRING, _CREATE = 430, 431, 432, 0, 1, 6
_CLOSE_ON_EXEC, _LAZILY, _SIGKILL = 1, 2, 9
_RENAMEAT2, _MEMFD_CREATE = (316, 319) if os.uname().machine == "x86_64" else (276, 279)
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b11011  # CHOWN, DAC_OVERRIDE, FOWNER, FSETID
AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
O_PATH = 0o10000000
"""For tables that are built on import, which happens also on systems whose `os` has no such name."""
READ_ONLY, NO_SETUID, NO_DEVICES = 1, 2, 4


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


def adopt_orphans() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_name(name: bytes) -> None:
    call("prctl", _PR_SET_NAME, name, 0, 0, 0)


def die_with_parent() -> None:
    call("prctl", _PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)


def rename(source: bytes, target: bytes, flags: int) -> None:
    syscall(_RENAMEAT2, AT_FDCWD, source, AT_FDCWD, target, flags)


def memory_file() -> int:
    return syscall(_MEMFD_CREATE, b"bash-agent", _CLOSE_ON_EXEC)


def descriptor_of(process: int, number: int) -> int:
    """A copy of another process's descriptor."""
    handle = syscall(_PIDFD_OPEN, process, 0)
    try:
        return syscall(_PIDFD_GETFD, handle, number, 0)
    finally:
        os.close(handle)


def new_mount(kind: str, *options: str) -> int:
    """A detached file system, which `attach` puts somewhere."""
    context = syscall(_FSOPEN, kind.encode(), _CLOSE_ON_EXEC)
    try:
        for key, _, value in (option.encode().partition(b"=") for option in options):
            syscall(_FSCONFIG, context, _SET_STRING if value else _SET_FLAG, key, value or None, 0)
        syscall(_FSCONFIG, context, _CREATE, None, None, 0)
        return syscall(_FSMOUNT, context, _CLOSE_ON_EXEC, NO_SETUID | NO_DEVICES)
    finally:
        os.close(context)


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


def detach(path: str) -> None:
    call("umount2", os.fsencode(path), _LAZILY)


def limit_mount(path: str, limits: int, folder: int = AT_FDCWD) -> None:
    attributes, flags = struct.pack("4Q", limits, 0, 0, 0), _AT_RECURSIVE | _AT_EMPTY_PATH
    syscall(_MOUNT_SETATTR, folder, os.fsencode(path), flags, attributes, len(attributes))


def drop_capabilities() -> None:
    """Leave root its power over files, and others nothing."""
    kept = _FILE_CAPABILITIES if os.geteuid() == 0 else 0
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), struct.pack("6I", kept, kept, 0, 0, 0, 0))
    forbid_new_privileges()  # or root's next program would get every capability back
