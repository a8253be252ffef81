"""The contents of a store's versions.

What a monitor saved stays in the files that it made, unread. All else is stored once under its digest: small
contents in the database, others as files.
"""

import contextlib
import errno
import hashlib
import itertools
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from bash_agent.cancel import Cancel
from bash_agent.changes.rights import open_as_owner
from bash_agent.changes.versions import Version
from bash_agent.sandbox.recording.backups import SIDE_STORE, reflink

SMALL_BYTES = 64 << 10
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


def _chunks(file: BinaryIO, size: int | None = None, start: int = 0) -> Iterator[bytes]:
    """Without a `size`, no further than its present end, since it may be growing."""
    left = os.fstat(file.fileno()).st_size if size is None else size
    file.seek(start)
    while left > 0 and (chunk := file.read(min(left, _CHUNK))):
        left -= len(chunk)
        yield chunk


def digest_of(path: str) -> str:
    with open_as_owner(path) as file:
        return _pour(_chunks(file), None, Cancel())


def same_bytes(first: str, second: str) -> bool:
    with open_as_owner(first) as one, open_as_owner(second) as other:
        return all(a == b for a, b in itertools.zip_longest(_chunks(one), _chunks(other)))


def remove_side_store(way: Path) -> None:
    """`way` is the symlink to one watch's folder on another disk. The last takes the folder above with it."""
    own = way.readlink()
    if own.parent.name.startswith(SIDE_STORE) and not own.parent.is_symlink():
        shutil.rmtree(own, ignore_errors=True)
        with contextlib.suppress(OSError):
            if set(os.listdir(own.parent)) <= {".gitignore"}:
                shutil.rmtree(own.parent)
    way.unlink()


