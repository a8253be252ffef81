"""Saving for undo around a command, and telling what it really changed."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.effects import places
from bash_agent.effects.changes import Change
from bash_agent.effects.undo import OUTSIDE, Plan, Recording, UndoDiskFull, UndoError
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.gate.account import EVERYWHERE, Changed, in_words
from bash_agent.gate.proposal import DISK_FULL, Proposal
from bash_agent.policy.verdict import Verdict
from bash_agent.shell.bash import Bash

if TYPE_CHECKING:
    from bash_agent.effects.undo import UndoStore


class Saving:
    def __init__(self, bash: Bash, settings: Config, workspace: Path, emit: Emit, cancel: Cancel) -> None:
        self._bash, self._settings, self._emit, self._cancel = bash, settings, emit, cancel
        self._workspace = workspace
        self._snapshot: threading.Thread | None = None
        self._snapshot_cancel = Cancel()
        self.no_room_for: str | None = None
        """The command for which saving has just failed on a full disk."""

    @cached_property
    def store(self) -> "UndoStore":
        from bash_agent.effects.undo.opening import open_store

        folder = self._bash.scratch / "undo" if self._settings.no_save else None
        return open_store(self._settings, self._workspace, folder)

    def start_snapshot(self) -> None:
        if self._settings.undo and not (self._bash.target.remote or self._snapshot):
            arguments = self._bash.cwd, self._snapshot_cancel
            self._snapshot = threading.Thread(
                target=self.store.snapshot_early, args=arguments, name="undo snapshot", daemon=True
            )
            self._snapshot.start()

    def stop_snapshot(self) -> None:
        if self._snapshot:
            self._snapshot_cancel.request()
            self._snapshot.join()

    @contextmanager
    def recording(self, label: str, proposal: Proposal, plan: Plan | None) -> Iterator[Recording | None]:
        """None if it runs without undo, as the user was told. Raises `UndoError` if saving fails."""
        origin = proposal.origin
        with ExitStack() as stack:
            self.no_room_for = None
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
        origin, confined = proposal.origin, _stays_inside(proposal)
        record = self.store.record(
            label, plan, self._cancel, conversation=origin.conversation, turn=origin.turn, confined=confined
        )
        try:
            return stack.enter_context(record)
        except UndoDiskFull:
            if DISK_FULL in proposal.effect.warnings:
                return None
            self.no_room_for = proposal.cmd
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
        changes, effect, words = recording.changes, proposal.effect, None
        if not recording.is_stored:
            unwatched = [EVERYWHERE]
        else:
            unwatched = [] if effect.confined or (effect.previewed and not effect.incomplete) else plan.gaps
            unwatched = [gap for gap in unwatched if not (gap == OUTSIDE and _stays_inside(proposal))]
            if recording.in_doubt:
                subject = places.some(recording.in_doubt, str(self._workspace))
                unwatched.append(f"{subject} changed, perhaps by another program")
            words = in_words(changes, str(self._workspace), unwatched)
        foreseen = [] if effect.incomplete else effect.changes
        self._emit(Changed(changes, _outline(changes) == _outline(foreseen), unwatched))
        for note in recording.notes:
            self._emit(Notice(note, warning=True))
        return words


def _stays_inside(proposal: Proposal) -> bool:
    return proposal.reach is not None and not proposal.reach.paths


def _outline(changes: list[Change]) -> set[tuple[str, str]]:
    return {(change.kind, change.path) for change in changes}
