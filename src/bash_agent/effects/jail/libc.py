"""The few Linux calls that `os` lacks."""

import ctypes
import os
import struct

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.syscall.restype = ctypes.c_long
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38
_MOUNT_SETATTR, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, 0x8000, 1
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b11011  # CHOWN, DAC_OVERRIDE, FOWNER, FSETID
AT_FDCWD = -100


def _call(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_LIBC, function)(
        *(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    )
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(number: int, *arguments: int | bytes | None) -> int:
    return _call("syscall", number, *arguments)


def forbid_new_privileges() -> None:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def forbid_tracing() -> None:
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def demote_root() -> None:
    """Leave root its power over files, and nothing else."""
    if os.geteuid() != 0:
        return
    # These are the real device nodes, which root owns and could chmod. bubblewrap cannot make them
    # read-only and leave them usable.
    attributes = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
    for device in ("null", "zero", "full", "random", "urandom", "tty", "console"):
        if os.path.exists(path := f"/dev/{device}"):
            syscall(_MOUNT_SETATTR, AT_FDCWD, path.encode(), _AT_RECURSIVE, attributes, len(attributes))
    sets = struct.pack("6I", _FILE_CAPABILITIES, _FILE_CAPABILITIES, 0, 0, 0, 0)
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), sets)
    forbid_new_privileges()  # or the next program would get every capability back
