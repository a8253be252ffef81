"""Which files other processes have open."""

import contextlib
import os
import re
import stat
import subprocess
from collections.abc import Collection, Iterator
from typing import NamedTuple

from bash_agent.programs import find_program

_PROC = "/proc"


class Holder(NamedTuple):
    """A process that has a file open."""

    writes: bool
    pid: int
    name: str


def _read(path: str) -> bytes:
    with open(f"{_PROC}/{path}", "rb", buffering=0) as file:
        return file.read()


def _numbered(folder: str = "") -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"{_PROC}/{folder}") if name.isdigit()]
    except OSError:  # the process has ended, or is another user's
        return []


def _descriptors(pid: int) -> Iterator[tuple[str, str]]:
    for number in _numbered(f"{pid}/fd"):
        try:
            yield (link := f"{_PROC}/{pid}/fd/{number}"), os.readlink(link)
        except OSError:
            continue


def holders(paths: Collection[str]) -> dict[str, Holder]:
    """For each of these files that is open, one process that has it open: a writer if there is one."""
    if not paths:
        return {}
    found = _from_proc(paths) if os.path.isdir(f"{_PROC}/self/fd") else _from_lsof(paths)
    return dict(sorted(found))


def _from_proc(paths: Collection[str]) -> Iterator[tuple[str, Holder]]:
    # Files are matched by inode, because a process in a container knows them under other paths.
    files = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            files[status.st_dev, status.st_ino] = path
    if not files:
        return
    names = {os.path.basename(path) for path in files.values()}
    opened = []
    for pid in _numbered():
        for link, target in _descriptors(pid):
            if target.rpartition("/")[2] in names:  # following every link could hang on a dead server
                with contextlib.suppress(OSError):
                    status, writes = os.stat(link), bool(os.lstat(link).st_mode & stat.S_IWUSR)
                    opened.append((status.st_dev, status.st_ino, pid, writes))
    # Other users' descriptors are hidden, but their locks are not. That table takes 15 ms to read.
    locks = _read("locks") if os.geteuid() and os.path.exists(f"{_PROC}/locks") else b""
    with contextlib.suppress(OSError):
        for owner, major, minor, inode in re.findall(rb"POSIX.* (\d+) (\w+):(\w+):(\d+)", locks):
            opened.append((os.makedev(int(major, 16), int(minor, 16)), int(inode), int(owner), True))
    for device, inode, pid, writes in opened:
        if (device, inode) in files:
            name = "a program"
            with contextlib.suppress(OSError):
                name = os.fsdecode(_read(f"{pid}/comm")).strip()
            yield files[device, inode], Holder(writes, pid, name)


def _from_lsof(paths: Collection[str]) -> Iterator[tuple[str, Holder]]:
    """macOS has no /proc."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        argv = [find_program("lsof") or "/usr/sbin/lsof", "-bnPw", "-F0pcan"]
        listing = subprocess.run(argv, capture_output=True, timeout=10, start_new_session=True).stdout
        fields: dict[str, str] = {}
        for field in os.fsdecode(listing).replace("\0\n", "\0").split("\0"):
            fields[field[:1]] = field[1:]
            if field[:1] == "n" and field[1:] in paths and fields["a"] in ("r", "w", "u"):
                yield field[1:], Holder(fields["a"] != "r", int(fields["p"]), fields["c"])
