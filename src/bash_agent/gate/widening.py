"""Which folders the sandbox gives besides the workspace, and the least that would meet a command's needs."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from bash_agent.changes import places
from bash_agent.changes.git.layout import is_own_config
from bash_agent.core import Effect, Grant, Need, SandboxSpec
from bash_agent.errors import UsageError
from bash_agent.sandbox import guards, logins, repositories
from bash_agent.wording.text import near

_MOST_FILES, _MOST_PATHS = 3, 8
_MOST_NEIGHBOURS = 2000
"""Each needs a mount to keep it read-only."""


def folder_to_add(written: str, base: str) -> str:
    """From `--add-dir` or `/add-dir`."""
    folder = os.path.realpath(os.path.join(base, os.path.expanduser(written.replace("\0", "?"))))
    if not os.path.isdir(folder):
        raise UsageError(f"There is no folder {written} to add.")
    if _is_system(folder) or places.within_any(folder, guards.own_places([])):
        raise UsageError(f"{written} cannot be added, since the sandbox would then guard nothing.")
    if link := guards.symlink_to_own_folders(folder):
        raise UsageError(f"{written} cannot be added: {link} is a symlink to bash-agent's settings or data.")
    return folder


def path_grant(path: str) -> Grant:
    return Grant("path", "", path, f"changes {'in' if os.path.isdir(path) else 'to'} {near(path)}")


def standing_spec(added: Iterable[str], grants: Iterable[Grant]) -> SandboxSpec:
    """What every confined command gets. A path that has become a symlink is not the one that was given."""
    given = (*added, *(grant.folder for grant in grants if grant.sort == "path"))
    paths = sorted({path for path in given if os.path.realpath(path) == path and not _is_system(path)})
    folders = tuple(filter(os.path.isdir, paths))
    files = tuple(path for path in paths if path not in folders and _has_few_neighbours(path))
    return SandboxSpec(paths=files, folders=folders)


def least_spec(
    standing: SandboxSpec, needs: Sequence[Need], foreseen: Collection[str], cwd: str, workspace: str
) -> SandboxSpec | None:
    """None if the needs can be met only outside. `foreseen` are other paths that a preview saw changed."""
    kinds = {need.kind for need in needs}
    programs = sorted({need.subject.split(" ")[0] for need in needs if need.kind == "network"})

    def subjects(kind: str) -> list[str]:
        named = (need.subject for need in needs if need.kind == kind)
        return [*dict.fromkeys(os.path.join(cwd, os.path.expanduser(path)) for path in named)]

    secrets = (
        *map(os.path.realpath, subjects("secrets")),
        *(p for each in programs for p in logins.files_of(each)),
    )
    # What is still needed of a folder that it has is to move or remove that.
    foreseen = {*foreseen, *(path for path in subjects("files") if path in standing.folders)}
    paths, folders = _least_paths(subjects("files"), foreseen, workspace)
    if "outside" in kinds or any(map(_is_system, [*folders, *map(places.nearest_folder, paths)])):
        return None
    return replace(
        standing,
        network="network" in kinds,
        secrets=secrets,
        paths=tuple(sorted({*standing.paths, *paths})),
        folders=tuple(sorted({*standing.folders, *folders} - paths)),
    )


def paths_changed(effect: Effect) -> list[str]:
    return [*(path for change in effect.changes for path in change.paths), *effect.removed_folders]


def _least_paths(needed: list[str], foreseen: Collection[str], workspace: str) -> tuple[set[str], set[str]]:
    paths = set(foreseen)
    folders = set(filter(None, (_repository_for(path, workspace) for path in (*needed, *foreseen)))) - paths
    paths = {_as_it_will_be(path, needed) for path in _outermost(paths, folders)}
    for path in needed:
        # Where only the folder is known, the preview tells which files are meant.
        is_vague, folder = path.endswith("/*") or os.path.isdir(path), path.removesuffix("/*")
        if is_vague and any(places.within(each, folder) for each in foreseen):
            continue
        if path != folder and _may_add(folder, workspace):
            folders.add(folder)
        else:
            paths.add(path)
    paths = _outermost(paths, folders)
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[places.nearest_folder(path)].append(path)
    for folder, inside in by_folder.items():
        if len(inside) > _MOST_FILES:  # a new tree is named by its top
            tops = {os.path.join(folder, os.path.relpath(path, folder).split("/")[0]) for path in inside}
            paths |= tops
            folders |= {folder} if len(tops) > _MOST_FILES and _may_add(folder, workspace) else set()
        if not (places.within(folder, workspace) or _has_few_neighbours(inside[0])):
            folders.add(folder)
    paths = _outermost(paths, folders)
    if len(paths) > _MOST_PATHS and _may_add(common := os.path.commonpath([*paths]), workspace):
        folders.add(common)
    return _outermost(paths, folders), folders


def _as_it_will_be(foreseen: str, needed: list[str]) -> str:
    """A new name that only the preview has seen may hold the time, so it stands for any new one there."""
    named = [path for path in needed if not os.path.isdir(path)]
    if os.path.lexists(foreseen) or places.within_any(foreseen, named) or repositories.steers_git(foreseen):
        return foreseen
    folder = places.nearest_folder(foreseen)
    top = os.path.join(folder, name := os.path.relpath(foreseen, folder).split("/")[0])
    is_steady = name.startswith(".") or any(places.within(path, top) for path in needed)
    return top if is_steady else os.path.join(folder, "*")


def _outermost(paths: set[str], folders: set[str]) -> set[str]:
    """A hook still needs its own yes in a folder that is added."""
    return {
        path
        for path in places.outermost(paths)
        if repositories.steers_git(path) or not places.within_any(path, folders)
    }


def _repository_for(path: str, workspace: str) -> str | None:
    """Another than the workspace's, if `path` is its top or among git's own files."""
    top = repositories.top_of(path)
    if not top or repositories.steers_git(path) or not _may_add(top, workspace):
        return None
    return top if path == top or "/.git/" in path or not os.path.lexists(f"{top}/.git") else None


def _may_add(folder: str, workspace: str) -> bool:
    """Whether it is narrow enough to be offered for the sake of what lies in it."""
    home, own = places.home(), guards.own_places([])
    is_for_settings = os.path.dirname(folder) == home and os.path.basename(folder).startswith(".")
    holds_more = any(places.within(each, folder) for each in (home, workspace, *own))
    return (
        os.path.isdir(folder)
        and folder.count("/") > 1
        and not (is_for_settings or holds_more or "/.git/" in f"{folder}/")
        and not places.within_any(folder, (workspace, *own))
    )


def _has_few_neighbours(path: str) -> bool:
    try:
        return len(os.listdir(places.nearest_folder(path))) <= _MOST_NEIGHBOURS
    except OSError:
        return False


def _is_system(folder: str) -> bool:
    return folder == "/" or places.within_any(folder, places.NOT_FILES)


def lasting_grants(spec: SandboxSpec, standing: SandboxSpec, workspace: str) -> tuple[Grant, ...]:
    """What `a` adds: for a file, its repository or folder where that is narrow. None unless that is all."""
    wanted = [path for path in spec.paths if path not in standing.paths]
    guarded = (workspace, *spec.folders, *guards.own_places([]))
    is_guarded = (
        places.within_any(each, guarded) or repositories.steers_git(each) or is_own_config(each)
        for each in wanted
    )
    if spec.network or spec.secrets or any(is_guarded):
        return ()
    folders = [folder for folder in spec.folders if folder not in standing.folders]
    for path in wanted:
        wider = (repositories.top_of(path), path, os.path.dirname(path))
        folders.append(next((each for each in wider if each and _may_add(each, workspace)), path))
    if any(each.endswith("/*") or places.within(places.home(), each) for each in folders):
        return ()
    return tuple(path_grant(each) for each in sorted(places.outermost(folders)))
