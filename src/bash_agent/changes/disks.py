"""What the disks know: the mounts that a process sees, and a file's other names."""

import contextlib
import functools
import os
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple


class Mount(NamedTuple):
    number: int
    device: bytes
    root: str
    """The folder of its file system that it shows."""
    point: str
    kind: str


def read_mounts(process: int | str) -> list[Mount]:
    """Empty on a system without /proc."""
    try:
        with open(f"/proc/{process}/mountinfo", "rb") as file:
            return _parse(file.read())
    except OSError:
        return []


@functools.lru_cache(maxsize=2)
def _parse(table: bytes) -> list[Mount]:
    rows = (line.split(b" ") for line in table.split(b"\n") if line)
    return [
        Mount(
            int(row[0]), row[2], _unescape(row[3]), _unescape(row[4]), _unescape(row[row.index(b"-", 6) + 1])
        )
        for row in rows
    ]


def _unescape(field: bytes) -> str:
    first, *others = field.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in others))


MOST_SEARCHED = 300_000
Inode = tuple[int, int]
"""A disk, and a number there."""


def names_of(
    wanted: Mapping[Inode, int], tops: Sequence[str], avoid: Collection[str] = ()
) -> dict[Inode, set[str]]:
    """Nothing records a file's names, so folders are searched.

    The search ends when each file has as many names as are `wanted`, or at its limit.
    """
    found: dict[Inode, set[str]] = defaultdict(set)
    numbers, disks = {number for _, number in wanted}, {disk for disk, _ in wanted}
    missing, room = sum(wanted.values()), MOST_SEARCHED
    for position, top in enumerate(tops):
        folders = deque([] if any(top.startswith(f"{each}/") for each in tops[:position]) else [top])
        while folders and missing > 0 and room > 0:
            if (folder := folders.popleft()) in avoid or folder in tops[:position]:
                continue
            with contextlib.suppress(OSError):
                # Another disk may be slow, or hang.
                for entry in list(os.scandir(folder)) if os.stat(folder).st_dev in disks else ():
                    room -= 1
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.inode() in numbers:
                        status = entry.stat(follow_symlinks=False)
                        if (inode := (status.st_dev, status.st_ino)) in wanted:
                            found[inode].add(entry.path)
                            missing -= 1
    return found
