"""Landlock: the calling thread, and all it starts, may write only where it is told."""

import os
import stat
import struct
import sys

from bash_agent.sandbox.jail import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0b1_1111_1111 << 4

MOVES_ABI = 2


def abi() -> int:
    """The kernel's Landlock version, or 0."""
    if sys.platform != "linux":
        return 0
    try:
        return libc.syscall(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def can_confine() -> bool:
    """Before Linux 5.19 it keeps every file from moving to another folder, so it suits only what reads."""
    return abi() >= MOVES_ABI


def restrict(writable: list[str]) -> None:
    """Paths that do not exist are passed over."""
    version = abi()
    on_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    on_folders = on_files | _REMOVE_AND_MAKE | (_REFER if version >= MOVES_ABI else 0)
    attributes = struct.pack("Q", on_folders)
    ruleset = libc.syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path in writable:
            try:
                target = os.open(path, os.O_PATH)
            except FileNotFoundError:
                continue
            try:
                rights = on_folders if stat.S_ISDIR(os.fstat(target).st_mode) else on_files
                libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
            finally:
                os.close(target)
        libc.forbid_new_privileges()
        libc.syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
