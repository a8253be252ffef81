"""From two states of a tree to changes, and what those mean to the person who must judge them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from bash_agent.changes import generated
from bash_agent.changes.compare import compare, is_replaced
from bash_agent.changes.delta import SAMPLE_BYTES, Delta, Tree
from bash_agent.changes.git.reading import GitReader
from bash_agent.changes.sqlite.files import databases
from bash_agent.changes.summary import is_tool_log
from bash_agent.core import Change

_MAX_FILE_BYTES = 1 << 20
_MAX_BYTES = 4 << 20


def describe(delta: Delta) -> list[Change]:
    """The changes from one state to the other, sorted by path, each with its role."""
    return with_roles(compare(delta), delta)


def with_roles(changes: list[Change], delta: Delta) -> list[Change]:
    """The same changes in the same order. What cannot be read keeps no role."""
    if not changes:
        return changes

    old, new = Tree(delta, new=False), Tree(delta, new=True)
    explained = {(change.kind, change.path): change for change in changes}

    def apply(reader: Callable[[list[Change]], Iterable[Change]]) -> None:
        for change in reader([change for change in explained.values() if not change.role]):
            explained[change.kind, change.path] = change

    with contextlib.closing(GitReader(old, new)) as git:
        apply(git.own_files)
        apply(lambda rest: generated.caches(rest, git))
        apply(lambda rest: generated.ignored(rest, git))
        apply(lambda rest: _compared_whole(rest, old, new))
        apply(lambda rest: generated.rebuilt(rest, old, new))
        apply(
            lambda rest: databases([each for each in rest if not generated.is_artefact(each.path)], old, new)
        )
        apply(git.work_files)
    files = [change for change in explained.values() if not change.is_folder]
    # To write one file and no other is deliberate, wherever it is.
    for only in files if len(files) == 1 else ():
        if only.role in ("cache", "ignored") and not (
            only.kind == "deleted" or is_tool_log(only) or generated.is_artefact(only.path)
        ):
            is_rebuilt = only.role == "ignored" and only.replaced
            explained[only.kind, only.path] = replace(only, role="recoverable" if is_rebuilt else "", root="")
    return [*explained.values()]


def _compared_whole(changes: list[Change], old: Tree, new: Tree) -> Iterator[Change]:
    """The first bytes of a long file mislead: it may have been sorted, or cut short."""
    room = _MAX_BYTES
    for change in changes:
        if not change.is_rewritten or (size := old.touched[change.path].size) <= SAMPLE_BYTES:
            continue
        if not change.replaced and new.touched[change.path].size >= size // 2:
            continue
        before, after = (tree.read(change.path, min(room, _MAX_FILE_BYTES)) for tree in (old, new))
        if before and after is not None:
            room -= len(before) + len(after)
            replaced = is_replaced(before, after)
            yield replace(change, replaced=replaced, size=len(before if replaced else after))
        elif new.touched[change.path].size < size // 4:
            yield replace(change, replaced=True, size=size)
