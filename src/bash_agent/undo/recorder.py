"""Making a step of what a command changed, as its journal tells or a scan finds."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bash_agent.changes import places
from bash_agent.changes.compare import compare
from bash_agent.changes.describe import with_roles
from bash_agent.changes.rights import Unlocker
from bash_agent.core import Caveat, Change
from bash_agent.undo import budget, doubts, scanning
from bash_agent.undo.coverage import Coverage
from bash_agent.undo.database import Database, Entry
from bash_agent.undo.folder import StoreFolder
from bash_agent.undo.groups import Groups, object_files
from bash_agent.undo.journal_reader import JournalReader, JournalSummary
from bash_agent.undo.kept import KeptFiles
from bash_agent.undo.locate import identity_of, read_place, write_place
from bash_agent.undo.plan import Recording
from bash_agent.undo.scanning import Scanner
from bash_agent.undo.snapshot import Saver
from bash_agent.undo.stored_delta import StoredDelta
from bash_agent.undo.watches import Watch


class Unmade(NamedTuple):
    """Whose changes a step is to make. `token` finds that step again after a crash."""

    label: str
    conversation: str
    turn: str
    token: str


class Recorder:
    """Does its work while the store is locked."""

    def __init__(
        self, coverage: Coverage, folder: StoreFolder, database: Database, unlocker: Unlocker, kept: KeptFiles
    ) -> None:
        self.database, self.unlocker = database, unlocker
        self.scanner = Scanner(coverage, folder, database, unlocker)
        self._workspace, self._folder, self._kept = folder.workspace, folder, kept

    def catch_up(self) -> None:
        """Finish the steps of agents that died."""
        for watch in Watch.abandoned(self._folder.path):
            self.finish(Recording(), watch, None, is_abandoned=True)
        for step in self.database.steps(running=True):
            if (has_agent := self._folder.has_agent(step.id)) is None:
                self.database.drop_step(step.id)
            elif not has_agent:
                self.finish(Recording(), None, step.id, is_abandoned=True)

    def finish(
        self,
        recording: Recording,
        watch: Watch | None,
        scanned: int | None,
        *,
        save: bool = True,
        is_last: bool = False,
        is_abandoned: bool = False,
    ) -> None:
        """Store the step of a `watch`, of a step that is `scanned`, or of both, and fill in `recording`."""
        database, contents = self.database, self.database.contents
        save = save and not self._folder.free_reserve_if_needed()
        with contextlib.ExitStack() as stack:
            summary, step = JournalSummary(), scanned
            if watch:
                content = stack.enter_context(watch.take(is_last=is_last))
                reader = JournalReader(
                    contents, self.unlocker, [self._workspace, places.home()], places.own_folders()
                )
                summary = reader.read(content, watch.still_open, has_jobs=not watch.is_over, save=save)
            if summary.token and database.step_of(summary.token):  # a kill came just after it was stored
                summary = JournalSummary()
            if watch and step is None:
                owner = watch.settings["conversation"], watch.settings["turn"]
                step = database.begin_step(watch.label, None, *owner, since=watch.since)
            assert step is not None
            self._store(step, recording, summary, save=save, is_abandoned=is_abandoned)
            if (
                watch
                and watch.settings["is_unasked"]
                and any(each.role != "git" for each in recording.changes)
            ):
                database.mark_unasked(step)
            database.connection.commit()
            recording.is_stored = True
        self._folder.forget_agent(step)
        if watch:
            watch.still_open = summary.still_open
            self._clean_up(watch, summary, is_abandoned)
        if (place := read_place(self._folder.path)) and place.identity != identity_of(self._workspace):
            write_place(self._folder.path, place._replace(taken_away=True))

    def _store(
        self, step: int, recording: Recording, summary: JournalSummary, *, save: bool, is_abandoned: bool
    ) -> None:
        database, scan = self.database, self.database.scan(step)
        entries = (self.scanner.differences(step, save=save) if scan else {}) | summary.entries
        groups = Groups(entries, database.contents)
        groups.drop_same_indexes(entries)
        delta = StoredDelta(entries, database.contents)
        changes, unsaved = compare(delta), doubts.unsaved_paths(entries)
        in_doubt: set[str] = set()
        if scan and is_abandoned:
            in_doubt.update(doubts.after_a_kill(changes, entries, scan, self._folder.last_heartbeat(step)))
        elif scan:
            in_doubt = set(doubts.unforeseen(changes, scan, groups)) - summary.entries.keys()
        for path in in_doubt:
            entries[path] = entries[path]._replace(doubt=Caveat("doubt.unrecorded"), maker="unknown")
        for path in doubts.last_traces(entries, changes, unsaved):
            entries[path] = entries[path]._replace(doubt=Caveat("doubt.last_trace"))
        missed = [*_missed(summary, recording.unseen)]
        is_open_ended = bool(missed) or bool(scan and scan.is_open_ended)
        database.drop_entries(step)
        if changes:
            changes = with_roles(changes, delta)
            objects = self._add_companions(entries, changes, groups)
            entries = {path: _settled(entry) for path, entry in entries.items()}
            database.put_entries(step, entries.items(), keep_old=False)
            spare = budget.spare_files(database, step, entries, changes, self._workspace)
            recording.held_bytes = self._hold(step, entries, changes, summary, spare)
            recording.step = database.finish_step(
                step, changes, objects, is_open_ended, summary.token, missed
            )
        # So that the next undo does not take an older step for this one.
        elif is_open_ended or database.impacts(step):
            database.finish_step(step, [], {}, is_open_ended, summary.token, missed)
        else:
            database.drop_step(step)
        recording.changes, recording.in_doubt = changes, tuple(sorted(in_doubt))
        recording.stopped_by = [obstacle for obstacle, fate in summary.obstacles if fate == "stopped"]
        recording.missed, recording.has_reached_out = missed, summary.has_reached_out
        recording.notes += self._notes(unsaved if changes else [], summary)

    def store_undone(self, work: Unmade, entries: dict[str, Entry], changes: list[Change]) -> int:
        """Make a step of changes that are yet to be made. Its held files are spare once they have been."""
        database, clock = self.database, self.database.tick()
        step = database.begin_step(work.label, None, work.conversation, work.turn)
        objects = self._add_companions(entries, changes, Groups(entries, database.contents))
        undone = ((path, _settled(entry)._replace(undone=clock)) for path, entry in entries.items())
        database.put_entries(step, undone, keep_old=False)
        held = {new.held for _, new, *_ in entries.values() if new and new.held}
        database.contents.hold(step, ((name, False, True) for name in held))
        number = database.finish_step(step, changes, objects, False, work.token)
        database.set_state(step, "undone")
        database.mark_unasked(step)  # nobody has read all that it wrote
        assert number
        return number

    def _add_companions(
        self, entries: dict[str, Entry], changes: list[Change], groups: Groups
    ) -> dict[str, list[str]]:
        """Note how the unchanged files of each changed group are. Returns each repository's object files."""
        repositories, saver = set(), Saver(self.database, self.unlocker)
        for path in {each for change in changes for side in change.paths for each in groups.companions(side)}:
            if path not in entries:
                entries[path] = Entry(version := scanning.present_version(path, saver), version)
            if path.endswith("/packed-refs"):
                repositories.add(os.path.dirname(path))
        return {repository: object_files(repository) for repository in repositories}

    def _hold(
        self,
        step: int,
        entries: Mapping[str, Entry],
        changes: list[Change],
        summary: JournalSummary,
        spare: set[str],
    ) -> int:
        """Gives the size of what the command removed, and what the store keeps from being freed."""
        names = {side.held for entry in entries.values() for side in entry[:2] if side and side.held}
        self.database.contents.hold(
            step, ((name, summary.held.get(name, True), name in spare) for name in names)
        )
        lost = (entries[change.path].old for change in changes if change.is_loss)
        return sum(
            {
                old.identity: old.size for old in lost if old and old.is_file and (old.held or old.content)
            }.values()
        )

    def _notes(self, unsaved: list[str], summary: JournalSummary) -> Iterator[Caveat]:
        if unsaved:
            yield Caveat("store.unsaved", tuple(unsaved))
        if summary.displaced:
            kept_writer = self._kept.kept_writer()
            for path, version in summary.displaced.items():
                kept_writer.write(path, version, self.database.contents)
            yield Caveat("store.displaced", tuple(summary.displaced))
        for obstacle, fate in summary.obstacles:
            if fate == "refused":
                yield Caveat("store.job_refused", causes=(obstacle,))

    def _clean_up(self, watch: Watch, summary: JournalSummary, is_abandoned: bool) -> None:
        """Remove the files that the recording saved for nothing."""
        contents = self.database.contents
        needed = {version.held for version in summary.still_open.values()} | contents.held_in(watch.held)
        contents.remove_held(summary.held.keys() - needed)
        if watch.is_over:
            # A power cut may have taken the lines that name these.
            for name in contents.files_in(watch.held) - needed:
                if is_abandoned:
                    self._kept.kept_writer().adopt(
                        self._folder.path / name, f"/unnamed/{name.replace('/', '-')}"
                    )
                contents.remove_held([name])
            contents.remove_empty(watch.held)


def _missed(summary: JournalSummary, unseen: tuple[str, ...]) -> Iterator[Caveat]:
    if unseen:
        yield Caveat("missed.outside", unseen)
    yield from dict.fromkeys(obstacle for obstacle, fate in summary.obstacles if fate == "passed")
    if summary.unreached:
        yield Caveat("missed.links", tuple(summary.unreached))


def _settled(entry: Entry) -> Entry:
    """A new folder counts as read: undo removes it only when empty, so redo never misses its files."""
    return entry._replace(new=entry.new._replace(content="")) if entry.new and entry.new.is_folder else entry
