"""The file behind a conversation: JSON lines, only ever appended to, by one agent at a time."""

import fcntl
import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bash_agent.errors import UsageError
from bash_agent.paths import make_private_dir

VERSION = 3
"""2 added rewinds, and 3 costs and cuts that repeat several requests. Older files are read as they are."""
Record = dict[str, Any]


def read_records(path: Path, last_bytes: int | None = None) -> Iterator[Record]:
    """Skips a line that a crash or a full disk has left incomplete."""
    with path.open("rb") as file:
        if last_bytes:
            file.seek(max(file.seek(0, os.SEEK_END) - last_bytes, 0))
        for line in file:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if not isinstance(record, dict) or "type" not in record:
                continue
            if record["type"] == "header" and record.get("version") not in (1, 2, VERSION):
                raise UsageError(f"{path} was saved by a newer bash-agent. Upgrade to open it.")
            yield record


class RecordFile:
    """A new file appears with its first record. With no `path`, nothing is kept."""

    def __init__(self, path: Path | None, header: Record, secrets: Iterable[str] = ()) -> None:
        self.path = path
        self.failure: OSError | None = None
        """Why the latest records are not on disk yet. They are written as soon as that works again."""
        # A short key is probably a placeholder, and masking it would damage ordinary text.
        self._secrets = [secret for secret in secrets if len(secret) >= 12]
        self._descriptor: int | None = None
        self._header = {"type": "header", "version": VERSION, **header}
        self._unwritten = b""

    def lock(self, name: str = "") -> None:
        """Open the file, which no other agent may have open."""
        assert self.path
        make_private_dir(self.path.parent)
        descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise UsageError(
                f"{name or self.path.stem} is open in another bash-agent. Quit that one first."
            ) from None
        self._descriptor = descriptor
        if not (size := os.fstat(descriptor).st_size):
            self._unwritten = self._line(self._header) + self._unwritten
        elif os.pread(descriptor, 1, size - 1) != b"\n":
            self._unwritten = b"\n" + self._unwritten

    def append(self, record: Record, *, sync: bool = False) -> None:
        if not self.path:
            return
        self._unwritten += self._line(record)
        try:
            if self._descriptor is None:
                self.lock()
            assert self._descriptor is not None
            while self._unwritten:
                self._unwritten = self._unwritten[os.write(self._descriptor, self._unwritten) :]
            if sync:
                os.fsync(self._descriptor)
            self.failure = None
        except OSError as error:
            self.failure = error

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = self.path = None

    def _line(self, record: Record) -> bytes:
        line = json.dumps({**record, "time": round(time.time(), 3)})
        for secret in self._secrets:
            line = line.replace(json.dumps(secret)[1:-1], "[key]")
        return line.encode() + b"\n"
