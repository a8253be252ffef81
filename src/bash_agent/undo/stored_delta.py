"""The delta of recorded changes, read from the store, or from the disk where a version still is."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from bash_agent.changes.delta import Delta
from bash_agent.changes.versions import Version, read_start, read_version
from bash_agent.undo.contents import Contents
from bash_agent.undo.database import Database, Entry, StepRow
from bash_agent.undo.goals import MAX_MERGED_BYTES, Goal, Hop


class StoredDelta(Delta):
    def __init__(self, entries: Mapping[str, Entry], contents: Contents) -> None:
        self.before = {path: entry.old for path, entry in entries.items() if entry.old}
        self.after = {path: entry.new for path, entry in entries.items() if entry.new}
        self._contents = contents
        self._names: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for path, version in self.before.items():
            self._names[version.identity].append(path)

    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        version = (self.after if new else self.before)[path]
        if (start := self._contents.start(version, limit)) is not None:
            return start
        with contextlib.suppress(OSError):
            if (now := read_version(path)) and now.identity == version.identity:
                return read_start(path, limit)
        return None

    def same_content(self, old_path: str, new_path: str) -> bool:
        old, new = self.before[old_path], self.after[new_path]
        if old.same_content(new) or not old.is_file or (old.content and new.content):
            return old.same_content(new)
        if old.size > MAX_MERGED_BYTES:
            return self._is_large_copy(old, new, is_move=old_path != new_path)
        content = self.read(old_path, old.size, new=False)
        return content is not None and content == self.read(new_path, new.size, new=True)

    def _is_large_copy(self, old: Version, new: Version, *, is_move: bool) -> bool:
        """A move to another disk keeps the date, and reading both would take as long as it did."""
        if is_move or not (self._contents.has(old) and self._contents.has(new)):
            return is_move and old.mtime == new.mtime
        with contextlib.suppress(OSError):
            return all(a == b for a, b in itertools.zip_longest(*map(self._contents.read, (old, new))))
        return False

    def samples(self, path: str) -> tuple[bytes | None, bytes | None]:
        if self.before[path].shared or self.after[path].shared:  # one is the start of the other
            return b"", b""
        return super().samples(path)

    def origins(self, new_path: str) -> Iterable[str]:
        names = self._names.get(self.after[new_path].identity, [])
        return [] if new_path in names else names


def net_delta(database: Database, steps: list[StepRow], *, with_undone: bool) -> StoredDelta:
    """From before the first of `steps` to after the last."""
    hops: dict[str, list[Hop]] = defaultdict(list)
    for step in steps:
        for path, entry in database.entries(step.id).items():
            if entry.maker != "other" and (with_undone or not entry.undone):
                hops[path].append(Hop(entry.old, entry.new))
    entries = {}
    for path, chain in hops.items():
        goal = Goal.across(chain)
        goal.found = goal.expected
        # Merging leaves out what the user did to the file between two of the steps.
        entries[path] = Entry(goal.expected, (goal.merged(database.contents) or goal).wanted)
    return StoredDelta(entries, database.contents)
