"""Finding a file's other names. Nothing records them, so folders are searched."""

import contextlib
import os
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence

MOST_SEARCHED = 300_000
Inode = tuple[int, int]
"""A disk, and a number there."""


def names_of(
    wanted: Mapping[Inode, int], tops: Sequence[str], avoid: Collection[str] = ()
) -> dict[Inode, set[str]]:
    """The search ends when each file has as many names as are `wanted`, or at its limit."""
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
