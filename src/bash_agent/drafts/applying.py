"""Making a draft real. Its changes become a step that has been undone, and undo redoes that.

So merges, conflicts, git directories, databases and crashes are dealt with as they are for any redo.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from bash_agent.cancel import Cancel
from bash_agent.changes import disks, places
from bash_agent.changes.rights import open_as_owner
from bash_agent.changes.summary import Summary
from bash_agent.changes.versions import Version, read_version
from bash_agent.core import Change, Draft
from bash_agent.drafts.folder import DraftError, DraftFolder
from bash_agent.drafts.layers import DraftDelta
from bash_agent.sandbox.jail.draft_monitor import BASES, MOST_KEPT_BYTES, kept_name
from bash_agent.sandbox.recording.backups import CHEAP_COPY_BYTES
from bash_agent.undo.contents import Contents
from bash_agent.undo.database import Entry, StepRow
from bash_agent.undo.goals import MAX_MERGED_BYTES, alike, is_folder
from bash_agent.undo.groups import Groups
from bash_agent.undo.recorder import Unmade
from bash_agent.undo.reversal import Outcome
from bash_agent.undo.selection import Selection, narrowed
from bash_agent.undo.store import UndoStore


@dataclass(frozen=True)
class Applied:
    draft: Draft
    """With the changes that were to be made."""
    outcome: Outcome
    """Unless it is complete, nothing was changed but what its `changes` list."""
    left: list[str] = field(default_factory=list)
    """Generated files that stay as the user's own tools have made them meanwhile."""
    is_all: bool = False
    """Nothing of the draft waits any more."""


def has_begun(step: StepRow) -> bool:
    """Whether some of an apply's changes may be real."""
    return bool(step.attempt) or step.state != "undone"


