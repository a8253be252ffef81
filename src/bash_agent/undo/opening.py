"""Which undo store the settings and the launch folder mean."""

import os
from pathlib import Path

from bash_agent.config.values import Config
from bash_agent.errors import UsageError
from bash_agent.undo.store import UndoStore, workspace_near


def open_store(settings: Config, workspace: Path, folder: Path | None = None) -> UndoStore:
    return UndoStore(
        workspace, max_bytes=settings.undo_megabytes * 10**6, max_days=settings.undo_days, folder=folder
    )


def launch_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # a step may have removed it, and the user's shell still knows its name
        if not os.path.isabs(folder := os.environ.get("PWD", "")):
            raise UsageError("The current folder is gone. Name it with --workspace.") from None
        os.chdir("/")
        return os.path.realpath(folder)


def find_store(settings: Config, here: str, *, search: bool) -> tuple[UndoStore, str]:
    """The store that a user in `here` means, and the folder from which it was looked for."""
    start = os.path.realpath(UndoStore.resolve(str(settings.workspace or "."), here))
    search = search and (os.path.isdir(start) or not settings.workspace)  # a typing slip must find nothing
    store = open_store(settings, Path(workspace_near(start) if search else start))
    if settings.workspace and not os.path.isdir(start) and not store.size():
        raise UsageError(f"{settings.workspace} is not a folder. Give one as --workspace.")
    return store, start
