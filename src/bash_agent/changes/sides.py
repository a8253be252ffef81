"""Reading the tree as it was before a command, and as it is after it."""

import os
from collections.abc import Mapping
from typing import Protocol

from bash_agent.changes.versions import Version, read_start


class Sides(Protocol):
    """The paths that a command touched. One that is missing from a side did not exist then."""

    @property
    def before(self) -> Mapping[str, Version]: ...

    @property
    def after(self) -> Mapping[str, Version]: ...

    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        """The start of a file on that side. None if it cannot be read."""


class Tree:
    """One side, with the disk standing in for what the command did not touch."""

    def __init__(self, sides: Sides, *, new: bool) -> None:
        self._sides, self._new = sides, new
        self.touched, self._other = (sides.after, sides.before) if new else (sides.before, sides.after)

    def has(self, path: str) -> bool:
        return path in self.touched or (path not in self._other and os.path.lexists(path))

    def read(self, path: str, limit: int) -> bytes | None:
        """None unless it is a file that can be read, of at most `limit` bytes."""
        version = self.touched.get(path)
        content = None if version and version.size > limit else self.start(path, limit + 1)
        return None if content is None or len(content) > limit else content

    def start(self, path: str, size: int) -> bytes | None:
        if version := self.touched.get(path):
            return self._sides.read(path, size, new=self._new) if version.is_file else None
        return read_start(path, size) if path not in self._other and os.path.isfile(path) else None

    def text(self, path: str, limit: int = 4096) -> str:
        """Empty if it cannot be read."""
        return os.fsdecode(self.read(path, limit) or b"").strip()
