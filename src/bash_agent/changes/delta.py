"""Two states of a tree, before a command and after it, with access to their content."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from bash_agent.changes.versions import Version, read_start

SAMPLE_BYTES = 16_384


class Delta(ABC):
    """The paths that a command touched, in a rehearsal or for real."""

    before: Mapping[str, Version]
    after: Mapping[str, Version]
    """A path that is missing from a side did not exist then. Paths that did not change may be in both."""

    @abstractmethod
    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        """The start of a file on that side. None if it cannot be read."""

    @abstractmethod
    def same_content(self, old_path: str, new_path: str) -> bool:
        """Asked only about two paths of the same type and size."""

    def origins(self, new_path: str) -> Iterable[str]:
        """Where the thing at this path is known to have been. Otherwise a move is found by its date."""
        return ()

    def samples(self, path: str) -> tuple[bytes | None, bytes | None]:
        """Enough of a file, before and after, to tell an edit from a replacement."""
        return self.read(path, SAMPLE_BYTES, new=False), self.read(path, SAMPLE_BYTES, new=True)

    def knows_new_content(self, path: str) -> bool:
        """Whether `read` gives what the command really wrote."""
        return True


class Unchanged(Delta):
    """So both sides are the disk as it is."""

    def __init__(self) -> None:
        self.before, self.after = {}, {}

    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        return read_start(path, limit)

    def same_content(self, old_path: str, new_path: str) -> bool:
        return old_path == new_path


class Tree:
    """One side, with the disk standing in for what the command did not touch."""

    def __init__(self, delta: Delta, *, new: bool) -> None:
        self._delta, self._new = delta, new
        self.touched, self._other = (delta.after, delta.before) if new else (delta.before, delta.after)

    def has(self, path: str) -> bool:
        return path in self.touched or (path not in self._other and os.path.lexists(path))

    def read(self, path: str, limit: int) -> bytes | None:
        """None unless it is a file that can be read, of at most `limit` bytes."""
        version = self.touched.get(path)
        content = None if version and version.size > limit else self.start(path, limit + 1)
        return None if content is None or len(content) > limit else content

    def start(self, path: str, size: int) -> bytes | None:
        if version := self.touched.get(path):
            return self._delta.read(path, size, new=self._new) if version.is_file else None
        return read_start(path, size) if path not in self._other and os.path.isfile(path) else None

    def text(self, path: str, limit: int = 4096) -> str:
        """Empty if it cannot be read."""
        return os.fsdecode(self.read(path, limit) or b"").strip()
