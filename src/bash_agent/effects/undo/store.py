"""The undo store of one workspace: recording steps, and taking them back."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.config.settings import Settings
from bash_agent.effects import places
from bash_agent.effects.changes import Change
from bash_agent.effects.undo.coverage import Coverage, Plan
from bash_agent.effects.undo.database import Database, Entry, StepRow, UndoError
from bash_agent.effects.undo.folder import Heartbeat, StoreFolder, is_disk_full
from bash_agent.effects.undo.recorder import Recorder, changes_of
from bash_agent.effects.undo.restore import Restoration
from bash_agent.effects.undo.rights import Unlocker
from bash_agent.effects.undo.triage import Goal
from bash_agent.effects.versions import Version

if TYPE_CHECKING:
    from bash_agent.effects.preview import Preview

_DAY_SECONDS = 86_400


@dataclass
class Recording:
    """Filled in when the block ends."""

    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Step:
    cmd: str
    time: float
    changes: list[Change]
    undone: bool


@dataclass(frozen=True)
class Outcome:
    cmd: str | None
    """None when there was nothing to do."""
    changes: list[Change] = field(default_factory=list)
    """What was done to the files now."""
    conflicts: list[str] = field(default_factory=list)
    """Sentences about paths that were left alone, and that `force` would restore."""
    problems: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Where `force` put the user's versions."""

    @property
    def complete(self) -> bool:
        return not self.conflicts and not self.problems


