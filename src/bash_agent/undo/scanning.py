"""Where a command cannot be recorded: a snapshot before it, and a scan for what differs afterwards.

A path that the preview named and the snapshot does not cover, such as `~/.bashrc`, is watched by itself.
"""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.rights import Unlocker
from bash_agent.changes.sqlite.files import JOURNAL_ENDINGS, database_files
from bash_agent.changes.versions import Version, list_quietly
from bash_agent.undo.coverage import MODEST_BYTES, Coverage
from bash_agent.undo.database import Database, Entry, Scan
from bash_agent.undo.errors import UndoError
from bash_agent.undo.folder import StoreFolder
from bash_agent.undo.groups import TABLE_LIST, Groups
from bash_agent.undo.plan import Plan
from bash_agent.undo.snapshot import Saver, update_snapshot
from bash_agent.undo.survey import Survey, take_survey

_SAVING_SECONDS = 3


class Scanner:
    """Does its work while the store is locked."""

    def __init__(
        self, coverage: Coverage, folder: StoreFolder, database: Database, unlocker: Unlocker
    ) -> None:
        self._coverage, self._folder, self._database, self._unlocker = coverage, folder, database, unlocker

    def snapshot_early(self, cwd: str, cancel: Cancel) -> None:
        if self._database.steps(running=True) or self._database.snapshot.listings():
            return
        # No folder's rights are lent here, since the process may end at any moment.
        if survey := self._coverage.survey(cwd, cancel, None):
            skip = self._coverage.oversize(survey)
            if self._folder.room() > 2 * (survey.size - sum(skip.values())):
                update_snapshot(survey, Saver(self._database, self._unlocker, cancel, skip), afresh=True)

    def begin(
        self, cmd: str, plan: Plan, cancel: Cancel, conversation: str, turn: str, *, whole: bool
    ) -> int:
        """Save what `plan` promised. Unless `whole`, only the paths that the preview named."""
        self.update_running()
        survey = None
        if whole and plan.previewed:
            survey = self._coverage.survey(plan.cwd, cancel, self._unlocker)
        elif whole and plan.scope:
            survey = take_survey(plan.scope, self._coverage.excluded, cancel, self._unlocker)
        skip = (
            {path for path in self._coverage.oversize(survey) if not plan.named.get(path)} if survey else ()
        )
        saver = Saver(self._database, self._unlocker, cancel, skip)
        missed: list[str] = []
        if survey:
            self._assign_to_steps(
                update_snapshot(survey, saver, afresh=not self._database.steps(running=True))
            )
            missed = [*saver.skip, *saver.unreadable, *survey.unreadable]
        versions = _save_single_paths(plan, survey, saver, self._coverage.excluded)
        missed = [] if plan.previewed or plan.gaps else missed
        if missed := missed + [path for path in saver.unreadable if plan.named.get(path)]:
            first = places.shown(missed[0], self._folder.workspace)
            raise UndoError(f"{first} is too large or unreadable to save for undo.")
        foreseen = {*plan.named, *places.folders_above(plan.named)}
        scan = Scan(
            survey.scope if survey else None,
            list(places.mounts_in(survey.scope.root)) if survey else [],
            list(versions),
            sorted(foreseen) if plan.previewed else None,
            list(plan.named),
            plan.removed_folders,
            _neighbours(versions, foreseen, survey),
        )
        step = self._database.begin_step(cmd, scan, conversation, turn)
        self._database.put_entries(
            step, ((path, Entry(old, old)) for path, old in versions.items()), keep_old=True
        )
        return step

    def update_running(self, not_theirs: Callable[[str], bool] | None = None) -> None:
        """Give the steps that are running what has changed so far, since they share the snapshot."""
        for step in self._database.steps(running=True):
            self._collect(step.id, save=True, not_theirs=not_theirs)

    def differences(self, step: int, *, save: bool) -> dict[str, Entry]:
        saver, scan = self._collect(step, save=save), self._database.scan(step)
        assert scan
        return _look_again(self._database.entries(step), scan, saver, self._coverage.excluded)

    def _collect(self, step: int, *, save: bool, not_theirs: Callable[[str], bool] | None = None) -> Saver:
        scan, deadline = self._database.scan(step), time.monotonic() + _SAVING_SECONDS if save else 0
        if not (scan and scan.scope):
            return Saver(self._database, self._unlocker, deadline=deadline)
        # Files that a mount hid or brought were not deleted or created.
        remounted = set(scan.mounts) ^ places.mounts_in(scan.scope.root).keys()
        survey = take_survey(scan.scope, self._coverage.excluded, Cancel(), self._unlocker, avoid=remounted)
        saver = Saver(self._database, self._unlocker, skip=self._coverage.oversize(survey), deadline=deadline)
        found = update_snapshot(survey, saver)
        self._assign_to_steps(
            {path: entry for path, entry in found.items() if not (not_theirs and not_theirs(path))}
        )
        return saver

    def _assign_to_steps(self, differences: dict[str, Entry]) -> None:
        """A change that a preview named goes to that step, and any other to each that is running."""
        scans = {
            row.id: scan
            for row in self._database.steps(running=True)
            if (scan := self._database.scan(row.id))
        }
        claimed = {path for scan in scans.values() for path in scan.named}
        for step, scan in scans.items():
            others = claimed - set(scan.named)
            own = (
                (path, entry)
                for path, entry in differences.items()
                if scan.scope and places.within(path, scan.scope.root) and path not in others
            )
            self._database.put_entries(step, own, keep_old=True)


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _inside(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in list_quietly(folder)]


def _beside_indexes(paths: Collection[str], groups: Groups) -> Iterator[tuple[str, bool]]:
    """The real run may go on to commit, and then git's index must not go back without its branch."""
    for index in filter(groups.is_index, paths):
        for path in groups.companions(index):
            if not path.endswith(("/packed-refs", TABLE_LIST)):
                yield path, True
            elif os.path.lexists(path):
                yield path, False  # an old copy would lack branches, so a change to it only bars the undo


def _save_single_paths(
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
    for path in sorted(wanted.keys() - places.case_aliases(wanted)):
        version = saver.capture(path, content=wanted[path]) if places.has_real_folder(path) else None
        is_unread = version and version.is_folder and path not in emptied
        versions[path] = version._replace(content=None) if version and is_unread else version
    return versions


def _neighbours(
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


def _look_again(
    stored: Mapping[str, Entry], scan: Scan, saver: Saver, excluded: Collection[str]
) -> dict[str, Entry]:
    """A step's entries after the command, with those for the single paths brought up to date."""
    entries = dict(stored)
    unread = {entry.old.identity for entry in stored.values() if entry.old and entry.old.content is None}
    case_aliases = places.case_aliases(scan.paths)
    for path in (*scan.paths, *_made_instead(scan, excluded)):
        old = stored[path].old if path in stored else None
        entries[path] = Entry(
            old, None if path in case_aliases else present_version(path, saver, old, unread)
        )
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
