"""A shell with its guard, preview and undo. It needs no model."""

import os
from pathlib import Path

from bash_agent import events
from bash_agent.cancel import Cancel
from bash_agent.config.settings import Settings
from bash_agent.errors import UsageError
from bash_agent.events import Emit, Event
from bash_agent.shell.bash import Bash
from bash_agent.shell.watcher import Watcher
from bash_agent.tools.confirm import ExecOnConfirm
from bash_agent.tools.question import Ask


def workspace_of(settings: Settings) -> Path:
    """On a remote target, the launch folder: there it only names where conversations belong."""
    wanted = settings.workspace if settings.workspace and settings.target == "local" else Path(".")
    try:
        workspace = wanted.expanduser().resolve(strict=True)
    except (OSError, RuntimeError, ValueError):
        raise UsageError(f"The folder {wanted} does not exist. Give another as --workspace.") from None
    if not workspace.is_dir():
        raise UsageError(f"{wanted} is not a folder. Give one as --workspace.")
    return workspace


def _without_keys(settings: Settings) -> dict[str, str]:
    secrets = settings.secrets()
    names = {"BASH_AGENT_API_KEY", "NVIDIA_API_KEY", "OPENAI_API_KEY"}
    # A placeholder key such as "x" may equal the value of an innocent variable.
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper() not in names and not (value.strip() in secrets and len(value) >= 8)
    }


class Session:
    def __init__(
        self,
        settings: Settings,
        *,
        ask: Ask | None = None,
        emit: Emit = events.ignore,
        watcher: Watcher | None = None,
        cancel: Cancel | None = None,
    ) -> None:
        self.settings = settings
        self.cancel = cancel or Cancel()
        self.listeners = [emit]
        self.workspace = workspace_of(settings)
        folder = self.workspace if settings.target == "local" else settings.workspace
        self.bash = Bash(
            cwd=folder, env=_without_keys(settings), target=settings.target, attended=ask is not None
        )
        self.executor = ExecOnConfirm(
            self.bash, ask, settings, emit=self.emit, watcher=watcher, cancel=self.cancel
        )

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    def close(self) -> None:
        running = [job for job in self.bash.jobs if job.running]
        self.bash.close()
        for job in running:
            fate = "has detached itself, and keeps running" if job.escaped else "was stopped"
            self.emit(events.Notice(f"Background job {job.number} {fate}."))
