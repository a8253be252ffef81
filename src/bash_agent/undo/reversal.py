"""One undo or redo, from the chosen steps to what the user is told."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bash_agent.changes import places
from bash_agent.changes.compare import compare
from bash_agent.changes.rights import Unlocker
from bash_agent.changes.versions import Version
from bash_agent.core import Caveat, Change
from bash_agent.undo.database import Database, Entry, StepRow, StepState
from bash_agent.undo.errors import is_disk_full
from bash_agent.undo.goals import Goal, Hop, is_folder, with_contents
from bash_agent.undo.groups import Groups
from bash_agent.undo.kept import KeptWriter
from bash_agent.undo.lookalikes import with_digests
from bash_agent.undo.remotes import RemoteOutcome
from bash_agent.undo.restore import Restoration
from bash_agent.undo.selection import Chosen, narrowed
from bash_agent.undo.stored_delta import StoredDelta
from bash_agent.undo.triage import Triage

_LONG_AGO = 1
"""A reading of the store's clock that no plain redo goes back to."""


class StepName(NamedTuple):
    number: int | None
    cmd: str


@dataclass(frozen=True)
class Outcome:
    steps: list[StepName] = field(default_factory=list)
    """In the order in which they were taken. Empty when there was nothing to do."""
    changes: list[Change] = field(default_factory=list)
    """What was done to the files now, or in a dry run would be."""
    conflicts: dict[str, Caveat] = field(default_factory=dict)
    """Paths that were left alone, and that `force` would restore, each with the reason."""
    problems: dict[str, Caveat] = field(default_factory=dict)
    """Paths that not even `force` would."""
    missed: list[Caveat] = field(default_factory=list)
    """What the commands are known to have done that is in none of their steps."""
    doubts: dict[str, Caveat] = field(default_factory=dict)
    """The changes that stay unless the user says that they are to go too."""
    left_alone: dict[str, Caveat] = field(default_factory=dict)
    """What changed while a command ran, but probably not through it."""
    unsure: list[str] = field(default_factory=list)
    """Restored paths of which nothing showed whether the command had changed them."""
    merged: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Where `force` put the user's versions."""
    kept_id: str = ""
    """Under which the removed and overwritten versions are kept, if there were any."""
    kept_bytes: int = 0
    blockers: list[StepName] = field(default_factory=list)
    """Steps that stand in the way. If there are any, nothing was changed."""
    unrecorded: StepName | None = None
    next: StepName | None = None
    """As in `Chosen`."""
    is_users_own: bool = False
    """Whether the `unrecorded` command is one that the user ran."""
    may_remain: bool = False
    """The steps may have changed folders that undo did not watch."""
    remotes: list[RemoteOutcome] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return self.has_all_files and all(each.is_done for each in self.remotes)

    @property
    def has_all_files(self) -> bool:
        return not (self.conflicts or self.problems or self.missed or self.blockers)

    @property
    def has_changed(self) -> bool:
        return bool(self.changes) or any(each.is_done for each in self.remotes)


def name_of(step: StepRow | None) -> StepName | None:
    return step and StepName(step.number, step.cmd)


def others_changes(entries: Mapping[str, Entry]) -> dict[str, Caveat]:
    """Each path that another program changed, with how that is known."""
    return {path: entry.doubt for path, entry in entries.items() if entry.maker == "other" and entry.doubt}


