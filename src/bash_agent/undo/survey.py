"""A metadata scan of a tree. It runs twice for each scanned command, so a folder is handled in bulk."""

import contextlib
import math
import operator
import os
import stat
import struct
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import compress, starmap
from typing import NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.rights import Unlocker
from bash_agent.changes.versions import open_quietly
from bash_agent.sandbox.recording.backups import SIDE_STORE

_STAMP = struct.Struct("=qqqqQ")
_FIELDS = operator.attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
_WIDTH = 5
_BATCH = 500  # more live stat results than this would set off the garbage collector


class ScanArea(NamedTuple):
    root: str
    deep: bool
    """False for the root's own entries alone."""


class FolderStamps(NamedTuple):
    """One folder's entries, packed so that an unchanged folder costs one comparison."""

    names: bytes
    stamps: bytes

    def name_list(self) -> list[str]:
        return os.fsdecode(self.names).split("/") if self.names else []

    def column(self, index: int) -> list[int]:
        return memoryview(self.stamps).cast("q")[index::_WIDTH].tolist()

    def stamp_list(self) -> Iterator[bytes]:
        return map(operator.itemgetter(0), struct.iter_unpack(f"{_STAMP.size}s", self.stamps))


@dataclass
class Survey:
    scope: ScanArea
    listings: dict[str, FolderStamps] = field(default_factory=dict)
    """A folder comes before those inside it."""
    unreadable: list[str] = field(default_factory=list)
    mounts: list[str] = field(default_factory=list)
    """Mount points that were not entered."""
    size: int = 0

    def covers(self, path: str) -> bool:
        root, deep = self.scope
        inside = places.within(path, root) if deep else root in (path, os.path.dirname(path))
        return inside and not places.within_any(os.path.dirname(path), self.unreadable + self.mounts)

    def files(self) -> Iterator[tuple[int, int, str]]:
        """The size, mode and path of each regular file."""
        for folder, listing in self.listings.items():
            prefix = os.path.join(folder, "")
            for name, mode, size in zip(
                listing.name_list(), listing.column(0), listing.column(1), strict=True
            ):
                if stat.S_ISREG(mode):
                    yield size, mode, prefix + name


class TooLarge(Exception):
    pass


def _stamps(descriptor: int, names: list[str]) -> bytes:
    """Removes from `names` those that have vanished."""
    lstat = os.lstat
    try:
        return b"".join(
            starmap(_STAMP.pack, map(_FIELDS, [lstat(name, dir_fd=descriptor) for name in names]))
        )
    except (FileNotFoundError, struct.error):
        found = {}
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                *numbers, inode = _FIELDS(lstat(name, dir_fd=descriptor))
                found[name] = _STAMP.pack(*(number % 2**63 for number in numbers), inode)  # dates past 2262
        names[:] = found
        return b"".join(found.values())


def _list(folder: str, hidden: Collection[str], room: float, cancel: Cancel) -> tuple[list[str], bytes]:
    descriptor = open_quietly(folder, os.O_DIRECTORY)
    try:
        names = os.listdir(descriptor)
        if len(names) > room:
            raise TooLarge
        names = [name for name in names if name not in hidden and not name.startswith(SIDE_STORE)]
        found: list[str] = []
        stamps = []
        for start in range(0, len(names), _BATCH):
            cancel.check()
            batch = names[start : start + _BATCH]
            stamps.append(_stamps(descriptor, batch))
            found += batch
        return found, b"".join(stamps)
    finally:
        os.close(descriptor)


def take_survey(
    scope: ScanArea,
    excluded: Collection[str],
    cancel: Cancel,
    unlocker: Unlocker | None,
    *,
    avoid: Collection[str] = (),
    max_entries: float = math.inf,
    seconds: float = math.inf,
) -> Survey:
    """Raises `TooLarge` past either limit. Without an `unlocker`, nothing at all is changed."""
    deadline = time.monotonic() + seconds
    barred = {*avoid, *places.foreign_mounts(scope.root)}
    hidden: dict[str, list[str]] = {}
    for own in excluded:
        hidden.setdefault(os.path.dirname(own), []).append(os.path.basename(own))
    survey = Survey(scope)
    pending = [scope.root]
    while pending:
        folder = pending.pop()
        if folder in barred:
            survey.mounts.append(folder)
            continue
        if time.monotonic() > deadline:
            raise TooLarge
        try:
            try:
                names, stamps = _list(folder, hidden.get(folder, ()), max_entries, cancel)
            except PermissionError:
                if not (unlocker and unlocker.unlock(folder, os.R_OK | os.X_OK)):
                    raise
                names, stamps = _list(folder, hidden.get(folder, ()), max_entries, cancel)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            survey.unreadable.append(folder)
            continue
        listing = survey.listings[folder] = FolderStamps(os.fsencode("/".join(names)), stamps)
        survey.size += sum(listing.column(1))
        max_entries -= len(names)
        if scope.deep:
            pending += [
                os.path.join(folder, name) for name in compress(names, map(stat.S_ISDIR, listing.column(0)))
            ]
    return survey
