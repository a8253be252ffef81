"""Bringing the store's snapshot of a tree up to date, which also tells what has changed in it."""

import math
import os
import stat
import struct
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import compress
from operator import ne

from bash_agent.cancel import Cancel
from bash_agent.changes.rights import Unlocker
from bash_agent.changes.versions import QUIET_FLAGS, Version, clock_tick, has_attributes, open_quietly
from bash_agent.undo.contents import SMALL_BYTES
from bash_agent.undo.database import Database, Entry
from bash_agent.undo.errors import is_disk_full
from bash_agent.undo.snapshot_table import BundledFile, bundled
from bash_agent.undo.survey import FolderStamps, Survey

_BUNDLE_FILES, _BUNDLE_BYTES = 128, 256 << 10


@dataclass(frozen=True)
class Saver:
    """Reads versions, and saves the content of files as far as it is allowed."""

    database: Database
    unlocker: Unlocker
    cancel: Cancel = field(default_factory=Cancel)
    skip: Collection[str] = ()
    deadline: float = math.inf
    """With a deadline, saving is optional, and so a full disk is no failure."""
    unreadable: list[str] = field(default_factory=list)

    def capture(self, path: str, *, content: bool = True) -> Version | None:
        self.cancel.check()
        version = self.unlocker.version(path)
        if (
            not (version and version.is_file and content)
            or path in self.skip
            or time.monotonic() > self.deadline
        ):
            return version
        try:
            return version._replace(content=self.database.contents.save(path, self.cancel))
        except FileNotFoundError:
            if os.path.lexists(path):
                raise
            return None
        except OSError as error:
            if is_disk_full(error) and self.deadline == math.inf:
                raise
            self.unreadable.append(path)
            return version


def _may_change_unseen(ctime: int, read_at: int) -> bool:
    """A second edit within the same tick of the file system's clock leaves the same dates."""
    return ctime > read_at - clock_tick(ctime)


def _bundle(folder: str, listing: FolderStamps, saver: Saver) -> Iterator[str]:
    """Save the small, ordinary files of a folder that is new to the snapshot. Yields the other names."""
    try:
        descriptor = open_quietly(folder, os.O_DIRECTORY)
    except OSError:
        yield from listing.name_list()
        return
    files: list[BundledFile] = []
    size, read_at, others = 0, time.time_ns(), []
    rows = zip(
        listing.names.split(b"/") if listing.names else (), listing.column(0), listing.column(1), strict=True
    )
    try:
        for name, mode, length in sorted(rows):
            is_skipped = saver.skip and os.path.join(folder, os.fsdecode(name)) in saver.skip
            is_small = stat.S_ISREG(mode) and length <= SMALL_BYTES
            if is_small and not is_skipped and (file := _read_small(name, descriptor, read_at)):
                files.append(file)
                size += length
            else:
                others.append(os.fsdecode(name))
            if len(files) >= _BUNDLE_FILES or size >= _BUNDLE_BYTES:
                saver.cancel.check()
                yield from others  # before the bundle is stored, or looking them up would open it again
                saver.database.snapshot.put_bundle(folder, files)
                files, size, others = [], 0, []
    finally:
        os.close(descriptor)
    yield from others
    if files:
        saver.cancel.check()
        saver.database.snapshot.put_bundle(folder, files)


def _read_small(name: bytes, folder: int, read_at: int) -> BundledFile | None:
    """None for a file that needs more care."""
    try:
        descriptor = os.open(name, QUIET_FLAGS, dir_fd=folder)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or has_attributes(descriptor):
                return None
            content = os.read(descriptor, min(status.st_size, SMALL_BYTES))
        finally:
            os.close(descriptor)
        if len(content) == status.st_size and not _may_change_unseen(status.st_ctime_ns, read_at):
            return bundled(name, status, content)
    except (OSError, struct.error):  # the latter for a date past 2262
        pass
    return None


def _differing_names(old: FolderStamps | None, new: FolderStamps) -> Collection[str]:
    if old is None:
        return new.name_list()
    if old.names == new.names:
        return list(compress(new.name_list(), map(ne, old.stamp_list(), new.stamp_list())))
    old_rows, new_rows = (set(zip(side.name_list(), side.stamp_list(), strict=True)) for side in (old, new))
    return {name for name, _ in old_rows ^ new_rows}


def update_snapshot(survey: Survey, saver: Saver, *, afresh: bool = False) -> dict[str, Entry]:
    """Returns what differs from the last snapshot.

    `afresh` is for when no running command needs to know that. It forgets the folders outside the survey,
    and saves new ones in bulk.
    """
    snapshot = saver.database.snapshot
    known = snapshot.listings()
    differences: dict[str, Entry] = {}
    seen: set[str] = set()
    new_folders: set[str] = set()

    def refresh(path: str, *, is_news: bool, is_listed: bool = True) -> None:
        seen.add(path)
        old, read_at = snapshot.get(path), time.time_ns()
        try:
            # A disk that ignores case would still find a file under the name that it had before.
            new = saver.capture(path) if is_listed else None
        except OSError as error:
            if is_disk_full(error):
                raise
            saver.unreadable.append(path)
            return
        if new and new.is_folder:
            new = new if path in survey.listings else new._replace(content=None)
            if is_news and not (old and old.is_folder):
                new_folders.add(path)
        elif old and old.is_folder:
            differences.update((inner, Entry(version, None)) for inner, version in snapshot.take_below(path))
        unsettled = bool(new and (new.content is None or _may_change_unseen(new.ctime, read_at)))
        if old and new and new.is_file and new.content is None and old.identity == new.identity:
            new = new._replace(content=old.content)
        snapshot.put(path, new, unsettled=unsettled)
        if is_news and old != new:
            differences[path] = Entry(old, new)

    if afresh:
        for folder in known.keys() - survey.listings.keys():
            snapshot.drop_listing(folder, known[folder])
    unsettled = snapshot.unsettled()
    refresh(survey.scope.root, is_news=True)
    for folder, listing in survey.listings.items():
        if (old_listing := known.get(folder)) != listing:
            # The files of an old folder that could not be listed before are not new files.
            is_news = old_listing is not None or folder in new_folders
            listed, is_bulk = set(listing.name_list()), afresh and old_listing is None
            for name in (
                _bundle(folder, listing, saver) if is_bulk else _differing_names(old_listing, listing)
            ):
                refresh(os.path.join(folder, name), is_news=is_news, is_listed=name in listed)
            snapshot.put_listing(folder, listing)
    for path in unsettled:
        if path not in seen and path not in saver.skip and os.path.dirname(path) in survey.listings:
            refresh(path, is_news=True)
    return differences