class Reversal:
    def __init__(
        self,
        database: Database,
        unlocker: Unlocker,
        chosen: Chosen,
        *,
        path: str | None,
        back: bool,
        force: bool,
        with_doubts: bool,
        dry_run: bool,
    ) -> None:
        """Decides what to do, and changes no file."""
        self._database, self._unlocker = database, unlocker
        self._path, self._back, self._force, self._undone_at = path, back, force, chosen.undone_at
        self._left_alone: dict[str, Caveat] = {}
        self._taken: dict[StepRow, dict[str, Entry]] = {}
        self._with_doubts, spared = with_doubts, set()
        recorded: dict[StepRow, dict[str, Entry]] = {}
        for step in reversed(chosen.steps) if back else chosen.steps:
            entries = database.entries(step.id)
            taken = self._take(step, entries)
            if any(entry.is_change for entry in taken.values()) or (step.has_changes and self._is_open(step)):
                self._taken[step] = taken
                spared |= {each for each in entries.keys() - taken.keys() if self._is_to_stay(entries[each])}
                recorded[step] = entries
        resumed = any(step.attempt for step in self._taken)
        digests = with_digests([*self._taken.values()], database.contents, back=back, trusts_disk=not resumed)
        for step, gained in zip(self._taken, [*digests], strict=True):
            self._taken[step] |= gained
            recorded[step] |= gained
            # After a kill, the files are no longer where they were read.
            database.put_entries(step.id, gained.items(), keep_old=False)
        steps = [dict(self._hops(recorded[step], taken)) for step, taken in self._taken.items()]
        hops = defaultdict(list)
        for each, hop in with_contents(steps, database.contents):
            hops[each].append(hop)
        self._clock = 0 if dry_run else database.tick()
        # Already now, since the triage lends itself rights on folders, which a kill would leave behind.
        for step in () if dry_run else self._taken:
            database.set_state(step.id, step.state, attempt=self._clock)
        database.connection.commit()
        self._triage = Triage(
            {each: Goal.across(chain) for each, chain in hops.items()},
            database.contents,
            unlocker,
            spared=spared,
            git_objects=[each for step in self._taken for each in database.git_objects(step.id)],
            force=force,
            resumed=resumed,
            torn=database.rewriting(),
        )
        self._blockers = [] if force or not self._taken else list(self._find_blockers())

    def _is_open(self, step: StepRow) -> bool:
        """Whether it is still to be taken, even if nothing but a folder's date is left to change."""
        return not self._path and (bool(step.attempt) or step.state == ("done" if self._back else "undone"))

    def _is_to_stay(self, entry: Entry) -> bool:
        return bool(entry.new if entry.maker == "other" or not entry.undone else entry.old)

    def _take(self, step: StepRow, entries: dict[str, Entry]) -> dict[str, Entry]:
        """The entries to apply."""
        paths = set(entries)
        if self._path:
            paths = narrowed(entries, self._database.changes(step.id), [self._path], self._database.contents)
        if self._undone_at and not step.attempt:
            paths = {path for path in paths if entries[path].undone == self._undone_at}
        others = {path for path in paths if entries[path].maker == "other" and not entries[path].undone}
        if not (self._back and self._path and self._force):
            paths -= others
            if self._back:
                self._left_alone |= others_changes({path: entries[path] for path in others})
        return {
            path: entries[path] for path in paths if step.attempt or bool(entries[path].undone) != self._back
        }

    def _hops(self, entries: dict[str, Entry], taken: dict[str, Entry]) -> Iterator[tuple[str, Hop]]:
        """For the entries that were taken, and for the folders and unchanged files that they rely on."""
        above = places.folders_above(taken)
        groups = Groups(entries, self._database.contents)
        for path, entry in entries.items():
            old, new, doubt, maker, undone = entry
            # Force moves a file in doubt out of the way, but must not take a group apart.
            if doubt and (maker == "other" or self._with_doubts or (self._force and groups.of(path))):
                doubt = None
            hop = Hop(new, old, doubt) if self._back else Hop(old, new)
            if (
                path in taken
                or old == new
                or (path in above and is_folder(hop.wanted) and not is_folder(hop.expected))
            ):
                yield path, hop
            elif path in above and is_folder(hop.expected):
                yield path, Hop(hop.expected, hop.expected) if self._path or entry.is_change else hop
            elif bool(undone) == self._back and hop.wanted and hop.wanted.is_file and hop.wanted.links > 1:
                yield path, Hop(hop.wanted, hop.wanted)  # already back, and others may be links to it

    def _find_blockers(self) -> Iterator[StepName]:
        """Later steps that built on the chosen ones, and for a redo also earlier ones that are undone."""
        triage = self._triage
        changed = {path for taken in self._taken.values() for path, entry in taken.items() if entry.is_change}
        in_groups = {path for path in triage.outdated if triage.groups.of(path) in triage.held}
        paths = (triage.outdated & changed) | in_groups | (triage.conflicts.keys() - triage.todo.keys())
        paths -= {path for path in changed - triage.outdated if triage.goals[path].doubt}
        gone = {folder for folder in places.folders_above(paths) if not os.path.isdir(folder)}
        own = {step.id for step in self._taken}
        first = min(step.position for step in self._taken)
        for step in self._database.steps() if paths else ():
            if step.id in own or (self._back and step.position < first):
                continue
            entries = self._database.entries(step.id, paths | gone).values()
            if any(
                entry.is_change and entry.maker != "other" and bool(entry.undone) == (step.position < first)
                for entry in entries
            ) and (step.state != "undone" or step.position < first):
                yield StepName(step.number, step.cmd)

    @property
    def is_blocked(self) -> bool:
        return bool(self._blockers)

    def concerns(self, path: str) -> bool:
        return path in self._triage.goals or places.within_any(path, self._triage.conflicts)

    def run(self, kept_writer: KeptWriter) -> Outcome:
        database = self._database
        if self._blockers or not self._clock:
            for step in self._taken:
                database.set_state(step.id, step.state, attempt=step.attempt)
            return self._outcome(set() if self._blockers else set(self._triage.todo), {})
        self._keep_passed_versions(kept_writer)
        attempt = Restoration(
            self._triage, database.contents, self._unlocker, kept_writer, self._remember, self._announce
        )
        attempt.run()
        if not attempt.failed and database.rewriting():
            database.set_rewriting([])
        self._note_progress(attempt, self._clock)
        problems = dict.fromkeys(attempt.not_owned, Caveat("restore.not_owned"))
        return self._outcome(attempt.restored, problems | _failures(attempt.failed), kept_writer)

    def _keep_passed_versions(self, kept_writer: KeptWriter) -> None:
        """Undoing several steps at once skips the versions between them, which may be the user's work."""
        triage = self._triage
        for step, taken in self._taken.items() if self._back and len(self._taken) > 1 else ():
            for path in taken.keys() - triage.held:
                old, goal = taken[path].old, triage.goals[path]
                if not (old and old.is_file) or triage.groups.of(path):
                    continue
                if not any(side and old.same_content(side) for side in (goal.found, goal.wanted)):
                    with contextlib.suppress(OSError):  # the step still holds it
                        kept_writer.write(f"{path}.before-step-{step.number}", old, self._database.contents)

    def _announce(self, inode: int) -> None:
        self._database.set_rewriting([*self._database.rewriting(), inode])

    def _remember(self, path: str, version: Version) -> None:
        if version.held and not version.shared and self._return_to_its_step(version):
            return
        step, taken = next((step, taken) for step, taken in self._taken.items() if path in taken)
        side = taken[path].new if self._back else taken[path].old
        assert side
        version = side._replace(content=version.content, held=version.held, shared=version.shared)
        entry = taken[path]._replace(new=version) if self._back else taken[path]._replace(old=version)
        self._database.put_entries(step.id, [(path, entry)], keep_old=False)
        if version.held:
            self._database.contents.hold(step.id, [(version.held, False, False)])
        self._database.connection.commit()

    @functools.cached_property
    def _holders(self) -> dict[tuple[int, int, int, int], list[tuple[StepRow, Version]]]:
        holders = defaultdict(list)
        for step, taken in self._taken.items():
            for side in (side for entry in taken.values() for side in entry[:2] if side and side.held):
                holders[side.identity].append((step, side))
        return holders

    def _return_to_its_step(self, version: Version) -> bool:
        """Return a file to the step from which an undo or redo of several steps moved it out."""
        contents = self._database.contents
        for step, side in self._holders.get(version.identity, ()):
            if side.same_content(version) and not (side.shared or contents.held_file(side)):
                with contextlib.suppress(OSError):  # it was held on another disk
                    contents.rename_held(version.held, side.held, step.id)
                    return True
        return False

    def _note_progress(self, attempt: Restoration, clock: int) -> None:
        triage, database = self._triage, self._database
        failures = [*triage.failed.values(), *attempt.failed.values()]
        # What can never be restored must not bar the way to other steps.
        may_retry = triage.in_use or any(map(is_disk_full, failures))
        may_retry |= not self._force and bool(
            failures or triage.conflicts or (triage.refused and not triage.unsaved)
        )
        left = triage.held | (triage.todo.keys() - attempt.restored)
        for step, taken in self._taken.items():
            stays_next = may_retry and not left.isdisjoint(taken)
            database.set_undone(step.id, taken.keys() - left, clock if self._back else 0)
            if not (self._back or stays_next):
                database.set_undone(
                    step.id, [path for path in left & taken.keys() if taken[path].undone], _LONG_AGO
                )
            entries = database.entries(step.id)
            if self._back and not self._path:  # so that one redo follows several attempts at one step
                earlier = [path for path, entry in entries.items() if entry.undone]
                database.set_undone(step.id, earlier if step.state == "done" else (), clock)
            in_effect = any(e.is_change and e.maker != "other" and not e.undone for e in entries.values())
            state: StepState = "undone"
            if (in_effect and stays_next) or (not self._back and (in_effect or not stays_next)):
                state = "done"
            elif in_effect and self._path:
                state = step.state
            elif in_effect and (failures or triage.refused) and not left.isdisjoint(taken):
                state = "skipped"
            database.set_state(step.id, state, attempt=clock if attempt.failed and may_retry else 0)

    def _outcome(
        self, restored: set[str], problems: dict[str, Caveat], kept_writer: KeptWriter | None = None
    ) -> Outcome:
        triage = self._triage
        unsaved = dict.fromkeys(triage.unsaved, Caveat("restore.unsaved"))
        done = {path: Entry(triage.goals[path].found, triage.goals[path].wanted) for path in restored}
        changes = compare(StoredDelta(done, self._database.contents))
        unknown = {
            path for taken in self._taken.values() for path, e in taken.items() if e.maker == "unknown"
        }
        whole = [*self._taken] if self._back and not self._path else []
        doubts = {
            path: goal.doubt
            for path, goal in triage.goals.items()
            if goal.doubt
            and goal.found
            and not goal.is_reached(goal.found)
            and not triage.groups.object_folder(path)
        }
        return Outcome(
            [StepName(step.number, step.cmd) for step in self._taken],
            changes,
            conflicts={} if self._force else triage.conflicts,
            problems=unsaved | triage.refused | _failures(triage.failed) | problems,
            missed=[Caveat("missed.part", causes=step.missed) for step in whole if step.missed],
            doubts={} if self._force else doubts,
            left_alone=self._left_alone,
            unsure=[change.path for change in changes if self._back and change.path in unknown],
            merged=sorted(triage.merged & restored),
            kept=kept_writer.moved if kept_writer else [],
            kept_id=kept_writer.id if kept_writer and kept_writer.sizes else "",
            kept_bytes=sum(kept_writer.sizes.values()) if kept_writer else 0,
            blockers=self._blockers,
            may_remain=any(step.is_open_ended and not step.missed for step in whole),
        )


def _failures(errors: Mapping[str, OSError]) -> dict[str, Caveat]:
    return {path: Caveat("restore.failed", (error.strerror or str(error),)) for path, error in errors.items()}
