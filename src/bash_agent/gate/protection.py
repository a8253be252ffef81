"""Which of preview, undo and the kernel's walls a command gets, and saying so truthfully."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.config.settings import Settings
from bash_agent.effects import places
from bash_agent.effects.changes import Change
from bash_agent.effects.preview import Preview, Previewer
from bash_agent.effects.undo import OUTSIDE, Plan, Recording, UndoDiskFull, UndoStore, budget
from bash_agent.effects.walls import SandboxUnavailable, read_only_wall, sandbox_wall
from bash_agent.errors import UsageError
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.gate.account import EVERYWHERE, Changed, in_words
from bash_agent.gate.proposal import Effect, Proposal
from bash_agent.policy.verdict import Judgement, Verdict
from bash_agent.shell.bash import Bash
from bash_agent.shell.wall import Wall

DISK_FULL = "the disk is full, so a yes runs it without undo"


@dataclass
class Forecast:
    """An `Effect` in the making, with the plan for saving what it would destroy."""

    preview: Preview | None = None
    plan: Plan | None = None
    undoable: bool = False
    caveats: list[str] = field(default_factory=list)
    cut_short: bool = False
    """The rehearsal ran out of time."""
    warnings: list[str] = field(default_factory=list)

    def as_effect(self, warnings: list[str], *, with_diff: bool) -> Effect:
        seen = self.preview or Preview(True)
        diff = seen.diff() if with_diff else ""
        return Effect(
            bool(self.preview), seen.reason, seen.changes, diff, self.undoable, self.caveats, warnings
        )


@dataclass
class Observed:
    """Filled in when the action has run."""

    words: str | None = None
    """What it did to files, for the model."""


def open_store(settings: Settings, workspace: Path, folder: Path | None = None) -> UndoStore:
    return UndoStore(
        workspace, max_bytes=settings.undo_megabytes * 10**6, max_days=settings.undo_days, folder=folder
    )


class Protection:
    def __init__(self, bash: Bash, settings: Settings, workspace: Path, emit: Emit, cancel: Cancel) -> None:
        self.workspace = workspace
        self._bash, self._settings, self._emit, self._cancel = bash, settings, emit, cancel
        self._remote = bash.target.remote
        self._previewer = Previewer(workspace, seconds=settings.preview_seconds)
        self._told: set[str] = set()
        if settings.sandbox and self._remote:
            raise UsageError(f"--sandbox confines only local commands. Leave it out for {bash.target.name}.")
        self._sandbox = sandbox_wall(workspace) if settings.sandbox else None
        self._snapshot: threading.Thread | None = None
        self._snapshot_cancel = Cancel()
        self._no_room_for: str | None = None
        """The command for which saving has just failed on a full disk."""

    @cached_property
    def store(self) -> UndoStore:
        folder = self._bash.scratch / "undo" if self._settings.no_save else None
        return open_store(self._settings, self.workspace, folder)

    def start_snapshot(self) -> None:
        if self._settings.undo and not (self._remote or self._snapshot):
            arguments = self._bash.cwd, self._snapshot_cancel
            self._snapshot = threading.Thread(
                target=self.store.snapshot_early, args=arguments, name="undo snapshot", daemon=True
            )
            self._snapshot.start()

    def stop_snapshot(self) -> None:
        if self._snapshot:
            self._snapshot_cancel.request()
            self._snapshot.join()

    @cached_property
    def _read_only(self) -> Wall | None:
        return None if self._remote else read_only_wall(self._bash.scratch / "tmp")

    def why_no_preview(self) -> str | None:
        if self._remote:
            return f"Commands cannot be rehearsed or undone on {self._where}."
        return self._previewer.unavailable() if self._settings.preview else "Previews are turned off."

    def forecast(self, cmd: str, judgement: Judgement, *, rehearse: bool) -> Forecast:
        if judgement.verdict is Verdict.READ_ONLY and not self.wall(judgement):
            return Forecast(caveats=[f"no kernel wall holds it to that on {self._where}"])
        if judgement.verdict is Verdict.READ_ONLY:
            return Forecast()
        return self._full_forecast(cmd, judgement, rehearse=rehearse)

    def preview(self, cmd: str, judgement: Judgement) -> Effect:
        """Rehearses also what only reads, and says why if nothing can be."""
        if judgement.verdict is Verdict.DENIED:
            return Effect(True, f"the command is denied: {judgement.reason}")
        effect = self._full_forecast(cmd, judgement, rehearse=True).as_effect([], with_diff=True)
        return effect if effect.previewed else replace(effect, incomplete=self.why_no_preview() or "")

    def _full_forecast(self, cmd: str, judgement: Judgement, *, rehearse: bool) -> Forecast:
        if self._remote:
            return Forecast(caveats=[f"no preview, and cannot be undone on {self._where}"])
        started = time.monotonic()
        preview = self._rehearse(cmd) if rehearse and self._settings.preview else None
        forecast = Forecast(preview)
        if preview and not preview.complete:
            forecast.cut_short = time.monotonic() - started >= self._settings.preview_seconds
        if rehearse and preview is None:
            forecast.caveats.append("no preview")
        if self._settings.undo:
            forecast.plan = plan = self.store.plan(self._bash.cwd, preview, self._cancel)
            beyond = [] if self._sandbox else [*judgement.beyond_files]
            if plan.has_room and cmd != self._no_room_for:
                forecast.undoable = plan.undoable and not beyond and bool(preview and preview.complete)
                forecast.caveats += self._undo_caveats(forecast, plan, beyond)
            else:
                forecast.warnings.append(DISK_FULL)
            if plan.drops:
                forecast.caveats.append(f"to make room, undo will drop {budget.named(plan.drops)}")
        else:
            forecast.caveats.append("cannot be undone: undo is off")
        if self._sandbox and preview and self._leaves_workspace(preview):
            forecast.caveats.append("sandboxed: the changes outside the workspace will be refused")
        elif self._sandbox:
            forecast.caveats.append("sandboxed: writes only in the workspace, no network")
        return forecast

    def _undo_caveats(self, forecast: Forecast, plan: Plan, beyond: list[str]) -> list[str]:
        preview = forecast.preview
        until = " until bash-agent exits" if self._settings.no_save else ""
        if forecast.undoable and preview:
            return [f"can be undone{until}"] if preview.changes else []
        if not ((preview and preview.complete) or self._sandbox):
            beyond = [*beyond, "network", "processes"]
        reach = ", ".join(dict.fromkeys([*self._gaps(plan), *beyond]))
        claim = (
            f"changes in the workspace can be undone{until}" if plan.undoable else "cannot be fully undone"
        )
        return [f"{claim}; out of reach: {reach}" if reach else claim]

    @property
    def _where(self) -> str:
        return self._bash.target.name if self._remote else "this system"

    def _rehearse(self, cmd: str) -> Preview | None:
        self._emit(Waiting("Previewing"))
        preview = self._previewer.rehearse(cmd, self._bash.state_for_commands(), self._cancel)
        if not preview.complete and (failure := self._previewer.unavailable()):
            self._tell_once(f"Previews are off. {failure}")
            return None
        return preview

    def _leaves_workspace(self, preview: Preview) -> bool:
        paths = (path for change in preview.changes for path in change.paths)
        return not all(places.within(path, str(self.workspace)) for path in paths)

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._emit(Notice(text, warning=True))

    def wall(self, judgement: Judgement) -> Wall | None:
        """For a command that has its approval."""
        return (self._read_only if judgement.verdict is Verdict.READ_ONLY else None) or self._sandbox

    def safe_wall(self, judgement: Judgement, forecast: Forecast) -> Wall | None:
        """The wall behind which `--approve safe` may run the command unasked, if there is one."""
        if judgement.sensitive or judgement.beyond_files or not forecast.undoable or not forecast.preview:
            return None
        if self._leaves_workspace(forecast.preview):
            return None
        try:
            return sandbox_wall(self.workspace)
        except SandboxUnavailable as error:
            self._tell_once(f"--approve safe cannot confine commands, so it asks. {error}")
            return None

    @contextmanager
    def recording(
        self, label: str, proposal: Proposal, forecast: Forecast, *, confined: bool
    ) -> Iterator[Observed]:
        """Raises `UndoError` before the block if what the forecast promised cannot be saved."""
        observed, origin = Observed(), proposal.origin
        with ExitStack() as stack:
            recording = self._start_recording(stack, label, proposal, forecast, confined=confined)
            try:
                yield observed
            finally:
                if recording is None and proposal.judgement.verdict is not Verdict.READ_ONLY:
                    self._emit(Changed([], False, [EVERYWHERE]))
                    if not self._remote:
                        self.store.record_nothing(label, conversation=origin.conversation, turn=origin.turn)
        if recording is None or forecast.plan is None:
            return
        changes, preview = recording.changes, forecast.preview
        if recording.is_stored:
            unwatched = [] if preview and preview.complete else self._gaps(forecast.plan)
            if recording.in_doubt:
                subject = places.some(recording.in_doubt, str(self.workspace))
                unwatched.append(f"{subject} changed, perhaps by another program")
            observed.words = in_words(changes, str(self.workspace), unwatched)
        else:
            unwatched = [EVERYWHERE]
        foreseen = preview.changes if preview and preview.complete else []
        self._emit(Changed(changes, _outline(changes) == _outline(foreseen), unwatched))
        for note in recording.notes:
            self._emit(Notice(note, warning=True))

    def _start_recording(
        self, stack: ExitStack, label: str, proposal: Proposal, forecast: Forecast, *, confined: bool
    ) -> Recording | None:
        """None if the action runs without undo, as the user was told."""
        self._no_room_for, origin = None, proposal.origin
        if forecast.plan is None:
            return None
        self._emit(Waiting("Saving for undo"))
        record = self.store.record(
            label,
            forecast.plan,
            self._cancel,
            conversation=origin.conversation,
            turn=origin.turn,
            confined=confined,
        )
        try:
            return stack.enter_context(record)
        except UndoDiskFull:
            if DISK_FULL in forecast.warnings:
                return None
            self._no_room_for = proposal.cmd
            raise

    def _gaps(self, plan: Plan) -> list[str]:
        return [gap for gap in plan.gaps if not (self._sandbox and gap == OUTSIDE)]


def _outline(changes: list[Change]) -> set[tuple[str, str]]:
    return {(change.kind, change.path) for change in changes}