class UndoStore:
    """The steps of one workspace, shared with every other agent there. Failures raise `UndoError`."""

    def __init__(
        self,
        workspace: Path,
        *,
        max_bytes: int = Settings.model_fields["undo_megabytes"].default * 10**6,
        max_days: int = Settings.model_fields["undo_days"].default,
        folder: Path | None = None,
    ) -> None:
        """`folder` holds the stores of all workspaces; it is in the data folder unless given."""
        folder = folder or paths.data_dir() / "undo"
        self._workspace = os.path.realpath(workspace)
        self._max_bytes = max_bytes
        self._max_seconds = max_days * _DAY_SECONDS
        self._coverage = Coverage(self._workspace, max_bytes, os.path.realpath(folder))
        self._folder = StoreFolder(folder, self._workspace)
        self._has_tidied = False

    def plan(self, cwd: str, preview: "Preview | None", cancel: Cancel) -> Plan:
        """What `record` will be able to promise. Copies and changes nothing."""
        return self._coverage.plan(cwd, preview, cancel)

    @contextlib.contextmanager
    def _recorder(self, cancel: Cancel) -> Iterator[tuple[Recorder, Database, Unlocker]]:
        self._folder.free_reserve_if_needed()
        with self._folder.open(cancel) as database, Unlocker() as unlocker:
            yield (
                Recorder(self._workspace, self._coverage, self._folder, database, unlocker),
                database,
                unlocker,
            )

    @contextlib.contextmanager
    def record(self, cmd: str, plan: Plan, cancel: Cancel) -> Iterator[Recording]:
        """Run the command inside this block. Only entering it raises `UndoError` or `Interrupted`."""
        recording = Recording()
        try:
            step, heartbeat = self._begin(cmd, plan, cancel, snapshot=True)
        except UndoError as error:
            if not (plan.previewed and error.__cause__ and is_disk_full(error.__cause__)):
                raise
            step, heartbeat = self._begin(cmd, plan, cancel, snapshot=False)
            recording.notes.append(
                "The disk is nearly full, so undo saved only the files that the preview named."
            )
        try:
            yield recording
        finally:
            try:
                self._finish(step, heartbeat, recording, save=not cancel.requested)
            finally:
                heartbeat.stop()

    def _begin(self, cmd: str, plan: Plan, cancel: Cancel, *, snapshot: bool) -> tuple[int, Heartbeat]:
        with self._recorder(cancel) as (recorder, database, _):
            database.contents.sweep()
            self._folder.keep_reserve()
            if not self._has_tidied:
                self._has_tidied = True
                self._folder.remove_idle_neighbours(self._max_seconds)
            step = recorder.begin(cmd, plan, cancel, snapshot=snapshot)
            database.connection.commit()
            return step, Heartbeat(self._folder, step)

    def _finish(self, step: int, heartbeat: Heartbeat, recording: Recording, *, save: bool) -> None:
        if not heartbeat.is_in_place():
            recording.notes.append("The undo data was removed while the command ran, so it cannot be undone.")
            return
        try:
            with self._recorder(Cancel()) as (recorder, database, _):
                recording.changes, notes = recorder.finish(step, save=save)
                recording.notes += notes
                self._prune(database)
        except UndoError as error:
            if save and not recording.changes:  # the new versions can wait, and without them it may fit
                self._finish(step, heartbeat, recording, save=False)
            elif not recording.changes:
                recording.notes.append(
                    f"{error} The earlier versions are saved, and undo will then find them."
                )

    def _prune(self, database: Database) -> None:
        """Drop the oldest steps until the budgets hold. The newest stays, as was promised."""
        database.contents.sweep()
        for step in database.steps("done", "partial", "undone")[:-1]:
            if step.time > time.time() - self._max_seconds and database.size() <= self._max_bytes:
                break
            database.drop_step(step.id)
            database.contents.sweep()

    def undo(self, *, force: bool = False) -> Outcome:
        """A step with conflicts is restored as far as it can be, and stays the next to undo."""
        return self._turn(back=True, force=force)

    def redo(self, *, force: bool = False) -> Outcome:
        return self._turn(back=False, force=force)

    def _turn(self, *, back: bool, force: bool) -> Outcome:
        if not self._folder.exists():
            return Outcome(None)
        with self._recorder(Cancel()) as (recorder, database, unlocker):
            running = recorder.catch_up()
            steps = database.steps("done", "partial", "undone")
            if back:
                candidates = [step for step in reversed(steps) if step.state != "undone"]
            else:
                last_done = max((n for n, step in enumerate(steps) if step.state == "done"), default=-1)
                candidates = steps[last_done + 1 :]
            if not candidates:
                return Outcome(None)
            outcome = self._restore(candidates[0], database, unlocker, back=back, force=force)
            for step in running:  # or another agent's command would be blamed for this
                recorder.collect(step.id, credit=False)
            return outcome

    def _restore(
        self, step: StepRow, database: Database, unlocker: Unlocker, *, back: bool, force: bool
    ) -> Outcome:
        entries = database.entries(step.id)
        goals = {
            path: Goal(new, old, doubt) if back else Goal(old, new)
            for path, (old, new, doubt) in entries.items()
        }

        def remember(path: str, version: Version) -> None:
            entry = entries[path]._replace(new=version) if back else entries[path]._replace(old=version)
            database.put_entries(step.id, [(path, entry)], keep_old=False)
            database.connection.commit()

        database.set_state(step.id, "partial")
        attempt = Restoration(
            goals,
            database.contents,
            unlocker,
            name=str(step.id),
            remember=remember,
            force=force,
            resumed=step.state == "partial",
        )
        attempt.run()
        # What can never be restored must not bar the way to earlier steps.
        may_retry = any(is_disk_full(error) or not force for error in attempt.failed.values())
        if not may_retry and (force or not attempt.conflicts):
            database.set_state(step.id, "undone" if back else "done")
        elif not attempt.restored and not attempt.kept and not attempt.failed:
            database.set_state(step.id, step.state)

        def sentences(reasons: dict[str, str]) -> list[str]:
            return [
                f"{places.shown(path, self._workspace)} {reason}" for path, reason in sorted(reasons.items())
            ]

        problems = {
            **dict.fromkeys(attempt.not_owned, "is back, but with you as its owner"),
            **dict.fromkeys(attempt.unsaved, "was not saved, so its content cannot be restored"),
            **{
                path: f"could not be restored: {error.strerror or error}"
                for path, error in attempt.failed.items()
            },
        }
        done = {path: Entry(goals[path].found, goals[path].wanted) for path in attempt.restored}
        changes = changes_of(done, database.contents)
        return Outcome(step.cmd, changes, sentences(attempt.conflicts), sentences(problems), attempt.kept)

    def steps(self) -> list[Step]:
        """Oldest first."""
        if not self._folder.exists():
            return []
        with self._recorder(Cancel()) as (recorder, database, _):
            recorder.catch_up()
            return [
                Step(step.cmd, step.time, database.changes(step.id), step.state == "undone")
                for step in database.steps("done", "partial", "undone")
            ]

    def size(self) -> int:
        return self._folder.size()

    def clear(self) -> int:
        """Drop this workspace's undo data. Returns the bytes freed."""
        return self._folder.remove()
