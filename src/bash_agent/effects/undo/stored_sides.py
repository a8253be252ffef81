"""The two sides of recorded changes, read from the store."""

import contextlib
import io
from collections.abc import Mapping

from bash_agent.effects.undo.contents import Contents
from bash_agent.effects.undo.database import Entry


class StoredSides:
    def __init__(self, entries: Mapping[str, Entry], contents: Contents) -> None:
        self.before = {path: entry.old for path, entry in entries.items() if entry.old}
        self.after = {path: entry.new for path, entry in entries.items() if entry.new}
        self._contents = contents

    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        version = (self.after if new else self.before)[path]
        if not version.content or version.size > limit:
            return self._contents.start(version.content, limit)
        with contextlib.suppress(OSError):
            self._contents.write(version.content, whole := io.BytesIO())
            return whole.getvalue().ljust(version.size, b"\0")  # a hole at the end is not written
        return None
