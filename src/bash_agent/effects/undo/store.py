"""The undo store of one workspace: recording steps, and taking them back."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.effects import places
from bash_agent.effects.changes import Change
from bash_agent.effects.diffs import unified_diff
from bash_agent.effects.undo import budget, locate
from bash_agent.effects.undo.coverage import Coverage
from bash_agent.effects.undo.database import Database, StepRow, Watch
from bash_agent.effects.undo.folder import Heartbeat, StoreFolder
from bash_agent.effects.undo.kept import KeptFiles
from bash_agent.effects.undo.net_diff import net_effect
from bash_agent.effects.undo.recorder import Recorder
from bash_agent.effects.undo.reversal import Outcome, Reversal, StepName, name_of, others_changes, sentences
from bash_agent.effects.undo.rights import Unlocker
from bash_agent.effects.undo.selection import Selection, choose
from bash_agent.effects.undo.terms import Plan, Recording, UndoDiskFull, UndoError
from bash_agent.errors import Interrupted, UsageError
from bash_agent.quick import dataclass

if TYPE_CHECKING:
    from bash_agent.effects.preview import Preview

_DAY_SECONDS = 86_400
_LAST = Selection()


@dataclass(frozen=True)
class Step:
    number: int
    cmd: str
    time: float
    conversation: str
    turn: str
    changes: list[Change]
    undone: bool
    partly_undone: bool

    def to_json(self) -> dict[str, Any]:
        """All but its changes and its conversation, which each reader gives in its own way."""
        return {
            "step": self.number,
            "cmd": self.cmd,
            "turn": self.turn or None,
            "time": self.time,
            "undone": self.undone,
        }


@dataclass(frozen=True)
class NetDiff:
    steps: list[StepName]
    changes: list[Change]
    text: str


class UndoStore:
    """The steps of one workspace, shared with every other agent there. Failures raise `UndoError`."""

    def __init__(
        self,
        workspace: Path,
        *,
        max_bytes: int = Config.undo_megabytes * 10**6,
        max_days: int = Config.undo_days,
        folder: Path | None = None,
    ) -> None:
        """`folder` holds the stores of all workspaces; if given, it is one that ends with the process."""
        stores = folder or paths.data_dir() / "undo"
        self.workspace = os.path.realpath(workspace)
        self.max_days = max_days
        self.is_temporary = folder is not None
        self.kept = KeptFiles(stores.parent / "kept" / "recent", paths.data_dir() / "kept")
        self._max_bytes = max_bytes
        self._max_seconds = max_days * _DAY_SECONDS
        own = [os.path.realpath(each) for each in (stores, stores.parent / "kept")]
        self._coverage = Coverage(self.workspace, max_bytes, own)
        locate.follow_rename(stores, self.workspace)
        self._folder = StoreFolder(stores, self.workspace)
        self._has_tidied = False

    @contextlib.contextmanager
    def _recorder(self, cancel: Cancel) -> Iterator[tuple[Recorder, Database, Unlocker]]:
        self._folder.free_reserve_if_needed()
        with self._folder.open(cancel) as database, Unlocker() as unlocker:
            yield (
                Recorder(self.workspace, self._coverage, self._folder, database, unlocker),
                database,
                unlocker,
            )

    @staticmethod
    def resolve(path: str, base: str) -> str:
        """As steps name it: a symlink is followed on the way to it, but not at its end."""
        if not path or "\0" in path:
            raise UsageError("Give the path of a file or folder.")
        folder, name = os.path.split(os.path.join(base, os.path.expanduser(path)))
        return os.path.normpath(os.path.join(os.path.realpath(folder), name))

    # Recording.

    def snapshot_early(self, cwd: str, cancel: Cancel) -> None:
        """Take the first snapshot now, on any thread, so that `record` need not wait for it. Never fails."""
        with contextlib.suppress(UndoError, Interrupted), self._recorder(cancel) as (recorder, _, _):
            recorder.snapshot_early(os.path.realpath(cwd), cancel)

    def plan(self, cwd: str, preview: "Preview | None", cancel: Cancel) -> Plan:
        """What `record` will be able to promise. Copies and changes nothing."""
        plan = self._coverage.plan(cwd, preview, cancel)
        needed, drops = sum(plan.sizes.values()), []
        if self._folder.exists():
            with contextlib.suppress(UndoError), self._folder.peek(cancel) as database:
                needed = sum(
                    size for path, size in plan.sizes.items() if not database.snapshot.has_content(path)
                )
                steps = budget.steps_to_drop(database, self._max_bytes, needed + plan.new_bytes)
                drops = [(step.number or 0, step.cmd) for step in steps]
        return dataclasses.replace(plan, drops=drops, has_room=self._folder.has_room(needed))

    @contextlib.contextmanager
    def record(
        self,
        cmd: str,
        plan: Plan,
        cancel: Cancel,
        *,
        conversation: str = "",
        turn: str = "",
        confined: bool = False,
    ) -> Iterator[Recording]:
        """Run the command inside this block. Only entering it raises `UndoError` or `Interrupted`.

        A `confined` command can write only in the workspace.
        """

        def begin(*, snapshot: bool) -> tuple[int, Heartbeat]:
            with self._recorder(cancel) as (recorder, database, _):
                self._tidy(database)
                step = recorder.begin(
                    cmd, plan, cancel, conversation, turn, snapshot=snapshot, confined=confined
                )
                database.connection.commit()
                return step, Heartbeat(self._folder, step)

        recording = Recording()
        try:
            step, heartbeat = begin(snapshot=True)
        except UndoDiskFull:
            if not plan.previewed:
                raise
            step, heartbeat = begin(snapshot=False)
            recording.notes.append(
                "The disk is nearly full, so undo saved only the files that the preview named."
            )
        try:
            yield recording
        finally:
            try:
                self._finish(step, heartbeat, plan, recording, save=not cancel.requested)
            finally:
                heartbeat.stop()

    def record_nothing(self, cmd: str, *, conversation: str = "", turn: str = "") -> None:
        """Note that `cmd` ran without undo, so that the next undo does not take an older step for it."""
        if self._folder.exists():
            with contextlib.suppress(UndoError), self._recorder(Cancel()) as (_, database, _):
                step = database.begin_step(cmd, Watch(None, [], [], None), conversation, turn)
                database.finish_step(step, [], {}, numbered=False, open_ended=True)

    def _tidy(self, database: Database) -> None:
        database.contents.sweep()
        self._folder.keep_reserve()
        if not self._has_tidied:
            self._has_tidied = True
            self._folder.remove_idle_neighbours(self._max_seconds)
            self.kept.expire(self._max_seconds)

    def _finish(
        self, step: int, heartbeat: Heartbeat, plan: Plan, recording: Recording, *, save: bool
    ) -> None:
        if not heartbeat.is_in_place():
            recording.notes.append("The undo data was removed while the command ran, so it cannot be undone.")
            return
        try:
            with self._recorder(Cancel()) as (recorder, database, _):
                recorder.finish(step, recording, save=save, sleep=heartbeat.sleep)
                dropped = budget.prune(database, self._max_bytes, self._max_seconds)
        except UndoError as error:
            if save and not recording.is_stored:  # the new versions can wait, and without them it may fit
                self._finish(step, heartbeat, plan, recording, save=False)
            elif not recording.is_stored:
                recording.notes.append(
                    f"{error} The earlier versions are saved, and undo will then find them."
                )
            return
        if untold := [each for row in dropped if (each := (row.number or 0, row.cmd)) not in plan.drops]:
            recording.notes.append(f"To stay within its size budget, undo dropped {budget.named(untold)}.")

    # Taking back.

    def undo(self, selection: Selection = _LAST, *, force: bool = False, dry_run: bool = False) -> Outcome:
        """A step with conflicts is restored as far as it can be, and stays the next to undo."""
        return self._reverse(selection, back=True, force=force, dry_run=dry_run)

    def roll_back(self, number: int) -> Outcome:
        """Undo a step and forget it, as if its command had not run. One that is not wholly undone stays."""
        outcome = self.undo(Selection(step=number))
        if outcome.complete:
            with self._folder.open(Cancel()) as database:
                for step in database.steps():
                    if step.number == number:
                        database.drop_step(step.id)
        return outcome

    def redo(self, selection: Selection = _LAST, *, force: bool = False, dry_run: bool = False) -> Outcome:
        return self._reverse(selection, back=False, force=force, dry_run=dry_run)

    def _reverse(self, selection: Selection, *, back: bool, force: bool, dry_run: bool) -> Outcome:
        if not self._folder.exists():
            return Outcome()
        with self._recorder(Cancel()) as (recorder, database, unlocker):
            running = recorder.catch_up()
            chosen = choose(database, selection, back=back)
            if not chosen.steps:
                others = others_changes(database.entries(chosen.unrecorded.id)) if chosen.unrecorded else {}
                return Outcome(
                    left_alone=sentences(others, self.workspace),
                    unrecorded=name_of(chosen.unrecorded),
                    next=name_of(chosen.next),
                )
            reversal = Reversal(
                database,
                unlocker,
                self.workspace,
                chosen,
                path=selection.path,
                back=back,
                force=force,
                dry_run=dry_run,
            )
            outcome = reversal.run(self.kept.keeper())
            for step in running:  # or these changes would join a command that another agent is running
                recorder.collect(step.id, not_its=reversal.concerns)
            return outcome

    # Looking.

    def steps(self) -> list[Step]:
        """Oldest first."""
        if not self._folder.exists():
            return []
        with self._recorder(Cancel()) as (recorder, database, _):
            recorder.catch_up()
            touched = database.last_undone()

            def described(row: StepRow, number: int) -> Step:
                undone = row.state == "undone"
                partly = not undone and (row.id in touched or row.attempt > 0 or row.state == "skipped")
                changes = database.changes(row.id)
                return Step(number, row.cmd, row.time, row.conversation, row.turn, changes, undone, partly)

            return [described(row, row.number) for row in database.steps() if row.number]

    def diff(self, selection: Selection) -> NetDiff:
        if not self._folder.exists():
            return NetDiff([], [], "")
        with self._recorder(Cancel()) as (recorder, database, _):
            recorder.catch_up()
            is_one = selection.step is not None
            steps = [
                row for row in choose(database, selection, back=True).steps if is_one or row.state != "undone"
            ]
            changes, edits = net_effect(database, steps, self.workspace, with_undone=is_one)
        return NetDiff(
            [StepName(row.number, row.cmd) for row in steps], changes, unified_diff(edits, whole=True)
        )

    def last_undo(self, conversations: Sequence[str]) -> int:
        """Names the undo that a plain redo would reverse: greater for a later one, and 0 for none."""
        if not self._folder.exists():
            return 0
        with self._folder.open(Cancel()) as database:
            return choose(database, Selection(conversations=conversations), back=False).undone_at or 0

    def size(self) -> int:
        return self._folder.size()

    def clear(self) -> int:
        """Drop this workspace's steps and snapshot. Returns the bytes freed."""
        return self._folder.remove()


def workspace_near(start: str) -> str:
    """The workspace whose steps a user in `start` means. It may no longer exist."""
    above, removed = locate.nearby_workspaces(paths.data_dir() / "undo", start)

    def last_step(workspace: str) -> Step | None:
        return next(reversed(UndoStore(Path(workspace)).steps()), None)

    def is_meant(workspace: str) -> bool:
        """Every folder is below the home folder, so being there is not enough."""
        step = last_step(workspace)
        if step and workspace != start and places.within(places.home(), workspace):
            return any(places.within(path, start) for change in step.changes for path in change.paths)
        return step is not None

    if above in ([], [start]) and not removed:
        return start
    nearest = next(([workspace] for workspace in above if is_meant(workspace)), [])
    times = {workspace: step.time for workspace in nearest + removed if (step := last_step(workspace))}
    return max(times, key=times.__getitem__, default=start)
