"""File contents, stored once each under their digest: small ones in the database, others as files."""

import contextlib
import errno
import fcntl
import hashlib
import os
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from bash_agent.cancel import Cancel
from bash_agent.effects.undo.rights import open_as_owner

SMALL_BYTES = 64 << 10
_FICLONE = 0x40049409
_CHUNK = 1 << 20
_DIGEST_LENGTH = 40


def _pour(chunks: Iterator[bytes], target: BinaryIO | None, cancel: Cancel) -> str:
    """Write `chunks`, leaving holes where they are zero, and return their digest."""
    digest = hashlib.sha256()
    for chunk in chunks:
        cancel.check()
        digest.update(chunk)
        if target and len(chunk) == _CHUNK and not chunk[0] and chunk == bytes(_CHUNK):
            target.seek(_CHUNK, os.SEEK_CUR)
        elif target:
            target.write(chunk)
    if target:
        target.truncate()
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    """No further than its present end, since it may be growing."""
    left = os.fstat(file.fileno()).st_size
    file.seek(0)
    while left > 0 and (chunk := file.read(min(left, _CHUNK))):
        left -= len(chunk)
        yield chunk


def _reflink(source: BinaryIO, target: BinaryIO) -> bool:
    """Let `target` share the blocks of `source`, where the disk can: btrfs, XFS and a few others."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source.fileno())
            return True
    return False


def digest_of(path: str) -> str:
    with open_as_owner(path) as file:
        return _pour(_chunks(file), None, Cancel())


class Contents:
    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database = database
        self._folder = folder

    def has(self, digest: str | None) -> bool:
        row = self._database.execute(
            "SELECT data IS NULL FROM contents WHERE digest = ?", (digest,)
        ).fetchone()
        return bool(row) and (not row[0] or (self._folder / str(digest)).exists())

    def _register(self, digest: str, size: int, data: bytes | None) -> None:
        self._database.execute("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", (digest, size, data))

    def save_small(self, data: bytes) -> str:
        self._register(digest := _pour(iter([data]), None, Cancel()), len(data), data)
        return digest

    def save(self, path: str, cancel: Cancel) -> str:
        with open_as_owner(path) as file:
            if len(data := file.read(SMALL_BYTES + 1) or b"") <= SMALL_BYTES:
                return self.save_small(data)
            partial = self._folder / "partial"
            try:
                with open(partial, "w+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
                    is_cloned = _reflink(file, copy)
                    if self.has(digest := _pour(_chunks(copy if is_cloned else file), None, cancel)):
                        return digest
                    if not is_cloned:
                        digest = _pour(_chunks(file), copy, cancel)
                    self._register(digest, copy.tell(), None)
                partial.replace(self._folder / digest)
            finally:
                partial.unlink(missing_ok=True)
            return digest

    def save_for_now(self, path: str, cancel: Cancel) -> str:
        """The next sweep drops it, unless something refers to it by then."""
        self._database.execute("INSERT INTO released VALUES (?)", (digest := self.save(path, cancel),))
        return digest

    def can_link(self, path: str) -> bool:
        status = os.lstat(path)
        is_alone = status.st_nlink == 1 and status.st_uid == os.geteuid()
        return is_alone and status.st_size > SMALL_BYTES and status.st_dev == self._folder.stat().st_dev

    def link(self, path: str, digest: str) -> None:
        """Take in a file that is about to be removed, which needs no space."""
        self._register(digest, os.lstat(path).st_size, None)
        self._database.commit()  # first, or a sweep after a kill would take it for garbage
        with contextlib.suppress(FileExistsError):
            os.link(path, self._folder / digest)

    def is_start_of(self, path: str, digest: str | None) -> bool:
        """Whether the file at `path` begins with this content. True for one that was never saved."""
        with open_as_owner(path) as file:
            return not digest or all(file.read(len(chunk)) == chunk for chunk in self._read(digest))

    def _read(self, digest: str) -> Iterator[bytes]:
        row = self._database.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone()
        if row and row[0] is not None:
            yield row[0]
        else:
            with open_as_owner(str(self._folder / digest)) as file:
                yield from _chunks(file)

    def start(self, digest: str | None, size: int) -> bytes | None:
        with contextlib.suppress(OSError):
            return next(self._read(digest), b"")[:size] if digest else None
        return None

    def write(self, digest: str, target: BinaryIO) -> None:
        if _pour(self._read(digest), target, Cancel()) != digest:
            raise OSError(errno.EIO, "its saved copy is damaged")

    def file_bytes(self) -> int:
        return int(
            self._database.execute("SELECT total(size) FROM contents WHERE data IS NULL").fetchone()[0]
        )

    def sweep(self) -> None:
        """Drop what nothing refers to any more, and what an interrupted save left behind."""
        self._database.execute("""
            DELETE FROM contents WHERE digest IN released
                AND NOT EXISTS (SELECT 1 FROM files WHERE files.digest = contents.digest)
                AND NOT EXISTS (SELECT 1 FROM entries WHERE old_digest = contents.digest)
                AND NOT EXISTS (SELECT 1 FROM entries WHERE new_digest = contents.digest)
        """)
        self._database.execute("DELETE FROM released")
        self._database.commit()
        wanted = {
            digest for (digest,) in self._database.execute("SELECT digest FROM contents WHERE data IS NULL")
        }
        for name in set(os.listdir(self._folder)) - wanted:
            (self._folder / name).unlink()