class Application:
    """One try. The draft is locked."""

    def __init__(
        self, folder: DraftFolder, draft: Draft, delta: DraftDelta, store: UndoStore, *, force: bool
    ) -> None:
        self._folder, self._draft, self._delta, self._store = folder, draft, delta, store
        self._force = force
        generated = Summary(draft.changes, draft.workspace).generated
        self._generated = {each.path for each in generated} - set(draft.runs_later)
        self._roots = {each.root for each in draft.changes if each.path in self._generated}
        self._left: set[str] = set()
        self._chosen: set[str] = set()

    def run(self, paths: Sequence[str]) -> Applied:
        """Only `paths`, if there are any. One that was cut short is finished first, and by itself."""
        folder, store, facts = self._folder, self._store, self._folder.facts
        step = store.step_of(token := facts.applying) if facts.applying else None
        if step and has_begun(step):
            paths, number = facts.picking, step.number
            self._chosen = self._choose(paths)
        else:
            if step:
                store.drop(token)
            self._chosen = self._choose(paths)
            folder.update(applying=(token := os.urandom(8).hex()), picking=[*paths])
            number, outcome = self._add_step(token, is_whole=not paths)
            if not outcome.complete:
                folder.update(applying="", picking=[])
                return self._result(replace(outcome, changes=[], merged=[]))
        outcome = store.redo(Selection(step=number), force=self._force) if number else Outcome()
        if not outcome.complete:
            return self._result(outcome)
        store.drop(token, only_spare=True)
        if is_all := all(change.path in self._chosen for change in self._draft.changes):
            folder.end("applied")
        else:
            self._mark_applied()
            folder.update(applying="", picking=[], picked=[*facts.picked, *paths])
        return self._result(outcome, is_all=is_all)

    def _result(self, outcome: Outcome, *, is_all: bool = False) -> Applied:
        changes = (each for each in self._draft.changes if each.path in self._chosen - self._left)
        return Applied(replace(self._draft, changes=tuple(changes)), outcome, sorted(self._left), is_all)

    def _choose(self, paths: Sequence[str]) -> set[str]:
        before, after = self._delta.before, self._delta.after
        entries = {path: Entry(before.get(path), after.get(path)) for path in {*before, *after}}
        if not paths:
            return set(entries)
        changed = [path for change in self._draft.changes for path in change.paths]
        for path in paths:
            if not any(places.within(each, path) for each in changed):
                raise DraftError(f"The draft changes nothing in {places.shown(path, self._draft.workspace)}.")
        with self._store.contents() as contents:
            chosen = narrowed(entries, self._draft.changes, paths, contents)
        needed = places.folders_above(path for path in chosen if path in after)
        return chosen | {path for path in needed & after.keys() if not is_folder(before.get(path))}

    def _add_step(self, token: str, *, is_whole: bool) -> tuple[int | None, Outcome]:
        """With the outcome of a dry run. The step is kept only if that is complete."""
        draft, store = self._draft, self._store
        label = f"draft {draft.id}: {'; '.join(draft.commands)}"
        work = Unmade(label, draft.conversation, "".join(draft.turns[-1:]), token)
        while number := store.add_undone(work, lambda contents: self._fill(contents, is_whole=is_whole)):
            outcome = store.redo(Selection(step=number), force=self._force, dry_run=True)
            if outcome.complete:
                return number, outcome
            store.drop(token)
            obstacles = {*outcome.conflicts, *outcome.problems}
            if not (generated := {path for path in obstacles if self._is_generated(path)} - self._left):
                return None, outcome
            self._left |= generated
        return None, Outcome()

    def _is_generated(self, path: str) -> bool:
        is_the_drafts = path in self._delta.before or path in self._delta.after
        return path in self._generated or (not is_the_drafts and places.within_any(path, self._roots))

    def _fill(self, contents: Contents, *, is_whole: bool) -> tuple[dict[str, Entry], list[Change]]:
        delta, holding_left = self._delta, places.folders_above(self._left)
        entries: dict[str, Entry] = {}
        for path in self._chosen:
            old, new = delta.before.get(path), delta.after.get(path)
            is_left = not self._left.isdisjoint([path, *places.ancestors(path)] if self._left else ())
            if old == new or is_left or (path in holding_left and not is_folder(new)):
                continue
            if entry := self._entry(path, contents, may_link=is_whole):
                entries[path] = entry
        Groups(entries, contents).drop_same_indexes(entries)
        changes = [each for each in self._draft.changes if not entries.keys().isdisjoint(each.paths)]
        entries = self._other_names(entries) | entries
        # Redo lends itself the rights to work in these. With both dates new, none looks set on purpose.
        now = time.time_ns()
        for folder in {*map(os.path.dirname, entries)} - entries.keys():
            if (real := _real(folder)) and real.is_folder:
                entries[folder] = Entry(real, real._replace(mtime=now, ctime=now))
        return entries, changes

    def _other_names(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        """Of the real files that lose one, which an undo is to make a link again."""
        wanted = {
            (places.disk_of(path) or 0, old.inode): old.links
            for path, (old, *_) in entries.items()
            if old and old.is_file and old.links > 1
        }
        found = disks.names_of(wanted, [self._draft.workspace]) if wanted else {}
        return {
            path: Entry(real, real) for names in found.values() for path in names if (real := _real(path))
        }

    def _entry(self, path: str, contents: Contents, *, may_link: bool) -> Entry | None:
        """None if there is nothing to do there. Without `may_link`, the draft may yet change the file."""
        delta, real = self._delta, _real(path)
        old, new = delta.before.get(path), delta.after.get(path)
        if old and real and old.is_file and real.is_file:  # an overlay, or an editor, may give it another
            old = old._replace(inode=real.inode)
        if not (new and new.is_file):
            is_done = alike(real, new) and not alike(old, new)
            return None if is_done else Entry(old, new)
        if self._is_unchanged(path):  # a command has only opened it, or given it a further name
            return Entry(old, self._as_real(new)) if new.links > 1 else None
        if old and old.is_file and old.size <= MAX_MERGED_BYTES and (source := delta.old_file(path)):
            with contextlib.suppress(PermissionError):
                old = old._replace(content=contents.save(source, Cancel()))
        if (source := self._moves.get(path)) and (there := _real(source)) and there.is_file:
            return Entry(old, new._replace(inode=there.inode))  # so it takes along the user's edits
        new, is_generated = self._as_real(new), path in self._generated
        if self._left and not is_generated and new.mtime > self._draft.time * 1e9:
            new = new._replace(mtime=time.time_ns())  # or make would take what is left for up to date
        if may_link and new.size > (MAX_MERGED_BYTES if real else -1 if is_generated else CHEAP_COPY_BYTES):
            return Entry(old, new._replace(held=contents.take_in(delta.copies[path])))
        return Entry(old, new._replace(content=contents.save(delta.copies[path], Cancel())))

    def _is_unchanged(self, path: str) -> bool:
        old, new = self._delta.before.get(path), self._delta.after.get(path)
        return bool(old and old.is_file and alike(old, new) and self._delta.same_content(path, path))

    @cached_property
    def _real_inodes(self) -> dict[int, int]:
        """For the copies that have several names, one of which is still that of the real file."""
        linked = (path for path, new in self._delta.after.items() if new.is_file and new.links > 1)
        unchanged = (path for path in linked if self._is_unchanged(path))
        return {self._delta.after[path].inode: real.inode for path in unchanged if (real := _real(path))}

    def _as_real(self, new: Version) -> Version:
        return new._replace(inode=self._real_inodes.get(new.inode, new.inode))

    @cached_property
    def _moves(self) -> dict[str, str]:
        """Target to source, where a rename does all that the draft did."""
        before, after = self._delta.before, self._delta.after
        return {
            each.path: each.source
            for each in self._draft.changes
            if each.source and each.source not in after and not each.role
            if before[each.source].links == after[each.path].links == 1
            if alike(before[each.source], after[each.path])
            if places.within(each.path, self._draft.workspace)
            and places.within(each.source, self._draft.workspace)
        }

    def _mark_applied(self) -> None:
        """From now on, the draft's changes to these paths start from the versions that were applied."""
        delta = self._delta
        applied = {path: delta.after.get(path) for path in self._chosen}
        for path, new in applied.items():
            if new and new.is_file and new.size <= MOST_KEPT_BYTES[BASES]:
                with open_as_owner(delta.copies[path]) as file:
                    (self._folder.path / BASES / kept_name(new)).write_bytes(file.read())
        self._folder.add(*(("real", path, new) for path, new in applied.items()))


def _real(path: str) -> Version | None:
    """What is behind a locked folder is left for redo to look at."""
    try:
        return read_version(path)
    except PermissionError:
        return Version(0, 0, 0, 0, 0, 0, 0, 0, None, {})
