"""The temporary names that undo uses beside the files it restores."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping

from bash_agent.changes import places
from bash_agent.changes.versions import Version, read_version
from bash_agent.undo.goals import Goal, is_folder

_PREFIX = ".bash-agent-undo-"
_PARKED = re.compile(r"\.bash-agent-undo-\d+-[0-9a-f]+")


def _steady_folder(path: str, goals: Mapping[str, Goal]) -> str:
    """The nearest folder above `path` that is there both before and after."""
    for folder in places.ancestors(path):
        goal = goals.get(folder)
        if goal is None or (is_folder(goal.expected) and is_folder(goal.wanted)):
            return folder
    return "/"


def draft_name(path: str, goals: Mapping[str, Goal]) -> str:
    """Where the version for `path` is written, before it is renamed into place."""
    return os.path.join(_steady_folder(path, goals), f"{_PREFIX}draft{os.urandom(6).hex()}")


def parking_name(path: str, goals: Mapping[str, Goal]) -> str:
    """Where the file at `path` waits, if its place is needed before its own is free."""
    return os.path.join(_steady_folder(path, goals), f"{_PREFIX}0-{os.urandom(6).hex()}")


def _left_behind(goals: Mapping[str, Goal]) -> Iterator[str]:
    for folder in {_steady_folder(path, goals) for path in goals}:
        with contextlib.suppress(OSError):
            yield from [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(_PREFIX)]


def parked(goals: Mapping[str, Goal]) -> Iterator[tuple[str, Version]]:
    """The files that an attempt which was cut short left waiting."""
    for path in _left_behind(goals):
        if _PARKED.fullmatch(os.path.basename(path)) and (version := read_version(path)):
            yield path, version


def remove_drafts(goals: Mapping[str, Goal]) -> None:
    for path in _left_behind(goals):
        if not _PARKED.fullmatch(os.path.basename(path)):
            with contextlib.suppress(OSError):
                os.unlink(path)
