"""What undo or redo wants at one path, given what each chosen step did there and what has changed since."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.git.scratch import Deadline, ScratchGit, Unreadable
from bash_agent.changes.versions import Version
from bash_agent.core import Caveat
from bash_agent.undo.contents import Contents
from bash_agent.undo.groups import GIT_SECONDS

Comparer = Callable[[Version | None, Version | None], bool]


class Hop(NamedTuple):
    """One step's part, in the direction in which it is applied."""

    expected: Version | None
    wanted: Version | None
    doubt: Caveat | None = None

    @property
    def keeps_its_start(self) -> bool:
        """The file was only added to, or its content stayed."""
        old, new = self.expected, self.wanted
        return bool(old and new and (old.shared or new.shared or old.same_content(new)))


def is_folder(version: Version | None) -> bool:
    return version is not None and version.is_folder


def alike(found: Version | None, other: Version | None) -> bool:
    """The same but perhaps for the date. Any two folders are."""
    if found is None or other is None:
        return found is other
    if found.is_folder or other.is_folder:
        return found.is_folder and other.is_folder
    if found.content is None or other.content is None:  # the inode is new if a later step was undone
        return found.identity[1:] == other.identity[1:] and found.same_rights(other)
    return found.same_content(other) and found.same_rights(other)


@dataclass
class Goal:
    hops: list[Hop]
    expected: Version | None
    """What the steps left here."""
    wanted: Version | None
    found: Version | None = None

    @classmethod
    def across(cls, hops: list[Hop]) -> "Goal":
        expected, wanted = hops[0].expected, hops[-1].wanted
        keeps_rights = all(old and new and old.is_folder and old.same_rights(new) for old, new, _ in hops)
        if expected and wanted and keeps_rights:  # then a difference is the user's, made between two steps
            wanted = wanted.with_rights_of(expected)
        return cls(hops, expected, wanted)

    @property
    def doubt(self) -> Caveat | None:
        return next((hop.doubt for hop in self.hops if hop.doubt), None)

    @property
    def keeps_its_start(self) -> bool:
        """Whether the steps only added to the file, so that what is wanted begins as what is there does."""
        if not (self.wanted and self.wanted.shared and self.expected):
            return False
        return self.expected.size >= self.wanted.shared and all(hop.keeps_its_start for hop in self.hops)

    def was_rewritten(self, inode: int) -> bool:
        """Whether a step changed that file here in place, other than by adding to it."""
        return any(
            all(side and side.inode == inode for side in hop[:2]) and not hop.keeps_its_start
            for hop in self.hops
        )

    def is_unbroken(self, same: Comparer) -> bool:
        """Nothing else changed the path between the steps."""
        return all(same(first.wanted, second.expected) for first, second in pairwise(self.hops))

    def is_reached(self, version: Version | None) -> bool:
        wanted = self.wanted
        if not alike(version, wanted):
            return False
        if version is None or wanted is None or wanted.is_folder:
            return True
        # `ln -f` may have replaced the file with an equal one. That matters if either has other hard links.
        twin = self.expected
        if twin and twin.mtime == wanted.mtime and alike(twin, wanted) and max(twin.links, wanted.links) > 1:
            return version.mtime == wanted.mtime and wanted.inode in (twin.inode, version.inode)
        return version.mtime == wanted.mtime

    def merged(self, contents: Contents) -> "Goal | None":
        """The goal that applies each hop to what was found, and keeps other changes. None if they clash."""
        current = self.found
        for expected, wanted, _ in self.hops:
            if alike(current, expected):
                current = wanted
            elif not (alike(current, wanted) or alike(expected, wanted)):
                current = merge(current, expected, wanted, contents)
                if current is None:
                    return None
        return Goal(self.hops, self.found, current, self.found)


def _start_of_a_copy(path: str, wanted: Version, copies: list[tuple[str, Version]]) -> Version:
    """`copies` are of the file with that inode's number, which the step may have moved to another path."""
    for place, copy in copies:
        if copy.size >= wanted.size and places.disk_of(place) == places.disk_of(path):
            return wanted._replace(held=copy.held, shared=0)
    return wanted


def with_contents(steps: list[dict[str, Hop]], contents: Contents) -> Iterator[tuple[str, Hop]]:
    """The hops of some steps, in the order in which they are applied.

    A step that only moved a file, or added to it, saved no content. The step applied before it may have.
    """
    last: dict[str, Version | None] = {}
    for hops in steps:
        sources = {
            hop.expected.identity: source
            for path, hop in hops.items()
            if hop.expected and (source := last.get(path)) and alike(source, hop.expected)
        }
        copies: dict[int, list[tuple[str, Version]]] = defaultdict(list)
        for path, hop in hops.items():
            source = sources.get(hop.expected.identity) if hop.expected else None
            if hop.expected and source and source.held and not source.shared:
                copies[hop.expected.inode].append((path, source))
        for path, hop in hops.items():
            wanted = hop.wanted
            if wanted and wanted.is_file and not wanted.held:
                source = sources.get(wanted.identity)
                if wanted.shared == wanted.size > 0:
                    wanted = _start_of_a_copy(path, wanted, copies[wanted.inode])
                elif source and source.same_content(wanted) and (source.held or not contents.has(wanted)):
                    wanted = source.with_rights_of(wanted)._replace(links=wanted.links)
            last[path] = wanted
            yield path, hop._replace(wanted=wanted)


MAX_MERGED_BYTES = 16 << 20


def merge(
    current: Version | None, base: Version | None, goal: Version | None, contents: Contents
) -> Version | None:
    """`current` with the change from `base` to `goal`. None if the two changes touch the same thing."""
    if not (current and base and goal and current.is_file and base.is_file and goal.is_file):
        return None
    merged = current
    if not base.same_rights(goal):
        if not (current.same_rights(base) or current.same_rights(goal)):
            return None
        merged = current.with_rights_of(goal)
    if base.same_content(goal) or current.same_content(goal):
        return merged
    if current.same_content(base):
        return merged._replace(
            content=goal.content, size=goal.size, mtime=goal.mtime, held=goal.held, shared=goal.shared
        )
    if any(side.size > MAX_MERGED_BYTES or not contents.has(side) for side in (current, base, goal)):
        return None
    # git fails on overlapping changes and on binary files.
    with (
        contextlib.suppress(OSError, Unreadable),
        contextlib.closing(ScratchGit(Deadline(GIT_SECONDS))) as git,
    ):
        for name, side in (("current", current), ("base", base), ("goal", goal)):
            with open(git.place(name), "wb") as file:
                contents.write(side, file)
        git.run("merge-file", "--quiet", "current", "base", "goal")
        result = git.place("current")
        digest = contents.save_for_now(str(result), Cancel())
        return merged._replace(content=digest, size=result.stat().st_size, mtime=time.time_ns(), held="")
    return None
