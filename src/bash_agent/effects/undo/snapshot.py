"""Bringing the store's snapshot of a tree up to date, which also tells what has changed in it."""

import math
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import compress
from operator import ne

from bash_agent.cancel import Cancel
from bash_agent.effects.undo.database import Database, Entry
from bash_agent.effects.undo.folder import is_disk_full
from bash_agent.effects.undo.rights import Unlocker
from bash_agent.effects.undo.survey import FolderStamps, Survey
from bash_agent.effects.versions import Version

_TICK = 20_000_000
_COARSE_TICK = 2_000_000_000


@dataclass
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


def _may_change_unseen(version: Version, read_at: int) -> bool:
    """A second edit within the same tick of the file system's clock leaves the same dates."""
    tick = _TICK if version.ctime % 10_000_000 else _COARSE_TICK
    return version.ctime > read_at - tick


def _differing_names(old: FolderStamps | None, new: FolderStamps) -> Collection[str]:
    if old is None:
        return new.name_list()
    if old.names == new.names:
        return list(compress(new.name_list(), map(ne, old.stamp_list(), new.stamp_list())))
    old_rows, new_rows = (set(zip(side.name_list(), side.stamp_list(), strict=True)) for side in (old, new))
    return {name for name, _ in old_rows ^ new_rows}


def update_snapshot(survey: Survey, saver: Saver, *, drop_others: bool = False) -> dict[str, Entry]:
    """Returns what differs from the last snapshot. `drop_others` forgets folders outside the survey."""
    database = saver.database
    known = database.listings()
    differences: dict[str, Entry] = {}
    seen: set[str] = set()
    new_folders: set[str] = set()

    def refresh(path: str, *, is_news: bool) -> None:
        seen.add(path)
        old, read_at = database.file(path), time.time_ns()
        try:
            new = saver.capture(path)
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
            differences.update((inner, Entry(version, None)) for inner, version in database.take_below(path))
        unsettled = bool(new and (new.content is None or _may_change_unseen(new, read_at)))
        if old and new and new.is_file and new.content is None and old.identity == new.identity:
            new = new._replace(content=old.content)
        database.put_file(path, new, unsettled=unsettled)
        if is_news and old != new:
            differences[path] = Entry(old, new)

    if drop_others:
        for folder in known.keys() - survey.listings.keys():
            database.drop_listing(folder, known[folder])
    unsettled = database.unsettled()
    refresh(survey.scope.root, is_news=True)
    for folder, listing in survey.listings.items():
        if (old_listing := known.get(folder)) != listing:
            # The files of an old folder that could not be listed before are not new files.
            is_news = old_listing is not None or folder in new_folders
            for name in _differing_names(old_listing, listing):
                refresh(os.path.join(folder, name), is_news=is_news)
            database.put_listing(folder, listing)
    for path in unsettled:
        if path not in seen and path not in saver.skip and os.path.dirname(path) in survey.listings:
            refresh(path, is_news=True)
    return differences
