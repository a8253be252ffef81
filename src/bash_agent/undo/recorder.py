"""Making a step of what a command changed, as its journal tells or a scan finds."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from bash_agent.changes import places
from bash_agent.changes.change import Change
from bash_agent.changes.meaning import explain
from bash_agent.changes.rights import Unlocker
from bash_agent.undo import budget, doubts, singles
from bash_agent.undo.coverage import Coverage
from bash_agent.undo.database import Database, Entry
from bash_agent.undo.deeds import Deeds, Reader
from bash_agent.undo.folder import StoreFolder
from bash_agent.undo.groups import Groups, object_files
from bash_agent.undo.kept import KeptFiles
from bash_agent.undo.locate import identity_of, read_place, write_place
from bash_agent.undo.scanning import Scanner
from bash_agent.undo.snapshot import Saver
from bash_agent.undo.stored_sides import StoredSides
from bash_agent.undo.terms import Recording, in_words
from bash_agent.undo.watches import Watch

_MOST_COMPARED = 1000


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
            deeds, step = Deeds(), scanned
            if watch:
                content = stack.enter_context(watch.take(is_last=is_last))
                reader = Reader(
                    contents, self.unlocker, [self._workspace, places.home()], places.own_folders()
                )
                deeds = reader.read(content, watch.still_open, has_jobs=not watch.is_over, save=save)
            if deeds.token and database.has_journal(deeds.token):  # a kill came just after it was stored
                deeds = Deeds()
            if watch and step is None:
                owner = watch.orders["conversation"], watch.orders["turn"]
                step = database.begin_step(watch.label, None, *owner, since=watch.since)
            assert step is not None
            self._store(step, recording, deeds, save=save, is_abandoned=is_abandoned)
            if watch and watch.orders["is_unasked"] and any(each.role != "git" for each in recording.changes):
                database.mark_unasked(step)
            database.connection.commit()
            recording.is_stored = True
        self._folder.forget_agent(step)
        if watch:
            watch.still_open = deeds.still_open
            self._tidy(watch, deeds, is_abandoned)
        if (place := read_place(self._folder.path)) and place.identity != identity_of(self._workspace):
            write_place(self._folder.path, place._replace(taken_away=True))

    def _store(
        self, step: int, recording: Recording, deeds: Deeds, *, save: bool, is_abandoned: bool
    ) -> None:
        database, scan = self.database, self.database.scan(step)
        entries = (self.scanner.differences(step, save=save) if scan else {}) | deeds.entries
        groups = Groups({path: entry[:2] for path, entry in entries.items()}, database.contents)
        for path in [path for path in entries if groups.is_index(path)]:
            if groups.same_index(*entries[path][:2]):
                del entries[path]
        sides = StoredSides(entries, database.contents)
        changes, unsaved = sides.changes(), doubts.unsaved_paths(entries)
        in_doubt: set[str] = set()
        if scan and is_abandoned:
            in_doubt.update(doubts.after_a_kill(changes, entries, scan, self._folder.last_sign_of_life(step)))
        elif scan:
            in_doubt = set(doubts.unforeseen(changes, scan, groups)) - deeds.entries.keys()
        for path in in_doubt:
            entries[path] = entries[path]._replace(doubt=doubts.UNRECORDED, maker="unknown")
        for path in doubts.last_traces(entries, changes, unsaved):
            entries[path] = entries[path]._replace(doubt=doubts.LAST_TRACE)
        missed = "; ".join(self._missed(deeds, recording.unseen))
        is_open_ended = bool(missed) or bool(scan and scan.is_open_ended)
        database.drop_entries(step)
        if changes:
            changes = explain(changes, sides)
            repositories = self._add_companions(entries, changes, groups)
            entries = {path: _settled(entry) for path, entry in entries.items()}
            database.put_entries(step, entries.items(), keep_old=False)
            spare = budget.spare_files(database, step, entries, changes, self._workspace)
            recording.held_bytes = self._hold(step, entries, changes, deeds, spare)
            recording.as_at_first = [*self._as_at_first(step, changes, entries)]
            objects = {repository: object_files(repository) for repository in repositories}
            recording.step = database.finish_step(step, changes, objects, is_open_ended, deeds.token, missed)
        elif is_open_ended:  # so that the next undo does not take an older step for this one
            database.finish_step(step, [], {}, is_open_ended, deeds.token, missed)
        else:
            database.drop_step(step)
        recording.changes, recording.in_doubt = changes, sorted(in_doubt)
        recording.obstacles, recording.has_reached_out = deeds.obstacles, deeds.has_reached_out
        recording.missed = missed
        recording.notes += self._notes(unsaved if changes else [], deeds)

    def _as_at_first(self, step: int, changes: list[Change], entries: Mapping[str, Entry]) -> Iterator[str]:
        """The files that this step has made what they were when its turn began."""
        earlier = self.database.earlier_in_turn(step)
        paths = [change.path for change in changes if change.kind != "deleted"][
            : _MOST_COMPARED * bool(earlier)
        ]
        first: dict[str, Entry] = {}
        for each in earlier if paths else ():
            first |= {path: e for path, e in self.database.entries(each, paths).items() if not e.undone}
        net = {path: Entry(entry.old, entries[path].new) for path, entry in first.items()}
        sides = StoredSides(net, self.database.contents)
        for path, (old, new, *_) in net.items():
            is_alike = old and new and old.is_file and old.size == new.size and old.same_rights(new)
            if is_alike and sides.same_content(path, path):
                yield path

    def _missed(self, deeds: Deeds, unseen: list[str]) -> Iterator[str]:
        if unseen:
            yield f"{places.some(unseen, self._workspace)} outside the snapshot"
        passed = dict.fromkeys(obstacle for obstacle, fate in deeds.obstacles if fate == "passed")
        yield from (in_words(obstacle, self._workspace) for obstacle in passed)
        if deeds.unreached:
            subject = places.some(deeds.unreached, self._workspace)
            yield f"{subject} changed under hard links that were not found"

    def _add_companions(self, entries: dict[str, Entry], changes: list[Change], groups: Groups) -> set[str]:
        """Note how the unchanged files of each changed group are. Returns the repositories among those."""
        repositories, saver = set(), Saver(self.database, self.unlocker)
        for path in {each for change in changes for side in change.paths for each in groups.companions(side)}:
            if path not in entries:
                entries[path] = Entry(version := singles.present_version(path, saver), version)
            if path.endswith("/packed-refs"):
                repositories.add(os.path.dirname(path))
        return repositories

    def _hold(
        self, step: int, entries: Mapping[str, Entry], changes: list[Change], deeds: Deeds, spare: set[str]
    ) -> int:
        """Gives the size of what the command removed, and what the store keeps from being freed."""
        names = {side.held for entry in entries.values() for side in entry[:2] if side and side.held}
        self.database.contents.hold(
            step, ((name, deeds.held.get(name, True), name in spare) for name in names)
        )
        lost = (entries[change.path].old for change in changes if change.is_loss)
        return sum(
            {
                old.identity: old.size for old in lost if old and old.is_file and (old.held or old.content)
            }.values()
        )

    def _notes(self, unsaved: list[str], deeds: Deeds) -> Iterator[str]:
        if unsaved:
            yield f"{places.some(unsaved, self._workspace)} not saved, so that part cannot be undone."
        if deeds.displaced:
            keeper = self._kept.keeper()
            for path, version in deeds.displaced.items():
                keeper.write(path, version, self.database.contents)
            subject = places.named([*deeds.displaced], self._workspace)
            yield (
                f"Another program changed {subject} between two of the command's changes. "
                "Undo brings back that version, and `bash-agent kept` has the first."
            )
        for obstacle, fate in deeds.obstacles:
            if fate == "refused":
                yield f"A background job was refused a change: {in_words(obstacle, self._workspace)}."

    def _tidy(self, watch: Watch, deeds: Deeds, is_abandoned: bool) -> None:
        """Remove the files that the scribe saved for nothing."""
        contents = self.database.contents
        needed = {version.held for version in deeds.still_open.values()} | contents.held_in(watch.held)
        contents.remove_held(deeds.held.keys() - needed)
        if watch.is_over:
            # A power cut may have taken the lines that name these.
            for name in contents.files_in(watch.held) - needed:
                if is_abandoned:
                    self._kept.keeper().adopt(self._folder.path / name, f"/unnamed/{name.replace('/', '-')}")
                contents.remove_held([name])
            contents.remove_empty(watch.held)


def _settled(entry: Entry) -> Entry:
    """A new folder counts as read: undo removes it only when empty, so redo never misses its files."""
    return entry._replace(new=entry.new._replace(content="")) if entry.new and entry.new.is_folder else entry
