"""What a confined command may not touch although it is within its reach: what runs later with full rights."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.changes.versions import read_start
from bash_agent.sandbox import bubblewrap

_CONFIG_BYTES = 1 << 20


def own_places(others: Iterable[str]) -> list[str]:
    """The settings and the undo store, or a command could loosen its own guard."""
    own = {*places.own_folders(), os.path.realpath(paths.config_dir()), *others}
    with contextlib.suppress(OSError):  # a dotfile manager leaves symlinks here
        own.update(str(file.resolve()) for file in paths.config_dir().iterdir() if file.exists())
    return sorted(own)


def _steps_to_own_folders() -> Iterator[Path]:
    for folder in (paths.config_dir(), paths.data_dir(), paths.cache_dir()):
        yield from (folder, *folder.parents)


def symlink_to_own_folders(workspace: str) -> str | None:
    """No mount can stop a command from pointing such a link somewhere else."""
    for step in _steps_to_own_folders():
        if step.is_symlink() and places.within(os.path.realpath(step.parent), workspace):
            return str(step)
    return None


def ways_to_own_folders() -> set[str]:
    """Each name on the way there, of which any may be a symlink."""
    return {os.path.join(os.path.realpath(step.parent), step.name) for step in _steps_to_own_folders()}


def installation() -> list[str]:
    """The code that builds the sandbox for the next command."""
    program = os.path.join(bubblewrap.PACKAGE_PARENT, "bash_agent")
    return [os.path.realpath(path) for path in (program, sys.base_prefix)]


def home_settings(folders: Iterable[str]) -> list[str]:
    """Such as ~/.bashrc, where one of the writable `folders` holds the home folder."""
    if not places.within_any(home := places.home(), folders):
        return []
    named = [os.path.join(home, name) for name in os.listdir(home) if _is_setting(name)]
    return [*named, *map(os.path.realpath, named)]


def _is_setting(name: str) -> bool:
    return name.startswith(".") and name not in (".cache", ".npm", ".git")


def text_of(path: str) -> str:
    """Empty for a symlink, which a command could point at a secret. Resolve one that should be followed."""
    return os.fsdecode(read_start(path, _CONFIG_BYTES) or b"") if os.path.isfile(path) else ""


def is_home_setting(path: str, folders: Sequence[str]) -> bool:
    """Whether it is or would be among `home_settings`, and not in a folder that was added on purpose."""
    home = places.home()
    if not (places.within(path, home) and places.within_any(home, folders)):
        return False
    on_purpose = (folder for folder in folders if not places.within(home, folder))
    return _is_setting(path[len(home) + 1 :].partition("/")[0]) and not places.within_any(path, on_purpose)
