"""What other processes are doing: which files they have open, and when a command's own were asleep."""

import contextlib
import os
import re
import stat
import subprocess
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from bash_agent.effects.versions import clock_tick
from bash_agent.quick import regex

_PROC = "/proc"
_SWITCHES = regex(rb"^(?:State|\w*_ctxt_switches):\s+(\S+)", re.MULTILINE)


class Holder(NamedTuple):
    """A process that has a file open."""

    writes: bool
    pid: int
    name: str

    def __str__(self) -> str:
        return f"{self.name} (process {self.pid})"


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
        argv = ["lsof", "-bnPw", "-F0pcan"]
        listing = subprocess.run(argv, capture_output=True, timeout=10, start_new_session=True).stdout
        fields: dict[str, str] = {}
        for field in os.fsdecode(listing).replace("\0\n", "\0").split("\0"):
            fields[field[:1]] = field[1:]
            if field[:1] == "n" and field[1:] in paths and fields["a"] in ("r", "w", "u"):
                yield field[1:], Holder(fields["a"] != "r", int(fields["p"]), fields["c"])


def _children(pid: int) -> list[int]:
    threads = _numbered(f"{pid}/task")
    return [int(child) for thread in threads for child in _read(f"{pid}/task/{thread}/children").split()]


class SleepLog:
    """When all of a command's processes were asleep. What changed then was changed by another program.

    Make it just before the command starts as a new child of this process. Without /proc it stays empty.
    """

    def __init__(self, *, can_compare_dates: bool) -> None:
        self._can_compare_dates = can_compare_dates
        self._earlier = set(_numbered())
        self._sessions: set[int] = set()
        self._last: dict[int, list[bytes]] = {}
        self._own_switches: list[bytes] = []
        self._spans: list[list[int]] = []

    def is_the_commands(self, pid: int) -> bool:
        """Or may be: it started after the command did."""
        return bool(self._earlier) and pid not in self._earlier

    def was_asleep(self, ctime: int) -> bool:
        return any(start < ctime < end - clock_tick(ctime) for start, end in self._spans)

    def sample(self) -> None:
        before = time.time_ns()
        try:
            # This thread has slept since the last sample. An emulated /proc, as in WSL 1, does not show it.
            own, self._own_switches = self._own_switches, _SWITCHES.findall(_read("thread-self/status"))
            now = self._sleepers() if self._can_compare_dates and own != self._own_switches else {}
        except OSError:  # a process has just ended, or cannot be seen
            now = {}
        if now and now == self._last:
            self._spans[-1][1] = before
        elif now:
            self._spans.append([time.time_ns()] * 2)
        self._last = now

    def _sleepers(self) -> dict[int, list[bytes]]:
        """How often each thread has run. Empty unless all are asleep."""
        pending = [pid for pid in _children(os.getpid()) if pid not in self._earlier]
        self._sessions |= {os.getsid(pid) for pid in pending} - {os.getsid(0)}
        for pid in set(_numbered()) - self._earlier:  # an orphan is no descendant, but keeps its session
            with contextlib.suppress(ProcessLookupError):
                pending += [pid] * (os.getsid(pid) in self._sessions)
        threads: dict[int, list[bytes]] = {}
        while pending:
            if (pid := pending.pop()) in threads:
                continue
            for thread in _numbered(f"{pid}/task"):
                threads[thread] = _SWITCHES.findall(_read(f"{pid}/task/{thread}/status"))
                if threads[thread][0] not in b"SZ":
                    return {}
            # Through a socket, a server such as Docker's may be at work for the command.
            is_hidden = not os.access(f"{_PROC}/{pid}/fd", os.R_OK)
            if is_hidden or any(target.startswith("socket:") for _, target in _descriptors(pid)):
                return {}
            pending += _children(pid)
        return threads
