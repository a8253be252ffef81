"""The life of a step: saving before a command, and finding afterwards what it changed."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from bash_agent.cancel import Cancel
from bash_agent.effects import places
from bash_agent.effects.changes import Change, format_size
from bash_agent.effects.compare import SAMPLE_BYTES, compare
from bash_agent.effects.meaning import explain
from bash_agent.effects.undo import attribution, singles
from bash_agent.effects.undo.contents import Contents
from bash_agent.effects.undo.coverage import Coverage
from bash_agent.effects.undo.database import Database, Entry, StepRow, Watch
from bash_agent.effects.undo.folder import StoreFolder
from bash_agent.effects.undo.groups import Groups, object_files
from bash_agent.effects.undo.locate import StorePlace, identity_of, read_place, write_place
from bash_agent.effects.undo.processes import SleepLog
from bash_agent.effects.undo.rights import Unlocker
from bash_agent.effects.undo.snapshot import Saver, update_snapshot
from bash_agent.effects.undo.stored_sides import StoredSides
from bash_agent.effects.undo.survey import mounts_in, take_survey
from bash_agent.effects.undo.terms import Plan, Recording, UndoError

_SAVING_SECONDS = 3
_WORTH_A_NOTE_BYTES = 10_000_000
_RuledOut = Callable[[str, Entry], bool]


class _StoredEvidence:
    def __init__(self, sides: StoredSides, contents: Contents) -> None:
        self._before, self._after, self._contents = sides.before, sides.after, contents
        self._names: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for path, version in sides.before.items():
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
    sides = StoredSides(entries, contents)
    return compare(sides.before, sides.after, _StoredEvidence(sides, contents))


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

    def snapshot_early(self, cwd: str, cancel: Cancel) -> None:
        if self._database.steps(running=True) or self._database.snapshot.listings():
            return
        # No folder's rights are lent here, since the process may end at any moment.
        if survey := self._coverage.survey(cwd, cancel, None):
            skip = self._coverage.oversize(survey)
            if self._folder.has_room(2 * (survey.size - sum(skip.values()))):
                update_snapshot(survey, Saver(self._database, self._unlocker, cancel, skip), afresh=True)

    def begin(
        self,
        cmd: str,
        plan: Plan,
        cancel: Cancel,
        conversation: str,
        turn: str,
        *,
        snapshot: bool,
        confined: bool,
    ) -> int:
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
            differences = update_snapshot(survey, saver, afresh=not running)
            for other in running[:1]:  # whose command may have done more since `catch_up` looked
                self._credit(other.id, differences)
            missed = [*saver.skip, *saver.unreadable, *survey.unreadable]
        versions = singles.save(plan, survey, saver, self._coverage.excluded)
        missed = [] if plan.previewed or not plan.undoable else missed
        if missed := missed + [path for path in saver.unreadable if plan.named.get(path)]:
            raise UndoError(
                f"{places.some(missed, self._workspace)} too large or unreadable to save for undo."
            )
        foreseen = {*plan.named, *places.folders_above(plan.named)}
        watch = Watch(
            survey.scope if survey else None,
            list(mounts_in(survey.scope.root)) if survey else [],
            list(versions),
            sorted(foreseen) if plan.previewed else None,
            list(plan.named),
            plan.removed_folders,
            singles.neighbours(versions, foreseen, survey),
            confined and plan.scope == (self._workspace, True),
        )
        write_place(self._folder.path, StorePlace(self._workspace, identity_of(self._workspace)))
        step = self._database.begin_step(cmd, watch, conversation, turn)
        self._database.put_entries(
            step, ((path, Entry(old, old)) for path, old in versions.items()), keep_old=True
        )
        return step

    def catch_up(self) -> list[StepRow]:
        """Finish the steps of agents that died, and give those still running what has changed so far."""
        running = []
        for step in self._database.steps(running=True):
            if (beat := self._folder.last_beat(step.id)) is None:
                running.append(step)
                self.collect(step.id)
            elif beat:
                self.finish(step.id, Recording(), killed_at=beat)
            else:
                self._database.drop_step(step.id)
        return running

    def collect(
        self,
        step: int,
        *,
        save: bool = True,
        not_its: Callable[[str], bool] | None = None,
        is_ruled_out: _RuledOut | None = None,
    ) -> Saver:
        """Scan the step's scope. What has changed becomes part of a running step."""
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
            own = {path: entry for path, entry in differences.items() if not (not_its and not_its(path))}
            self._credit(step, own, is_ruled_out)
        return saver

    def _credit(
        self, step: int, differences: dict[str, Entry], is_ruled_out: _RuledOut | None = None
    ) -> None:
        for owner, entries in self._by_owner(step, differences, is_ruled_out).items():
            if scope := self._database.watch(owner).scope:
                inside = (item for item in entries if places.within(item[0], scope.root))
                self._database.put_entries(owner, inside, keep_old=True)

    def _by_owner(
        self, step: int, differences: dict[str, Entry], is_ruled_out: _RuledOut | None
    ) -> dict[int, list[tuple[str, Entry]]]:
        """When commands overlap, their previews tell whose change is whose, or one of them is ruled out."""
        others = [row.id for row in self._database.steps(running=True) if row.id != step]
        if not others:
            return {step: list(differences.items())}
        previews = {each: self._database.watch(each).expected for each in (step, *others)}
        claims = {path: each for each, paths in reversed(previews.items()) for path in paths or ()}
        unforeseeable = [each for each, paths in previews.items() if paths is None]
        owned = defaultdict(list)
        for path, entry in differences.items():
            is_anothers = is_ruled_out and is_ruled_out(path, entry)
            likely = next((each for each in unforeseeable if not (is_anothers and each == step)), step)
            owned[claims.get(path, likely)].append((path, entry))
        return owned

    def finish(
        self,
        step: int,
        recording: Recording,
        *,
        save: bool = True,
        sleep: SleepLog | None = None,
        killed_at: int | None = None,
    ) -> None:
        """Store the step, and fill in `recording`."""
        database = self._database
        row = next(row for row in database.steps(running=True) if row.id == step)
        witnessed = recording.witnessed

        def is_ruled_out(path: str, entry: Entry) -> bool:
            """Not this command's change: the sandbox did not see it, or it came while the command slept."""
            # The sandbox may have seen the write under another hard link.
            is_linked = any(side and side.is_file and side.links > 1 for side in entry[:2])
            if witnessed and witnessed.is_whole and not is_linked:
                return not witnessed.saw(path)
            return bool(sleep and entry.new and sleep.was_asleep(entry.new.ctime))

        saver = self.collect(step, save=save, is_ruled_out=is_ruled_out)
        stored, watch = database.entries(step), database.watch(step)
        entries = singles.look_again(stored, watch, saver, self._coverage.excluded)
        groups = Groups({path: entry[:2] for path, entry in entries.items()}, database.contents)
        for path in [path for path in entries if groups.is_index(path)]:
            if groups.same_index(*entries[path][:2]):
                del entries[path]
        found = changes_of(entries, database.contents)
        if is_witnessed := bool(witnessed and witnessed.is_whole):
            assert witnessed
            blames = witnessed.blame(found, entries, groups)
        else:
            blames = attribution.attribute(found, entries, watch, groups, sleep)
        changes = [change for change, blame in blames.items() if blame.maker != "other"]
        entries = attribution.labelled(entries, blames)
        own = {path: entry for path, entry in entries.items() if entry.maker != "other"}
        for path, doubt in attribution.precious_versions(
            row, own, changes, watch, self._workspace, killed_at
        ):
            entries[path] = entries[path]._replace(doubt=doubt)
        repositories = self._add_companions(entries, changes, groups, saver)
        others = [change.path for change, blame in blames.items() if blame.maker == "other"]
        in_doubt = others if watch.expected is None and not is_witnessed else _unforeseen(entries)
        is_numbered = bool(changes or in_doubt)
        # A command that may have changed unwatched files is noted too, so that undo can say so.
        if is_numbered or watch.is_open_ended:
            changes = explain(changes, StoredSides(entries, database.contents))
            entries = {path: _settled(entry) for path, entry in entries.items()} if is_numbered else {}
            database.drop_entries(step, stored.keys() - entries.keys())
            database.put_entries(
                step, (item for item in entries.items() if stored.get(item[0]) != item[1]), keep_old=True
            )
            objects = {repository: object_files(repository) for repository in repositories}
            recording.step = database.finish_step(
                step, changes, objects, numbered=is_numbered, open_ended=watch.is_open_ended
            )
        else:
            database.drop_step(step)
        database.connection.commit()
        self._folder.forget_beat(step)
        if (place := read_place(self._folder.path)) and place.identity != identity_of(self._workspace):
            write_place(self._folder.path, place._replace(taken_away=True))
        recording.is_stored, recording.changes, recording.in_doubt = True, changes, in_doubt
        recording.notes += self._notes(changes, entries)

    def _add_companions(
        self, entries: dict[str, Entry], changes: list[Change], groups: Groups, saver: Saver
    ) -> set[str]:
        """Note how the unchanged files of each changed group are. Returns the repositories among those."""
        repositories = set()
        for path in {each for change in changes for side in change.paths for each in groups.companions(side)}:
            if path not in entries:
                version = self._database.snapshot.get(path) or singles.present_version(path, saver)
                entries[path] = Entry(version, version)
            if path.endswith("/packed-refs"):
                repositories.add(os.path.dirname(path))
        return repositories

    def _notes(self, changes: list[Change], entries: Mapping[str, Entry]) -> Iterator[str]:
        unsaved = attribution.unsaved_paths({path: e for path, e in entries.items() if e.maker != "other"})
        if unsaved and changes:
            yield f"{places.some(unsaved, self._workspace)} not saved, so that part cannot be undone."
        if unforeseen := _unforeseen(entries):
            yield (
                f"{places.some(unforeseen, self._workspace)} changed too, but not in the preview. "
                "Undo takes that for another program's work."
            )
        lost = set(unsaved)
        held = sum(change.size for change in changes if change.is_loss and change.path not in lost)
        if held >= _WORTH_A_NOTE_BYTES:
            freeing = "`bash-agent changes --clear` in this workspace frees it"
            yield f"Undo still holds the {format_size(held)} removed; {freeing}."


def _unforeseen(entries: Mapping[str, Entry]) -> list[str]:
    """Others' changes by the preview's word alone. A file that grew may be a busy log, and is left out."""
    return [
        path
        for path, (old, new, doubt, maker, _) in sorted(entries.items())
        if (maker, doubt) == ("other", attribution.UNFORESEEN)
        and not (old and new and old.inode == new.inode and old.size < new.size)
    ]


def _settled(entry: Entry) -> Entry:
    """A new folder counts as read: undo removes it only when empty, so redo never misses its files."""
    return entry._replace(new=entry.new._replace(content="")) if entry.new and entry.new.is_folder else entry
