"""Paths that a preview named and the snapshot does not cover, such as `~/.bashrc`: each is watched alone."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping

from bash_agent.changes import places
from bash_agent.changes.versions import Version, list_quietly
from bash_agent.undo.coverage import MODEST_BYTES
from bash_agent.undo.database import Entry, Scan
from bash_agent.undo.groups import JOURNAL_ENDINGS, Groups, database_files
from bash_agent.undo.snapshot import Saver
from bash_agent.undo.survey import Survey
from bash_agent.undo.terms import Plan, UndoError


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _inside(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in list_quietly(folder)]


def _beside_indexes(paths: Collection[str], groups: Groups) -> Iterator[tuple[str, bool]]:
    """The real run may go on to commit, and then git's index must not go back without its branch."""
    for index in filter(groups.is_index, paths):
        for path in groups.companions(index):
            if not path.endswith("/packed-refs"):
                yield path, True
            elif os.path.lexists(path):
                yield path, False  # an old copy would lack branches, so a change to it only bars the undo


def save(
    plan: Plan, survey: Survey | None, saver: Saver, excluded: Collection[str]
) -> dict[str, Version | None]:
    """Their versions before the command, and those of the folders above them."""

    def is_covered(path: str) -> bool:
        return survey is not None and survey.covers(path) and (survey.scope.deep or not os.path.isdir(path))

    wanted = {path: needed for path, needed in plan.named.items() if not is_covered(path)}
    for path in [path for path in wanted if path.endswith(JOURNAL_ENDINGS)]:
        wanted = dict.fromkeys(database_files(path), True) | wanted
    if not plan.previewed:
        beside = _beside_indexes(wanted, Groups({}, saver.database.contents))
        wanted = {path: needed for path, needed in beside if not is_covered(path)} | wanted
    for folder in places.folders_above(wanted) - plan.named.keys() - {"/"}:
        if not (survey and folder in survey.listings):
            wanted[folder] = False
    # A folder that is about to go may have gained files since the preview.
    emptied, room = set(), MODEST_BYTES
    pending = [folder for folder in plan.removed_folders if folder in wanted and plan.previewed]
    while pending:
        if not _is_real_folder(folder := pending.pop()):
            continue
        emptied.add(folder)
        for path in _inside(folder):
            if path not in wanted and path not in excluded:
                wanted[path] = True
                pending.append(path)
                if (room := room - os.lstat(path).st_size) < 0:
                    raise UndoError(f"{folder} has grown since the preview, and is not saved for undo.")
    versions: dict[str, Version | None] = dict.fromkeys(wanted)
    for path in sorted(wanted.keys() - places.misspelt(wanted)):
        version = saver.capture(path, content=wanted[path]) if places.has_real_folder(path) else None
        is_unread = version and version.is_folder and path not in emptied
        versions[path] = version._replace(content=None) if version and is_unread else version
    return versions


def neighbours(
    versions: Mapping[str, Version | None], foreseen: set[str], survey: Survey | None
) -> dict[str, list[str]]:
    """The names in each folder where a path is to be made."""
    folders = {os.path.dirname(path) for path in foreseen & versions.keys() if versions[path] is None}
    new = {folder for folder in folders if folder in versions and versions[folder] is None}
    scanned = survey.listings.keys() if survey else set()
    old = {folder for folder in folders - scanned if _is_real_folder(folder) and os.access(folder, os.R_OK)}
    return {folder: [] if folder in new else list_quietly(folder) for folder in new | old}


def _made_instead(scan: Scan, excluded: Collection[str]) -> Iterator[str]:
    """What was made under another name than in the preview, as by `mv app app.$(date +%s)`."""
    known = {*scan.paths, *excluded}
    for folder in {os.path.dirname(path) for path in scan.paths if not os.path.lexists(path)}:
        with contextlib.suppress(OSError, KeyError):
            before = set(scan.names_in[folder])
            pending = [path for path in _inside(folder) if os.path.basename(path) not in before]
            while pending:
                if (path := pending.pop()) not in known:
                    yield path
                    pending += _inside(path) if _is_real_folder(path) else ()


def look_again(
    stored: Mapping[str, Entry], scan: Scan, saver: Saver, excluded: Collection[str]
) -> dict[str, Entry]:
    """A step's entries after the command, with those for the single paths brought up to date."""
    entries = dict(stored)
    unread = {entry.old.identity for entry in stored.values() if entry.old and entry.old.content is None}
    misspelt = places.misspelt(scan.paths)
    for path in (*scan.paths, *_made_instead(scan, excluded)):
        old = stored[path].old if path in stored else None
        entries[path] = Entry(old, None if path in misspelt else present_version(path, saver, old, unread))
    entries = {path: entry for path, entry in entries.items() if entry.old != entry.new}
    # Undo needs the folders too: it lends itself the rights to work in them, and then resets their dates.
    for folder in {os.path.dirname(path) for path in entries} - entries.keys():
        if version := present_version(folder, saver):
            entries[folder] = Entry(version, version)
    return entries


def present_version(
    path: str, saver: Saver, old: Version | None = None, unread: Collection[tuple[int, ...]] = ()
) -> Version | None:
    """`unread` are the identities of files that needed no copy, because they were only to be renamed."""
    try:
        saver.unlocker.unlock(path, os.X_OK)
        new = saver.capture(path, content=False) if places.has_real_folder(path) else None
        if new and new.is_file and new.identity not in unread and new.size <= MODEST_BYTES:
            new = saver.capture(path)
    except OSError:
        return old
    if old and new and (new.is_folder or new.content is None) and old.identity == new.identity:
        return new._replace(content=old.content)
    return new
