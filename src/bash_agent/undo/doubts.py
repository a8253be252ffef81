"""Which of a step's new versions undo must ask about before it removes them."""

import os
from collections.abc import Iterator, Mapping

from bash_agent.changes import places
from bash_agent.core import Change
from bash_agent.undo.database import Entry, Scan
from bash_agent.undo.groups import Groups

_KILL_LAG_NS = 300_000_000


def unforeseen(changes: list[Change], scan: Scan, groups: Groups) -> Iterator[str]:
    """A scan finds the work of every program. Only a preview can say that a change is the command's."""
    named, removed = set(scan.named), set(scan.removed_folders)

    def is_foreseen(change: Change) -> bool:
        leaves = change.kind in ("deleted", "moved")
        folders = places.ancestors(change.source or change.path)
        return not named.isdisjoint(change.paths) or (leaves and not removed.isdisjoint(folders))

    own_groups = {groups.of(change.path) for change in changes if is_foreseen(change)} - {None}
    for change in changes:
        # Git's objects have other names on each run.
        if not (
            is_foreseen(change)
            or (groups.is_incidental(change.path) and groups.of(change.path) in own_groups)
        ):
            yield from change.paths


def after_a_kill(
    changes: list[Change], entries: Mapping[str, Entry], scan: Scan, alive_at: int
) -> Iterator[str]:
    """Anything may have happened between the agent's death and this scan."""
    for change in changes:
        new = entries[change.path].new
        if not scan.had_heartbeat or (new and new.ctime > alive_at + _KILL_LAG_NS):
            yield from change.paths


def unsaved_paths(entries: Mapping[str, Entry]) -> list[str]:
    """Paths whose old version is neither in the store nor still in the tree."""
    survivors = {entry.new.identity for entry in entries.values() if entry.new}
    return sorted(
        path
        for path, (old, new, *_) in entries.items()
        if old
        and not (old.held or old.shared)
        and (old.content is None or old.is_special)
        and old.identity not in survivors
        and not (old.is_folder and new and new.is_folder)
    )


def last_traces(entries: Mapping[str, Entry], changes: list[Change], unsaved: list[str]) -> Iterator[str]:
    """New files such as `big.iso.gz`."""
    lost = {
        os.path.basename(path): old.size for path in unsaved if (old := entries[path].old) and old.is_file
    }
    smallest, names = min(lost.values(), default=0), tuple(lost)
    for change in changes if lost else ():
        new = entries[change.path].new
        is_new_file = new and new.is_file and (change.kind == "created" or change.replaced)
        if (
            new
            and is_new_file
            and (new.size * 100 >= smallest or os.path.basename(change.path).startswith(names))
        ):
            yield change.path