class Contents:
    def __init__(self, database: sqlite3.Connection, store: Path) -> None:
        self._database, self._run = database, database.execute
        self._store, self._folder = store, store / "contents"

    # Reading.

    def _has_digest(self, digest: str | None) -> bool:
        row = self._run("SELECT data IS NULL FROM contents WHERE digest = ?", (digest,)).fetchone()
        return bool(row) and (not row[0] or (self._folder / str(digest)).exists())

    def held_file(self, version: Version) -> str | None:
        file = os.path.join(self._store, version.held)
        return file if version.held and os.path.exists(file) else None

    def has(self, version: Version) -> bool:
        """Whether a file's whole content is here."""
        return self._has_digest(version.content) or bool(not version.shared and self.held_file(version))

    def read(self, version: Version) -> Iterator[bytes]:
        """Of a version that shares its start, only the rest."""
        if held := self.held_file(version):
            self._check(version, held)
            with open_as_owner(held) as file:
                yield from _chunks(file, version.size - version.shared)
            return
        row = self._run("SELECT data FROM contents WHERE digest = ?", (version.content,)).fetchone()
        if row and row[0] is not None:
            yield row[0]
        else:
            with open_as_owner(str(self._folder / str(version.content))) as file:
                yield from _chunks(file)

    def _check(self, version: Version, held: str) -> None:
        row = self._run("SELECT size, mtime FROM held WHERE name = ? AND mtime", (version.held,)).fetchone()
        status = os.lstat(held)
        if status.st_size < version.size - version.shared or row not in (
            None,
            (status.st_size, status.st_mtime_ns),
        ):
            raise OSError(errno.EIO, "its saved copy is damaged")

    def start(self, version: Version, size: int) -> bytes | None:
        if not (version.is_file and self.has(version)):
            return None
        with contextlib.suppress(OSError):
            if size <= SMALL_BYTES and (held := self.held_file(version)):
                with open_as_owner(held) as file:
                    return file.read(min(size, version.size))
            return b"".join(itertools.islice(self.read(version), size // _CHUNK + 1))[:size]
        return None

    def write(self, version: Version, target: BinaryIO) -> None:
        if _pour(self.read(version), target, Cancel()) != version.content and not self.held_file(version):
            raise OSError(errno.EIO, "its saved copy is damaged")

    def digest(self, version: Version) -> str:
        return _pour(self.read(version), None, Cancel())

    def movable(self, version: Version) -> str | None:
        """The held file, if it could itself become the version again."""
        if version.shared or version.links > 1 or os.path.isabs(version.held):
            return None
        if not (held := self.held_file(version)):
            return None
        self._check(version, held)
        status = os.lstat(held)
        return held if (status.st_size, status.st_nlink) == (version.size, 1) else None

    # Saving under a digest.

    def _register(self, digest: str, size: int, data: bytes | None) -> None:
        self._run("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", (digest, size, data))

    def save_small(self, data: bytes) -> str:
        self._register(digest := _pour(iter([data]), None, Cancel()), len(data), data)
        return digest

    def save(self, path: str, cancel: Cancel, size: int | None = None) -> str:
        """With a `size`, only so much of its start."""
        with open_as_owner(path) as file:
            if len(data := (file.read(SMALL_BYTES + 1) or b"")[:size]) <= SMALL_BYTES:
                return self.save_small(data)
            partial = self._folder / "partial"
            try:
                with open(partial, "w+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
                    is_cloned = size is None and reflink(file.fileno(), copy.fileno())
                    if self._has_digest(
                        digest := _pour(_chunks(copy if is_cloned else file, size), None, cancel)
                    ):
                        return digest
                    if not is_cloned:
                        digest = _pour(_chunks(file, size), copy, cancel)
                    self._register(digest, copy.tell(), None)
                partial.replace(self._folder / digest)
            finally:
                partial.unlink(missing_ok=True)
            return digest

    def save_for_now(self, path: str, cancel: Cancel, size: int | None = None) -> str:
        """The next sweep drops it, unless something refers to it by then."""
        self._run("INSERT INTO released VALUES (?)", (digest := self.save(path, cancel, size),))
        return digest

    # Held files.

    def hold(self, step: int, files: Iterable[tuple[str, bool, bool]]) -> None:
        """Give files to a step, each with whether it is a copy, and whether it is spare."""

        def rows() -> Iterator[tuple[object, ...]]:
            for name, is_copy, is_spare in files:
                with contextlib.suppress(FileNotFoundError):
                    status = os.lstat(f"{self._store}/{name}")
                    yield name, step, status.st_size, status.st_mtime_ns, is_copy, is_spare

        self._database.executemany("REPLACE INTO held VALUES (?, ?, ?, ?, ?, ?)", rows())

    def take_in(self, path: str, start: int | None = None) -> str:
        """Hold a file that is about to be removed, which needs no space, or a copy of it from `start` on."""
        (self._store / "held").mkdir(mode=0o700, exist_ok=True)
        (folder := self._store / "held" / "undone").mkdir(mode=0o700, exist_ok=True)
        name = f"held/{folder.name}/{os.urandom(8).hex()}"
        # First, so that a sweep after a kill finds it.
        self._run("INSERT INTO held VALUES (?, NULL, 0, 0, 0, 0)", (name,))
        self._database.commit()
        if start is None:
            os.link(path, self._store / name)
            return name
        (self._store / name).touch(mode=0o600)
        with open_as_owner(path) as file, open(self._store / name, "wb") as copy:
            _pour(_chunks(file, None, start), copy, Cancel())
            os.fsync(copy.fileno())
        return name

    def rename_held(self, name: str, new_name: str, step: int) -> None:
        (self._store / new_name).parent.mkdir(mode=0o700, exist_ok=True)
        os.rename(self._store / name, self._store / new_name)
        self.forget(name)
        self.hold(step, [(new_name, False, False)])
        self._database.commit()

    def trust(self, name: str) -> None:
        """Its date is about to be set, and is then no sign of damage."""
        self._run("UPDATE held SET mtime = NULL WHERE name = ?", (name,))
        self._database.commit()

    def forget(self, name: str) -> None:
        self._run("DELETE FROM held WHERE name = ?", (name,))

    def held_in(self, folder: str) -> set[str]:
        rows = self._run("SELECT name FROM held WHERE name > ? AND name < ?", (f"{folder}/", f"{folder}0"))
        return {name for (name,) in rows}

    def files_in(self, folder: str) -> set[str]:
        walk = os.walk(top := self._store / folder, followlinks=True)
        return {
            f"{folder}{place.removeprefix(str(top))}/{name}" for place, _, names in walk for name in names
        }

    def remove_held(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self._store}/{name}")

    def remove_empty(self, folder: str) -> None:
        if not (self._store / "watches" / os.path.basename(folder)).exists() and not self.held_in(folder):
            for way in (self._store / folder).glob("disk-*"):
                remove_side_store(way)
            with contextlib.suppress(OSError):
                (self._store / folder).rmdir()

    # The whole.

    def file_bytes(self) -> int:
        query = (
            "SELECT (SELECT total(size) FROM contents WHERE data IS NULL) + (SELECT total(size) FROM held)"
        )
        return int(self._run(query).fetchone()[0])

    def sweep(self) -> None:
        """Drop what nothing refers to any more, and what an interrupted save left behind."""
        self._run("""
            DELETE FROM contents WHERE digest IN released
                AND NOT EXISTS (SELECT 1 FROM files WHERE files.digest = contents.digest)
                AND NOT EXISTS (SELECT 1 FROM entries WHERE old_digest = contents.digest)
                AND NOT EXISTS (SELECT 1 FROM entries WHERE new_digest = contents.digest)
        """)
        self._run("DELETE FROM released")
        self._database.commit()
        wanted = {digest for (digest,) in self._run("SELECT digest FROM contents WHERE data IS NULL")}
        for name in set(os.listdir(self._folder)) - wanted:
            (self._folder / name).unlink()
        self.remove_held(
            unheld := [name for (name,) in self._run("SELECT name FROM held WHERE step IS NULL")]
        )
        self._run("DELETE FROM held WHERE step IS NULL")
        self._database.commit()
        for folder in {"/".join(name.split("/")[:2]) for name in unheld}:
            self.remove_empty(folder)
