"""Which of preview, undo and the kernel's walls a command gets, and saying so truthfully."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.config.settings import Settings
from bash_agent.effects import places
from bash_agent.effects.changes import Change
from bash_agent.effects.preview import Preview, Previewer
from bash_agent.effects.undo import OUTSIDE, Plan, UndoStore
from bash_agent.effects.walls import SandboxUnavailable, read_only_wall, sandbox_wall
from bash_agent.errors import UsageError
from bash_agent.events import Emit, Notice, Transient, Waiting
from bash_agent.policy.verdict import Judgement, Verdict
from bash_agent.shell.bash import Bash
from bash_agent.shell.wall import Wall


@dataclass
class Forecast(Transient):
    preview: Preview | None = None
    plan: Plan | None = None
    undoable: bool = False
    """Everything that the command is known to do can be taken back."""
    caveats: list[str] = field(default_factory=list)
    """What is and is not protected, in words for the question."""


@dataclass
class Changed(Transient):
    """What a command really did, where no preview had said exactly that."""

    changes: list[Change]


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

    @cached_property
    def store(self) -> UndoStore:
        folder = self._bash.scratch / "undo" if self._settings.no_save else None
        return open_store(self._settings, self.workspace, folder)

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
        return self.full_forecast(cmd, judgement, rehearse=rehearse)

    def full_forecast(self, cmd: str, judgement: Judgement, *, rehearse: bool) -> Forecast:
        if self._remote:
            return Forecast(caveats=[f"no preview, and cannot be undone on {self._where}"])
        preview = self._rehearse(cmd) if rehearse and self._settings.preview else None
        forecast = Forecast(preview)
        if rehearse and preview is None:
            forecast.caveats.append("no preview")
        if self._settings.undo:
            forecast.plan = plan = self.store.plan(self._bash.cwd, preview, self._cancel)
            beyond = [] if self._sandbox else [*judgement.beyond_files]
            forecast.undoable = plan.undoable and not beyond and bool(preview and preview.complete)
            forecast.caveats += self._undo_caveats(forecast, plan, beyond)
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
        gaps = [gap for gap in plan.gaps if not (self._sandbox and gap == OUTSIDE)]
        reach = ", ".join(dict.fromkeys([*gaps, *beyond]))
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
        paths = (path for change in preview.changes for path in (change.path, change.source) if path)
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
    def recording(self, label: str, forecast: Forecast) -> Iterator[None]:
        """Raises `UndoError` before the block if what the forecast promised cannot be saved."""
        if forecast.plan is None:
            yield
            return
        self._emit(Waiting("Saving for undo"))
        with self.store.record(label, forecast.plan, self._cancel) as recording:
            yield
        foreseen = forecast.preview.changes if forecast.preview and forecast.preview.complete else []
        if recording.changes and _outline(recording.changes) != _outline(foreseen):
            self._emit(Changed(recording.changes))
        for note in recording.notes:
            self._emit(Notice(note, warning=True))


def _outline(changes: list[Change]) -> set[tuple[str, str]]:
    return {(change.kind, change.path) for change in changes}
