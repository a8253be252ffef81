"""The undo store of one workspace: recording steps, and taking them back."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.changes.describe import describe
from bash_agent.changes.diffs import with_whole_diffs, without_diffs
from bash_agent.changes.net import as_recorded, net_changes, with_edited_moves
from bash_agent.changes.rights import Unlocker
from bash_agent.config.values import Config
from bash_agent.core import Caveat, Change, Effect, Impact
from bash_agent.errors import Interrupted, UsageError
from bash_agent.sandbox.recording import journal
from bash_agent.sandbox.recording.journal import WatchSettings
from bash_agent.undo import budget, locate
from bash_agent.undo.contents import Contents
from bash_agent.undo.coverage import Coverage
from bash_agent.undo.database import Entry, StepRow
from bash_agent.undo.errors import UndoDiskFull, UndoError
from bash_agent.undo.folder import StoreFolder
from bash_agent.undo.kept import KeptFile, KeptFiles
from bash_agent.undo.plan import Plan, Recording, waived
from bash_agent.undo.recorder import Recorder, Unmade
from bash_agent.undo.remote_recording import RemoteRecording
from bash_agent.undo.remotes import RemoteOutcome, Remotes, as_if_done
from bash_agent.undo.reversal import Outcome, Reversal, StepName, name_of, others_changes
from bash_agent.undo.selection import Chosen, Selection, choose
from bash_agent.undo.stored_delta import net_delta
from bash_agent.undo.watches import Watch

if TYPE_CHECKING:
    from bash_agent.beyond.kinds import Kinds

_LAST = Selection()
_RECORDED = Plan()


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
    impacts: list[Impact] = field(default_factory=list)
    """What it has done beyond files."""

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
    patches: list[Change]
    """The same as changes to the content of single files, each with its diff."""
    impacts: list[Impact] = field(default_factory=list)


class KeptList(Protocol):
    """As `KeptFiles`."""

    recent: Path

    def list(self, under: str = "/") -> Iterable[KeptFile]: ...

    def restore(self, id_ending: str, under: str = "/") -> Iterable[str]: ...

    def clear(self, under: str = "/") -> int: ...


class Undo(Protocol):
    """What a front end may ask of an `UndoStore`, which may be on another machine."""

    workspace: str
    max_days: int
    is_temporary: bool

    @property
    def kept(self) -> KeptList: ...

    def resolve(self, path: str, base: str) -> str: ...

    def undo(
        self, selection: Selection = _LAST, *, force: bool = False, dry_run: bool = False
    ) -> Outcome: ...

    def redo(
        self, selection: Selection = _LAST, *, force: bool = False, dry_run: bool = False
    ) -> Outcome: ...

    def steps(self) -> list[Step]: ...

    def diff(self, selection: Selection) -> NetDiff: ...

    def net_changes(self, numbers: Sequence[int]) -> list[Change]: ...

    def last_undo(self, conversations: Sequence[str]) -> int: ...

    def size(self) -> int: ...

    def clear(self) -> int: ...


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
        self._max_seconds = max_days * budget.DAY_SECONDS
        own = [os.path.realpath(each) for each in (stores, stores.parent / "kept")]
        self._coverage = Coverage(self.workspace, max_bytes, *own)
        locate.follow_rename(stores, self.workspace)
        self._folder = StoreFolder(stores, self.workspace)
        self._has_cleaned_up = False
        self._with_jobs: list[Watch] = []
        self.kinds: Kinds | None = None
        """A session's, which know the logins that its commands have used."""

    @contextlib.contextmanager
    def _recorder(self, cancel: Cancel) -> Iterator[Recorder]:
        self._folder.free_reserve_if_needed()
        with self._folder.open(cancel) as database, Unlocker() as unlocker:
            yield Recorder(self._coverage, self._folder, database, unlocker, self.kept)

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
        with contextlib.suppress(UndoError, Interrupted), self._recorder(cancel) as recorder:
            recorder.scanner.snapshot_early(os.path.realpath(cwd), cancel)

    def plan(self, cwd: str, preview: Effect | None, cancel: Cancel, how: Plan = _RECORDED) -> Plan:
        """What `record` will be able to promise, given `how` it is to save. Copies and changes nothing."""
        room = self._max_bytes
        if not how.is_recorded and self._folder.exists():
            with contextlib.suppress(UndoError), self._folder.peek(cancel) as database:
                room = budget.room(database, self._max_bytes)
        return self._coverage.plan(cwd, preview, cancel, how, room, self._folder.room())

    @contextlib.contextmanager
    def record(
        self,
        cmd: str,
        plan: Plan,
        cancel: Cancel,
        *,
        conversation: str = "",
        turn: str = "",
        ignored: Sequence[str] = (),
        is_unasked: bool = False,
    ) -> Iterator[Recording]:
        """Run the command inside this block. Only entering it raises `UndoError` or `Interrupted`.

        What it does in the `ignored` folders is not recorded. What its jobs do later is left to `settle`.
        """
        recording, watch, scanned = Recording(unseen=plan.unseen, unwatched=plan.unwatched), None, None
        with contextlib.ExitStack() as running:
            with self._recorder(cancel) as recorder:
                self._clean_up(recorder)
            if plan.is_scanned:
                scanned, sign = self._begin_scan(recording, cmd, plan, cancel, conversation, turn)
                running.callback(os.close, sign)
            if plan.is_recorded:
                with self._folder.open(cancel) as database:
                    settings = WatchSettings(
                        format=journal.FORMAT,
                        cmd=cmd,
                        conversation=conversation,
                        turn=turn,
                        is_unasked=is_unasked,
                        room=budget.room(database, self._max_bytes),
                        waived=waived(plan),
                        excluded=[os.path.realpath(each) for each in (str(self._folder.path), *ignored)],
                    )
                    watch = Watch.start(Path(os.path.realpath(self._folder.path)), settings)
                recording.watch = str(watch.folder)
            try:
                yield recording
            finally:
                is_in_place = watch.folder.exists() if watch else os.fstat(sign).st_nlink
                self._finish(recording, watch, scanned, is_in_place=bool(is_in_place))

    def _begin_scan(
        self, recording: Recording, cmd: str, plan: Plan, cancel: Cancel, conversation: str, turn: str
    ) -> tuple[int, int]:
        """The step, and the descriptor that shows it to be running."""

        def begin(*, whole: bool) -> tuple[int, int]:
            with self._recorder(cancel) as recorder:
                step = recorder.scanner.begin(cmd, plan, cancel, conversation, turn, whole=whole)
                recorder.database.connection.commit()
                return step, self._folder.mark_running(step)

        try:
            return begin(whole=True)
        except UndoDiskFull:
            if not plan.previewed:
                raise
        recording.notes.append(Caveat("store.nearly_full"))
        return begin(whole=False)

    def record_remote(self, work: Unmade, cwd: str) -> RemoteRecording:
        """For what a command does beyond files. It does not touch the store until it is used."""
        return RemoteRecording(self._folder, self._max_bytes, work, cwd)

    def record_nothing(
        self, cmd: str, *, conversation: str = "", turn: str = "", by_user: bool = False
    ) -> None:
        """Note that `cmd` ran without undo, so that the next undo does not take an older step for it."""
        if self._folder.exists():
            with contextlib.suppress(UndoError), self._folder.open(Cancel()) as database:
                step = database.begin_step(cmd, None, conversation, turn, by_user=by_user)
                database.finish_step(step, [], {}, is_open_ended=True, missed=[Caveat("missed.all")])

    def settle(self, *, only: str = "", is_last: bool = False) -> list[Recording]:
        """Make steps of what background jobs have changed. After the last time, nothing is recorded.

        `only` is the watch of one command.
        """
        recordings = []
        for watch in [*self._with_jobs]:
            if only in ("", str(watch.folder)) and (is_last or watch.has_news):
                self._with_jobs.remove(watch)
                recordings.append(recording := Recording(str(watch.folder)))
                self._finish(recording, watch, None, is_in_place=watch.folder.exists(), is_last=is_last)
        return recordings

    def _clean_up(self, recorder: Recorder) -> None:
        recorder.catch_up()
        recorder.database.contents.sweep()
        self._folder.keep_reserve()
        locate.write_place(
            self._folder.path, locate.StorePlace(self.workspace, locate.identity_of(self.workspace))
        )
        os.utime(self._folder.path)
        if not self._has_cleaned_up:
            self._has_cleaned_up = True
            self._folder.remove_idle_neighbours(self._max_seconds)
            self.kept.expire(self._max_seconds)

    def _finish(
        self,
        recording: Recording,
        watch: Watch | None,
        scanned: int | None,
        *,
        is_in_place: bool,
        is_last: bool = False,
    ) -> None:
        # The new versions can wait, and without them the step may fit on a full disk.
        for save in (True, False) if is_in_place else ():
            try:
                with self._recorder(Cancel()) as recorder:
                    recorder.finish(recording, watch, scanned, save=save, is_last=is_last)
                    recording.notes += budget.prune(
                        recorder.database,
                        self._max_bytes,
                        self._max_seconds,
                        needs_snapshot=scanned is not None,
                    )
            except UndoError as error:
                if not (save or recording.is_stored):
                    recording.notes.append(Caveat("store.unfinished", (str(error),)))
            if recording.is_stored:
                break
        if not is_in_place:
            recording.notes.append(Caveat("store.removed"))
        if watch and recording.is_stored and not watch.is_over:
            self._with_jobs.append(watch)
        elif watch:
            watch.let_go()

    # Changes that were made elsewhere, for a redo to make real.

    def add_undone(
        self, work: Unmade, fill: Callable[[Contents], tuple[dict[str, Entry], list[Change]]]
    ) -> int | None:
        """`fill` saves the contents, and gives the step's entries and changes. None if there are none."""
        with self._recorder(Cancel()) as recorder:
            self._clean_up(recorder)
            entries, changes = fill(recorder.database.contents)
            return recorder.store_undone(work, entries, changes) if changes else None

    @contextlib.contextmanager
    def contents(self) -> Iterator[Contents]:
        with self._folder.open(Cancel()) as database:
            yield database.contents

    def step_of(self, token: str) -> StepRow | None:
        with self._folder.open(Cancel()) as database:
            step = database.step_of(token)
            return next((each for each in database.steps() if each.id == step), None)

    def drop(self, token: str, *, only_spare: bool = False) -> None:
        """That step, or what it held only to be made."""
        with self._folder.open(Cancel()) as database:
            if step := database.step_of(token):
                (database.drop_spare if only_spare else database.drop_step)(step)
            database.contents.sweep()

    # Taking back.

    def undo(self, selection: Selection = _LAST, *, force: bool = False, dry_run: bool = False) -> Outcome:
        """A step with conflicts is restored as far as it can be, and stays the next to undo."""
        return self._reverse(selection, back=True, force=force, dry_run=dry_run)

    def roll_back(self, number: int) -> Outcome:
        """Undo a step and forget it, as if its command had not run. One that is not wholly undone stays."""
        outcome = self.undo(Selection(step=number, with_doubts=True))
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
        with self._recorder(Cancel()) as recorder:
            recorder.catch_up()
            recorder.scanner.update_running()
            database = recorder.database
            chosen = choose(database, selection, back=back)
            if not chosen.steps:
                others = others_changes(database.entries(chosen.unrecorded.id)) if chosen.unrecorded else {}
                return Outcome(
                    left_alone=others,
                    unrecorded=name_of(chosen.unrecorded),
                    next=name_of(chosen.next),
                    is_users_own=bool(chosen.unrecorded and chosen.unrecorded.by_user),
                )
            plan = functools.partial(
                Reversal,
                database,
                recorder.unlocker,
                chosen,
                path=selection.path,
                back=back,
                force=force,
                with_doubts=selection.with_doubts,
            )
            remotes, kept = Remotes(database, self._folder.path), self.kept.kept_writer()
            beyond = [] if selection.path else remotes.waiting(chosen.steps, back=back)
            # These go first, while the files that lead to them are still there.
            if dry_run:
                beyond = as_if_done(beyond, selection.remotes)
            elif beyond and selection.remotes and not plan(dry_run=True).is_blocked:
                beyond = [
                    *remotes.reverse(
                        chosen.steps, selection.remotes, self._kinds(), kept, back=back, force=force
                    )
                ]
            outcome = (reversal := plan(dry_run=dry_run)).run(kept)
            if beyond and not outcome.blockers:
                outcome = _with_remotes(outcome, beyond, chosen, back=back)
                if not dry_run:
                    remotes.conclude(chosen.steps, beyond, back=back, force=force)
            outcome.missed.extend(
                Caveat("missed.step", (step.cmd[:200],), causes=step.missed) for step in chosen.unsaved
            )
            # Or these changes would join a command that another agent is running.
            recorder.scanner.update_running(not_theirs=reversal.concerns)
            return outcome

    def _kinds(self) -> "Kinds":
        from bash_agent.beyond.kinds import Kinds  # noqa: PLC0415 - the sandbox, which few undos need

        return self.kinds or Kinds(os.environ, self.workspace)

    # Looking.

    def steps(self) -> list[Step]:
        """Oldest first."""
        if not self._folder.exists():
            return []
        with self._recorder(Cancel()) as recorder:
            recorder.catch_up()
            database = recorder.database
            touched = database.last_undone()

            def described(row: StepRow, number: int) -> Step:
                undone = row.state == "undone"
                partly = not undone and (row.id in touched or row.attempt > 0 or row.state == "skipped")
                changes = database.changes(row.id)
                return Step(
                    number,
                    row.cmd,
                    row.time,
                    row.conversation,
                    row.turn,
                    changes,
                    undone,
                    partly,
                    database.impacts(row.id),
                )

            return [described(row, row.number) for row in database.steps() if row.number]

    def diff(self, selection: Selection) -> NetDiff:
        if not self._folder.exists():
            return NetDiff([], [], [])
        with self._recorder(Cancel()) as recorder:
            recorder.catch_up()
            database, is_one = recorder.database, selection.step is not None
            rows = [
                row for row in choose(database, selection, back=True).steps if is_one or row.state != "undone"
            ]
            delta = net_delta(database, rows, with_undone=is_one)
            recorded = [database.changes(row.id) for row in rows]
            changes = with_whole_diffs(as_recorded(describe(delta), recorded), delta, self.workspace)
            impacts = [each for row in rows for each in database.impacts(row.id)]
        steps = [StepName(row.number, row.cmd) for row in rows]
        return NetDiff(
            steps,
            with_edited_moves(without_diffs(changes), recorded),
            [each for each in changes if each.diff],
            impacts,
        )

    def net_changes(self, numbers: Sequence[int]) -> list[Change]:
        """Of those steps, as if they had been one."""
        with self._recorder(Cancel()) as recorder:
            database = recorder.database
            rows = [row for row in database.steps() if row.number in numbers]
            if len(rows) < len(numbers):
                raise UndoError("Some of those steps are no longer saved.")
            recorded = [database.changes(row.id) for row in rows]
            return net_changes(net_delta(database, rows, with_undone=False), recorded)

    def last_undo(self, conversations: Sequence[str]) -> int:
        """Names the undo that a plain redo would reverse: greater for a later one, and 0 for none."""
        if not self._folder.exists():
            return 0
        with self._folder.open(Cancel()) as database:
            return choose(database, Selection(conversations=conversations), back=False).undone_at or 0

    def last_unasked_change(self, cmd: str) -> int:
        """The last step in which an unasked command other than `cmd` changed files, or 0."""
        if not self._folder.exists():
            return 0
        with self._recorder(Cancel()) as recorder:
            recorder.catch_up()
            return recorder.database.last_unasked_change(cmd)

    def size(self) -> int:
        return self._folder.size()

    def clear(self) -> int:
        """Drop this workspace's steps and snapshot. Returns the bytes freed."""
        return self._folder.remove()


def explained(store: Undo, outcome: Outcome) -> list[Change]:
    """Its changes, with the meaning that they had in their steps."""
    numbers = {step.number for step in outcome.steps}
    with contextlib.suppress(UndoError):  # what was restored must be told all the same
        recorded = (step.changes for step in store.steps() if step.number in numbers)
        return as_recorded(outcome.changes, [*recorded])
    return outcome.changes


def _with_remotes(outcome: Outcome, remotes: list[RemoteOutcome], chosen: Chosen, *, back: bool) -> Outcome:
    """A step may have no file left to take."""
    named = {*(step.number for step in outcome.steps), *(each.step for each in remotes)}
    steps = [StepName(step.number, step.cmd) for step in chosen.steps if step.number in named]
    return replace(outcome, steps=steps[::-1] if back else steps, remotes=remotes)
