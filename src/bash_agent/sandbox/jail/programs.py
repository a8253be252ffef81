"""What the kernel loads to run a program, and whether it would get rights that seccomp withholds."""

import os
import stat

_HEADER_BYTES = 256
_ELF_32 = b"\x7fELF\x01"


def header(path: str) -> bytes:
    """Empty for a program that can be run but not read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_HEADER_BYTES)
    except PermissionError:
        return b""


def interpreter(start: bytes) -> str:
    words = start[2:].partition(b"\n")[0].split() if start.startswith(b"#!") else []
    return os.fsdecode(words[0]) if words else ""


def is_foreign(start: bytes) -> bool:
    return start.startswith(_ELF_32)


def changes_user(status: os.stat_result, user: int) -> bool:
    """Whether it is a program such as sudo."""
    return bool(status.st_mode & stat.S_ISUID) and status.st_uid != user


def gains_rights(path: str, user: int | None = None) -> bool:
    """Whether it runs with rights that the user lacks. In a user namespace, every other group seems to."""
    status, user = os.stat(path), os.geteuid() if user is None else user
    if changes_user(status, user):
        return True
    if user == 0:
        return False
    sets_group = status.st_mode & stat.S_ISGID and status.st_mode & stat.S_IXGRP
    if sets_group and status.st_gid not in _known_groups():
        return True
    return "security.capability" in os.listxattr(path)


def _known_groups() -> set[int]:
    return {os.getegid(), *(group for group in os.getgroups() if group != 65534)}
