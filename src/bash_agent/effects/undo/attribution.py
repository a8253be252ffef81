"""Whose change is it? A scan finds all that changed while a command ran, also what other programs did."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import NamedTuple

from bash_agent.effects import places
from bash_agent.effects.changes import Change
from bash_agent.effects.undo.database import Entry, Maker, StepRow, Watch
from bash_agent.effects.undo.groups import Groups
from bash_agent.effects.undo.processes import SleepLog, holders
from bash_agent.quick import dataclass, regex

UNFORESEEN = "was not in the command's preview"
UNSEEN = "was changed by another program"
_SECOND = 10**9
_KILL_LAG = 0.3 * _SECOND
"""How long a command may run on after the last sign of life of a killed agent."""
_MOVES = regex(r"\b(mv|move|rename)\b|--remove-source")
_FAR_PATH = regex(r"""(?:^|[\s=(])["']?((?:/(?!dev/)|~|\.\.|\$\{?[A-Z]|[\w@.]+:)[^\s"']*)""")


class Blame(NamedTuple):
    maker: Maker
    doubt: str = ""
    """The sign that another program had a hand in it."""


@dataclass
class Witnessed:
    """What the sandbox saw its commands change."""

    paths: set[str] = field(default_factory=set)
    trees: set[str] = field(default_factory=set)
    """Both ends of each rename."""
    is_whole: bool = True

    def saw(self, path: str) -> bool:
        return path in self.paths or not self.trees.isdisjoint((path, *places.ancestors(path)))

    def blame(
        self, changes: list[Change], entries: Mapping[str, Entry], groups: Groups
    ) -> dict[Change, Blame]:
        # A write shows under every hard link.
        linked = {
            side.inode
            for path, entry in entries.items()
            for side in entry[:2]
            if side and side.is_file and side.links > 1 and self.saw(path)
        }

        def is_seen(change: Change) -> bool:
            sides = (side for side in entries[change.path][:2] if side)
            return any(map(self.saw, change.paths)) or any(side.inode in linked for side in sides)

        blames = {each: Blame("command") if is_seen(each) else Blame("other", UNSEEN) for each in changes}
        return blames | dict(_by_group(blames, groups))


def attribute(
    changes: list[Change], entries: Mapping[str, Entry], watch: Watch, groups: Groups, sleep: SleepLog | None
) -> dict[Change, Blame]:
    named, removed = set(watch.named or watch.expected or ()), set(watch.removed_folders)
    # If a previewed change did not happen, chance or the clock chose another file. So the preview then says
    # nothing about new files, if it missed a new one, or about existing files, if it missed one of those.
    missed = named - {path for change in changes for path in change.paths}
    open_to_chance = {os.path.lexists(path) for path in missed if not groups.is_incidental(path)}
    signs = dict(_signs_of_others(changes, entries, named, groups, sleep))
    blames = {}
    for change in changes:
        sign = signs.get(change.path, "")
        leaves_removed_folder = change.kind in ("deleted", "moved") and not removed.isdisjoint(
            places.ancestors(change.source or change.path)
        )
        if leaves_removed_folder or not named.isdisjoint(change.paths):
            blames[change] = Blame("command", sign)
        elif sign:
            blames[change] = Blame("other", sign)
        elif watch.expected is not None and (change.kind != "created") not in open_to_chance:
            blames[change] = Blame("other", UNFORESEEN)
        else:
            blames[change] = Blame("unknown")
    return blames | dict(_by_group(blames, groups))


def _signs_of_others(
    changes: list[Change],
    entries: Mapping[str, Entry],
    named: set[str],
    groups: Groups,
    sleep: SleepLog | None,
) -> Iterator[tuple[str, str]]:
    if sleep is None:
        return
    for change in changes:
        if (new := entries[change.path].new) and not new.is_folder and sleep.was_asleep(new.ctime):
            yield change.path, "changed while the command was asleep"
    written = {change.path for change in changes if change.kind in ("created", "modified")}
    # Looking through all processes is slow, and for a previewed file the plan has done it.
    for path, holder in holders(
        {path for path in written if path not in named or groups.database(path)}
    ).items():
        old, new = entries[path][:2]
        only_rights_differ = old and new and old.same_content(new) and not old.same_rights(new)
        if holder.writes and not only_rights_differ and not sleep.is_the_commands(holder.pid):
            yield path, f"was open for writing in {holder} while the command ran"


def _by_group(blames: Mapping[Change, Blame], groups: Groups) -> Iterator[tuple[Change, Blame]]:
    """Files that belong together have one maker."""
    members = defaultdict(list)
    for change in blames:
        if group := groups.of(change.path):
            members[group].append(change)
    for changes in members.values():
        telling = [change for change in changes if not groups.object_folder(change.path)] or changes
        by_maker = {blames[change].maker: blames[change] for change in telling}
        for change in changes:
            doubt = blames[change].doubt
            if "command" not in by_maker:
                yield change, by_maker.get("other", Blame("unknown"))
            elif doubt == UNFORESEEN and (groups.is_incidental(change.path) or groups.database(change.path)):
                yield change, Blame("command")
            else:
                yield change, Blame("command", doubt)


def labelled(entries: Mapping[str, Entry], blames: Mapping[Change, Blame]) -> dict[str, Entry]:
    """The entries with their makers. A folder that came or went has the maker of what is in it."""
    by_path = {path: blame for change, blame in blames.items() for path in change.paths}
    own_folders = places.folders_above(path for path, blame in by_path.items() if blame.maker != "other")
    for folder in places.folders_above(by_path) - own_folders:
        if folder in entries and entries[folder].is_change:
            by_path.setdefault(folder, Blame("other"))
    return {
        path: entry._replace(**by_path[path]._asdict()) if path in by_path else entry
        for path, entry in entries.items()
    }


def _may_take_files(cmd: str, watch: Watch, workspace: str) -> bool:
    """Whether the command may have moved files in from a place that was not watched."""
    far = [word for word in _FAR_PATH.findall(cmd) if not places.within(os.path.expanduser(word), workspace)]
    is_near = watch.scope == (workspace, True) and not far
    return watch.expected is None and not is_near and bool(_MOVES.search(cmd))


def unsaved_paths(entries: Mapping[str, Entry]) -> list[str]:
    """Paths whose old version is neither in the store nor still in the tree."""
    survivors = {entry.new.identity for entry in entries.values() if entry.new}
    return [
        path
        for path, (old, new, *_) in sorted(entries.items())
        if old
        and (old.content is None or old.type_name == "special file")
        and old.identity not in survivors
        and not (old.is_folder and new and new.is_folder)
    ]


def precious_versions(
    step: StepRow,
    entries: Mapping[str, Entry],
    changes: list[Change],
    watch: Watch,
    workspace: str,
    killed_at: int | None,
) -> Iterator[tuple[str, str]]:
    """New versions that may be the user's work, or the only copy of something, each with the reason."""
    unsaved = ((os.path.basename(path), entries[path].old) for path in unsaved_paths(entries))
    lost = [(name, old.size) for name, old in unsaved if old and old.is_file]
    smallest_lost = min((size for _, size in lost), default=0)
    lost_names = tuple(name for name, _ in lost)
    takes_files = _may_take_files(step.cmd, watch, workspace)
    # A file that has the content or the date of an old one was made from it, as by gzip.
    olds = [entry.old for entry in entries.values() if entry.old and entry.old.is_file]
    known = {mark for old in olds for mark in (old.content, old.mtime)} - {None}
    for change in changes:
        new = entries[change.path].new
        if new is None or new.is_folder:
            continue
        if killed_at and new.ctime > killed_at + _KILL_LAG and change.kind != "moved":
            yield change.path, "changed after bash-agent was killed"
        elif not new.is_file or (change.kind != "created" and not change.replaced):
            continue
        elif takes_files and new.mtime < (step.time - 0.1) * _SECOND and not known & {new.content, new.mtime}:
            yield change.path, "may have been moved in from elsewhere"
        elif lost and (
            new.size * 100 >= smallest_lost or os.path.basename(change.path).startswith(lost_names)
        ):
            yield change.path, "may be all that is left of a file that was not saved"
