"""The life of a step: saving before a command, and finding afterwards what it changed."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from bash_agent.cancel import Cancel
from bash_agent.effects import places
from bash_agent.effects.changes import Change, format_size
from bash_agent.effects.compare import SAMPLE_BYTES, compare
from bash_agent.effects.undo.contents import Contents
from bash_agent.effects.undo.coverage import MODEST_BYTES, Coverage, Plan
from bash_agent.effects.undo.database import Database, Entry, StepRow, UndoError, Watch
from bash_agent.effects.undo.folder import BEAT_SECONDS, StoreFolder
from bash_agent.effects.undo.rights import Unlocker
from bash_agent.effects.undo.snapshot import Saver, update_snapshot
from bash_agent.effects.undo.survey import Survey, mounts_in, take_survey
from bash_agent.effects.versions import Version, list_quietly

_SAVING_SECONDS = 3
_WORTH_A_NOTE_BYTES = 10_000_000
_SECOND = 10**9
_MOVES = re.compile(r"\b(mv|move|rename)\b|--remove-source")
_FAR_PATH = re.compile(r"""(?:^|[\s=(])["']?((?:/(?!dev/)|~|\.\.|\$\{?[A-Z]|[\w@.]+:)[^\s"']*)""")


class _StoredEvidence:
    def __init__(
        self, before: Mapping[str, Version], after: Mapping[str, Version], contents: Contents
    ) -> None:
        self._before, self._after, self._contents = before, after, contents
        self._names: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for path, version in before.items():
            self._names[version.identity].append(path)

    def same_content(self, old_path: str, new_path: str) -> bool:
        return self._before[old_path].same_content(self._after[new_path])

    def samples(self, path: str) -> tuple[bytes | None, bytes | None]:
        old, new = (
            self._contents.start(side[path].content, SAMPLE_BYTES) for side in (self._before, self._after)
        )
        return old, new

    def origins(self, new_path: str) -> Iterable[str]:
        names = self._names.get(self._after[new_path].identity, [])
        return [] if new_path in names else names


def changes_of(entries: Mapping[str, Entry], contents: Contents) -> list[Change]:
    before = {path: entry.old for path, entry in entries.items() if entry.old}
    after = {path: entry.new for path, entry in entries.items() if entry.new}
    return compare(before, after, _StoredEvidence(before, after, contents))


def _unsaved(entries: Mapping[str, Entry]) -> list[str]:
    """Paths whose old version is neither in the store nor still in the tree."""
    survivors = {new.identity for _, new, _ in entries.values() if new}
    return [
        path
        for path, (old, new, _) in sorted(entries.items())
        if old
        and (old.content is None or old.type_name == "special file")
        and old.identity not in survivors
        and not (old.is_folder and new and new.is_folder)
    ]


class Recorder:
    """Does its work while the store is locked."""

    def __init__(
        self, workspace: str, coverage: Coverage, folder: StoreFolder, database: Database, unlocker: Unlocker
    ) -> None:
        self._workspace = workspace
        self._coverage = coverage
        self._folder = folder
        self._database = database
        self._unlocker = unlocker

    def begin(self, cmd: str, plan: Plan, cancel: Cancel, *, snapshot: bool) -> int:
        """Save what `plan` promised. Without `snapshot`, only the paths that the preview named."""
        running = self.catch_up()
        survey = None
        if snapshot and plan.previewed:
            survey = self._coverage.survey(plan.cwd, cancel, self._unlocker)
        elif snapshot and plan.scope:
            survey = take_survey(plan.scope, self._coverage.excluded, cancel, self._unlocker)
        saver = Saver(self._database, self._unlocker, cancel)
        missed: list[str] = []
        if survey:
            saver.skip = {path for path in self._coverage.oversize(survey) if not plan.named.get(path)}
            update_snapshot(survey, saver, drop_others=not running)
            missed = [*saver.skip, *saver.unreadable, *survey.unreadable]
        singles = self._save_singles(plan, survey, saver)
        missed = [] if plan.previewed or not plan.undoable else missed
        if missed := missed + [path for path in saver.unreadable if plan.named.get(path)]:
            raise UndoError(
                f"{places.some(missed, self._workspace)} too large or unreadable to save for undo."
            )
        mounts = list(mounts_in(survey.scope.root)) if survey else []
        expected = sorted(_with_ancestors(plan.named)) if plan.previewed else None
        watch = Watch(survey.scope if survey else None, mounts, list(singles), expected)
        step = self._database.begin_step(cmd, time.time(), watch)
        self._database.put_entries(
            step, ((path, Entry(old, old)) for path, old in singles.items()), keep_old=True
        )
        return step

    def _save_singles(self, plan: Plan, survey: Survey | None, saver: Saver) -> dict[str, Version | None]:
        """The previewed paths that the snapshot does not cover, and the folders above them."""

        def is_covered(path: str) -> bool:
            return (
                survey is not None and survey.covers(path) and (survey.scope.deep or not os.path.isdir(path))
            )

        wanted = {path: needed for path, needed in plan.named.items() if not is_covered(path)}
        for folder in _with_ancestors(wanted) - plan.named.keys():
            if not (survey and folder in survey.listings):
                wanted[folder] = False
        # A folder that is about to go may have gained files while the question was waiting.
        emptied, room = set(), MODEST_BYTES
        pending = [folder for folder in plan.removed_folders if folder in wanted and plan.previewed]
        while pending:
            folder = pending.pop()
            if os.path.islink(folder) or not os.path.isdir(folder):
                continue
            emptied.add(folder)
            for path in (os.path.join(folder, name) for name in list_quietly(folder)):
                if path not in wanted and path not in self._coverage.excluded:
                    wanted[path] = True
                    pending.append(path)
                    if (room := room - os.lstat(path).st_size) < 0:
                        raise UndoError(f"{folder} has grown since the preview, and is not saved for undo.")
        singles = {}
        for path, needed in sorted(wanted.items()):
            version = saver.capture(path, content=needed) if places.has_real_folder(path) else None
            is_unread = version and version.is_folder and path not in emptied
            singles[path] = version._replace(content=None) if version and is_unread else version
        return singles

    def catch_up(self) -> list[StepRow]:
        """Finish the steps of agents that died, and give those still running what has changed so far."""
        running = []
        for step in self._database.steps("running"):
            if (beat := self._folder.last_beat(step.id)) is None:
                running.append(step)
                self.collect(step.id)
            elif beat:
                self.finish(step.id, last_alive=beat)
            else:
                self._database.drop_step(step.id)
        return running

    def collect(self, step: int, *, save: bool = True, credit: bool = True) -> Saver:
        """Scan the step's scope. With `credit`, what has changed becomes part of a running step."""
        watch = self._database.watch(step)
        save = save and not self._folder.free_reserve_if_needed()
        saver = Saver(
            self._database, self._unlocker, deadline=time.monotonic() + _SAVING_SECONDS if save else 0
        )
        if watch.scope:
            # Files that a mount hid or brought were not deleted or created.
            remounted = set(watch.mounts) ^ mounts_in(watch.scope.root).keys()
            survey = take_survey(
                watch.scope, self._coverage.excluded, Cancel(), self._unlocker, avoid=remounted
            )
            saver.skip = self._coverage.oversize(survey)
            differences = update_snapshot(survey, saver)
            for owner, entries in self._by_owner(step, differences).items() if credit else ():
                self._database.put_entries(owner, entries, keep_old=True)
        return saver

    def _by_owner(self, step: int, differences: dict[str, Entry]) -> dict[int, list[tuple[str, Entry]]]:
        """When commands overlap, their previews tell whose change is whose."""
        others = [row.id for row in self._database.steps("running") if row.id != step]
        if not others:
            return {step: list(differences.items())}
        previews = {each: self._database.watch(each).expected for each in (step, *others)}
        claims = {path: each for each, paths in reversed(previews.items()) for path in paths or ()}
        unknown = next((each for each, paths in previews.items() if paths is None), step)
        owned = defaultdict(list)
        for path, entry in differences.items():
            owned[claims.get(path, unknown)].append((path, entry))
        return owned

    def finish(
        self, step: int, *, save: bool = True, last_alive: int | None = None
    ) -> tuple[list[Change], list[str]]:
        """Store the step if it changed anything. Returns its changes, and notes for the user."""
        database = self._database
        row = next(row for row in database.steps("running") if row.id == step)
        saver = self.collect(step, save=save)
        stored = database.entries(step)
        entries = dict(stored)
        watch = database.watch(step)
        unread = {old.identity for old, _, _ in entries.values() if old and old.content is None}
        for path in watch.paths:
            old = entries[path].old
            entries[path] = Entry(old, self._look_again(path, old, saver, unread))
        entries = {path: entry for path, entry in entries.items() if entry.old != entry.new}
        # Undo needs the folders too: it opens them up to work in them, and then resets their dates.
        for folder in {os.path.dirname(path) for path in entries} - entries.keys():
            if version := self._look_again(folder, None, saver, unread):
                entries[folder] = Entry(version, version)
        changes = changes_of(entries, database.contents)
        unsaved = _unsaved(entries)
        if changes:
            doubts = dict(
                _doubts(row, entries, changes, unsaved, last_alive, self._may_take_files(row.cmd, watch))
            )
            entries = {path: _settled(entry, doubts.get(path, "")) for path, entry in entries.items()}
            database.drop_entries(step, stored.keys() - entries.keys())
            database.put_entries(
                step, (item for item in entries.items() if stored.get(item[0]) != item[1]), keep_old=True
            )
            for undone in database.steps("undone"):
                database.drop_step(undone.id)
            database.finish_step(step, changes)
        else:
            database.drop_step(step)
        database.connection.commit()
        self._folder.forget_beat(step)
        return changes, list(self._notes(changes, unsaved))

    def _may_take_files(self, cmd: str, watch: Watch) -> bool:
        """Whether the command may have moved files in from a place that was not watched."""
        far = [
            word
            for word in _FAR_PATH.findall(cmd)
            if not places.within(os.path.expanduser(word), self._workspace)
        ]
        is_near = watch.scope == (self._workspace, True) and not far
        return watch.expected is None and not is_near and bool(_MOVES.search(cmd))

    def _look_again(
        self, path: str, old: Version | None, saver: Saver, unread: set[tuple[int, int, int, int]]
    ) -> Version | None:
        """A file that was only renamed is among the `unread`, and needs no copy now either."""
        try:
            self._unlocker.unlock(path, os.X_OK)
            new = saver.capture(path, content=False) if places.has_real_folder(path) else None
            if new and new.is_file and new.identity not in unread and new.size <= MODEST_BYTES:
                new = saver.capture(path)
        except OSError:
            return old
        if old and new and (new.is_folder or new.content is None) and old.identity == new.identity:
            return new._replace(content=old.content)
        return new

    def _notes(self, changes: list[Change], unsaved: list[str]) -> Iterator[str]:
        if unsaved and changes:
            yield f"{places.some(unsaved, self._workspace)} not saved, so that part cannot be undone."
        lost = set(unsaved)
        held = sum(change.size for change in changes if change.is_loss and change.path not in lost)
        if held >= _WORTH_A_NOTE_BYTES:
            yield f"Undo still holds the {format_size(held)} removed; `bash-agent changes --clear` frees it."


def _with_ancestors(paths: Iterable[str]) -> set[str]:
    found = set(paths)
    for folder in {os.path.dirname(path) for path in found}:
        found.update((folder, *places.ancestors(folder)))
    return found - {"/"}


def _settled(entry: Entry, doubt: str) -> Entry:
    """Undo removes only folders that it has emptied, so redo never misses a new folder's files."""
    new = entry.new._replace(content="") if entry.new and entry.new.is_folder else entry.new
    return Entry(entry.old, new, doubt)


def _doubts(
    step: StepRow,
    entries: Mapping[str, Entry],
    changes: list[Change],
    unsaved: list[str],
    last_alive: int | None,
    takes_files: bool,
) -> Iterator[tuple[str, str]]:
    """New versions that may be the user's work, or the only copy of something."""
    lost = [
        (os.path.basename(path), old.size) for path in unsaved if (old := entries[path].old) and old.is_file
    ]
    smallest_lost = min((size for _, size in lost), default=0)
    lost_names = tuple(name for name, _ in lost)
    # A file that has the content or the date of an old one was made from it, as by gzip.
    known = {
        mark for old, _, _ in entries.values() if old and old.is_file for mark in (old.content, old.mtime)
    } - {None}
    for change in changes:
        new = entries[change.path].new
        if new is None or new.is_folder:
            continue
        if last_alive and new.ctime > last_alive + 3 * BEAT_SECONDS * _SECOND and change.kind != "moved":
            yield change.path, "changed after bash-agent was killed"
        elif not new.is_file or (change.kind != "created" and not change.replaced):
            continue
        elif (
            takes_files
            and new.mtime < (step.time - BEAT_SECONDS) * _SECOND
            and not known & {new.content, new.mtime}
        ):
            yield change.path, "may have been moved in from elsewhere"
        elif lost and (
            new.size * 100 >= smallest_lost or os.path.basename(change.path).startswith(lost_names)
        ):
            yield change.path, "may be all that is left of a file that was not saved"
