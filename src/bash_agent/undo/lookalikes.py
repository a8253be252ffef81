"""Telling apart files that have one size and date, as an archive or `cp -p` leaves them.

A step does not read what it moves or deletes, and an inode's number is reused. So where such files meet, they
get digests before undo compares them.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from bash_agent.changes.versions import Version, read_version
from bash_agent.undo.contents import Contents, digest_of
from bash_agent.undo.database import Entry
from bash_agent.undo.goals import alike

Look = tuple[int, int]


def _look(version: Version | None) -> Look | None:
    return (version.size, version.mtime) if version and version.is_file and not version.shared else None


def _contested(steps: list[dict[str, Entry]]) -> set[Look]:
    """Those that two files had at one path, or that a file had after another's inode may have been freed."""
    inodes: dict[tuple[str, Look], set[int]] = defaultdict(set)
    freed, made = set(), set()
    for entries in steps:
        for path, (old, new, *_) in entries.items():
            for side in (old, new):
                if side and (look := _look(side)):
                    inodes[path, look].add(side.inode)
            if old and (old.held or old.content) and old != new:
                freed.add(_look(old))
            made.add(_look(new))
    shared_paths = {look for (_, look), numbers in inodes.items() if len(numbers) > 1}
    return shared_paths | {look for look in freed & made if look}


def with_digests(
    steps: list[dict[str, Entry]], contents: Contents, *, back: bool, trusts_disk: bool
) -> Iterator[dict[str, Entry]]:
    """For each step, in the order in which they are applied, the entries that have gained a digest."""
    contested = _contested(steps)
    last: dict[str, Version | None] = {}

    def stored(version: Version) -> str | None:
        with contextlib.suppress(OSError):
            return version.content or (contents.digest(version) if contents.has(version) else None)
        return None

    def present(path: str, version: Version) -> str | None:
        with contextlib.suppress(OSError):
            if path in last:
                return found.content if (found := last[path]) and alike(found, version) else None
            return digest_of(path) if trusts_disk and alike(read_version(path), version) else None
        return None

    for entries in steps:
        hops = {path: (entry.new, entry.old) if back else entry[:2] for path, entry in entries.items()}
        for path, (start, end) in hops.items():
            if start and _look(start) in contested:
                hops[path] = start._replace(content=stored(start) or present(path, start)), end
        moving = {start.identity: start.content for start, _ in hops.values() if start and start.content}
        gained = {}
        for path, (start, end) in hops.items():
            if end and _look(end) in contested:
                end = end._replace(content=stored(end) or moving.get(end.identity))
            last[path] = end
            old, new = (end, start) if back else (start, end)
            if (old, new) != entries[path][:2]:
                gained[path] = entries[path]._replace(old=old, new=new)
        yield gained
