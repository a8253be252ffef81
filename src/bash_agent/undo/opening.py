"""Which undo store the settings and the launch folder mean."""

import os
from pathlib import Path

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.config.values import Config
from bash_agent.errors import UsageError
from bash_agent.programs import distrust
from bash_agent.undo import locate
from bash_agent.undo.store import Step, UndoStore


def open_store(settings: Config, workspace: Path, folder: Path | None = None) -> UndoStore:
    # Undo runs git, perhaps in a process that has had no session to say where commands could write.
    distrust(str(workspace), *map(os.path.expanduser, settings.add_dir))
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
