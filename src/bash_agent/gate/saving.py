"""Saving for undo around a command, and telling what it really changed."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.change import Change, format_size
from bash_agent.config.values import Config
from bash_agent.core import Judgement, Verdict
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.gate import limits
from bash_agent.gate.account import EVERYWHERE, HELD_BYTES, Changed, in_words
from bash_agent.gate.proposal import Proposal
from bash_agent.sandbox.recording.journal import Obstacle
from bash_agent.sandbox.recording.support import why_no_recording
from bash_agent.shell.bash import Bash
from bash_agent.undo.terms import Plan, Recording, UndoDiskFull, UndoError

if TYPE_CHECKING:
    from bash_agent.undo.store import UndoStore


class Saving:
    def __init__(self, bash: Bash, settings: Config, workspace: Path, emit: Emit, cancel: Cancel) -> None:
        self._bash, self._settings, self._emit, self._cancel = bash, settings, emit, cancel
        self._workspace = workspace
        self._getting_ready: threading.Thread | None = None
        self._ready_cancel = Cancel()
        self.unrecordable: dict[str, list[Obstacle]] = {}
        """The commands that have turned out to be so."""

    @cached_property
    def store(self) -> "UndoStore":
        from bash_agent.undo.opening import open_store

        folder = self._bash.scratch / "undo" if self._settings.no_save else None
        return open_store(self._settings, self._workspace, folder)

    def get_ready(self, more: Callable[[], object]) -> None:
        def work(store: "UndoStore", cwd: str) -> None:
            more()
            if why_no_recording():
                store.snapshot_early(cwd, self._ready_cancel)

        if self._settings.undo and not (self._bash.target.remote or self._getting_ready):
            arguments = self.store, self._bash.cwd
            self._getting_ready = threading.Thread(target=work, args=arguments, name="undo", daemon=True)
            self._getting_ready.start()

    def stop_getting_ready(self) -> None:
        if self._getting_ready:
            self._ready_cancel.request()
            self._getting_ready.join()

    def settle(self, *, is_last: bool) -> list[Recording]:
        return self.store.settle(is_last=is_last) if "store" in vars(self) else []

    def settle_jobs_of(self, recording: Recording | None) -> list[Recording]:
        return self.store.settle(only=recording.watch) if recording and recording.watch else []

    def close(self) -> None:
        if self._settings.no_save and "store" in vars(self):  # it may hold files on other disks
            with suppress(UndoError):
                self.store.clear()

    def note_own(self, cmd: str, judgement: Judgement, conversation: str) -> None:
        if judgement.verdict is not Verdict.READ_ONLY and not self._bash.target.remote:
            self.store.record_nothing(cmd, conversation=conversation, by_user=True)

    @contextmanager
    def recording(self, label: str, proposal: Proposal, plan: Plan | None) -> Iterator[Recording | None]:
        """None if it runs without undo, as the user was told. Raises `UndoError` if saving fails."""
        origin = proposal.origin
        with ExitStack() as stack:
            recording = self._start(stack, label, proposal, plan) if plan else None
            try:
                yield recording
            finally:
                if recording is None and proposal.judgement.verdict is not Verdict.READ_ONLY:
                    self._emit(Changed([], False, [EVERYWHERE]))
                    if not self._bash.target.remote:
                        self.store.record_nothing(label, conversation=origin.conversation, turn=origin.turn)

    def _start(self, stack: ExitStack, label: str, proposal: Proposal, plan: Plan) -> Recording | None:
        self._emit(Waiting("Saving for undo"))
        origin, ignored = proposal.origin, [str(self._bash.scratch)]
        record = self.store.record(
            label,
            plan,
            self._cancel,
            conversation=origin.conversation,
            turn=origin.turn,
            ignored=ignored,
            is_unasked=proposal.effect.confined,
        )
        try:
            return stack.enter_context(record)
        except UndoDiskFull:
            if any(obstacle.kind == "disk" for obstacle in plan.obstacles):
                return None
            raise

    def roll_back(self, recording: Recording | None) -> bool:
        """Whether the files are now as they were before the command."""
        if recording is None or not recording.is_stored:
            return False
        try:
            return recording.step is None or self.store.roll_back(recording.step).complete
        except UndoError:
            return False

    def report(self, recording: Recording, proposal: Proposal, plan: Plan) -> str | None:
        """Tells the user, and returns the same in words for the model."""
        changes, effect, words, unwatched = recording.changes, proposal.effect, None, [EVERYWHERE]
        if recording.is_stored:
            unwatched = [*limits.unwatched(plan), *filter(None, [recording.missed])]
            # The model takes a relative path to start where the shell now is.
            words = in_words(changes, str(self._workspace), unwatched, os.path.realpath(self._bash.cwd))
        if recording.in_doubt:
            subject = places.named(recording.in_doubt, str(self._workspace))
            recording.notes.append(
                f"Undo cannot tell whether the command or another program changed {subject}."
            )
            words = f"{words}; some of that may be another program's work"
        if recording.held_bytes >= HELD_BYTES:
            size = format_size(recording.held_bytes)
            words = f"{words}; undo holds the {size} removed or replaced, so it is not freed"
        foreseen = [] if effect.incomplete else effect.changes
        is_foreseen = _outline(changes) == _outline(foreseen)
        self._emit(Changed(changes, is_foreseen, unwatched, 0, recording.held_bytes, recording.as_at_first))
        for note in recording.notes:
            self._emit(Notice(note, warning=True))
        return words


def _outline(changes: list[Change]) -> set[tuple[str, str]]:
    return {(change.kind, change.path) for change in changes}
