"""Deciding, before anything is touched, what undo or redo must do with each path of a step."""

import functools
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from bash_agent.effects import places
from bash_agent.effects.undo.contents import Contents, digest_of
from bash_agent.effects.undo.rights import Unlocker
from bash_agent.effects.versions import Version

CHANGED_SINCE = "has changed since"


@dataclass
class Goal:
    expected: Version | None
    """What the step left here."""
    wanted: Version | None
    doubt: str = ""
    found: Version | None = None


@dataclass
class Triage:
    todo: dict[str, Goal] = field(default_factory=dict)
    """Paths to create, replace or remove. A folder that stays a folder is not among them."""
    sources: dict[str, str] = field(default_factory=dict)
    """For a path in `todo`, where the very file that belongs there is now."""
    conflicts: dict[str, str] = field(default_factory=dict)
    unsaved: list[str] = field(default_factory=list)
    failed: dict[str, OSError] = field(default_factory=dict)


def _alike(found: Version | None, other: Version | None) -> bool:
    """The same but perhaps for the date."""
    if found is None or other is None:
        return found is other
    if found.is_folder or other.is_folder:
        return found.is_folder and other.is_folder
    if found.content is None or other.content is None:  # the inode is new if a later step was undone
        return found.identity[1:] == other.identity[1:] and found.same_rights(other)
    return found.same_content(other) and found.same_rights(other)


def _is_reached(goal: Goal, version: Version | None) -> bool:
    wanted = goal.wanted
    if not _alike(version, wanted):
        return False
    if version is None or wanted is None or wanted.is_folder:
        return True
    # The step may have put a twin in the file's place, as `ln -f` does. That matters if either has links.
    twin = goal.expected
    if twin and twin.mtime == wanted.mtime and _alike(twin, wanted) and max(twin.links, wanted.links) > 1:
        return version.mtime == wanted.mtime and wanted.inode in (twin.inode, version.inode)
    return version.mtime == wanted.mtime


def _look(path: str, goal: Goal, unlocker: Unlocker) -> Version | None:
    found = unlocker.version(path)
    if found and found.is_file:
        rivals = [version for version in (goal.expected, goal.wanted) if version and version.is_file]
        if any(version.content and version.size == found.size for version in rivals):
            return found._replace(content=digest_of(path))
    return found


def triage(
    goals: Mapping[str, Goal],
    parked: Mapping[str, Version],
    contents: Contents,
    unlocker: Unlocker,
    *,
    resumed: bool,
) -> Triage:
    """`parked` are the files that an interrupted attempt had set aside. Fills in each goal's `found`."""
    result = Triage()
    is_real = functools.cache(lambda folder: places.has_real_folder(os.path.join(folder, "_")))
    for path, goal in sorted(goals.items()):
        try:
            goal.found = _look(path, goal, unlocker) if is_real(os.path.dirname(path)) else None
        except OSError as error:
            result.failed[path] = error
            continue
        if _is_reached(goal, goal.found) or _is_reached(goal, goal.expected):
            continue
        result.todo[path] = goal
        if goal.found is None and (resumed or goal.wanted is None):
            continue
        if not _alike(goal.found, goal.expected):
            result.conflicts[path] = CHANGED_SINCE
        elif goal.doubt:
            result.conflicts[path] = goal.doubt
    _pair_moves(result, parked, {os.path.dirname(path) for path in goals})
    for path, goal in list(result.todo.items()):
        if (wanted := goal.wanted) is None or path in result.sources:
            continue
        in_place = goal.found is not None and goal.found.same_content(wanted)
        if wanted.is_folder and wanted.content is None:
            result.unsaved.append(path)
        elif wanted.type_name == "special file" or (
            wanted.is_file and not in_place and not contents.has(wanted.content)
        ):
            result.unsaved.append(path)
            del result.todo[path]
            result.conflicts.pop(path, None)
    return result


def _pair_moves(result: Triage, parked: Mapping[str, Version], filled_folders: set[str]) -> None:
    leaving = {
        path: goal.found for path, goal in result.todo.items() if goal.found and path not in result.conflicts
    }
    holders: dict[tuple[int, ...], list[tuple[str, Version]]] = defaultdict(list)
    for path, version in {**leaving, **parked}.items():
        if path not in filled_folders:
            holders[version.identity].append((path, version))
    for path, goal in result.todo.items():
        if (
            goal.wanted
            and path not in filled_folders
            and not (goal.found and goal.found.identity == goal.wanted.identity)
        ):
            candidates = holders.get(goal.wanted.identity)
            if candidates and candidates[-1][1].same_content(goal.wanted):
                result.sources[path] = candidates.pop()[0]
