"""The stored snapshot: the last version seen of each path.

Most files never change, and a row and a digest for each would make the first snapshot several times
slower. So small files are first stored in bundles, and get rows when one of their bundle is looked up.
"""

import operator
import os
import sqlite3
import struct
from collections.abc import Sequence

from bash_agent.changes.versions import Version, dump_version, load_version, saved_digest
from bash_agent.undo.contents import Contents
from bash_agent.undo.survey import FolderStamps

_STAMP = struct.Struct("=qqqqQqqq")
_FIELDS = operator.attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino", "st_nlink", "st_uid", "st_gid"
)
BundledFile = tuple[bytes, bytes, bytes]
"""A name, a stamp and a content."""


def bundled(name: bytes, status: os.stat_result, content: bytes) -> BundledFile:
    return name, _STAMP.pack(*_FIELDS(status)), content


class SnapshotTable:
    def __init__(self, connection: sqlite3.Connection, contents: Contents) -> None:
        self._connection, self._run, self._contents = connection, connection.execute, contents

    def listings(self) -> dict[str, FolderStamps]:
        rows = self._run("SELECT folder, names, stamps FROM listings")
        return {os.fsdecode(folder): FolderStamps(names, stamps) for folder, names, stamps in rows}

    def put_listing(self, folder: str, listing: FolderStamps) -> None:
        self._run("REPLACE INTO listings VALUES (?, ?, ?)", (os.fsencode(folder), *listing))

    def drop_listing(self, folder: str, listing: FolderStamps) -> None:
        paths = [(os.fsencode(os.path.join(folder, name)),) for name in listing.name_list()]
        self._connection.executemany("DELETE FROM files WHERE path = ?", paths)
        for table in ("listings", "bundles"):
            self._run(f"DELETE FROM {table} WHERE folder = ?", (os.fsencode(folder),))

    def clear(self) -> None:
        for table in ("listings", "bundles", "files"):
            self._run(f"DELETE FROM {table}")

    def put_bundle(self, folder: str, files: Sequence[BundledFile]) -> None:
        """`files` are sorted by name."""
        names, stamps, contents = zip(*files, strict=True)
        self._run(
            "REPLACE INTO bundles VALUES (?, ?, ?, ?, ?, ?)",
            (os.fsencode(folder), names[0], names[-1], b"/".join(names), *map(b"".join, (stamps, contents))),
        )

    def _unbundle(self, condition: str, *values: bytes) -> None:
        for bundle in self._run(f"SELECT rowid FROM bundles WHERE {condition}", values).fetchall():
            query = "SELECT folder, names, stamps, data FROM bundles WHERE rowid = ?"
            folder, names, stamps, data = self._run(query, bundle).fetchone()
            self._run("DELETE FROM bundles WHERE rowid = ?", bundle)
            start = 0
            for name, stamp in zip(names.split(b"/"), _STAMP.iter_unpack(stamps), strict=True):
                digest = self._contents.save_small(data[start : (start := start + stamp[1])])
                self.put(os.fsdecode(os.path.join(folder, name)), Version._make((*stamp, digest, {}, "", 0)))

    def get(self, path: str) -> Version | None:
        self._unbundle("folder = ?1 AND first <= ?2 AND last >= ?2", *os.path.split(os.fsencode(path)))
        row = self._run("SELECT version FROM files WHERE path = ?", (os.fsencode(path),)).fetchone()
        return load_version(row[0]) if row else None

    def put(self, path: str, version: Version | None, *, unsettled: bool = False) -> None:
        """Call `get` first. An unsettled file is read again next time, even if its metadata is the same."""
        if version is None:
            self._run("DELETE FROM files WHERE path = ?", (os.fsencode(path),))
            return
        self._run(
            "INSERT INTO files VALUES (?, ?, ?, ?) ON CONFLICT (path) DO UPDATE "
            "SET version = excluded.version, digest = excluded.digest, unsettled = excluded.unsettled",
            (os.fsencode(path), dump_version(version), saved_digest(version), unsettled),
        )

    def unsettled(self) -> list[str]:
        return [os.fsdecode(path) for (path,) in self._run("SELECT path FROM files WHERE unsettled = 1")]

    def take_below(self, folder: str) -> list[tuple[str, Version | None]]:
        """Forget all that was inside `folder`, and return it."""
        top = os.fsencode(folder)
        span = top + b"/", top + b"0"  # "0" is the character after "/"
        inside = "folder > ? AND folder < ? OR folder = ?"
        self._unbundle(inside, *span, top)
        rows = self._run("SELECT path, version FROM files WHERE path > ? AND path < ?", span).fetchall()
        self._run("DELETE FROM files WHERE path > ? AND path < ?", span)
        self._run(f"DELETE FROM listings WHERE {inside}", (*span, top))
        return [(os.fsdecode(path), load_version(version)) for path, version in rows]
