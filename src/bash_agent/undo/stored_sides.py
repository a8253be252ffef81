"""The two sides of recorded changes, read from the store, or from the disk where a version still is."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from bash_agent.changes.change import Change
from bash_agent.changes.compare import SAMPLE_BYTES, compare
from bash_agent.changes.versions import Version, read_start, read_version
from bash_agent.undo.contents import Contents
from bash_agent.undo.database import Entry
from bash_agent.undo.merge import MAX_MERGED_BYTES


class StoredSides:
    def __init__(self, entries: Mapping[str, Entry], contents: Contents) -> None:
        self.before = {path: entry.old for path, entry in entries.items() if entry.old}
        self.after = {path: entry.new for path, entry in entries.items() if entry.new}
        self._contents = contents
        self._names: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for path, version in self.before.items():
            self._names[version.identity].append(path)

    def changes(self) -> list[Change]:
        return compare(self.before, self.after, self)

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
        return self.read(path, SAMPLE_BYTES, new=False), self.read(path, SAMPLE_BYTES, new=True)

    def origins(self, new_path: str) -> Iterable[str]:
        names = self._names.get(self.after[new_path].identity, [])
        return [] if new_path in names else names
