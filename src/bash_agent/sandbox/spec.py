"""What a `SandboxSpec` allows, and the mounts that hold a command to its `paths`."""

import contextlib
import marshal
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bash_agent.changes import places
from bash_agent.core import Change, SandboxSpec


def opened_folders(spec: SandboxSpec, workspace: str) -> list[str]:
    """Those that are writable only for `spec.paths`, as a file is mostly replaced and not written."""
    outside = (path for path in spec.paths if not places.within_any(path, (workspace, *spec.folders)))
    return sorted(set(map(places.nearest_folder, outside)))


def neighbours(spec: SandboxSpec, opened: Sequence[str]) -> Iterator[str]:
    """The other entries of those folders, which stay read-only."""
    for folder in opened:
        with contextlib.suppress(OSError):
            entries = [os.path.join(folder, name) for name in os.listdir(folder)]
            yield from (path for path in entries if not places.within_any(path, (*spec.paths, *spec.folders)))


def strays(spec: SandboxSpec, workspace: str, opened: Sequence[str], changes: Iterable[Change]) -> list[str]:
    """What a command has added to those folders without approval, which no mount can prevent."""
    given = (workspace, *spec.folders, *spec.paths)
    return [
        path
        for change in changes
        for path in change.paths
        if places.within_any(path, opened) and not places.within_any(path, given)
        if not (change.is_folder and any(places.within(each, path) for each in spec.paths))
        if not is_new_where_given(spec, path)
        if not places.within_any(path, (each for each in spec.for_git if each not in opened))
    ]


def is_new_where_given(spec: SandboxSpec, path: str) -> bool:
    """Whether a `FOLDER/*` of `spec.paths` covers it. What was there before is a read-only neighbour."""
    folders = (each.removesuffix("*") for each in spec.paths if each.endswith("/*"))
    return any(path.startswith(folder) and not path.startswith(f"{folder}.") for folder in folders)


def allows_change(spec: SandboxSpec, guarded: str) -> bool:
    """Whether `spec.paths` lifts the guard on a path."""
    return any(places.within(path, guarded) or places.within(guarded, path) for path in spec.paths)


def upper_layers(draft: str, folders: Iterable[str]) -> dict[str, str]:
    """Those in the folder of a `draft`, or in a rehearsal's store, by the folder that each covers."""
    return {folder: f"{draft}/upper{number}" for number, folder in enumerate(folders)}


def in_upper_layer(path: str, uppers: Mapping[str, str]) -> str | None:
    """Where a draft has its version of `path`, or would have."""
    top = max((each for each in uppers if places.within(path, each)), key=len, default=None)
    return uppers[top] + path.removeprefix(top) if top else None


def dump_spec(spec: SandboxSpec) -> bytes:
    """For `jail.view.load_spec`."""
    return marshal.dumps(vars(spec))
